//! The trial of a generation, without `health.rollback` unless a test says so.

use k8s_openapi::ByteString;

use super::*;
use crate::manifests::content_of;

const ROLLBACK: &str = "[health]\nrollback = true\ntimeout = '2s'\n";

fn with_generated_map(number: u8, image: &str) -> [Value; 2] {
    let name = format!("settings-{number}");
    [configmap(&name), configured_by("web", image, &name)]
}

#[test]
fn an_old_config_map_is_pruned_only_once_the_new_pods_are_healthy() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", "prune = true", &with_generated_map(1, "web:1"));
    let mut agent = host.serve();
    carry(&host, "prune = true", &with_generated_map(2, "held:2"));
    host.run("plan").exits(0).says(&["configmap/default/settings-1", "- delete"]);
    agent.reload();
    host.await_code("trial", "on-trial");
    await_reason(&host, "apply.app", "not deleted until the change is healthy: configmap/default/settings-1");
    assert_eq!(history(&host), ["1 ready", "2 on-trial"]);

    // A newer generation ends the trial at once, and has its own.
    carry(&host, "prune = true", &with_generated_map(3, "held:3"));
    agent.reload();
    await_reason(&host, "apply.app", "configmap/default/settings-1, configmap/default/settings-2");
    assert_eq!(history(&host), ["1 ready", "2 not-ready", "3 on-trial"]);
    cluster.release_pods("held:3");
    agent.await_ready();
    assert_eq!([1, 2, 3].map(|number| cluster.has_map(&format!("settings-{number}"))), [false, false, true]);
    assert_eq!(history(&host), ["1 ready", "2 not-ready", "3 ready"]);
}

#[test]
fn prune_waits_for_health_without_a_trial_too() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", "prune = true", &with_generated_map(1, "held:1"));
    let mut agent = host.start("run");
    host.await_code(STEP, "unhealthy");
    carry(&host, "prune = true", &with_generated_map(2, "held:2"));
    agent.reload();
    await_reason(&host, "apply.app", "not deleted until the change is healthy");
    assert!(cluster.active_generation()["health"]["trial"].is_null());
    cluster.release_pods("held:2");
    agent.await_ready();
    assert!(!cluster.has_map("settings-1"));
}

#[test]
fn a_generation_that_fails_stays_active_with_its_cause_and_is_ready_if_it_recovers() {
    let cluster = Cluster::new();
    let keys = "prune = true\n[health]\ntimeout = '3s'";
    let host = cluster.machine("cp-1", keys, &with_generated_map(1, "web:1"));
    let mut agent = host.serve();
    let laptop = cluster.machine("laptop", keys, &with_generated_map(2, "missing:2"));
    let pushed = laptop.run("push --json").exits(1).json();
    assert_eq!((&pushed["code"], &pushed["generation"]), (&json!("failed"), &json!(2)));
    let cause = "generation 2 failed at health.apply.app: deployment/default/web: ";
    assert_has(pushed["cause"].as_str().unwrap(), &[cause, "cannot pull missing:2", "still active"]);
    assert_has(&host.await_code("trial", "generation-failed"), &[cause]);
    until("the condition", || cluster.verdict("cp-1")["reason"] == "Blocked");
    laptop.run("history").exits(0).says(&[
        "failed (active)",
        "Generation 2 failed at health.apply.app",
        "cannot pull",
    ]);
    laptop.run("explain").exits(1).says(&["nodestrap on cp-1 is blocked at trial: generation 2 failed"]);
    until("the Event", || {
        cluster
            .list(EVENTS)
            .iter()
            .any(|event| event["reason"] == "GenerationFailed" && event["type"] == "Warning")
    });
    assert!(cluster.has_map("settings-1"));

    // A push tries the same files again, with a trial of their own.
    laptop.run("push").exits(1).says(&["generation 3 is now active", "generation 3 failed"]);
    cluster.release_pods("missing:2");
    agent.await_status("ready: cp-1");
    until("prune", || !cluster.has_map("settings-1"));
    assert_eq!(history(&host), ["1 ready", "2 failed", "3 ready"]);
    laptop.run("push").exits(0).says(&["already active"]);
}

#[test]
fn a_step_that_is_blocked_for_good_fails_the_trial_at_once_and_rollback_waits_for_its_own() {
    let cluster = Cluster::new();
    let keys = "[health]\ntimeout = '1h'";
    let host = cluster.machine("cp-1", keys, &[deployment("web", "web:1")]);
    let _agent = host.serve();
    let laptop = cluster.machine("laptop", keys, &[deployment("web", "web:1"), job("migrate", "fail:1")]);
    laptop
        .run("push")
        .exits(1)
        .says(&["generation 2 failed at health.apply.app: job/default/migrate: it has failed"]);
    laptop.run("rollback").exits(0);
    laptop.run("rollback --to 2").exits(1).says(&["generation 4 failed at health.apply.app"]);
    assert_eq!(history(&host), ["1 ready", "2 failed", "3 ready", "4 failed"]);
}

/// `apply.app` has the Deployment `web`, and `apply.other` has `other`.
fn carry_two(host: &Host, keys: &str, [web, other]: [&str; 2]) {
    carry(
        host,
        &format!("force = true\nignore = ['spec.replicas']\n{keys}\n[apply.other]\npath = 'other.json'"),
        &[deployment("web", web)],
    );
    write_objects(host, "other.json", &[deployment("other", other)]);
}

