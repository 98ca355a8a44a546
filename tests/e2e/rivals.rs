//! Other writers: controllers that undo our work, other agents, and operators.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::*;

/// Runs `test` while a controller puts the master taint straight back whenever `enforce` says so.
pub fn with_rival<T>(lab: &Lab, enforce: impl Fn() -> bool + Sync, test: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (rival, stopped) = (lab.acting_as("machine-config-controller"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            until("the test to end", || {
                if rival.taints("cp-1").is_empty() && enforce() {
                    rival.add_taint("cp-1", &format!("{MASTER}:NoSchedule"));
                }
                stopped.load(SeqCst)
            });
        });
        let _stop = Stop(&stopped);
        test()
    })
}

pub const OPENSHIFT_MASTER: &str =
    "cp-1 node-role.kubernetes.io/master= node-role.kubernetes.io/master:NoSchedule";

#[test]
fn a_controller_that_puts_the_taint_back_is_named_fought_briefly_and_outlasted() {
    let lab = Lab::borrow();
    lab.add_node(OPENSHIFT_MASTER);
    let host = lab.host("cp-1", "");
    let blamed = [
        "untaint blocked",
        MASTER,
        "on node/cp-1 was undone 3 times",
        "written by machine-config-controller",
    ];
    let (mut agent, earlier) = with_rival(
        &lab,
        || true,
        || {
            host.run("run --once").exits(1).says(&blamed);
            let earlier = lab.writes_and_events().len();
            assert!(earlier <= 10, "{:#?}", lab.writes_and_events());
            let mut agent = host.start("run");
            assert_has(&agent.await_status("blocked"), &blamed);
            (agent, earlier)
        },
    );
    assert!(!agent.has_been_ready());
    assert_eq!(lab.verdict("cp-1")["reason"], "Blocked");

    // Nothing tells it that the rival has stopped: the slow retry finds out.
    agent.await_ready();
    let time = |entry: &Value| {
        humantime::parse_rfc3339(entry["requestReceivedTimestamp"].as_str().unwrap()).unwrap()
    };
    let is_write = |entry: &Value| {
        entry["userAgent"].as_str().unwrap().starts_with("nodestrap")
            && ["patch", "create"].contains(&entry["verb"].as_str().unwrap())
    };
    let times: Vec<_> = lab.audit().iter().filter(|entry| is_write(entry)).skip(earlier).map(time).collect();
    let first_minute = times.iter().filter(|&&at| at < times[0] + Duration::from_secs(60)).count();
    assert!((3..=10).contains(&first_minute), "{first_minute}");
}

#[test]
fn a_fight_that_starts_after_ready_is_as_cheap_and_withdraws_the_verdict() {
    let lab = Lab::borrow();
    lab.add_node(&format!("cp-1 {MASTER}="));
    let host = lab.host("cp-1", "");
    host.bootstrap();
    let (mut agent, earlier) = (host.serve(), lab.writes_and_events().len());
    with_rival(&lab, || true, || agent.await_status("untaint blocked"));
    until("the verdict", || lab.verdict("cp-1")["reason"] == "Blocked");
    host.run("status").exits(1);
    agent.stop().says(&["no longer ready"]);
    assert!(lab.writes_and_events().len() - earlier <= 10, "{:#?}", lab.writes_and_events());
}

#[test]
fn openshifts_scheduler_is_named_before_any_fight_and_changed_when_allowed() {
    let lab = Lab::borrow();
    let scheduler = lab.add_openshift_scheduler();
    lab.add_node(OPENSHIFT_MASTER);
    with_rival(
        &lab,
        || lab.get(&scheduler)["spec"]["mastersSchedulable"] == false,
        || {
            let host = lab.host("cp-1", "untaint.settle = '500ms'");
            let remedy = ["mastersSchedulable: false", "set openshift.masters_schedulable = true"];
            host.run("plan").exits(1).says(&remedy);
            host.run("run --once").exits(1).says(&remedy);
            assert!(!lab.writes().iter().any(|write| write.contains("/nodes/cp-1?")), "{:?}", lab.writes());

            host.configure("untaint.settle = '500ms'\nopenshift.masters_schedulable = true");
            host.run("plan").exits(0).says(&["~ spec.mastersSchedulable: true", "- taint"]);
            host.bootstrap();
        },
    );
    assert_eq!(
        lab.get(&scheduler)["spec"],
        json!({ "mastersSchedulable": true, "policy": { "name": "kept" } })
    );

    // A blocked service goes on when someone else changes the resource.
    lab.patch(&scheduler, json!({ "spec": { "mastersSchedulable": false } }));
    lab.add_taint("cp-1", &format!("{MASTER}:NoSchedule"));
    let mut agent = lab.host("cp-1", QUICK).start("run");
    agent.await_status("untaint blocked");
    lab.patch(&scheduler, json!({ "spec": { "mastersSchedulable": true } }));
    agent.await_ready();
}

#[test]
fn a_write_that_is_accepted_but_keeps_the_taint_is_caught() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let mut untainted = lab.node("cp-1");
    untainted["spec"]["taints"].take();
    for fault in [Fault::Rewrite("{}".into()), Fault::Body(untainted.to_string())] {
        let proxy =
            Proxy::start(&lab, move |seen| if seen.patches_node() { fault.clone() } else { Fault::None });
        let finished = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).run("run --once");
        finished
            .exits(1)
            .says(&["never stored: an admission webhook or a proxy"])
            .never_says("removed taint");
        assert_eq!(lab.verdict("cp-1")["status"], "False");
    }
}

