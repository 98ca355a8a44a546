//! Faults between nodestrap and the API, and in the control plane itself.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use crate::lab::*;

/// Bootstraps a node of its own with `fault` at request `at`, killing the agent there if asked.
/// Returns how many requests it took.
fn bootstrap_through(lab: &Lab, name: &str, fault: Fault, at: usize, kill: bool) -> usize {
    lab.add_node(&format!("{name} marked theirs=kept theirs=kept:PreferNoSchedule"));
    lab.annotate(name, "theirs", Some("kept"));
    let is_done = |api: &Api, name: &str| {
        api.taints(name) == ["theirs=kept:PreferNoSchedule"] && api.labels(name).contains_key(name)
    };
    let early = Arc::new(AtomicUsize::new(0));
    let (api, node, counter, injected) = (lab.api.clone(), name.to_owned(), early.clone(), fault.clone());
    let proxy = Proxy::start(lab, move |seen| {
        if seen.path.contains("/status") && seen.body.contains("\"True\"") && !is_done(&api, &node) {
            counter.fetch_add(1, SeqCst);
        }
        if seen.index == at { injected.clone() } else { Fault::None }
    });
    let config =
        format!("untaint.settle = '20ms'\ninfra = {{ names = ['{name}'], labels = {{ {name} = '' }} }}");
    let host = lab.host(name, &config).using(&proxy.kubeconfig);
    if kill {
        let mut agent = host.start("run --once");
        until("the request", || proxy.seen().len() > at || !agent.is_running());
        drop(agent);
    }
    let case = format!("{name}: {fault:?} at {:?}", proxy.seen().get(at));
    let mut agent = host.start("run --once");
    agent.finish().exits(0);
    assert!(is_done(lab, name) && agent.has_been_ready() && early.load(SeqCst) == 0, "{case}");
    let node = lab.node(name);
    assert_eq!(condition_of(&node, "Bootstrapped")["status"], "True", "{case}");
    assert_eq!(condition_of(&node, "Ready")["reason"], "Kubelet", "{case}");
    assert!(
        node["metadata"]["labels"]["theirs"] == "kept" && node["metadata"]["annotations"]["theirs"] == "kept",
        "{case}"
    );
    proxy.seen().len()
}

#[test]
fn converges_through_each_fault_at_each_request() {
    let lab = Lab::borrow();
    let requests = bootstrap_through(&lab, "clean", Fault::None, 0, false);
    assert!(requests >= 10);
    let bodies = [
        String::new(),
        "{}".into(),
        "<html>Sign in</html>".into(),
        lab.node("clean").to_string(),
        lab.get(PODS).to_string(),
    ];
    let faults = [Fault::Hang, Fault::Reset, Fault::LoseReply]
        .into_iter()
        .chain([404, 409, 429, 500, 503].map(Fault::Status));
    let faults = faults
        .chain(bodies.map(Fault::Body))
        .map(|fault| (fault, false))
        .chain([(Fault::Hang, true), (Fault::LoseReply, true)]);
    let cases =
        Mutex::new(faults.flat_map(|fault| (0..requests).map(move |at| (fault.clone(), at))).enumerate());
    std::thread::scope(|scope| {
        // Enough threads that the hangs, which come first, wait out their deadlines side by side.
        for _ in 0..requests + 2 {
            scope.spawn(|| {
                while let Some((number, ((fault, kill), at))) = { cases.lock().unwrap().next() } {
                    let name = format!("case-{number}");
                    bootstrap_through(&lab, &name, fault, at, kill);
                    lab.delete(&format!("{NODES}/{name}"));
                }
            });
        }
    });
}

#[test]
fn retry_after_is_honoured() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::once(&lab, Seen::patches_node, |_| Fault::RetryAfter(2));
    lab.host("cp-1", QUICK).using(&proxy.kubeconfig).bootstrap();
    let seen = proxy.seen();
    let refused = seen.iter().position(Seen::patches_node).unwrap();
    let next = seen[refused + 1..].iter().find(|seen| seen.path.starts_with(NODES)).unwrap();
    assert!(next.at - seen[refused].at >= Duration::from_secs(2));
}

#[test]
fn a_server_that_is_slow_to_say_that_it_is_not_ready_gets_a_rest() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let slow = Duration::from_millis(400);
    let proxy =
        Proxy::start(&lab, move |seen| if seen.index < 3 { Fault::Late(slow, 500) } else { Fault::None });
    lab.host("cp-1", QUICK).using(&proxy.kubeconfig).bootstrap();
    let seen = proxy.seen();
    assert!(seen[3].at - seen[2].at >= slow * 5);
}

fn assert_repairs(lab: &Lab, agent: &mut Agent) {
    let before = agent.log().matches("removed taint").count();
    lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
    until("the repair", || agent.log().matches("removed taint").count() > before);
    agent.await_ready();
    assert_eq!(lab.taints("cp-1"), [""; 0]);
}

#[test]
fn an_expired_watch_is_replaced_by_a_new_list() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let expired = json!({ "type": "ERROR", "object": { "kind": "Status", "code": 410, "message": "too old resource version" } });
    for fault in [Fault::Status(410), Fault::Body(format!("{expired}\n"))] {
        let proxy = Proxy::once(&lab, Seen::is_watch, move |_| fault.clone());
        let mut agent = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).serve();
        until("a second list", || {
            proxy.seen().iter().filter(|seen| seen.path.starts_with("/api/v1/nodes?limit")).count() == 2
        });
        assert_repairs(&lab, &mut agent);
    }
}

