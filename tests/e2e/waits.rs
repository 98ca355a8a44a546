//! `[wait.NAME]`, and a whole playbook as one configuration.

use serde_json::{Value, json};

use crate::lab::*;

const APPS: &str = "/apis/apps/v1/namespaces/default";

#[test]
fn one_configuration_replaces_the_whole_playbook() {
    let lab = Lab::borrow().without_health();
    lab.start_scheduler();
    lab.start_controllers("nodelifecycle,daemonset,deployment,replicaset");
    lab.create(NODES, node("cp-1 marked not-ready"));
    let config = "
        untaint.settle = '100ms'
        nodes.edge.labels = { armada = 'enabled' }
        apply.cni.path = 'plugin.yaml'
        apply.armada = { path = 'armada.json', after = ['apply.cni'] }
        wait.armada = { resource = 'deployment/armada', after = ['apply.armada'] }
        wait.extra = { resource = 'deploy/never', optional = true }";
    let host = lab.host("cp-1", config);
    host.files.write("plugin.yaml", include_str!("../fixtures/plugin.yaml"));
    let armada = workload("Deployment", "armada", json!({ "nodeSelector": { "armada": "enabled" } }));
    host.files.write("armada.json", armada.to_string());
    let graph =
        ["flowchart LR", "s8[\"apply.cni\"]", "s9[\"apply.armada\"]", "s8 --> s9", "wait.extra (optional)"];
    host.run("plan --graph").exits(0).says(&graph);
    let mut agent = host.start("run --once");

    // The kubelet's part: the node turns Ready once the plugin's pod is on it.
    lab.await_bound("/api/v1/namespaces/net/pods");
    lab.set_ready("cp-1", true);
    let pod = lab.await_bound(PODS);
    until("the rest to hold", || {
        lab.verdict("cp-1")["message"].as_str().is_some_and(|why| why.starts_with("wait.armada"))
    });
    agent.await_status("deployment/default/armada: 0 of 1 pods are available");
    assert!(!agent.has_been_ready());
    lab.run_pod(&format!("{PODS}/{pod}"));
    agent.finish().exits(0);

    let written = lab.writes();
    host.bootstrap();
    assert_eq!(lab.writes(), written);
}

fn is_satisfied(lab: &Lab, wait: &str) -> bool {
    let plan = lab.host("cp-1", &format!("[wait.it]\n{wait}")).run("plan --json").json();
    plan["steps"].as_array().unwrap().iter().find(|step| step["name"] == "wait.it").unwrap()["state"]
        == "satisfied"
}

