//! A result holds only for the cluster and the Node on which it was found.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use crate::lab::*;

const APPLIES: &str = "untaint.settle = '0s'\napply.site.path = 'site.json'";

fn site(lab: &Lab, config: &str) -> Host {
    let host = lab.host("cp-1", config);
    host.files.write("site.json", configmap("site").to_string());
    host
}

fn has_manifests(lab: &Lab) -> bool {
    lab.exists(&format!("{CONFIGMAPS}/site"))
}

#[test]
fn a_wiped_etcd_gets_its_manifests_again_before_the_verdict() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    let _agent = site(&lab, APPLIES).serve();
    lab.wipe();
    lab.add_node("cp-1 marked");
    until("the verdict", || lab.verdict("cp-1")["status"] == "True");
    assert!(has_manifests(&lab));
}

/// The old server stays up and keeps its watch, and `/readyz` never fails. Only the next renewal can tell.
#[test]
fn a_restore_behind_a_balancer_is_noticed_at_the_next_renewal_of_the_watch() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    let restored = lab.restored_copy();
    lab.advance_to(restored.revision() + 300);
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let mut agent = site(&lab, APPLIES).using(&proxy.kubeconfig).serve();
    until("the watch", || lab.requests().iter().any(|request| request.starts_with("watch")));
    let renewals = || restored.requests().iter().filter(|request| request.starts_with("watch")).count();

    proxy.switch_to(&restored);
    until("the untaint, or a second renewal", || restored.taints("cp-1").is_empty() || renewals() > 1);
    assert_eq!(restored.taints("cp-1"), [""; 0]);
    agent.await_status("restored or replaced");
    agent.await_ready();
    assert!(has_manifests(&restored));
}

#[test]
fn a_restore_that_changes_no_node_is_noticed_by_its_revision() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    lab.create(CONFIGMAPS, configmap("flag"));
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let config = format!("{QUICK}[wait.flag]\nresource = 'configmap/flag'\nexists = true");
    let mut agent = lab.host("cp-1", &config).using(&proxy.kubeconfig).serve();
    let restored = lab.restored_copy();
    restored.delete(&format!("{CONFIGMAPS}/flag"));
    lab.advance_to(lab.revision() + 300);
    // The wait is judged again at the later revision, and then no longer watches its object.
    agent.reload();
    agent.await_ready();
    assert_eq!(lab.node("cp-1"), restored.node("cp-1"));

    proxy.switch_to(&restored);
    drop(lab);
    let expected = "wait.flag: configmap/default/flag does not exist yet";
    until("the wait to be judged again", || restored.verdict("cp-1")["message"] == expected);
}

#[test]
fn a_restore_whose_revision_has_caught_up_is_noticed_by_its_older_verdict() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked cordoned");
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let host = site(&lab, "untaint.settle = '0s'\ninfra.enabled = false").using(&proxy.kubeconfig);
    let mut agent = host.serve();
    let restored = lab.restored_copy();
    host.configure(APPLIES);
    agent.reload();
    until("a new verdict", || lab.verdict("cp-1")["status"] == "False");
    agent.await_log("the cluster has");
    assert!(has_manifests(&lab) && !has_manifests(&restored));
    restored.advance_to(lab.revision() + 100);
    restored.label("cp-1", "touched", Some("since"));

    proxy.switch_to(&restored);
    drop(lab);
    until("the manifests", || has_manifests(&restored));
}

#[test]
fn a_recreated_node_has_its_waits_judged_again_and_an_outage_does_not() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.add_pod("done", json!({}));
    lab.run_pod(&format!("{PODS}/done"));
    let down = Arc::new(AtomicBool::new(false));
    let is_down = down.clone();
    let proxy =
        Proxy::start(&lab, move |_| if is_down.load(SeqCst) { Fault::Status(503) } else { Fault::None });
    let host = lab.host("cp-1", &format!("{QUICK}[wait.pod]\nresource = 'pod/done'\ncondition = 'Ready'"));
    let mut agent = host.using(&proxy.kubeconfig).serve();
    lab.delete(&format!("{PODS}/done"));

    down.store(true, SeqCst);
    lab.label("cp-1", INFRA, None);
    agent.await_status("api waiting");
    down.store(false, SeqCst);
    agent.await_ready();

    lab.delete(&format!("{NODES}/cp-1"));
    lab.add_node("cp-1 marked");
    let verdict = wait_for("the new node's verdict", || {
        let verdict = lab.verdict("cp-1");
        (verdict["status"] == "True" || verdict.to_string().contains("wait.pod")).then_some(verdict)
    });
    assert_eq!(verdict["message"], "wait.pod: pod/default/done does not exist yet");
}

#[test]
fn a_cluster_that_is_restored_to_before_its_site_gets_no_report_until_it_has_one_again() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    let restored = lab.restored_copy();
    let refuses = Arc::new(AtomicBool::new(false));
    let is_refusing = refuses.clone();
    let proxy = Proxy::start(&lab, move |seen| {
        let is_refused = is_refusing.load(SeqCst) && seen.is_write() && seen.path.contains("/secrets");
        if is_refused { Fault::Status(500) } else { Fault::None }
    });
    let _agent = site(&lab, APPLIES).using(&proxy.kubeconfig).serve();

    refuses.store(true, SeqCst);
    proxy.switch_to(&restored);
    drop(lab);
    until("a verdict on the site", || restored.verdict("cp-1")["message"].to_string().contains("site: "));
    assert!(restored.node("cp-1")["metadata"]["annotations"]["nodestrap/site"].is_null());

    refuses.store(false, SeqCst);
    until("the verdict", || restored.verdict("cp-1")["status"] == "True");
    assert!(has_manifests(&restored));
    assert!(restored.node("cp-1")["metadata"]["annotations"]["nodestrap/site"].is_string());
}

#[test]
fn a_report_that_the_watch_has_not_shown_keeps_a_machine_from_making_a_new_site() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.add_node("cp-2 marked");
    let latch = Latch::default();
    let held = latch.clone();
    let proxy = Proxy::start(&lab, move |seen| match seen.method.as_str() {
        "POST" if seen.body.contains("nodestrap/generation") => Fault::HoldReply(held.clone()),
        "GET" if seen.is_watch() && seen.path.contains("/nodes") => Fault::Hang,
        _ => Fault::None,
    });
    let host = site(&lab, APPLIES).using(&proxy.kubeconfig);
    let _agent = host.start("run");
    latch.await_reached();
    let report = json!({ "generation": 3, "origin": "node cp-2", "outdated": [] }).to_string();
    lab.patch(
        &format!("{NODES}/cp-2"),
        json!({ "metadata": { "annotations": { "nodestrap/site": report } } }),
    );
    latch.open();

    host.await_code("site", "generation-unreadable");
    assert!(!lab.exists("/api/v1/namespaces/kube-system/secrets/nodestrap.site") && !has_manifests(&lab));
}
