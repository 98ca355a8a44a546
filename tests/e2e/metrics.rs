//! `[metrics]`, and the alert rules.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::lab::*;

fn ask(port: u16, request: &[u8]) -> String {
    let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) else { return String::new() };
    let mut answer = Vec::new();
    // A refusal may come, with a reset, before all is sent.
    let _ = stream.write_all(request);
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}

#[track_caller]
pub fn await_samples(port: u16, samples: &[&str]) -> String {
    wait_for(&format!("{samples:?}"), || {
        let answer = ask(port, b"GET /metrics HTTP/1.1\r\nHost: here\r\n\r\n");
        let page = answer.split_once("\r\n\r\n")?.1.replace(".0\n", "\n");
        samples.iter().all(|sample| page.contains(&format!("\nnodestrap_{sample}\n"))).then_some(page)
    })
}

fn listening(port: u16) -> String {
    format!("metrics.listen = '127.0.0.1:{port}'\n")
}

/// Of TCP, in the state LISTEN.
fn ports_of(agent: &Agent) -> usize {
    let tables = ["tcp", "tcp6"]
        .map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default())
        .concat();
    let rows = tables.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let sockets = Vec::from_iter(rows.filter(|row| row[3] == "0A").map(|row| format!("socket:[{}]", row[9])));
    let files = std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap();
    files
        .filter_map(|file| file.ok()?.path().read_link().ok())
        .filter(|link| sockets.contains(&link.display().to_string()))
        .count()
}

#[test]
fn the_metrics_follow_the_service_and_pass_promtool() {
    let (lab, port) = (Lab::borrow(), free_port());
    lab.add_node("cp-1 marked not-ready");
    let (kubeconfig, [_, end]) = lab.dated_kubeconfig([-60, 9_000_000]);
    let host = lab
        .host("cp-1", &format!("{}apply.map.path = 'map.json'\n{QUICK}", listening(port)))
        .using(&kubeconfig);
    host.files.write("map.json", configmap("map").to_string());
    let mut agent = host.start("run");
    let page = await_samples(
        port,
        &["ready 0", r#"step_state{step="infra",state="waiting"} 1"#, r#"writes_total{step="untaint"} 1"#],
    );
    assert!(!page.contains("\nnodestrap_time_to_ready"));

    lab.set_ready("cp-1", true);
    let end =
        humantime::parse_rfc3339(&end).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    let expiry = format!("credentials_expiry_timestamp_seconds {end}");
    await_samples(
        port,
        &[
            "ready 1",
            &expiry,
            r#"step_state{step="infra",state="waiting"} 0"#,
            r#"undone_changes_total{step="untaint"} 0"#,
        ],
    );
    lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
    lab.delete(&format!("{CONFIGMAPS}/map"));
    let undone = ["untaint", "apply.map"].map(|step| format!("undone_changes_total{{step=\"{step}\"}} 1"));
    await_samples(port, &["ready 1", &undone[0], &undone[1], r#"drifted_objects{step="apply.map"} 0"#]);
    lab.patch(&format!("{CONFIGMAPS}/map"), json!({ "data": { "a": "theirs" } }));
    let page = await_samples(
        port,
        &[r#"drifted_objects{step="apply.map"} 1"#, r#"api_errors_total{class="server"} 0"#],
    );

    let file = std::fs::File::open(host.files.write("page", &page)).unwrap();
    let checked = promtool().args(["check", "metrics"]).stdin(file).output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
    let names = |text: &str| {
        let words = text
            .split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .filter(|word| word.starts_with("nodestrap_"));
        std::collections::BTreeSet::from_iter(words.map(str::to_owned))
    };
    assert!(page.contains("\nnodestrap_time_to_ready_seconds "));
    assert_has(
        &page,
        &["site_generation 1", "site_outdated 0", r#"site_info{version="",origin="node cp-1"} 1"#],
    );
    assert!(names(include_str!("../../config/alerts.yaml")).is_subset(&names(&page)));
    assert_eq!(names(include_str!("../../docs/monitoring.md")), names(&page));

    let next = free_port();
    host.configure(listening(next) + "absent.other.resource = 'cm/other'\n" + QUICK);
    agent.reload();
    assert!(!await_samples(next, &["ready 1", "site_generation 2", &undone[0]]).contains("apply.map"));
    until("the old port to close", || ports_of(&agent) == 1);
    host.configure(QUICK);
    agent.reload();
    until("the port to close", || ports_of(&agent) == 0);
}

#[test]
fn no_port_is_open_unless_the_service_is_asked_for_one() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked not-ready");
    for (config, command) in
        [("", "run"), ("metrics.listen = ''", "run"), (&listening(free_port()), "run --once")]
    {
        let mut agent = lab.host("cp-1", &format!("{config}\n{QUICK}")).start(command);
        agent.await_status("infra waiting");
        assert_eq!(ports_of(&agent), 0);
    }
    Host::new("\nmetrics.listen = 'cp-1'").run("check").exits(2).says(&["config.toml:2", "bad address"]);
}

#[test]
fn neither_a_taken_port_nor_a_bad_client_holds_anything_up() {
    let (lab, port) = (Lab::borrow(), free_port());
    lab.add_node("cp-1 marked");
    let taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let proxy = Proxy::once(&lab, Seen::patches_node, |_| Fault::Status(503));
    let mut agent = lab.host("cp-1", &(listening(port) + QUICK)).using(&proxy.kubeconfig).serve();
    agent.await_log(&format!("cannot serve metrics on 127.0.0.1:{port}"));
    drop(taken);
    await_samples(port, &["ready 1", r#"api_errors_total{class="server"} 1"#]);

    let stall = |_| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _ = stream.write_all(b"GET /metr");
        stream
    };
    let _slow = Vec::from_iter((0..100).map(stall));
    let huge = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(1 << 20));
    assert!(!ask(port, huge.as_bytes()).contains("nodestrap_ready"));
    assert_has(&ask(port, b"POST /metrics HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n"), &[" 405 "]);
    assert_has(&ask(port, b"GET /other HTTP/1.1\r\n\r\n"), &[" 404 "]);
    lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
    agent.await_status("untaint");
    agent.await_ready();
    await_samples(port, &["ready 1", r#"undone_changes_total{step="untaint"} 1"#]);
    assert!(std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count() < 50);
}

#[test]
fn each_alert_fires_when_it_should_and_not_before() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/alerts.yaml");
    let tested = promtool().args(["test", "rules", cases]).output().unwrap();
    assert!(tested.status.success(), "{}", String::from_utf8_lossy(&tested.stderr));
    for alert in include_str!("../../config/alerts.yaml")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert_has(include_str!("../fixtures/alerts.yaml"), &[alert]);
        assert_has(include_str!("../../docs/monitoring.md"), &[alert]);
    }
}
