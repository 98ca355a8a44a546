//! DaemonSets against taints: what `explain` finds, and the step that prevents it.

use serde_json::{Value, json};

use crate::explain::{codes, findings, follow};
use crate::lab::*;

const IMPAIRED: &str = "NodeWithImpairedVolumes=true:NoExecute";

#[test]
fn a_taint_evicts_the_unguarded_daemonset_and_spares_the_guarded_one() {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.start_controllers("daemonset,taint-eviction-controller");
    lab.add_nodes(&["cp-1 marked", "worker"]);
    let own = json!({ "key": CONTROL_PLANE, "operator": "Exists" });
    let pod = |name: &str| {
        let pods = lab
            .list(&format!("/api/v1/pods?labelSelector=app%3D{name}&fieldSelector=spec.nodeName%3Dworker"));
        pods.into_iter().next()
    };
    for name in ["ovs", "sdn"] {
        lab.create(
            DAEMONSETS,
            workload("DaemonSet", name, json!({ "hostNetwork": true, "tolerations": [own] })),
        );
        wait_for("its pod", || pod(name));
    }
    let at_risk = findings(&lab, &format!("--taint {IMPAIRED}"));
    assert_eq!(codes(&at_risk), ["daemonset-at-risk"; 2]);

    let host = lab.host("cp-1", &format!("{QUICK}{}", at_risk[0]["remedy"]["config"].as_str().unwrap()));
    host.run("plan").exits(0).says(&[
        "tolerate.ovs",
        "+ toleration of all taints",
        "! its pods will restart",
    ]);
    host.bootstrap();
    assert_eq!(lab.tolerations("ovs"), json!([{ "operator": "Exists" }, own]));
    let guarded =
        wait_for("the restarted pod", || pod("ovs").filter(|pod| pod["spec"]["tolerations"][0] != own));

    lab.add_taint("worker", IMPAIRED);
    until("the eviction", || pod("sdn").is_none());
    let found = findings(&lab, "");
    assert_eq!(
        (codes(&found), &found[0]["objects"]),
        (vec!["daemonset-intolerant"], &json!(["daemonset/kube-system/sdn"]))
    );
    assert_has(&found[0].to_string(), &[&format!("{IMPAIRED} evicts it from worker")]);
    follow(&lab, &found[0]);
    wait_for("its pod to return", || pod("sdn"));
    until("a clean report", || findings(&lab, "").is_empty());
    assert_eq!(pod("ovs").unwrap()["metadata"]["uid"], guarded["metadata"]["uid"]);
}

#[test]
fn tolerations_are_added_only_where_needed_and_kept_there() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let own = json!([{ "operator": "Exists", "effect": "NoSchedule" }]);
    let config = |taints: &str| {
        format!("{QUICK}[tolerate.sdn]\nnamespace = 'kube-system'\ndaemonset = 'sdn'\ntaints = [{taints}]")
    };
    let host = lab.host("cp-1", &config("'a:NoSchedule', 'node.kubernetes.io/unreachable:NoExecute'"));
    let mut agent = host.start("run");
    agent.await_status("daemonset/kube-system/sdn does not exist yet");
    lab.create(DAEMONSETS, workload("DaemonSet", "sdn", json!({ "tolerations": own })));
    agent.await_ready();
    assert!(!lab.writes().iter().any(|write| write.contains("daemonsets")));

    let with = |added: Value| until("the toleration", || lab.tolerations("sdn") == json!([added, own[0]]));
    host.configure(config("'a=b'"));
    agent.reload();
    with(json!({ "key": "a", "operator": "Equal", "value": "b" }));
    host.configure(config("'c:NoExecute'"));
    agent.reload();
    let added = json!({ "key": "c", "operator": "Exists", "effect": "NoExecute" });
    with(added.clone());

    let undo = || {
        lab.acting_as("operator").patch(
            &format!("{DAEMONSETS}/sdn"),
            json!({ "spec": { "template": { "spec": { "tolerations": own } } } }),
        )
    };
    for _ in 0..2 {
        undo();
        with(added.clone());
    }
    undo();
    assert_has(&agent.await_status("tolerate.sdn blocked"), &["written by operator"]);
}

#[test]
fn a_daemonset_that_is_applied_and_guarded_gets_its_tolerations_with_the_manifest() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    let own = json!({ "operator": "Exists", "effect": "NoSchedule" });
    let mut manifest = workload("DaemonSet", "sdn", json!({ "tolerations": [own] }));
    manifest["metadata"]["namespace"] = "kube-system".into();
    let applied = format!("{QUICK}[apply.sdn]\npath = 'sdn.json'\n");
    let guarded = format!("{applied}[tolerate.sdn]\nnamespace = 'kube-system'\ndaemonset = 'sdn'");
    let host = lab.host("cp-1", "");
    host.files.write("sdn.json", manifest.to_string());
    let all = json!([{ "operator": "Exists" }, own]);
    for (config, expected) in
        [(&applied, &json!([own])), (&guarded, &all), (&guarded, &all), (&applied, &json!([own]))]
    {
        host.configure(config);
        host.bootstrap();
        assert_eq!(lab.tolerations("sdn"), *expected);
    }
    assert_eq!(lab.writes().iter().filter(|write| write.contains("daemonsets")).count(), 3);
    host.configure(&guarded);
    host.run("plan").exits(0).says(&[
        r#"+ spec.template.spec.tolerations[0]: {"operator":"Exists"}"#,
        "! its pods will restart",
        "1 change to make",
    ]);
}
