//! DaemonSets and MachineSets against taints: what `explain` finds, and the steps that prevent it.

use serde_json::{Value, json};

use crate::explain::{codes, findings, follow};
use crate::lab::*;

const IMPAIRED: &str = "NodeWithImpairedVolumes=true:NoExecute";
const MIRROR: &str = "capacity.cluster-autoscaler.kubernetes.io/taints";

#[test]
fn a_taint_evicts_the_unguarded_daemonset_and_spares_the_guarded_one() {
    let lab = Lab::start(&V1_34);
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
    let lab = Lab::borrow();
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

#[test]
fn machineset_taints_in_every_form_give_the_right_annotation_or_a_finding() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", &format!("{QUICK}[machinesets]\nmirror_taints = true"));
    host.bootstrap().says(&["this cluster has no MachineSet resources"]);
    // As on OpenShift, the group's preferred version is one without MachineSets.
    lab.define("machine.openshift.io", "v1", "ControlPlaneMachineSet", "Namespaced");
    let groups = ["machine.openshift.io", "cluster.x-k8s.io"];
    groups.iter().for_each(|group| lab.define(group, "v1beta1", "MachineSet", "Namespaced"));

    let (valued, bare) = (taint("a=b:NoSchedule"), taint("c:NoExecute"));
    let timed =
        json!({ "key": "t", "value": null, "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z" });
    // The name, least size, taints and annotation; what explain finds; the annotation once mirrored.
    let cases = [
        (
            "bad-item",
            0,
            json!([7, { "key": "x" }, valued]),
            "",
            &["malformed", "missing"][..],
            "a=b:NoSchedule",
        ),
        ("bad-list", 0, json!("a=b:NoSchedule"), "", &["malformed"], ""),
        ("never-empty", 1, json!([bare]), "", &[], "c:NoExecute"),
        ("null", 0, Value::Null, "", &[], ""),
        ("odds", 0, json!([valued]), "a=old:NoSchedule, k:NoSchedule,$(x)'", &["conflict"], ""),
        (
            "theirs",
            0,
            json!([valued, bare]),
            "k=v:NoSchedule",
            &["missing"],
            "k=v:NoSchedule,a=b:NoSchedule,c:NoExecute",
        ),
        ("timed", 0, json!([timed]), "", &["missing"], "t:NoExecute"),
    ];
    let path = |group: &str| format!("/apis/{group}/v1beta1/namespaces/default/machinesets");
    for group in groups {
        for (name, least, taints, annotation, ..) in &cases {
            let annotations = json!({ format!("{group}/cluster-api-autoscaler-node-group-min-size"): least.to_string(), MIRROR: annotation });
            let (metadata, spec) = (
                json!({ "name": name, "annotations": annotations }),
                json!({ "replicas": least, "template": { "spec": { "taints": taints } } }),
            );
            lab.create(&path(group), json!({ "apiVersion": format!("{group}/v1beta1"), "kind": "MachineSet", "metadata": metadata, "spec": spec }));
        }
    }
    let found = findings(&lab, "");
    let expected: Vec<_> =
        cases.iter().flat_map(|case| case.4).map(|code| format!("machineset-taints-{code}")).collect();
    assert_eq!(codes(&found), [expected.clone(), expected].concat());
    assert_has(
        &found[4].to_string(),
        &["lacks a=b:NoSchedule, c:NoExecute", "upstream before 1.36", "mirror_taints = true"],
    );

    // The first group is mended by pasting, the second by the step.
    let is_pasted = |finding: &&Value| finding["remedy"]["commands"][0].as_str().unwrap().contains("patch");
    found[..6].iter().chain([&found[9]]).filter(is_pasted).for_each(|finding| follow(&lab, finding));
    assert_eq!(codes(&findings(&lab, ""))[..3], ["machineset-taints-malformed"; 3]);
    let mirrored = |group: &str, name: &str| {
        lab.get(&format!("{}/{name}", path(group)))["metadata"]["annotations"][MIRROR].take()
    };
    assert_eq!(mirrored(groups[0], "odds"), "a=b:NoSchedule,k:NoSchedule");
    let _agent = host.serve();
    host.run("status")
        .says(&["mirrored on 14 MachineSets, apart from machineset/default/bad-item (taint 1:"]);
    for (name, .., expected) in cases.iter().filter(|case| case.0 != "odds") {
        assert_eq!(mirrored(groups[1], name), *expected, "{name}");
    }
    assert_eq!(codes(&findings(&lab, "")), ["machineset-taints-malformed"; 4]);

    lab.patch(
        &format!("{}/theirs", path(groups[1])),
        json!({ "spec": { "template": { "spec": { "taints": [taint("c=new:NoExecute")] } } } }),
    );
    until("the annotation to follow", || mirrored(groups[1], "theirs") == "k=v:NoSchedule,c=new:NoExecute");
}

#[test]
fn a_machinedeployment_stands_for_the_machinesets_that_it_owns() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    let path =
        |kind: &str| format!("/apis/cluster.x-k8s.io/v1beta1/namespaces/default/{}s", kind.to_lowercase());
    let owner = json!({ "apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineDeployment", "name": "pool", "uid": "1" });
    for (kind, owners) in [("MachineDeployment", json!([])), ("MachineSet", json!([owner]))] {
        lab.define("cluster.x-k8s.io", "v1beta1", kind, "Namespaced");
        let metadata = json!({ "name": "pool", "ownerReferences": owners });
        let spec = json!({ "replicas": 0, "template": { "spec": { "taints": [taint("a:NoSchedule")] } } });
        lab.create(
            &path(kind),
            json!({ "apiVersion": owner["apiVersion"], "kind": kind, "metadata": metadata, "spec": spec }),
        );
    }
    let found = findings(&lab, "");
    assert_eq!((found.len(), &found[0]["objects"]), (1, &json!(["machinedeployment/default/pool"])));
    lab.host("cp-1", &format!("{QUICK}[machinesets]\nmirror_taints = true")).bootstrap();
    let mirrored = |kind| lab.list(&path(kind))[0]["metadata"]["annotations"][MIRROR].clone();
    assert_eq!((mirrored("MachineDeployment"), mirrored("MachineSet")), ("a:NoSchedule".into(), Value::Null));
}
