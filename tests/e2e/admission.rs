//! Servers that are slow to take a write, refuse it, or ask us to come back later.

use serde_json::json;

use crate::lab::*;

#[test]
fn a_write_gets_through_two_webhooks_that_never_answer() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let _hooks =
        ["mutating", "validating"].map(|kind| SilentWebhook::register(&lab, kind, "nodes", "Ignore", 10));
    let mut agent = lab.host("cp-1", "untaint.settle = '0s'\ninfra.enabled = false").start("run --once");
    until("the write to end", || !agent.is_running() || agent.log().contains("no answer"));
    assert_eq!(lab.taints("cp-1"), [""; 0]);
    agent.finish().exits(0).never_says("no answer");
}

#[test]
fn a_type_that_is_throttled_holds_up_no_other() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let is_throttled = |seen: &Seen| seen.path.contains("/deployments");
    let proxy =
        Proxy::start(&lab, move |seen| if is_throttled(seen) { Fault::RetryAfter(300) } else { Fault::None });
    let host = lab.host("cp-1", &format!("{QUICK}[wait.a]\nresource = 'deploy/a'\noptional = true"));
    let host = host.using(&proxy.kubeconfig);
    let agent = host.serve();
    agent.await_log("wait.a: waiting");
    lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
    until("the repair", || lab.taints("cp-1").is_empty());

    let step = host.step("wait.a");
    assert_has(step["reason"].as_str().unwrap(), &["HTTP 429", "requests for deployments.apps wait 300s"]);
    assert_eq!(step["code"], "api-throttled");
    assert_eq!(proxy.seen().iter().filter(|seen| is_throttled(seen)).count(), 1);
}

#[test]
fn the_first_of_ninety_failing_writes_is_shown_and_the_verdict_goes_long_before_the_last() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.host("cp-1", QUICK).bootstrap();
    let _hook = SilentWebhook::register(&lab, "validating", "configmaps", "Fail", 2);
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let host = lab.host("cp-1", &format!("{QUICK}[apply.maps]\npath = 'maps.json'")).using(&proxy.kubeconfig);
    host.files.write(
        "maps.json",
        (0..90).map(|number| configmap(&format!("m{number}")).to_string()).collect::<String>(),
    );
    let tried = || {
        proxy.seen().iter().filter(|seen| seen.method == "PATCH" && seen.path.contains("configmaps")).count()
    };

    let mut agent = host.start("run");
    assert_has(&agent.await_status("apply.maps waiting"), &["configmap/default/m", "silent.lab.test"]);
    // They go out six at a time.
    assert!(tried() <= 18, "{}", tried());
    until("the verdict", || lab.verdict("cp-1")["status"] == "False");
    assert!(tried() <= 30, "{}", tried());
    assert_has(&lab.verdict("cp-1").to_string(), &["apply.maps: ", "silent.lab.test"]);
}

#[test]
fn the_first_of_thirty_failing_reads_is_shown_long_before_the_last() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    (0..30).for_each(|number| drop(lab.create(CONFIGMAPS, configmap(&format!("m{number}")))));
    let proxy = Proxy::start(&lab, |seen| match seen.path.rsplit_once("/configmaps/") {
        Some((_, "m0")) => Fault::Status(500),
        Some(_) => Fault::Hang,
        None => Fault::None,
    });
    let host = lab.host("cp-1", &format!("{QUICK}[apply.maps]\npath = 'maps.json'")).using(&proxy.kubeconfig);
    host.files.write(
        "maps.json",
        (0..30).map(|number| configmap(&format!("m{number}")).to_string()).collect::<String>(),
    );
    let mut agent = host.start("run");
    assert_has(&agent.await_status("apply.maps waiting"), &["configmap/default/m0", "HTTP 500"]);
}

#[test]
fn a_write_that_hangs_withdraws_the_verdict_before_its_deadline() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.host("cp-1", QUICK).bootstrap();
    let proxy = Proxy::start(&lab, |seen| if seen.patches_node() { Fault::Hang } else { Fault::None });
    let _agent = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).serve();
    lab.label("cp-1", INFRA, None);
    until("the verdict", || lab.verdict("cp-1")["status"] == "False");
    assert_eq!(lab.verdict("cp-1")["message"], "infra: still changing node/cp-1");
}

#[test]
fn a_node_that_refuses_the_infra_label_is_named_and_the_next_one_taken() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked", "w1", "w2", "w3"]);
    lab.forbid_label(INFRA, &["w1"], "this one is reserved");
    for agent in ["cp-1", "cp-2"] {
        lab.host(agent, QUICK).bootstrap();
        assert_eq!(lab.matching(INFRA), ["w2", "w3"]);
    }

    let only_w1 = lab.host("cp-1", &format!("{QUICK}[infra]\nnames = ['w1']"));
    only_w1.run("run --once").exits(1).says(&["infra blocked", "node/w1", "this one is reserved"]);

    for worker in ["w2", "w3"] {
        lab.patch_node(worker, json!({ "metadata": { "labels": { INFRA: null }, "annotations": null } }));
    }
    lab.host("cp-1", QUICK).bootstrap().says(&[
        "is on w2, w3; passed over",
        "node/w1",
        "this one is reserved",
    ]);
}

#[test]
fn a_node_that_drops_the_infra_label_is_named_and_the_next_one_taken() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1", "w2", "w3"]);
    let proxy = Proxy::start(&lab, |seen| {
        if seen.path.contains("/nodes/w1?") { Fault::Rewrite("{}".into()) } else { Fault::None }
    });
    lab.host("cp-1", QUICK)
        .using(&proxy.kubeconfig)
        .bootstrap()
        .says(&["is on w2, w3; passed over", "never stored"]);
}
