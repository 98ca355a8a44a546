//! `push`, `rollback` and `history`.

use super::*;

/// A machine that is no node, and finds its kubeconfig as kubectl does.
fn laptop(lab: &Lab, version: &str) -> Host {
    let mut host = versioned(lab, "laptop", version);
    host.args.clear();
    host.files.write(".kube/config", std::fs::read(lab.file("admin.conf")).unwrap());
    let home = host.files.path("").display().to_string();
    host.with_env("HOME", &home)
}

/// Each generation as `NUMBER VERSION OUTCOME`.
fn history(host: &Host) -> Vec<String> {
    let rows = host.run("history --json").exits(0).json()["generations"].take();
    let words =
        |row: &Value| format!("{} {} {}", row["generation"], row["version"], row["outcome"]).replace('"', "");
    rows.as_array().unwrap().iter().map(words).collect()
}

#[test]
fn a_push_from_afar_ends_once_an_agent_is_ready_on_it_and_a_rollback_makes_a_new_generation() {
    let lab = site();
    let new = laptop(&lab, "2");
    new.run("history").exits(0).says(&["The cluster has no site."]);
    new.run("rollback").exits(1).says(&["the cluster has no site"]);
    let node = versioned(&lab, "cp-1", "1");
    let _agent = node.serve();

    let expected = json!({ "ready": true, "changed": true, "generation": 2, "version": "2", "nodes": ["cp-1"], "code": null, "cause": null });
    assert_eq!(new.run("push --json").exits(0).json(), expected);
    assert_eq!(maps(&lab), "m=2");
    lab.clear_audit();
    new.run("push")
        .exits(0)
        .says(&["generation 2 (version 2) is already active", "Ready on generation 2 (version 2): cp-1."]);
    assert_eq!(lab.writes(), [""; 0]);

    node.run("rollback").exits(0).says(&["generation 3 (version 1)"]);
    assert_eq!((&*maps(&lab), &lab.site_report("cp-1")["outdated"]), ("m=1", &json!([])));
    new.run("rollback --to 2").exits(0);
    assert_eq!(maps(&lab), "m=2");
    new.run("rollback --to 9").exits(1).says(&["no generation 9; it keeps 1, 2, 3, 4"]);
    assert_eq!(history(&new), ["1 1 ready", "2 2 ready", "3 1 ready", "4 2 ready"]);
    new.run("history").exits(0).says(&[
        "node cp-1",
        "push on ",
        "rollback to generation 1 on cp-1",
        "ready (active)",
    ]);
}

#[test]
fn a_lower_version_needs_a_flag_that_also_makes_the_site_forget_a_mistyped_one() {
    let lab = site();
    let _agent = lab.host("cp-1", QUICK).serve();
    laptop(&lab, "20270.1").run("push").exits(0);
    let right = laptop(&lab, "2027.1");
    lab.clear_audit();
    for command in ["push", "push --dry-run"] {
        right.run(command).exits(1).says(&["(2027.1) is below", "--allow-downgrade"]);
    }
    assert_eq!(right.run("push --json").exits(1).json()["code"], "downgrade");
    assert_eq!(lab.writes(), [""; 0]);
    right.run("push --allow-downgrade").exits(0);
    versioned(&lab, "cp-2", "2027.2").bootstrap();
    assert_eq!(maps(&lab), "m=2027.2");
}

#[test]
fn a_push_fails_while_no_agent_is_ready_on_it_or_one_says_otherwise() {
    let lab = site();
    versioned(&lab, "cp-1", "1").bootstrap();
    let host = laptop(&lab, "2");
    host.run("push --timeout 2s").exits(1).says(&["not ready after 2s", "no agent has reported on it"]);

    let _ready = versioned(&lab, "cp-1", "1").serve();
    let waiting = lab.host("cp-2", "untaint.settle = '0s'\ninfra = { min = 9, count = 9 }");
    let agent = waiting.start("run");
    until("its verdict", || {
        lab.verdict("cp-2")["status"] == "False" && lab.site_report("cp-2")["generation"] == 2
    });
    host.run("push --timeout 2s").exits(1).says(&["cp-2: infra"]);
    drop(agent);

    carry(&host, "", &[with(map("m", "3"), json!({ "data": { "no key": "" } }))]);
    let blocked = host.run("push --json").exits(1).json();
    assert_eq!((&blocked["code"], &blocked["generation"]), (&json!("failed"), &json!(3)));
    assert_has(blocked["cause"].as_str().unwrap(), &["apply.all", "configmap/default/m"]);
    assert_eq!(history(&host), ["1 1 ready", "2 2 ready", "3 2 failed"]);
}

#[test]
fn a_dry_run_and_bad_input_write_nothing() {
    let lab = site();
    versioned(&lab, "cp-1", "1").bootstrap();
    let host = laptop(&lab, "2");
    lab.clear_audit();
    host.run("push --dry-run")
        .exits(0)
        .says(&["generation 2 (version 2) would become active: ~ apply.all", r#"~ data.a: "1" -> "2""#]);
    assert_eq!(host.run("push --dry-run --json").exits(0).json()["changed"], true);
    host.files.write("all.json", "{");
    host.run("push").exits(2).says(&["all.json:1"]);
    host.configure(QUICK);
    host.run("push").exits(2).says(&["there is nothing to push"]);
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn of_two_that_propose_at_once_one_makes_the_next_generation_and_the_other_is_told() {
    for (command, told) in [
        ("push", "someone else was faster, and made generation 2, from node cp-2;"),
        ("run --once", "do not replace the active generation 2"),
    ] {
        let lab = site();
        for node in ["cp-1", "cp-2"] {
            machine(&lab, node, "", &[map("m", "1")]).bootstrap();
        }
        let winner = machine(&lab, "cp-2", "", &[map("m", "winner")]);
        let proxy = Proxy::once(
            &lab,
            |seen| seen.is_write() && seen.path.starts_with(HEAD),
            move |_| {
                winner.bootstrap();
                Fault::None
            },
        );
        machine(&lab, "cp-1", "", &[map("m", "loser")])
            .using(&proxy.kubeconfig)
            .run(command)
            .exits(1)
            .says(&[told]);
        let origins = Vec::from_iter(generations(&lab).iter().map(|generation| generation["origin"].clone()));
        assert_eq!(maps(&lab), "m=winner");
        assert_eq!(origins, ["node cp-1", "node cp-2"]);
    }
}