fn retaint(lab: &Lab) {
    lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
}

#[test]
fn a_taint_that_returns_during_the_settle_window_starts_it_again() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let mut agent = lab.host("cp-1", "untaint.settle = '3s'").using(&proxy.kubeconfig).start("run --once");
    agent.await_status("verify waiting");
    // Frozen, so that the taint is back inside the window however slow this machine is.
    agent.signal(Signal::SIGSTOP);
    retaint(&lab);
    agent.signal(Signal::SIGCONT);
    agent.finish().exits(0);
    assert_eq!(lab.taints("cp-1"), [""; 0]);

    let last = |part: &str| {
        proxy.seen().into_iter().rfind(|seen| seen.method == "PATCH" && seen.body.contains(part)).unwrap().at
    };
    assert_eq!(proxy.seen().iter().filter(|seen| seen.body.contains("\"taints\"")).count(), 2);
    assert!(last("\"True\"") - last("\"taints\"") >= Duration::from_secs(3));
}

#[test]
fn a_kill_does_not_skip_the_settle_window() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let (hasty, patient) = (lab.host("cp-1", QUICK), lab.host("cp-1", "untaint.settle = '1h'"));
    // First on a new node, then on one that has been Bootstrapped before.
    for _ in 0..2 {
        for taint_returns in [false, true, false] {
            let mut agent = patient.start("run");
            agent.await_status("verify waiting: the taint must stay away for 1h");
            assert!(lab.taints("cp-1").is_empty() && !agent.has_been_ready());
            agent.signal(Signal::SIGKILL);
            agent.finish();
            assert_ne!(lab.verdict("cp-1")["status"], "True");
            if taint_returns {
                retaint(&lab);
            }
        }
        hasty.bootstrap();
        retaint(&lab);
    }
}

#[test]
fn a_paused_node_is_left_alone() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "w1", "w2"]);
    lab.annotate("cp-1", "nodestrap/paused", Some(""));
    lab.annotate("w1", "nodestrap/paused", Some("true"));
    let host = lab.host("cp-1", QUICK);
    host.run("plan").exits(0).says(&["cp-1 is paused"]).never_says("- taint");
    let mut agent = host.start("run");
    agent.await_status("untaint waiting: cp-1 is paused by the annotation nodestrap/paused");
    assert_eq!(lab.writes(), [""; 0]);

    lab.annotate("cp-1", "nodestrap/paused", None);
    assert_has(&agent.await_ready(), &["paused by nodestrap/paused: w1"]);
    assert_eq!(lab.matching(INFRA), ["cp-1", "w2"]);
}

#[test]
fn three_agents_agree_on_the_infra_nodes_through_joins_and_drains() {
    let lab = Lab::borrow();
    let names = ["cp-1", "cp-2", "cp-3"];
    names.iter().for_each(|name| lab.add_node(&format!("{name} marked")));
    let hosts = names.map(|name| lab.host(name, "untaint.settle = '0s'\ninfra.replace_after = '2s'"));
    let mut agents = hosts.each_ref().map(|host| host.start("run"));
    agents.iter_mut().for_each(|agent| drop(agent.await_ready()));
    // A status line about a pause shows that an agent has seen everything before it.
    let catch_up = |agents: &mut [Agent; 3]| {
        lab.annotate("cp-3", "nodestrap/paused", Some("true"));
        agents.iter_mut().for_each(|agent| drop(agent.await_status("paused")));
        lab.annotate("cp-3", "nodestrap/paused", None);
        agents.iter_mut().for_each(|agent| while agent.await_ready().contains("paused") {});
        lab.writes().into_iter().filter(|write| write.starts_with("patch")).count()
    };
    until("exactly two infra nodes", || lab.matching(INFRA).len() == 2);
    let patches = catch_up(&mut agents);
    assert_eq!((catch_up(&mut agents), lab.matching(INFRA).len()), (patches, 2));

    lab.add_nodes(&["w1", "w2", "w3"]);
    until("the labels to move to workers", || lab.matching(INFRA) == ["w1", "w2"]);
    let patches = catch_up(&mut agents);
    for worker in ["w1", "w2", "w3"] {
        lab.cordon(worker, true);
        catch_up(&mut agents);
        lab.cordon(worker, false);
    }
    assert_eq!(catch_up(&mut agents), patches);

    lab.cordon("w1", true);
    let drained = Instant::now();
    lab.cordon("w2", true);
    agents[0].await_status("a replacement is labelled after 2s");
    until("a replacement", || lab.matching(INFRA) == ["w1", "w3"]);
    assert!(drained.elapsed() >= Duration::from_secs(2));
    agents[0].await_ready();
}

#[test]
fn another_configuration_strips_nothing_and_strangers_labels_stay() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked", &format!("old cordoned {INFRA}="), "w1", "w2"]);
    lab.host("cp-1", QUICK)
        .bootstrap()
        .says(&["someone else labelled them and they are not schedulable: old"]);
    for infra in ["count = 1", "enabled = false", "names = ['w2']", "labels = { other = 'x' }"] {
        lab.host("cp-2", &format!("{QUICK}[infra]\n{infra}")).bootstrap();
        assert_eq!(lab.matching(INFRA), ["old", "w1", "w2"], "{infra}");
    }
}