/// kubectl refuses `OnDelete`, and passes over a StatefulSet's surplus pods. So `health::differential` has those cases.
#[test]
fn rollouts_are_judged_as_kubectl_judges_them() {
    let lab = Lab::borrow();
    let (mut rng, mut done) = (fastrand::Rng::with_seed(5), 0);
    for case in 0..60 {
        let kind = ["Deployment", "DaemonSet", "StatefulSet"][case % 3];
        let mut object = workload(kind, &format!("w{case}"), json!({}));
        let mut most = |of: u32| of - u32::from(rng.u8(..5) == 0);
        let (ready, updated, observed) = (most(2), most(2), most(1));
        let mut status = match kind {
            "DaemonSet" => {
                json!({ "desiredNumberScheduled": 2, "updatedNumberScheduled": updated, "numberAvailable": ready })
            }
            _ => {
                json!({ "replicas": 5 - most(3), "updatedReplicas": updated, "currentReplicas": 2, "readyReplicas": ready, "availableReplicas": ready })
            }
        };
        status["observedGeneration"] = observed.into();
        if kind != "DaemonSet" {
            object["spec"]["replicas"] = 2.into();
        }
        if kind == "StatefulSet" {
            status["replicas"] = 2.into();
        }
        match (kind, rng.u8(..6)) {
            ("Deployment", 0) => {
                status["conditions"] = json!([{ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" }])
            }
            ("Deployment", _) => {
                let progressing =
                    json!({ "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" });
                status["conditions"] = json!([progressing, { "type": "Available", "status": "True" }])
            }

            ("StatefulSet", 1) => {
                object["spec"]["updateStrategy"] = json!({ "rollingUpdate": { "partition": 1 } })
            }
            ("StatefulSet", 2 | 3) => {
                object["spec"]["updateStrategy"] = json!({ "type": "RollingUpdate" });
                (status["currentRevision"], status["updateRevision"]) =
                    ("a".into(), ["a", "b"][case % 2].into());
            }
            _ => {}
        }
        let (path, name) = (format!("{APPS}/{}s", kind.to_lowercase()), format!("{kind}/w{case}"));
        lab.create(&path, object);
        lab.patch(&format!("{path}/w{case}/status"), json!({ "status": status }));
        let said = String::from_utf8(lab.try_kubectl(&["rollout", "status", "--watch=false", &name]).stdout)
            .unwrap();
        let expected = !said.is_empty() && !said.contains("aiting for");
        assert_eq!(is_satisfied(&lab, &format!("resource = '{name}'")), expected, "{name} {status}: {said}");
        done += usize::from(expected);
        lab.delete(&format!("{path}/w{case}"));
    }
    assert!((10..50).contains(&done), "{done}");
}

#[test]
fn conditions_are_judged_as_kubectl_judges_them() {
    let lab = Lab::borrow();
    lab.define("wait.test", "v1", "Gadget", "Cluster");
    let on = |status: &str| json!({ "conditions": [{ "type": "On", "status": status }] });
    let cases = [
        (on("True"), "on", true),
        (on("False"), "On", false),
        (on("False"), "On=false", true),
        (Value::Null, "On=False", false),
        (json!({ "observedGeneration": 0, "conditions": on("True")["conditions"] }), "On", false),
        (json!({ "conditions": [{ "type": "On", "status": "True", "observedGeneration": 0 }] }), "On", false),
    ];
    for (case, (status, condition, expected)) in cases.into_iter().enumerate() {
        let gadget = json!({ "apiVersion": "wait.test/v1", "kind": "Gadget", "metadata": { "name": format!("g{case}") }, "status": status });
        lab.create("/apis/wait.test/v1/gadgets", gadget);
        let name = format!("gadgets.wait.test/g{case}");
        let theirs =
            lab.try_kubectl(&["wait", "--timeout=0", &format!("--for=condition={condition}"), &name]);
        let ours = is_satisfied(&lab, &format!("resource = '{name}'\ncondition = '{condition}'"));
        assert_eq!((ours, theirs.status.success()), (expected, expected), "case {case}");
    }
}

#[test]
fn losing_the_api_does_not_give_a_wait_new_time() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let mut agent = lab.host("cp-1", "wait.a = { resource = 'deploy/a', timeout = '1s' }").start("run");
    agent.await_status("wait.a blocked: not done after 1s");
    lab.kill("kube-apiserver");
    agent.await_status("api waiting");
    lab.start_api();
    assert_has(&agent.await_status("wait.a "), &["wait.a blocked: not done after 1s"]);
}

#[test]
fn waits_by_watch_for_a_type_and_objects_that_do_not_exist_yet() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let wait =
        "untaint.settle = '0s'\n[wait.late]\nresource = 'Late'\nselector = 'app=a'\ncondition = 'Done'";
    let hurried = lab.host("cp-1", &format!("{wait}\ntimeout = '200ms'"));
    hurried.run("run --once").exits(1).says(&["wait.late blocked: not done after 200ms", "no resource type"]);

    hurried.run("plan").exits(0).says(&["no resource type"]);

    let mut agent = lab.host("cp-1", wait).start("run");
    agent.await_status("no resource type \"late\" yet");
    lab.define("late.test", "v1", "Late", "Namespaced");
    agent.await_status("no lates match \"app=a\" yet");
    let path = "/apis/late.test/v1/namespaces/default/lates";
    for name in ["one", "two"] {
        lab.create(path, json!({ "apiVersion": "late.test/v1", "kind": "Late", "metadata": { "name": name, "labels": { "app": "a" } } }));
    }
    let finish = |name: &str| {
        lab.patch(
            &format!("{path}/{name}"),
            json!({ "status": { "conditions": [{ "type": "Done", "status": "True" }] } }),
        )
    };
    finish("one");
    agent.await_status("waiting: late/default/two: it has no condition Done yet");
    assert!(!agent.has_been_ready());
    finish("two");
    agent.await_ready();
    // One list to start from, and one to confirm what the watch showed.
    assert_eq!(
        lab.requests().iter().filter(|request| request.starts_with(&format!("list {path}"))).count(),
        2
    );
}

#[test]
fn a_type_is_found_by_its_singular_name() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let mut definition = crd("example.com", "v1", "AddressPool", "Cluster");
    definition["spec"]["names"]["singular"] = "pool".into();
    lab.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    let pool = json!({ "apiVersion": "example.com/v1", "kind": "AddressPool", "metadata": { "name": "a" } });
    until("the type", || lab.call("POST", "/apis/example.com/v1/addresspools", &pool).0 == 201);
    lab.host("cp-1", &format!("wait.a = {{ resource = 'pool/a', exists = true }}\n{QUICK}")).bootstrap();
    lab.kubectl(&["get", "pool/a"]);
}
