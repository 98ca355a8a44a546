//! `-v`, `-vv` and `NODESTRAP_LOG`. The tests in `secrecy` run with `-vv` too.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::lab::*;

const DECISION: &str = "untaint: woken by its start: ";
const REQUEST: &str = "GET /readyz: 200 after ";

#[test]
fn the_flag_and_the_variable_each_choose_a_level_and_the_flag_wins() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    for (flag, variable, has_decisions, has_requests) in [
        ("", "", false, false),
        ("", "info", false, false),
        ("-v", "", true, false),
        ("", "debug", true, false),
        ("-vv", "", true, true),
        ("", "TRACE", true, true),
        ("-v", "trace", true, false),
    ] {
        let host = lab.host("cp-1", QUICK).with_env("NODESTRAP_LOG", variable);
        let log = host.run(&format!("run --once {flag}")).exits(0).stderr;
        let found = (log.contains(DECISION), log.contains(REQUEST));
        assert_eq!(found, (has_decisions, has_requests), "{flag} {variable}: {log}");
    }
    lab.clear_audit();
    let host = lab.host("cp-1", QUICK).with_env("NODESTRAP_LOG", "loud");
    host.run("run --once").exits(2).says(&["NODESTRAP_LOG", "info, debug or trace"]);
    assert_eq!(lab.requests(), [""; 0]);
}

#[test]
fn each_decision_names_what_woke_its_step() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked cordoned");
    let mut agent = lab.host("cp-1", "untaint.settle = '200ms'").start("run -v");
    agent.await_status("infra waiting");
    lab.cordon("cp-1", false);
    agent.await_ready();
    agent.stop().says(&[
        "untaint: woken by its start: writes node/cp-1",
        "untaint: write to node/cp-1: it was read back",
        "untaint: woken by the end of its writes: holds",
        "infra: woken by its start: does not hold (infra-short)",
        "infra: woken by a change to node/cp-1: writes node/cp-1",
    ]);
}

#[test]
fn a_plans_debug_log_stays_out_of_its_json() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", QUICK);
    let plan = host.run("plan --json -vv").exits(0).says(&["untaint: planned, as satisfied", REQUEST]);
    assert_eq!(plan.json(), host.run("plan --json").json());
}

#[test]
fn each_request_is_logged_with_its_status_and_without_its_body_or_credentials() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let kubeconfig = lab.service_account("debugged");
    let subject = serde_json::json!({ "kind": "ServiceAccount", "namespace": "default", "name": "debugged" });
    lab.bind("debugged", "cluster-admin", subject);
    let host = lab.host("cp-1", &format!("{QUICK}[apply.all]\npath = 'all.yaml'")).using(&kubeconfig);
    let objects = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hunter2}}\n---\n\
                   {apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {a: plain-value}}";
    host.files.write("all.yaml", objects);
    lab.clear_audit();
    let log = host.run("run --once -vv").exits(0).stderr;

    let is_write = |entry: &&Value| {
        entry["userAgent"].as_str().unwrap().starts_with("nodestrap/") && entry["verb"] == "patch"
    };
    let audit = lab.audit();
    assert!(audit.iter().filter(is_write).count() >= 3);
    for entry in audit.iter().filter(is_write) {
        let uri = entry["requestURI"].as_str().unwrap();
        assert_has(&log, &[&format!("PATCH {uri}: {} after ", entry["responseStatus"]["code"])]);
    }
    let config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    let token = config["users"][0]["user"]["token"].as_str().unwrap();
    for hidden in token.split('.').chain(["hunter2", &BASE64_STANDARD.encode("hunter2"), "plain-value"]) {
        assert!(!log.contains(hidden), "{hidden} in:\n{log}");
    }
}