#[test]
fn without_the_right_to_watch_it_polls_ever_more_slowly() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::start(&lab, |seen| if seen.is_watch() { Fault::Status(403) } else { Fault::None });
    let mut agent = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).serve();
    let lists = || proxy.seen().into_iter().filter(|seen| seen.path.starts_with("/api/v1/nodes?limit"));
    let third = wait_for("two more lists", || lists().nth(2));
    assert!(third.at - lists().nth(1).unwrap().at > Duration::from_secs(1));
    assert_repairs(&lab, &mut agent);
}

#[test]
fn a_watch_that_is_slow_to_be_refused_has_failed_all_the_same() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::start(&lab, |seen| {
        // Longer than a watch must last to count as having worked.
        if seen.is_watch() { Fault::Late(Duration::from_millis(5100), 403) } else { Fault::None }
    });
    let mut agent = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).serve();
    assert_repairs(&lab, &mut agent);
}

#[test]
fn a_repair_that_keeps_failing_withdraws_the_verdict() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.host("cp-1", QUICK).bootstrap();
    let proxy = Proxy::start(&lab, |seen| if seen.patches_node() { Fault::Status(403) } else { Fault::None });
    let _agent = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).serve();
    lab.label("cp-1", INFRA, None);
    until("the verdict", || lab.verdict("cp-1")["status"] == "False");
    assert_has(&lab.verdict("cp-1").to_string(), &["infra: cannot patch node/cp-1", "HTTP 403"]);
}

#[test]
fn an_optional_step_cannot_keep_a_single_run_past_its_timeout() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.host("cp-1", QUICK).bootstrap();
    let hold = |seen: &Seen| seen.path.contains("deployments");
    let proxy = Proxy::start(&lab, move |seen| if hold(seen) { Fault::Hang } else { Fault::None });
    let host = lab
        .host("cp-1", &format!("{QUICK}[wait.a]\nresource = 'deploy/a'\noptional = true"))
        .using(&proxy.kubeconfig);
    host.run("run --once --timeout 5s").exits(0).never_says("no answer within");

    // The node is guarded meanwhile.
    let mut agent = host.start("run --once");
    agent.await_ready();
    assert_repairs(&lab, &mut agent);
}

#[test]
fn a_silently_dead_connection_is_noticed_and_an_idle_service_is_quiet() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let mut agent = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).serve();
    until("the Events and the watch", || {
        lab.list(EVENTS).len() == 3
            && lab.requests().iter().filter(|request| request.starts_with("watch ")).count() == 2
    });
    let (requests, log) = (proxy.seen().len(), agent.log());
    proxy.set_silent(true);
    until("the next request", || proxy.seen().len() > requests);
    assert_eq!(agent.log(), log);
    let watch = proxy.seen().into_iter().find(Seen::is_watch).unwrap();
    assert!(proxy.seen()[requests].at - watch.at >= Duration::from_secs(45), "{:?}", proxy.seen()[requests]);
    agent.await_status("api waiting: cannot use the API");
    proxy.set_silent(false);
    agent.await_ready();
    assert_repairs(&lab, &mut agent);
}

#[test]
fn outlasts_restarts_of_the_api_and_of_etcd_and_new_credentials() {
    let lab = Lab::start(&V1_34);
    lab.add_node(&format!("cp-1 {CONTROL_PLANE}="));
    lab.bind("accounts", "cluster-admin", json!({ "kind": "Group", "name": "system:serviceaccounts" }));
    let kubeconfig = lab.service_account("first");
    let host = lab.host("cp-1", QUICK).using(&kubeconfig);
    let mut agent = host.serve();

    lab.kill("kube-apiserver");
    agent.await_status("api waiting");
    host.run("status").exits(1).says(&["cannot use the API"]);
    lab.start_api();
    agent.await_ready();
    assert_repairs(&lab, &mut agent);

    lab.kill("etcd");
    lab.start_etcd();
    lab.await_api();
    assert_repairs(&lab, &mut agent);

    fs::remove_file(&kubeconfig).unwrap();
    agent.await_status("does not exist yet");
    lab.delete("/api/v1/namespaces/default/serviceaccounts/first");
    fs::rename(lab.service_account("second"), &kubeconfig).unwrap();
    agent.await_ready();
    let writer =
        || lab.audit().into_iter().rfind(|entry| entry["verb"] == "list").unwrap()["user"]["username"].take();
    assert_eq!(writer(), "system:serviceaccount:default:second");
    fs::copy(lab.file("admin.conf"), &kubeconfig).unwrap();
    until("the certificate to be used", || writer() == "kubernetes-admin");
    assert_repairs(&lab, &mut agent);
}

#[test]
fn a_recreated_node_is_bootstrapped_again() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let mut agent = lab.host("cp-1", QUICK).serve();
    lab.delete(&format!("{NODES}/cp-1"));
    agent.await_status("no node is named cp-1");
    lab.add_node("cp-1");
    agent.await_status("has not marked");
    lab.mark("cp-1");
    agent.await_ready();
    assert_eq!((lab.taints("cp-1").len(), lab.verdict("cp-1")["status"].as_str()), (0, Some("True")));
}
