//! Infra labels reach schedulable nodes only, and agents agree on which.

use serde_json::json;

use crate::lab::*;

fn config(infra: &str) -> String {
    format!("[untaint]\nsettle = '0s'\n[infra]\nlabels = {{ region = 'infra' }}\n{infra}")
}

const MASTERS: [&str; 3] =
    ["192.0.2.189 marked cordoned", "192.0.2.80 marked cordoned", "192.0.2.97 marked cordoned"];

#[test]
fn labels_the_worker_and_not_the_cordoned_masters() {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.add_nodes(&MASTERS);
    lab.add_node("192.0.2.65");
    lab.add_pod("router", json!({ "nodeSelector": { "region": "infra" } }));
    lab.await_refusal("router");
    lab.host("192.0.2.80", &config("")).bootstrap();
    assert_eq!(lab.matching("region=infra"), ["192.0.2.65"]);
    assert_eq!(lab.await_placement("router"), "192.0.2.65");
}

#[test]
fn without_a_schedulable_node_it_withholds_ready_and_its_ways_out_work() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked cordoned", "down not-ready", "gpu gpu=a:NoSchedule"]);
    let host = lab.host("cp-1", &config(""));
    let mut agent = host.start("run --once");
    let reasons = [
        "cp-1 is cordoned",
        "down is not Ready",
        "gpu has the taint gpu=a:NoSchedule",
        "infra.tolerate",
        "infra.min = 0",
    ];
    assert_has(&agent.await_status("infra waiting"), &reasons);
    until("the verdict", || lab.verdict("cp-1")["status"] == "False");
    agent.stop().exits(1);
    assert!(!agent.has_been_ready());

    host.configure(config("min = 0"));
    host.bootstrap();
    assert!(lab.matching("region").is_empty());
    host.configure(config("tolerate = ['gpu']"));
    host.bootstrap();
    assert_eq!(lab.matching("region"), ["gpu"]);
}

#[test]
fn a_node_cordoned_between_our_read_and_our_write_is_not_labelled() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1", "w2"]);
    let proxy = Proxy::once(
        &lab,
        |seen| seen.patches_node() && seen.path.contains("/w1?"),
        |api| {
            api.cordon("w1", true);
            Fault::None
        },
    );
    lab.host("cp-1", &config("count = 1")).using(&proxy.kubeconfig).bootstrap();
    assert_eq!(lab.node("w1")["spec"]["unschedulable"], true);
    assert_eq!(lab.matching("region"), ["w2"]);
}

#[test]
fn named_nodes_are_labelled_once_they_are_schedulable() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "a", "y cordoned"]);
    let mut agent = lab.host("cp-1", &config("names = ['y', 'z']\ncount = 1")).start("run");
    assert_has(&agent.await_status("infra waiting"), &["y is cordoned", "z has not joined"]);
    assert!(lab.matching("region").is_empty());
    lab.cordon("y", false);
    agent.await_ready();
    assert_eq!(lab.matching("region"), ["y"]);
    lab.add_node("z");
    until("z to be labelled", || lab.matching("region") == ["y", "z"]);
}

#[test]
fn the_selector_narrows_the_candidates() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "a", "b disk=ssd"]);
    lab.host("cp-1", &config("selector = 'disk in (ssd, nvme)'")).bootstrap();
    assert_eq!(lab.matching("region"), ["b"]);
}

#[test]
fn a_replacement_that_is_cordoned_at_once_keeps_the_labels_until_a_node_serves() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked cordoned", "w1", "w2", "w3"]);
    let labelled = Latch::default();
    let held = Fault::HoldReply(labelled.clone());
    let proxy =
        Proxy::once(&lab, |seen| seen.patches_node() && seen.path.contains("/w3?"), move |_| held.clone());
    let mut agent = lab.host("cp-1", &config("replace_after = '0s'")).using(&proxy.kubeconfig).serve();
    lab.cordon("w1", true);
    lab.cordon("w2", true);
    labelled.await_reached();
    lab.cordon("w3", true);
    labelled.open();
    agent.await_status("w3 is cordoned");
    assert_eq!(lab.matching("region"), ["w1", "w2", "w3"]);

    lab.cordon("w3", false);
    until("a drained holder to yield", || lab.matching("region") == ["w1", "w3"]);
    assert_eq!(
        proxy.seen().iter().filter(|seen| seen.patches_node() && seen.path.contains("/w3?")).count(),
        1
    );
}
