//! Orderings in which a stale or hasty answer would pass for ready.

use serde_json::{Value, json};

use crate::lab::*;

const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
const WAIT: &str = "[wait.x]\nresource = 'daemonset/x'\nnamespace = 'kube-system'\n";

/// A cluster with no node, whose controller has said that 0 of 0 pods of `x` are available.
fn with_idle_daemonset(pod: Value) -> Loan {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.start_controllers("daemonset");
    lab.create(DAEMONSETS, workload("DaemonSet", "x", pod));
    until("the controller", || lab.get(&format!("{DAEMONSETS}/x"))["status"]["observedGeneration"] == 1);
    lab
}

#[track_caller]
fn assert_ready_only_once_the_pod_runs(lab: &Lab, agent: &mut Agent) {
    let pod = lab.await_bound(SYSTEM_PODS);
    let told =
        |agent: &Agent| agent.notifications().iter().any(|line| line.contains("0 of 1 pods are available"));
    until("a verdict on the pod", || told(agent) || agent.has_been_ready());
    assert!(!agent.has_been_ready());
    lab.run_pod(&format!("{SYSTEM_PODS}/{pod}"));
    agent.await_ready();
}

#[test]
fn a_daemonset_is_not_done_before_this_node_has_registered() {
    let lab = with_idle_daemonset(json!({}));
    let mut agent = lab.host("cp-1", &format!("{QUICK}{WAIT}")).start("run");
    agent.await_log("wait.x: ");
    lab.add_node("cp-1 marked");
    assert_ready_only_once_the_pod_runs(&lab, &mut agent);
}

#[test]
fn a_daemonset_that_selects_a_label_of_ours_is_judged_once_the_node_has_it() {
    let lab = with_idle_daemonset(json!({ "nodeSelector": { INFRA: "" } }));
    lab.add_node("cp-1 marked cordoned");
    let mut agent = lab.host("cp-1", &format!("{QUICK}{WAIT}")).start("run");
    agent.await_log("wait.x: ");
    lab.cordon("cp-1", false);
    assert_ready_only_once_the_pod_runs(&lab, &mut agent);
}

#[test]
fn a_daemonset_is_not_done_until_its_controller_has_counted_this_node() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "worker"]);
    lab.create(DAEMONSETS, workload("DaemonSet", "x", json!({ "tolerations": [{ "operator": "Exists" }] })));
    let report = |pods: u32| {
        let status = json!({ "observedGeneration": 1, "desiredNumberScheduled": pods, "updatedNumberScheduled": pods, "numberAvailable": pods });
        lab.patch(&format!("{DAEMONSETS}/x/status"), json!({ "status": status }));
    };
    report(1);
    let host = lab.host("cp-1", &format!("{QUICK}{WAIT}timeout = '0s'"));
    host.run("run --once").exits(1).says(&["its controller counts 1 of the 2 nodes"]);
    report(2);
    host.bootstrap();
}

#[test]
fn a_count_that_stems_from_a_node_that_has_gone_does_not_stand_for_this_one() {
    let lab = with_idle_daemonset(json!({ "tolerations": [{ "operator": "Exists" }] }));
    lab.add_node("old");
    lab.run_pod(&format!("{SYSTEM_PODS}/{}", lab.await_bound(SYSTEM_PODS)));
    until("the rollout", || lab.get(&format!("{DAEMONSETS}/x"))["status"]["numberAvailable"] == 1);
    lab.kill("kube-controller-manager");
    lab.delete(&format!("{NODES}/old"));
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", &format!("{QUICK}{WAIT}timeout = '0s'"));
    host.run("run --once").exits(1).says(&["it has no Ready pod on cp-1 yet"]);
}

