//! A status that says Ready, and proves nothing yet.

use std::time::SystemTime;

use super::rollbacks::await_rollback;
use super::*;

fn unprobed(image: &str) -> Value {
    workload("Deployment", "web", json!({ "containers": [{ "name": "main", "image": image }] }))
}

fn pod_with(cluster: &Cluster, image: &str) -> String {
    let pod =
        cluster.list(PODS).into_iter().find(|pod| pod["spec"]["containers"][0]["image"] == image).unwrap();
    format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap())
}

fn set_ready(cluster: &Cluster, pod: &str, status: &str, since: SystemTime) {
    let since = humantime::format_rfc3339_seconds(since).to_string();
    let ready = json!({ "type": "Ready", "status": status, "lastTransitionTime": since });
    cluster.patch(&format!("{pod}/status"), json!({ "status": { "conditions": [ready] } }));
}

#[test]
fn a_container_without_a_probe_that_crashes_soon_after_its_start_fails_the_trial() {
    let cluster = Cluster::new();
    let keys = "prune = true\n[health]\nrollback = true\ntimeout = '3s'";
    let host = cluster.machine("cp-1", keys, &[deployment("web", "web:1"), configmap("old")]);
    let mut agent = host.serve();
    carry(&host, keys, &[unprobed("web:2")]);
    agent.reload();
    assert_eq!(await_reason(&host, STEP, "must stay up for 10s")["code"], "settling");
    assert_eq!(history(&host), ["1 ready", "2 on-trial"]);

    let pod = pod_with(&cluster, "web:2");
    let state = json!({ "running": null, "terminated": { "exitCode": 3 } });
    cluster.set_container(
        &pod,
        "containerStatuses",
        json!({ "ready": false, "restartCount": 0, "state": state }),
    );
    set_ready(&cluster, &pod, "False", SystemTime::now());
    await_rollback(&cluster, &host, 3);
    host.run("history").exits(0).says(&["exit code 3"]);
    assert!(cluster.has_map("old"));
}

#[test]
fn one_that_stays_up_passes_a_trial_whose_timeout_is_shorter_than_that() {
    let cluster = Cluster::new();
    let keys = "[health]\nrollback = true\ntimeout = '8s'";
    let host = cluster.machine("cp-1", keys, &[deployment("web", "web:1")]);
    let _agent = host.serve();
    let laptop = cluster.machine("laptop", keys, &[unprobed("web:2")]);
    laptop.run("push").exits(0);
    assert_eq!(history(&host), ["1 ready", "2 ready"]);
}

#[test]
fn after_a_reboot_ready_waits_until_the_kubelet_has_reported_the_pods_anew() {
    let cluster = Cluster::new();
    let objects = [deployment("web", "web:1"), running("DaemonSet", "net", "net:1")];
    let host = cluster.machine("cp-1", "[health]\ngrace = '0s'", &objects);
    host.bootstrap();
    let pods = [pod_with(&cluster, "web:1"), pod_with(&cluster, "net:1")];
    pods.iter().for_each(|pod| set_ready(&cluster, pod, "True", SystemTime::UNIX_EPOCH));
    let set_machine = |id: &str| {
        cluster
            .patch(&format!("{NODES}/cp-1/status"), json!({ "status": { "nodeInfo": { "machineID": id } } }))
    };
    let own_id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
    set_machine(if own_id.trim().is_empty() { "any" } else { own_id.trim() });

    let mut agent = host.start("run");
    assert_eq!(await_reason(&host, STEP, "(and 1 more object)")["code"], "settling");
    set_ready(&cluster, &pods[0], "True", SystemTime::now());
    wait_for("only the DaemonSet to be left", || {
        (host.step(STEP)["objects"] == json!(["daemonset/default/net"])).then_some(())
    });
    host.run("status").exits(1).says(&["has not turned Ready since this machine booted"]);
    set_ready(&cluster, &pods[1], "True", SystemTime::now());
    host.run("wait --timeout 1m").exits(0);
    agent.stop();

    // A clock that was set forward makes running pods look as old. The wait then ends, and fails no trial.
    set_ready(&cluster, &pods[0], "True", SystemTime::UNIX_EPOCH);
    let keys = "[health]\ngrace = '0s'\ntimeout = '5s'\nrollback = true";
    carry(&host, keys, &[&objects[..], &[configmap("new")]].concat());
    host.run("run --once --timeout 2m").exits(0);
    assert_eq!(history(&host), ["1 ready", "2 ready"]);
}

#[test]
fn a_statefulset_waits_for_its_min_ready_seconds() {
    let cluster = Cluster::new();
    let slow = with(running("StatefulSet", "db", "db:1"), json!({ "spec": { "minReadySeconds": 3600 } }));
    let host = cluster.machine("cp-1", "", &[slow]);
    let _agent = host.start("run");
    await_reason(&host, STEP, "0 of 1 pods are available");
    set_ready(&cluster, &pod_with(&cluster, "db:1"), "True", SystemTime::UNIX_EPOCH);
    host.run("wait --timeout 1m").exits(0);
}
