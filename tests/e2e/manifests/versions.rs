//! Whose files count: each row of the table in `docs/generations.md`, and the ways in which an old machine once undid a site.

use super::*;

/// Starts the agent once, and returns what the cluster then has.
#[track_caller]
fn start(lab: &Lab, node: &str, keys: &str, value: &str) -> String {
    machine(lab, node, keys, &[map("m", value)]).bootstrap();
    maps(lab)
}

fn events(lab: &Lab, reason: &str) -> Vec<Value> {
    lab.list(EVENTS).into_iter().filter(|event| event["reason"] == reason).collect()
}

#[test]
fn a_node_that_is_replaced_from_an_old_image_undoes_nothing_and_says_that_it_is_outdated() {
    let lab = site();
    let secret = |value: &str| object("v1", "Secret", "s", json!({ "stringData": { "a": value } }));
    let old = [map("m", "1"), secret("hunter1")];
    for objects in [&old[..], &[map("m", "2"), map("new", "2"), secret("hunter2")]] {
        ["cp-1", "cp-2"]
            .iter()
            .for_each(|node| drop(machine(&lab, node, "prune = true", objects).bootstrap()));
    }
    lab.clear_audit();
    let host = machine(&lab, "cp-2", "prune = true", &old);
    // The kubelet of a machine that is imaged anew may find its old Node.
    lab.patch(&format!("{NODES}/cp-2/status"), json!({ "status": { "nodeInfo": { "machineID": "other" } } }));
    host.bootstrap();
    replace_node(&lab, "cp-2");
    lab.delete(&format!("{NODES}/cp-3"));
    let port = free_port();
    host.files.write("conf.d/metrics.toml", format!("metrics.listen = '127.0.0.1:{port}'"));
    let mut agent = host.serve();
    assert_eq!((&*maps(&lab), lab.object_writes().len(), active_number(&lab)), ("m=2 new=2", 0, 2));

    let report =
        json!({ "generation": 2, "version": null, "origin": "node cp-1", "outdated": ["apply.all"] });
    assert_eq!(host.run("status --json").exits(0).json()["site"], report);
    assert_eq!(host.run("plan --json").exits(0).json()["site"], report);
    assert_eq!(lab.site_report("cp-2"), report);
    let plan = host.run("plan --exit-code").exits(1).says(&["outdated", "~ apply.all"]);
    let fleet = host.run("fleet").exits(0).says(&["cp-2 is outdated in apply.all"]);
    assert_eq!(
        host.run("fleet --json").json()["sites"][0]["outdated"],
        json!([{ "node": "cp-2", "steps": ["apply.all"] }])
    );
    let page = crate::metrics::await_samples(port, &["site_outdated 1", "site_generation 2"]);
    until("the Event", || {
        lab.list(EVENTS).iter().any(|event| event["message"].as_str().unwrap().contains("outdated"))
    });

    let shown =
        [plan.stdout, fleet.stdout, page, host.run("history --json").stdout, agent.stop().stderr].concat();
    let shown = format!("{shown}{:?}{:?}", lab.list(EVENTS), lab.list(NODES));
    assert_has(&shown, &["warning: the agent runs generation 2"]);
    assert!(
        generations(&lab).iter().all(|generation| !shown.contains(generation["digest"].as_str().unwrap()))
    );
}

#[test]
fn files_count_only_if_their_machine_gave_the_active_generation_before() {
    let lab = site();
    for (node, value, result) in [
        ("cp-1", "1", "m=1"),
        ("cp-2", "1", "m=1"),
        ("cp-1", "2", "m=2"),
        ("cp-2", "1", "m=2"),
        // A machine of a new name, with files that the site has never seen.
        ("cp-3", "0", "m=2"),
        ("cp-3", "2", "m=2"),
        ("cp-3", "1", "m=1"),
        ("cp-1", "2", "m=1"),
    ] {
        assert_eq!(start(&lab, node, "", value), result, "{node} with {value}");
    }
    assert_eq!(active_number(&lab), 3);
}

