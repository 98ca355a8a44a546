//! `nodestrap wait`, and the checks of a boot that use it.

use super::*;

#[test]
fn wait_ends_when_its_steps_hold_or_the_service_is_ready_and_otherwise_gives_the_cause() {
    let cluster = Cluster::new();
    let off = "[apply.off]\npath = 'off.json'\nhealth = false";
    let host = cluster.machine("cp-1", off, &[deployment("web", "held:1")]);
    write_objects(&host, "off.json", &[configmap("off")]);
    host.run("wait --timeout 100ms").exits(1).says(&["not done after 100ms: nodestrap is not running"]);
    let [mut early, mut healthy, mut ready] =
        ["wait api node", "wait health.apply.app", "wait"].map(|command| host.start(command));
    let _agent = host.start("run");
    early.finish().exits(0);
    host.run("wait apply.app health.apply.off").exits(0);
    await_reason(&host, STEP, "0 of 1 pods are available");
    host.run("wait --timeout 100ms").exits(1).says(&["health.apply.app waiting: deployment/default/web"]);
    host.run("wait ready --timeout 100ms")
        .exits(1)
        .says(&["ready has not started: health.apply.app waiting"]);
    assert!(healthy.is_running() && ready.is_running());

    cluster.release_pods("held:1");
    healthy.finish().exits(0);
    ready.finish().exits(0);
    host.run("wait --settle 200ms").exits(0);
    host.run("wait --settle 1h --timeout 200ms").exits(1).says(&["it has been so for less than 1h"]);
    host.run("wait aply.app").exits(2).says(&["no step \"aply.app\"", "apply.app"]);
}

#[test]
fn on_a_worker_wait_ends_at_once_and_passes_only_if_that_is_allowed() {
    let mut host = Host::new("wait_for_files = ['never.yaml']");
    host.files.write("kubernetes/kubelet.conf", "\n");
    host.args = vec!["--kubeconfig".into(), host.files.path("kubernetes/admin.conf").display().to_string()];
    host.run("wait api node").exits(1).says(&["this is no control-plane node"]);
    host.run("wait --allow-worker --settle 1h").exits(0);
}
