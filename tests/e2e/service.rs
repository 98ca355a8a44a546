//! What systemd and an operator see of the service. The real systemd is met in `tests/boot`.

use std::collections::BTreeSet;
use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::lab::*;

#[test]
fn status_follows_the_service_and_never_says_ready_for_a_dead_one() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked cordoned");
    let host = lab.host("cp-1", QUICK);
    host.run("status").exits(1).says(&["not running"]);
    let mut agent = host.start("run");
    agent.await_status("infra waiting");
    host.run("status").exits(1).says(&[
        "STEP",
        "SINCE",
        "verify   satisfied",
        "infra    waiting",
        "cp-1 is cordoned",
    ]);

    let infra = host.step("infra");
    assert_eq!((&infra["code"], &infra["objects"]), (&json!("infra-short"), &json!(["node/cp-1"])));
    assert_has(infra["remedy"].as_str().unwrap(), &["infra.min = 0"]);
    assert_eq!(host.step("verify")["code"], json!(null));
    assert_eq!(host.run("plan --json").json()["steps"][4]["code"], "infra-short");

    lab.cordon("cp-1", false);
    agent.await_ready();
    let status = host.run("status --json").exits(0).json();
    assert_eq!(
        (&status["ready"], &status["node"], &status["pid"]),
        (&json!(true), &json!("cp-1"), &json!(agent.pid()))
    );
    let names: Vec<_> =
        status["steps"].as_array().unwrap().iter().map(|step| step["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["api", "node", "untaint", "verify", "infra", "ready"]);
    assert!(humantime::parse_rfc3339(status["steps"][0]["since"].as_str().unwrap()).is_ok());

    // Neither a run by hand nor a second service speaks for the first.
    host.bootstrap();
    host.serve().stop().exits(0).says(&["another nodestrap keeps"]);
    assert_eq!(host.run("status --json").exits(0).json()["pid"], agent.pid());

    agent.signal(Signal::SIGKILL);
    agent.finish();
    assert_has(
        &fs::read_to_string(host.files.path("run/nodestrap/status.json")).unwrap(),
        &[r#""ready":true"#],
    );
    assert_eq!(host.run("status --json").exits(1).json()["ready"], false);
}

#[test]
fn sigterm_stops_it_even_in_the_middle_of_a_request() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::start(&lab, |seen| if seen.patches_node() { Fault::Hang } else { Fault::None });
    let mut agent =
        lab.host("cp-1", QUICK).using(&proxy.kubeconfig).with_env("WATCHDOG_USEC", "200000").start("run");
    until("the write", || proxy.seen().iter().any(Seen::patches_node));
    let pings = |agent: &Agent| agent.notifications().iter().filter(|line| *line == "WATCHDOG=1").count();
    let before = pings(&agent);
    until("pings while the write hangs", || pings(&agent) >= before + 3);
    agent.stop().exits(0).never_says("no answer");
    assert_eq!(agent.notifications().last().unwrap(), "STOPPING=1");
}

#[test]
fn sighup_applies_a_good_configuration_and_refuses_a_bad_one_also_before_ready() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked gpu:NoSchedule");
    let host = lab.host("cp-1", QUICK);
    let mut agent = host.start("run");
    agent.await_status("infra waiting");
    host.configure(format!("{QUICK}[infra]\ntolerate = ['gpu']"));
    agent.reload();
    agent.await_ready();

    host.configure("[infra]\nlabels = 5");
    agent.reload();
    agent.await_log("the old configuration stays in force: config.toml:2");
    lab.label("cp-1", INFRA, None);
    until("the old configuration to repair the label", || lab.matching(INFRA) == ["cp-1"]);
    assert_eq!(agent.notifications().iter().filter(|line| *line == "READY=1").count(), 1);
}

#[test]
fn a_newline_from_the_server_or_the_user_cannot_forge_ready() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let forged = "x\nREADY=1\n\u{1b}[2J";
    let proxy = Proxy::start(&lab, move |seen| {
        if seen.patches_node() { Fault::Refusal(403, forged.into()) } else { Fault::None }
    });
    for host in
        [lab.host("cp-1", QUICK).using(&proxy.kubeconfig), lab.host("cp-1", QUICK).using(forged.as_ref())]
    {
        let mut agent = host.start("run");
        agent.await_status(r"x\nREADY=1\n");
        host.run("status").exits(1).says(&[r"\nREADY=1"]).never_says("\u{1b}");
        agent.stop().never_says("\nREADY=1").never_says("\u{1b}");
        assert!(!agent.has_been_ready());
    }
}

