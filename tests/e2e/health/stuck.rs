//! Pods that are stuck for reasons that nodestrap does not know, and servers that are only partly down.

use super::*;
use crate::explain::{codes, findings};

fn waiting(reason: &str) -> Value {
    json!({ "state": { "waiting": { "reason": reason, "message": "from-the-log" } } })
}

fn backdate(lab: &Lab, pod: &str) {
    let long_ago =
        json!({ "type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    lab.patch(&format!("{pod}/status"), json!({ "status": { "conditions": [long_ago] } }));
}

/// The cause of the one finding about a pod, which must have this code.
#[track_caller]
fn cause_of(lab: &Lab, code: &str) -> String {
    let mut found = findings(lab, "");
    found.retain(|finding| finding["code"] != "agent-blocked");
    assert_eq!(codes(&found), [code], "{found:?}");
    assert!(!found[0].to_string().contains("from-the-log"));
    found[0]["cause"].as_str().unwrap().into()
}

#[test]
fn a_pod_that_has_been_stuck_for_long_is_a_finding_and_a_root_cause_whatever_its_reason() {
    let cluster = Cluster::with_nodes(&[&format!("cp-1 {CONTROL_PLANE}=")]);
    let host = cluster.machine("cp-1", "", &[deployment("web", "held")]);
    let _agent = host.start("run");
    let pod = format!("{PODS}/{}", cluster.await_bound(PODS));
    cluster.set_container(&pod, "containerStatuses", waiting("ContainerCreating"));
    cluster.warn(&pod, "SandboxChanged", "from-the-log", 90);
    assert_eq!(findings(&cluster, ""), [Value::Null; 0], "it has only just started");

    backdate(&cluster, &pod);
    let cause = "it has been ContainerCreating for over 10 minutes, and its last warning is SandboxChanged";
    assert_has(&cause_of(&cluster, "pod-stuck"), &[cause]);
    await_reason(&host, STEP, cause);

    for reason in ["PostStartHookError", "SomethingNew"] {
        cluster.set_container(&pod, "containerStatuses", waiting(reason));
        let cause = format!("container main cannot be started: {reason}");
        assert_has(&cause_of(&cluster, "container-not-started"), &[&cause]);
        await_reason(&host, STEP, &cause);
    }

    cluster.set_container(&pod, "containerStatuses", json!({ "state": { "waiting": null, "running": {} } }));
    assert_has(&cause_of(&cluster, "pod-stuck"), &["it has been not Ready for over 10 minutes"]);
}

#[test]
fn a_static_pods_failing_probe_is_found_by_its_mirror_uid_and_its_owner_is_the_node() {
    let lab = Lab::borrow();
    lab.add_node(&format!("cp-1 {CONTROL_PLANE}="));
    let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": "cp-1", "uid": lab.node("cp-1")["metadata"]["uid"], "controller": true });
    let metadata = json!({ "name": "etcd-cp-1", "annotations": { "kubernetes.io/config.mirror": "hash" }, "ownerReferences": [owner] });
    let spec = json!({ "nodeName": "cp-1", "containers": [{ "name": "main", "image": "etcd" }] });
    lab.create(PODS, json!({ "metadata": metadata, "spec": spec }));
    lab.set_container(
        &format!("{PODS}/etcd-cp-1"),
        "containerStatuses",
        json!({ "state": { "running": {} } }),
    );
    let event = json!({
        "metadata": { "name": "probe" }, "type": "Warning", "reason": "Unhealthy", "count": 20,
        "message": "Readiness probe failed: HTTP probe failed with statuscode: 503",
        "involvedObject": { "kind": "Pod", "namespace": "default", "name": "etcd-cp-1", "uid": "hash" },
        "lastTimestamp": humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
    });
    lab.create("/api/v1/namespaces/default/events", event);
    assert_has(&cause_of(&lab, "probe-failing"), &["fails its readiness probe: HTTP status 503"]);
    assert_eq!(findings(&lab, "")[0]["objects"], json!(["node/cp-1", "pod/default/etcd-cp-1"]));
}

#[test]
fn explain_names_an_agent_that_is_blocked() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", "");
    carry(&host, "", &[with(configmap("map"), json!({ "data": { "no key": "" } }))]);
    host.run("run --once").exits(1);
    let found = findings(&lab, "");
    assert_eq!(codes(&found), ["agent-blocked"]);
    assert_has(found[0]["cause"].as_str().unwrap(), &["cp-1", "apply.app", "configmap/default/map"]);
}

#[test]
fn a_wait_names_its_unknown_type_first_while_an_aggregated_api_is_down() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": { "namespace": "default", "name": "absent" },
    });
    let service = json!({ "metadata": { "name": "v1.metrics.k8s.io" }, "spec": spec });
    lab.create("/apis/apiregistration.k8s.io/v1/apiservices", service);
    until("the group to fail", || lab.call("GET", "/apis/metrics.k8s.io/v1", &Value::Null).0 == 503);
    let host = lab.host("cp-1", &format!("{QUICK}[wait.it]\nresource = 'gadget/it'\nexists = true"));
    let _agent = host.start("run");
    let reason = await_reason(&host, "wait.it", "gadget")["reason"].take();
    let position = |word| reason.as_str().unwrap().find(word).unwrap_or(usize::MAX);
    assert!(position("gadget") < position("metrics.k8s.io"), "{reason}");
}

/// A server that has lost its etcd takes each watch, and ends it with no event. Only a list shows the lapse.
#[test]
fn watches_that_end_with_no_event_do_not_hide_a_lapse() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.create(CONFIGMAPS, configmap("flag"));
    let proxy = Proxy::start(&lab, |seen| {
        let silent = seen
            .path
            .replace("/default/configmaps", "/nowhere/configmaps")
            .replace("Bookmarks=true", "Bookmarks=false");
        if seen.is_watch() { Fault::Redirect(silent) } else { Fault::None }
    });
    let config = format!("{QUICK}[wait.flag]\nresource = 'configmap/flag'\nexists = true\nkeep = true");
    let _agent = lab.host("cp-1", &config).using(&proxy.kubeconfig).serve();
    lab.delete(&format!("{CONFIGMAPS}/flag"));
    until("the lapse to be seen", || lab.verdict("cp-1")["status"] == "False");
}
