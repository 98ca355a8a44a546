//! What counts as a fight, and what does not.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::lab::*;

/// Runs `rule` against a rival that answers each of our writes with `undo`, given a new number.
fn fight(rule: &str, undo: impl Fn(&Api, usize) + Send + Sync + 'static) -> (String, usize) {
    let lab = Lab::borrow();
    lab.add_node(&format!("cp-1 {CONTROL_PLANE}="));
    let (rival, round) = (lab.acting_as("maintainer"), AtomicUsize::new(1));
    undo(&rival, 0);
    let proxy = Proxy::start(&lab, move |seen| {
        if seen.method == "GET" && seen.path == "/api/v1/nodes/cp-1" {
            undo(&rival, round.fetch_add(1, SeqCst));
        }
        Fault::None
    });
    let config = format!("untaint.enabled = false\ninfra.enabled = false\n[nodes.own]\n{rule}");
    let mut agent = lab.host("cp-1", &config).using(&proxy.kubeconfig).start("run --once");
    let writes = || proxy.seen().iter().filter(|seen| seen.patches_node()).count();
    until("the end of the fight", || !agent.is_running() || writes() > 50);
    assert!(!agent.is_running(), "{} writes", writes());
    (agent.finish().exits(1).stderr, writes())
}

#[test]
fn a_taint_that_returns_with_a_new_value_each_time_is_one_fight() {
    let (log, writes) = fight("remove_taints = ['maintenance']", |rival, round| {
        if rival.taints("cp-1").is_empty() {
            rival.add_taint("cp-1", &format!("maintenance={round}:NoSchedule"));
        }
    });
    assert_has(&log, &["removal of taint maintenance=", "was undone 3 times", "written by maintainer"]);
    assert_eq!(writes, 3);
}

#[test]
fn a_label_that_returns_with_a_new_value_each_time_is_one_fight() {
    let (log, writes) = fight("remove_labels = ['stamp']", |rival, round| {
        if !rival.labels("cp-1").contains_key("stamp") {
            rival.label("cp-1", "stamp", Some(&round.to_string()));
        }
    });
    assert_has(&log, &["removal of label stamp=", "was undone 3 times"]);
    assert_eq!(writes, 3);
}

#[test]
fn a_user_who_keeps_editing_a_machineset_undoes_nothing() {
    const MIRROR: &str = "capacity.cluster-autoscaler.kubernetes.io/taints";
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.define("cluster.x-k8s.io", "v1beta1", "MachineSet", "Namespaced");
    let sets = "/apis/cluster.x-k8s.io/v1beta1/namespaces/default/machinesets";
    lab.create(sets, json!({ "apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineSet", "metadata": { "name": "a" } }));
    let mut agent = lab.host("cp-1", &format!("{QUICK}[machinesets]\nmirror_taints = true")).serve();
    for value in [1, 2, 3, 4, 1, 2, 1, 2, 1, 2] {
        let text = format!("pool={value}:NoSchedule");
        lab.patch(
            &format!("{sets}/a"),
            json!({ "spec": { "template": { "spec": { "taints": [taint(&text)] } } } }),
        );
        until("the annotation", || {
            assert!(!agent.log().contains("undone"));
            lab.get(&format!("{sets}/a"))["metadata"]["annotations"][MIRROR] == text
        });
    }
    agent.await_ready();
}

#[test]
fn a_node_that_keeps_entering_and_leaving_a_selector_undoes_nothing() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1"]);
    let agent =
        lab.host("cp-1", &format!("{QUICK}[nodes.gpu]\nselector = 'gpu'\nlabels = 'pool=gpu'")).serve();
    for gpu in [Some("yes"), None].repeat(5) {
        lab.label("w1", "gpu", gpu);
        until("the label to follow", || {
            assert!(!agent.log().contains("undone"));
            lab.labels("w1").contains_key("pool") == gpu.is_some()
        });
    }
}

#[test]
fn a_user_who_keeps_recreating_a_daemonset_undoes_nothing() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let agent = lab
        .host("cp-1", &format!("{QUICK}[tolerate.x]\nnamespace = 'kube-system'\ndaemonset = 'x'"))
        .start("run");
    for _ in 0..5 {
        lab.create(DAEMONSETS, workload("DaemonSet", "x", json!({})));
        until("the toleration", || {
            assert!(!agent.log().contains("undone"));
            lab.tolerations("x").is_array()
        });
        lab.delete(DAEMONSETS);
    }
}

#[test]
fn agents_that_keep_changing_each_others_input_are_slowed_down() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked", "w1 it="]);
    let config = |rule: &str| format!("untaint.settle = '0s'\ninfra.enabled = false\nnodes.chase = {rule}");
    let agents = [
        lab.host("cp-1", &config("{ selector = 'it,x', labels = 'y=' }")).start("run"),
        lab.host("cp-2", &config("{ selector = 'it,!y', labels = 'x=' }")).start("run"),
    ];
    until("one to be blocked", || agents.iter().any(|agent| agent.log().contains("nodes.chase: blocked")));
    assert!(lab.writes().iter().filter(|write| write.contains("/nodes/w1")).count() < 100);
}