#[test]
fn a_version_above_any_that_the_site_has_had_counts_on_any_machine() {
    let lab = site();
    for (version, result) in
        [("1.9", "m=1.9"), ("1.10", "m=1.10"), ("1.2", "m=1.10"), ("1.10.0", "m=1.10"), ("2", "m=2")]
    {
        replace_node(&lab, "cp-1");
        versioned(&lab, "cp-1", version).bootstrap();
        assert_eq!(maps(&lab), result, "{version}");
    }
    let host = versioned(&lab, "cp-1", "2");
    host.bootstrap().says(&["site: generation 3 (version 2), from node cp-1"]);
    set_version(&host, "v3");
    host.run("check").exits(2).says(&["version.toml:1", "whole numbers with dots"]);
}

#[test]
fn an_image_that_falls_back_takes_the_site_back_with_a_warning() {
    let lab = site();
    for (release, says) in [
        (1, "because the cluster had no site"),
        (2, "a higher version or revision"),
        (1, "takes the site back"),
    ] {
        let host = machine(&lab, "cp-1", &format!("revision = {release}"), &[map("m", &release.to_string())]);
        set_version(&host, &release.to_string());
        host.bootstrap().says(&[says]);
        assert_eq!(maps(&lab), format!("m={release}"));
    }
    let event = events(&lab, "WentBack").pop().unwrap();
    assert_eq!(event["type"], "Warning");
    assert_has(
        event["message"].as_str().unwrap(),
        &["generation 3 (version 1)", "back from generation 2 (version 2)"],
    );
    // The release that was given up does not return with a machine that still has it.
    versioned(&lab, "cp-2", "2").bootstrap().says(&["outdated"]);
    assert_eq!(maps(&lab), "m=1");
}

#[test]
fn a_revision_that_was_raised_once_does_not_shut_later_images_out() {
    let lab = site();
    start(&lab, "cp-1", "", "1");
    assert_eq!(start(&lab, "cp-2", "revision = 1", "rescue"), "m=rescue");
    assert_eq!(start(&lab, "cp-2", "", "2"), "m=2");
    versioned(&lab, "cp-3", "3").bootstrap();
    assert_eq!(maps(&lab), "m=3");
}

#[test]
fn a_raised_revision_takes_the_objects_back_from_drift_once() {
    let lab = site();
    start(&lab, "cp-1", "", "1");
    edit_map(&lab, "m", "theirs");
    assert_eq!(start(&lab, "cp-1", "", "1"), "m=theirs");
    assert_eq!(start(&lab, "cp-1", "revision = 1", "1"), "m=1");
    edit_map(&lab, "m", "theirs");
    assert_eq!(start(&lab, "cp-1", "revision = 1", "1"), "m=theirs");
}

#[test]
fn a_change_on_a_machine_that_is_not_current_blocks_it_and_it_goes_on_keeping_the_site() {
    let lab = site();
    for (node, value) in [("cp-1", "1"), ("cp-2", "1"), ("cp-1", "2")] {
        start(&lab, node, "", value);
    }
    let host = machine(&lab, "cp-2", "", &[map("m", "3")]);
    for _ in 0..2 {
        host.run("run --once").exits(1).says(&["site blocked", "raise version", "nodestrap push"]);
    }
    let mut agent = host.start("run");
    host.await_code("site", "machine-not-current");
    lab.delete(&map_path("m"));
    until("the repair", || maps(&lab) == "m=2");
    host.run("push").exits(0);
    agent.await_ready();
    assert_eq!(maps(&lab), "m=3");
}

#[test]
fn files_that_failed_their_trial_come_back_only_by_a_push() {
    let lab = site();
    for value in ["good", "bad", "good"] {
        start(&lab, "cp-1", "", value);
    }
    let mut head = content_of(&lab.get(HEAD));
    let [good, bad] = [0, 1].map(|at| head["generations"][at]["digest"].as_str().unwrap().to_owned());
    head["failed"] = json!({ bad: good });
    lab.patch(HEAD, json!({ "stringData": { "content.json": head.to_string() } }));
    let host = machine(&lab, "cp-1", "", &[map("m", "bad")]);
    let _agent = host.serve();
    assert_eq!((&*maps(&lab), &lab.site_report("cp-1")["outdated"]), ("m=good", &json!(["apply.all"])));
    host.run("push").exits(0);
    assert_eq!(maps(&lab), "m=bad");
}

