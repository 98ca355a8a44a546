//! The heartbeat, and what `fleet`, `status` and `explain` make of it from afar.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::lab::*;

/// A machine that is no node, with the folder `sites/lyon`.
fn laptop(lab: &Lab) -> Host {
    let host = Host::new("");
    host.files.write("sites/lyon/kubeconfig", std::fs::read(lab.file("admin.conf")).unwrap());
    host
}

fn row(laptop: &Host) -> Value {
    laptop.run("fleet --json sites/lyon").json()["sites"][0].take()
}

#[test]
fn a_site_whose_service_has_died_is_not_ready_and_one_that_never_had_a_service_is() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let node = lab.host("cp-1", QUICK);
    let laptop = laptop(&lab);
    node.bootstrap();
    lab.set_heartbeat_age("cp-1", 86_400);
    let ready = row(&laptop);
    assert_eq!((&ready["site"], &ready["verdict"]), (&json!("lyon"), &json!("ready")));
    assert_eq!(ready["nodestrap"], json!([env!("CARGO_PKG_VERSION")]));

    drop(node.serve());
    lab.set_heartbeat_age("cp-1", 9 * 60);
    assert_eq!(row(&laptop)["verdict"], "ready");
    lab.set_heartbeat_age("cp-1", 12 * 60);
    // A run by hand does not hide that.
    node.bootstrap();
    let cause = "nodestrap on cp-1 has sent no heartbeat for 12m";
    laptop.run("fleet sites/lyon").exits(1).says(&["not-ready", cause, "start the service there"]);
    laptop.run("status sites/lyon").exits(1).says(&[cause]);
    laptop.run("explain sites/lyon").exits(1).says(&["agent-silent: node/cp-1", cause]);

    let _agent = node.serve();
    laptop.run("fleet sites/lyon").exits(0);
    laptop.run("explain sites/lyon").exits(0);
}

#[test]
fn a_heartbeat_comes_five_minutes_after_the_last_and_changes_only_the_time() {
    for (config, status) in
        [(QUICK, "True"), ("infra = { min = 9, count = 9 }\nuntaint.settle = '0s'", "False")]
    {
        let lab = Lab::borrow();
        lab.add_node("cp-1 marked");
        let node = lab.host("cp-1", config);
        let first = node.start("run");
        until("the condition", || lab.verdict("cp-1")["status"] == status);
        drop(first);
        lab.set_heartbeat_age("cp-1", 297);
        let mut before = lab.verdict("cp-1");
        lab.clear_audit();

        let agent = node.start("run");
        let is_renewed = |verdict: &Value| verdict["lastHeartbeatTime"] != before["lastHeartbeatTime"];
        let mut after = wait_for("the heartbeat", || Some(lab.verdict("cp-1")).filter(is_renewed));
        let [old, new] = [&mut before, &mut after].map(|verdict| {
            humantime::parse_rfc3339(verdict["lastHeartbeatTime"].take().as_str().unwrap()).unwrap()
        });
        assert!(new >= old + Duration::from_secs(300));
        assert_eq!(after, before);
        assert_eq!(lab.writes_and_events().len(), 1);
        assert!(!agent.log().contains("node/cp-1"), "{}", agent.log());
    }
}

#[test]
fn a_heartbeat_that_is_refused_is_told_and_withdraws_nothing_and_a_paused_node_gets_none() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::start(&lab, |seen| {
        if seen.is_write() && seen.path.contains("/status") { Fault::Status(403) } else { Fault::None }
    });
    drop(lab.host("cp-1", QUICK).serve());
    lab.set_heartbeat_age("cp-1", 3600);
    let mut agent = lab.host("cp-1", QUICK).using(&proxy.kubeconfig).start("run");
    assert_has(&agent.await_ready(), &["its heartbeat fails", "HTTP 403"]);
    drop(agent);

    lab.annotate("cp-1", "nodestrap/paused", Some("true"));
    lab.clear_audit();
    let _agent = lab.host("cp-1", QUICK).serve();
    laptop(&lab).run("fleet sites/lyon").exits(1).says(&["no heartbeat for 1h; a paused node gets none"]);
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn a_heartbeat_is_judged_by_the_sites_own_clock() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    drop(lab.host("cp-1", QUICK).serve());
    lab.set_heartbeat_age("cp-1", 86_400);
    let nodes = lab.get(NODES).to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let laptop = Host::new("");
    let server = json!({ "server": format!("http://{}", listener.local_addr().unwrap()) });
    laptop.files.write("sites/lyon/kubeconfig", kubeconfig(server, json!({})));
    std::thread::spawn(move || {
        for (lag, stream) in [86_400, 0].into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let date = httpdate::fmt_http_date(SystemTime::now() - Duration::from_secs(lag));
            write!(
                stream,
                "HTTP/1.1 200 OK\r\ndate: {date}\r\ncontent-length: {}\r\n\r\n{nodes}",
                nodes.len()
            )
            .unwrap();
        }
    });
    assert_eq!([row(&laptop)["verdict"].take(), row(&laptop)["verdict"].take()], ["ready", "not-ready"]);
}

#[test]
fn status_with_a_kubeconfig_or_a_folder_answers_about_that_site_and_not_about_this_machine() {
    let [here, there] = [Lab::borrow(), Lab::borrow()];
    here.add_node("local marked");
    there.add_nodes(&["cp-1 marked", "cp-2 marked", "worker"]);
    let machine = here.host("local", QUICK);
    let _local = machine.serve();
    machine.files.write("sites/lyon/kubeconfig", std::fs::read(there.file("admin.conf")).unwrap());
    let files =
        "version = '7'\nwait.a = { resource = 'node/worker', condition = 'Ready' }\nuntaint.settle = '0s'\n";
    let _remote = there.host("cp-1", files).serve();
    let blocked = there.host("cp-2", "infra.enabled = false");
    let condition = json!({ "type": "Bootstrapped", "status": "False", "reason": "Blocked", "message": "wait.b: not done after 1m" });
    there.patch(&format!("{NODES}/cp-2/status"), json!({ "status": { "conditions": [condition] } }));

    machine.run("status").exits(0).says(&["local is bootstrapped"]);
    for site in ["sites/lyon", "sites/lyon/kubeconfig", "--kubeconfig sites/lyon/kubeconfig"] {
        let finished =
            machine.run(&format!("status {site}")).exits(1).never_says("local").never_says("worker");
        assert!(
            finished.stdout.starts_with("blocked: cp-2: wait.b: not done after 1m\n"),
            "{}",
            finished.stdout
        );
    }
    let status = machine.run("status sites/lyon --node-name cp-1 --json").exits(0).json();
    assert_eq!(
        (&status["site"]["version"], &status["nodes"][0]["nodestrap"]),
        (&json!("7"), &json!(env!("CARGO_PKG_VERSION")))
    );
    machine.run("status sites/lyon --node-name cp-9").exits(1).says(&["no control-plane node named cp-9"]);
    machine.run("status sites/lyon --show-secrets").exits(2).says(&["those messages stay on the node"]);

    let laptop = laptop(&there);
    laptop.run("explain sites/lyon").exits(1).says(&["agent-blocked: node/cp-2", "not done after 1m"]);
    laptop.run("history sites/lyon").exits(0).says(&["node cp-1"]);
    blocked.bootstrap();
    machine
        .run("status sites/lyon")
        .exits(0)
        .says(&["ready: 2 nodes bootstrapped", "Origin of generation 1: node cp-1"]);
}