#[test]
fn an_add_on_that_was_ill_before_fails_no_trial_and_hides_no_other_failure() {
    let cluster = Cluster::new();
    let keys = format!("{ROLLBACK}grace = '0s'");
    let host = cluster.machine("cp-1", "", &[]);
    carry_two(&host, &keys, ["web:1", "other:1"]);
    let mut agent = host.serve();
    cluster.set_image("other", "crash:1");
    until("the report", || cluster.site_report("cp-1")["unhealthy"] == json!(["apply.other"]));

    // It is changed too, and stays ill.
    let mut reload = |keys: &str, images| {
        carry_two(&host, keys, images);
        agent.reload();
    };
    reload(&keys.replace("2s", "1h"), ["held:2", "crash:1"]);
    until("the trial", || cluster.active_generation()["number"] == 2);
    assert_eq!(cluster.active_generation()["health"]["trial"]["steps"], json!(["apply.app"]));
    cluster.release_pods("held:2");
    until("its end", || cluster.active_generation()["wasReady"] == true);
    until("the report", || cluster.site_report("cp-1")["unhealthy"] == json!(["apply.other"]));
    assert_eq!(history(&host), ["1 ready", "2 waiting"]);

    reload(&keys, ["missing:3", "crash:1"]);
    until("the rollback", || cluster.active_generation()["number"] == 4);
    assert_eq!(history(&host)[2], "3 failed");
    until("the image", || cluster.image_of("web") == "held:2");
}

#[test]
fn an_add_on_that_the_generation_did_not_change_fails_no_trial() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", "", &[]);
    carry_two(
        &host,
        &format!("after = ['health.apply.other', 'wait.flag']\n{ROLLBACK}"),
        ["web:1", "other:1"],
    );
    host.files.write(
        "conf.d/wait.toml",
        "wait.flag = { resource = 'cm/flag', exists = true, keep = true, timeout = '4s' }",
    );
    cluster.create(CONFIGMAPS, configmap("flag"));
    let mut agent = host.serve();
    agent.stop();

    // Both break while no agent runs, so no report has them. The changed step waits behind them for twice the timeout.
    cluster.set_image("other", "crash:1");
    cluster.delete(&format!("{CONFIGMAPS}/flag"));
    write_objects(&host, "app.json", &[deployment("web", "web:1"), configmap("new")]);
    let mut agent = host.start("run");
    host.await_code("wait.flag", "wait-timed-out");
    assert_eq!(history(&host), ["1 ready", "2 on-trial"]);
    cluster.set_image("other", "other:1");
    cluster.create(CONFIGMAPS, configmap("flag"));
    agent.await_ready();
    assert_eq!(history(&host), ["1 ready", "2 ready"]);
}

fn edit_active(cluster: &Cluster, edit: impl Fn(&mut Value)) {
    let mut head = content_of(&cluster.get(HEAD));
    edit(head["generations"].as_array_mut().unwrap().last_mut().unwrap());
    cluster.patch(HEAD, json!({ "data": { "content.json": ByteString(head.to_string().into()) } }));
}

#[test]
fn another_agent_goes_on_with_the_trials_time_and_no_wall_clock_shortens_it() {
    let cluster = Cluster::with_nodes(&["cp-1 marked", "cp-2 marked"]);
    let keys = |timeout: &str| format!("[health]\nrollback = true\ngrace = '0s'\ntimeout = '{timeout}'");
    let host = cluster.machine("cp-1", &keys("10s"), &[deployment("web", "web:1")]);
    host.bootstrap();
    carry(&host, &keys("10s"), &[deployment("web", "missing:2")]);
    let agent = host.start("run");
    let seconds = || cluster.active_generation()["health"]["trial"]["seconds"].as_u64();
    until("the time to be stored", || seconds() >= Some(1));
    drop(agent);

    // The proposer's clock was years behind.
    edit_active(&cluster, |active| active["time"] = "2001-01-01T00:00:00Z".into());
    let stored = seconds();
    let other = cluster.host("cp-2", QUICK);
    let agent = other.start("run");
    until("the time to go on", || seconds() > stored);
    assert_eq!(history(&host), ["1 ready", "2 on-trial"]);
    drop(agent);

    // Nearly all of a long trial has passed before a reboot.
    carry(&host, &keys("1h"), &[deployment("web", "missing:3")]);
    host.run("push --timeout 1s").exits(1);
    until("the push", || cluster.active_generation()["number"] == 3);
    edit_active(&cluster, |active| active["health"]["trial"]["seconds"] = 3599.into());
    other.serve();
    assert_eq!(history(&host), ["1 ready", "2 not-ready", "3 failed", "4 ready"]);
    assert_eq!(cluster.image_of("web"), "web:1");
}

#[test]
fn a_watch_that_is_behind_does_not_fail_a_healthy_generation() {
    let cluster = Cluster::new();
    let is_blind = |seen: &Seen| seen.is_watch() && seen.path.contains("/deployments");
    let proxy = Proxy::start(&cluster, move |seen| if is_blind(seen) { Fault::Hang } else { Fault::None });
    let direct = cluster.machine("cp-1", ROLLBACK, &[deployment("web", "web:1")]);
    direct.bootstrap();
    let keys = ROLLBACK.replace("2s", "6s");
    carry(&direct, &keys, &[deployment("web", "held:2")]);
    let host = direct.running(Host::binary()).using(&proxy.kubeconfig);
    let mut agent = host.start("run");
    agent.await_status("health.apply.app waiting");
    cluster.release_pods("held:2");
    agent.await_ready();
    assert_eq!(history(&direct), ["1 ready", "2 ready"]);
}