#[test]
fn on_openshift_a_count_that_leaves_nodes_out_is_believed() {
    let lab = Lab::borrow();
    lab.add_openshift_scheduler();
    lab.add_nodes(&["cp-1 marked", "worker"]);
    lab.create(DAEMONSETS, workload("DaemonSet", "x", json!({})));
    let status = json!({ "observedGeneration": 1, "desiredNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1 });
    lab.patch(&format!("{DAEMONSETS}/x/status"), json!({ "status": status }));
    lab.host("cp-1", &format!("{QUICK}{WAIT}")).bootstrap();
}

#[test]
fn a_node_that_joins_under_a_rule_costs_no_list_of_all() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w0 gpu="]);
    let mut agent =
        lab.host("cp-1", &format!("{QUICK}[nodes.gpu]\nselector = 'gpu'\nlabels = 'pool=gpu'")).serve();
    lab.clear_audit();
    for worker in 1..=5 {
        lab.add_node(&format!("w{worker} gpu="));
        agent.await_status("nodes.gpu changing");
        agent.await_ready();
    }
    // The renewal of the watch may cause one.
    assert!(
        lab.requests().iter().filter(|request| request.starts_with("list /api/v1/nodes?limit")).count() <= 1
    );
}

#[test]
fn a_daemonset_that_is_meant_for_other_nodes_holds_nothing_back() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.create(DAEMONSETS, workload("DaemonSet", "x", json!({ "nodeSelector": { "gpu": "yes" } })));
    let report = |status: Value| lab.patch(&format!("{DAEMONSETS}/x/status"), json!({ "status": status }));
    report(json!({ "observedGeneration": 1 }));
    let host = lab.host("cp-1", &format!("{QUICK}{WAIT}"));
    let mut agent = host.serve();

    // It stays done through a later rollout elsewhere.
    report(json!({ "desiredNumberScheduled": 1 }));
    lab.label("cp-1", INFRA, None);
    agent.await_ready();
    assert_eq!(host.step("wait.x")["state"], "satisfied");
}

#[test]
fn a_node_that_is_deleted_while_it_is_read_stays_gone() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1"]);
    let latch = Latch::default();
    let held = latch.clone();
    let reads_w1 = |seen: &Seen| seen.method == "GET" && seen.path == "/api/v1/nodes/w1";
    let proxy = Proxy::once(&lab, reads_w1, move |_| Fault::HoldReply(held.clone()));
    let config = "untaint.settle = '0s'\ninfra.enabled = false
        nodes.first = { names = ['w1'], labels = 'a=1', optional = true }
        nodes.second = { names = ['w2'], labels = 'a=2', optional = true }";
    let host = lab.host("cp-1", config).using(&proxy.kubeconfig);
    let _agent = host.serve();
    latch.await_reached();
    lab.delete(&format!("{NODES}/w1"));
    // The watch keeps its order, so the label on w2 shows that the deletion has been seen.
    lab.add_node("w2");
    until("the label", || lab.matching("a=2") == ["w2"]);
    latch.open();
    let step =
        wait_for("the rule", || Some(host.step("nodes.first")).filter(|step| step["state"] == "satisfied"));
    assert_eq!(step["reason"], "not joined yet: w1");
}

#[test]
fn ready_rests_on_no_watch_for_other_nodes_or_daemonsets() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1"]);
    lab.create(DAEMONSETS, workload("DaemonSet", "x", json!({})));
    // Watches never open, and the last write before the verdict gives a rival its moment.
    let rival = lab.acting_as("rival");
    let proxy = Proxy::start(&lab, move |seen| {
        if seen.patches_node() && seen.body.contains("\"last\"") {
            rival.label("w1", "pool", None);
            let stripped = json!({ "spec": { "template": { "spec": { "tolerations": null } } } });
            rival.patch(&format!("{DAEMONSETS}/x"), stripped);
        }
        if seen.is_watch() { Fault::Hang } else { Fault::None }
    });
    let config = "untaint.settle = '0s'\ninfra.enabled = false
        nodes.pool = { names = ['w1'], labels = 'pool=a' }
        tolerate.x = { namespace = 'kube-system', daemonset = 'x' }
        nodes.z = { labels = 'last=1', after = ['nodes.pool', 'tolerate.x', 'verify'] }";
    lab.host("cp-1", config).using(&proxy.kubeconfig).bootstrap();
    assert_eq!(lab.matching("pool=a"), ["w1"]);
    assert_eq!(lab.tolerations("x"), json!([{ "operator": "Exists" }]));
}