#[test]
fn the_shipped_rbac_rules_are_enough_and_each_is_needed() {
    let lab = Lab::borrow();
    let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/config/rbac.yaml");
    lab.kubectl(&["apply", "-f", shipped]);
    let rules = lab.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/nodestrap")["rules"].take();
    lab.bind(
        "nodestrap",
        "nodestrap",
        json!({ "kind": "ServiceAccount", "namespace": "default", "name": "nodestrap" }),
    );
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", "untaint.settle = '100ms'").using(&lab.service_account("nodestrap"));
    let mut agent = host.serve();
    lab.add_node("worker");
    until("the Events", || lab.list(EVENTS).len() >= 4);
    agent.stop().exits(0).never_says("forbidden");

    let ours = lab
        .audit()
        .into_iter()
        .filter(|entry| entry["user"]["username"].as_str().unwrap().ends_with(":nodestrap"));
    // It looks for a site, and does without the right to.
    let used: BTreeSet<_> = ours
        .filter(|entry| entry["responseStatus"]["code"] != 403)
        .filter(|entry| entry["objectRef"]["apiGroup"].is_null() && entry["objectRef"].is_object())
        .map(|entry| {
            let part =
                entry["objectRef"]["subresource"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
            format!(
                "{} {}{part}",
                entry["verb"].as_str().unwrap(),
                entry["objectRef"]["resource"].as_str().unwrap()
            )
        })
        .collect();
    let granted = rules.as_array().unwrap().iter().flat_map(|rule| {
        rule["verbs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|verb| format!("{} {}", verb.as_str().unwrap(), rule["resources"][0].as_str().unwrap()))
    });
    assert_eq!(used, granted.collect());
}

#[test]
fn events_that_cannot_be_recorded_hold_nothing_back() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let lost = AtomicBool::new(false);
    let proxy = Proxy::start(&lab, move |seen| match seen.method.as_str() {
        "POST" if !lost.swap(true, SeqCst) => Fault::LoseReply,
        "POST" if !seen.body.contains("Untainted") => Fault::Status(403),
        _ => Fault::None,
    });
    lab.host("cp-1", QUICK).using(&proxy.kubeconfig).bootstrap().says(&["cannot record an Event"]);
    assert_eq!(lab.list(EVENTS).len(), 1);
}

#[test]
fn the_catalog_and_the_manual_cover_every_message_id() {
    let ids = |text: &'static str| -> BTreeSet<_> {
        text.split(|c: char| !c.is_ascii_hexdigit()).filter(|word| word.len() == 32).collect()
    };
    let sent = ids(include_str!("../../src/report/journal.rs"));
    assert!(sent.len() >= 14);
    assert_eq!(ids(include_str!("../../systemd/nodestrap.catalog")), sent);
    assert_eq!(ids(include_str!("../../docs/commands.md")), sent);
}

#[test]
fn an_abstract_notify_socket_is_told_and_one_that_is_absent_is_logged() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let (host, name) = (lab.host("cp-1", QUICK), format!("nodestrap-test-{}", fastrand::u64(..)));
    let run = || host.command("run --once").env("NOTIFY_SOCKET", format!("@{name}")).output().unwrap();
    let log = String::from_utf8(run().stderr).unwrap();
    assert_eq!(log.matches("cannot report to NOTIFY_SOCKET").count(), 1, "{log}");

    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(150))).unwrap();
    let listener = std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while socket.recv(&mut buffer).map(|length| !buffer[..length].ends_with(b"READY=1\n")).unwrap() {}
    });
    assert!(run().status.success());
    listener.join().unwrap();
}

#[test]
fn kubectl_finds_our_events_for_the_node() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.host("cp-1", QUICK).bootstrap();
    for command in [&["events", "--for", "node/cp-1"][..], &["describe", "node", "cp-1"]] {
        assert_has(&lab.kubectl(command), &["untaint: removed taint"]);
    }
}

#[test]
fn status_says_that_the_service_runs_when_its_file_cannot_be_written() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", QUICK);
    // Each write to the draft of the status file then fails with ENOSPC.
    let draft = host.files.write("run/nodestrap/keep", "").with_file_name("status.new");
    std::os::unix::fs::symlink("/dev/full", &draft).unwrap();
    let mut agent = host.serve();
    host.run("status")
        .exits(1)
        .says(&["nodestrap is running, but has not been able to write", "may be full"]);
    assert_eq!(host.run("status --json").json()["running"], true);
    std::fs::remove_file(&draft).unwrap();
    until("the status file", || host.run("status").code == Some(0));
    agent.stop();
    host.run("status").exits(1).says(&["not running"]);
}