#[test]
fn comments_paths_and_the_order_of_objects_make_no_new_generation() {
    let lab = site();
    machine(&lab, "cp-1", "", &[map("a", "1"), map("b", "1")]).bootstrap();
    let host = lab.host("cp-1", "untaint.settle = '0s'\napply.all = { path = 'other.yaml', prune = false }");
    host.files
        .write("other.yaml", format!("# A note.\r\n---\r\n{:#}\r\n---\r\n{}", map("b", "1"), map("a", "1")));
    lab.clear_audit();
    host.bootstrap().never_says("outdated");
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn a_secret_that_moves_to_another_step_and_back_has_each_generations_value() {
    let lab = site();
    let host = lab.host("cp-1", "");
    for (step, value, stored) in
        [("first", "old", "b2xk"), ("second", "new", "bmV3"), ("first", "old", "b2xk")]
    {
        host.configure(format!("{QUICK}[apply.{step}]\npath = 's.json'"));
        host.files.write(
            "s.json",
            object("v1", "Secret", "s", json!({ "stringData": { "a": value } })).to_string(),
        );
        host.bootstrap();
        assert_eq!(lab.get(&format!("{SECRETS}/s"))["data"]["a"], stored);
    }
}

#[test]
fn an_outdated_machine_and_one_with_no_files_repair_what_only_a_dead_one_has() {
    let lab = site();
    let old = versioned(&lab, "cp-2", "1");
    old.bootstrap();
    versioned(&lab, "cp-1", "2").bootstrap();
    for (host, node, outdated) in
        [(old, "cp-2", json!(["apply.all", "version"])), (lab.host("cp-3", QUICK), "cp-3", json!([]))]
    {
        let _agent = host.serve();
        lab.delete(&map_path("m"));
        until("the repair", || maps(&lab) == "m=2");
        assert_eq!(lab.site_report(node)["outdated"], outdated);
    }
}

#[test]
fn a_machine_with_no_site_stores_nothing_and_pays_one_read_and_one_watch() {
    let lab = site();
    let host = lab.host("cp-1", QUICK);
    let _agent = host.serve();
    let of_secrets =
        || Vec::from_iter(lab.requests().into_iter().filter(|request| request.contains("/secrets")));
    until("the watch", || of_secrets().len() > 1);
    assert_eq!(
        Vec::from_iter(of_secrets().iter().map(|request| request.split(' ').next().unwrap())),
        ["list", "watch"]
    );
    assert_eq!((lab.site_report("cp-1"), host.step("site")), (Value::Null, Value::Null));
    versioned(&lab, "laptop", "1").run("push").exits(0).says(&["cp-1"]);
    assert_eq!(maps(&lab), "m=1");
}

#[test]
fn a_run_by_hand_beside_the_service_is_not_undone_by_it() {
    let lab = site();
    let service = machine(&lab, "cp-1", "", &[map("m", "1")]);
    let _agent = service.serve();
    start(&lab, "cp-1", "", "2");
    until("the service to follow", || {
        service.run("status --json").json()["site"]["outdated"] == json!(["apply.all"])
    });
    until("it to be ready", || service.run("status").code == Some(0));
    assert_eq!((&*maps(&lab), active_number(&lab)), ("m=2", 2));
}

#[test]
fn a_generation_may_name_a_node_rule_that_a_machine_lacks_but_not_form_a_cycle_with_one() {
    let lab = site();
    machine(&lab, "cp-1", "after = ['nodes.own']\n[nodes.own]\nlabels = 'a=b'", &[map("m", "1")]).bootstrap();
    lab.host("cp-2", QUICK).bootstrap().says(&["the cluster has 1 object"]);
    let host = machine(&lab, "cp-3", "[nodes.own]\nlabels = 'a=b'\nafter = ['apply.all']", &[map("m", "1")]);
    host.run("run --once").exits(1).says(&["does not fit this machine's node rules", "cycle"]);
    host.run("plan").exits(1).says(&["does not fit"]);
}
