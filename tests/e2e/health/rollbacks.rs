//! What `health.rollback` takes back, and what it leaves.

use super::*;
use crate::metrics::await_samples;

const ROLLBACK: &str = "\n[health]\nrollback = true\ntimeout = '3s'\n";
/// For a generation that must pass, or fail only by a block, however slow the test's machine is.
pub const PATIENT: &str = "\n[health]\nrollback = true\ntimeout = '1h'\n";

#[track_caller]
pub fn await_rollback(cluster: &Cluster, host: &Host, generation: u64) {
    until("the rollback to be ready", || {
        let status = host.run("status --json").json();
        status["ready"] == true && status["site"]["generation"] == generation
    });
    assert_eq!(cluster.site_report("cp-1")["failed"]["generation"], generation - 1);
}

pub fn definition(description: &str) -> Value {
    let mut definition = crd("x.test", "v1", "Gadget", "Namespaced");
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = description.into();
    definition
}

#[test]
fn the_agents_are_ready_again_and_say_what_failed_and_why() {
    let cluster = Cluster::new();
    let port = free_port();
    let host = cluster.machine("cp-1", ROLLBACK, &[deployment("web", "web:1")]);
    host.files.write("conf.d/more.toml", format!("version = '1'\nmetrics.listen = '127.0.0.1:{port}'"));
    let mut agent = host.serve();
    let laptop = cluster.machine("laptop", ROLLBACK, &[deployment("web", "missing:2")]);
    laptop.files.write("conf.d/more.toml", "version = '2'");
    let cause = "generation 2 (version 2) failed at health.apply.app: deployment/default/web";
    laptop.run("push").exits(1).says(&[
        cause,
        "cannot pull missing:2",
        "rolling back to the content of generation 1",
    ]);
    await_rollback(&cluster, &host, 3);
    assert_eq!(cluster.image_of("web"), "web:1");
    host.run("status").exits(0).says(&[
        "ready: cp-1",
        "from automatic rollback to generation 1 on cp-1",
        cause,
    ]);
    agent.await_log("; rolled back to generation 1 (version 1)");
    await_samples(port, &["ready 1", "site_failed 1"]);
    let failed = laptop.run("history --json").exits(0).json()["generations"][1].take();
    assert_eq!((&failed["outcome"], &failed["step"]), (&json!("failed"), &json!(STEP)));
    assert_has(failed["cause"].as_str().unwrap(), &["cannot pull missing:2"]);

    // Only a push tries those files again.
    laptop.run("push").exits(1).says(&["generation 4 (version 2) failed"]);
    await_rollback(&cluster, &host, 5);
    carry(&laptop, PATIENT, &[deployment("web", "web:2")]);
    laptop.run("push").exits(0);
    await_samples(port, &["ready 1", "site_failed 0"]);
    assert!(!agent.log().contains("was undone"), "six generations in quick succession are no fight");
    agent.stop();
}

#[test]
fn what_only_the_failed_generation_created_is_deleted_unless_prune_would_spare_it() {
    let cluster = Cluster::new();
    let keys = format!("prune = true\nforce = true{PATIENT}");
    let host = cluster.machine("cp-1", &keys, &[definition("old"), configmap("kept"), configmap("dropped")]);
    let mut agent = host.serve();
    cluster.create(CONFIGMAPS, configmap("theirs"));

    let more = "[apply.new]\npath = 'new.json'\nafter = ['apply.app', 'apply.once']\n[apply.once]\npath = 'once.json'\nonce = true";
    carry(
        &host,
        &format!("{keys}{more}"),
        &[definition("new"), configmap("kept"), configmap("added"), configmap("theirs")],
    );
    write_objects(
        &host,
        "new.json",
        &[configmap("of-new-step"), claim("data", "none"), job("migrate", "fail:1")],
    );
    write_objects(&host, "once.json", &[configmap("once")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    let maps = || {
        Vec::from_iter(
            cluster.list(CONFIGMAPS).iter().map(|map| map["metadata"]["name"].as_str().unwrap().to_owned()),
        )
        .join(" ")
    };
    assert_eq!(maps(), "dropped kept theirs");
    assert!(cluster.list(JOBS).is_empty() && cluster.exists(&format!("{CLAIMS}/data")));
    await_reason(
        &host,
        "rollback.objects",
        "left from the failed generation: persistentvolumeclaim/default/data",
    );
    let live = cluster.get(&format!("{DEFINITIONS}/gadgets.x.test"));
    assert_eq!(live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"], "new");
    await_reason(&host, "apply.app", "not rolled back, because it is a CustomResourceDefinition");
    cluster.clear_audit();
    agent.stop();
    let mut agent = host.serve();
    assert_eq!(cluster.writes(), [""; 0]);

    write_objects(&host, "new.json", &[job("migrate", "succeed:1")]);
    agent.reload();
    until("the corrected one", || history(&host).last().unwrap() == "4 ready");
    assert_eq!(maps(), "added kept once theirs");
}

#[test]
fn a_new_patch_is_taken_back_once_and_its_workload_restarted_once() {
    let cluster = Cluster::new();
    cluster.create(CONFIGMAPS, configmap("settings"));
    cluster.create(DEPLOYMENTS, configured_by("dns", "dns:1", "settings"));
    cluster.create(DEPLOYMENTS, deployment("proxy", "proxy:1"));
    let host = cluster.machine("cp-1", PATIENT, &[configmap("kept")]);
    let mut agent = host.serve();
    let patches = "[patch.dns]\nresource = 'cm/settings'\npatch.data = { a = 'bad', extra = 'x' }\nrestart = ['deploy/dns']
        [patch.image]\nresource = 'deploy/proxy'\npatch.spec.template.spec.containers = [{ name = 'main', image = 'missing:2' }]
        [patch.second]\nresource = 'deploy/proxy'\npatch.spec.template.spec.containers = [{ name = 'main', args = ['-v'] }]
        [apply.last]\npath = 'last.json'\nafter = ['patch.dns', 'patch.image', 'patch.second']";
    carry(&host, &format!("{PATIENT}{patches}"), &[configmap("kept")]);
    write_objects(&host, "last.json", &[job("migrate", "fail:1")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    assert_eq!(cluster.get(&format!("{CONFIGMAPS}/settings"))["data"], json!({ "a": "b" }));
    let proxy =
        cluster.get(&format!("{DEPLOYMENTS}/proxy"))["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!((&proxy["image"], &proxy["args"]), (&json!("proxy:1"), &Value::Null));
    assert_eq!(cluster.generation(&format!("{DEPLOYMENTS}/dns")), 3);
    cluster.kubectl(&["rollout", "status", "deployment/dns"]);

    // Nothing keeps the old values in force.
    assert!(!crate::manifests::inventory(&cluster).to_string().contains("undo"));
    cluster.set_image("proxy", "proxy:3");
    agent.stop();
    host.bootstrap();
    assert_eq!(cluster.image_of("proxy"), "proxy:3");
}

#[test]
fn the_command_takes_back_what_a_generation_added_if_that_is_on_trial_or_has_failed() {
    for (timeout, outcome) in [("1h", "2 on-trial"), ("1s", "2 failed")] {
        let cluster = Cluster::new();
        cluster.create(CONFIGMAPS, configmap("settings"));
        cluster.create(DEPLOYMENTS, configured_by("dns", "dns:1", "settings"));
        let health = format!("[health]\ntimeout = '{timeout}'\n");
        let host = cluster.machine("cp-1", &health, &[configmap("kept")]);
        let mut agent = host.serve();
        let tables = "[patch.dns]\nresource = 'cm/settings'\npatch.data.a = 'bad'\nrestart = ['deploy/dns']\n[helm.shop]\nchart = 'chart'";
        carry(&host, &(health + tables), &[configmap("kept"), configmap("added")]);
        write_chart(&host, &[configmap("of-chart")]);
        agent.reload();
        await_reason(&host, "health.patch.dns", "crash loop");
        until(outcome, || {
            history(&host).last().unwrap() == outcome
                && cluster.has_map("added")
                && cluster.has_map("of-chart")
        });
        await_reason(&host, "helm.shop", "deployed");

        host.run("rollback --dry-run").exits(0).says(&[
            "configmap/default/added",
            "configmap/default/settings",
            "release/default/shop",
        ]);
        host.run("rollback").exits(0);
        assert_eq!(cluster.get(&format!("{CONFIGMAPS}/settings"))["data"], json!({ "a": "b" }));
        cluster.kubectl(&["rollout", "status", "deployment/dns"]);
        assert!(cluster.has_map("kept") && !cluster.has_map("added") && !cluster.has_map("of-chart"));
        assert_eq!(cluster.site_report("cp-1")["failed"], Value::Null);
    }
}

#[test]
fn the_command_takes_back_nothing_if_the_trial_passes_before_its_write() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", "", &[configmap("kept")]);
    let mut agent = host.serve();
    carry(&host, "", &[configmap("kept"), deployment("added", "added:held")]);
    agent.reload();
    await_reason(&host, STEP, "0 of 1 pods");

    let latch = Latch::default();
    let held = latch.clone();
    let proxy = Proxy::once(&cluster, Seen::is_write, move |_| {
        held.pass();
        Fault::None
    });
    let laptop = Host::new("").with_env("KUBECONFIG", proxy.kubeconfig.to_str().unwrap());
    let mut rollback = laptop.start("rollback");
    latch.await_reached();
    cluster.release_pods("added:held");
    until("the trial to pass", || history(&host) == ["1 ready", "2 ready"]);
    latch.open();
    rollback.finish().exits(1).says(&["nodestrap.site"]);
    assert_eq!(history(&host), ["1 ready", "2 ready"]);
}

#[test]
fn a_new_patch_of_an_applied_object_restarts_its_workload_after_the_manifest_is_back() {
    let cluster = Cluster::new();
    let objects = [configmap("settings"), configured_by("dns", "dns:1", "settings")];
    let host = cluster.machine("cp-1", PATIENT, &objects);
    let mut agent = host.serve();
    let patch = |value: &str| {
        format!(
            "{PATIENT}[patch.dns]\nresource = 'cm/settings'\npatch.data.a = '{value}'\nrestart = ['deploy/dns']\n"
        )
    };
    carry(&host, &(patch("bad") + "[apply.last]\npath = 'last.json'\nafter = ['patch.dns']"), &objects);
    write_objects(&host, "last.json", &[job("migrate", "fail:1")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    assert_eq!(cluster.get(&format!("{CONFIGMAPS}/settings"))["data"], json!({ "a": "b" }));
    assert_eq!(cluster.generation(&format!("{DEPLOYMENTS}/dns")), 3);

    // The notes of a trial that is passed are dropped.
    carry(&host, &patch("good"), &objects);
    agent.reload();
    until("the corrected one", || history(&host).last().unwrap() == "4 ready");
    until("the notes to go", || !crate::manifests::inventory(&cluster).to_string().contains("undo"));
}

#[test]
fn an_edit_of_a_text_is_taken_back_and_the_earlier_edit_holds_again() {
    let cluster = Cluster::new();
    cluster.create(
        CONFIGMAPS,
        with(configmap("settings"), json!({ "data": { "a": "forward . original {\n" } })),
    );
    let edit = |regexp: &str, replace: &str| {
        format!(
            "{PATIENT}[patch.dns]\nresource = 'cm/settings'\nkey = 'a'\nregexp = '{regexp}'\nreplace = '{replace}'\n"
        )
    };
    let text = || cluster.get(&format!("{CONFIGMAPS}/settings"))["data"]["a"].take();
    let host = cluster.machine("cp-1", &edit("original", "good"), &[configmap("kept")]);
    let mut agent = host.serve();
    carry(
        &host,
        &(edit("good", "bad") + "[apply.last]\npath = 'last.json'\nafter = ['patch.dns']"),
        &[configmap("kept")],
    );
    write_objects(&host, "last.json", &[job("migrate", "fail:1")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    assert_eq!(text(), "forward . good {\n");

    // A pattern that matches nothing fails its trial at once.
    carry(&host, &edit("missing", "other"), &[configmap("kept")]);
    agent.reload();
    await_rollback(&cluster, &host, 5);
    host.run("history").exits(0).says(&["the regexp matches nothing under a"]);
}

#[test]
fn a_webhook_that_the_failed_generation_added_does_not_hold_up_the_rollback() {
    let cluster = Cluster::new();
    let map = |value: &str| with(configmap("settings"), json!({ "data": { "a": value } }));
    let host = cluster.machine("cp-1", PATIENT, &[map("old")]);
    let mut agent = host.serve();
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"] });
    let hook = json!({
        "name": "down.x.test", "clientConfig": { "url": "https://127.0.0.1:1" }, "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let webhook = json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": { "name": "down" }, "webhooks": [hook] });
    carry(&host, ROLLBACK, &[map("new"), deployment("webhook", "missing:1"), webhook]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    assert_eq!(cluster.get(&format!("{CONFIGMAPS}/settings"))["data"]["a"], "old");
}

#[test]
fn a_generation_stays_failed_if_the_last_healthy_one_is_lost() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", PATIENT, &[configmap("kept")]);
    host.bootstrap();
    cluster
        .delete(&format!("{RECORDS}/{}.0", cluster.active_generation()["parts"]["prefix"].as_str().unwrap()));
    carry(&host, PATIENT, &[job("migrate", "fail:1")]);
    host.run("run --once").exits(1).says(&["it cannot be rolled back"]);
    assert_eq!(history(&host), ["1 ready", "2 failed"]);
}

#[test]
fn an_orphan_that_the_failed_generation_took_over_is_not_pruned() {
    let cluster = Cluster::new();
    let keys = format!("prune = true{PATIENT}");
    let host =
        cluster.machine("cp-1", &format!("{keys}[apply.old]\npath = 'old.json'"), &[configmap("kept")]);
    write_objects(&host, "old.json", &[configmap("orphan")]);
    host.bootstrap();
    carry(&host, &keys, &[configmap("kept")]);
    let mut agent = host.serve();
    carry(&host, &keys, &[configmap("kept"), configmap("orphan"), job("migrate", "fail:1")]);
    agent.reload();
    await_rollback(&cluster, &host, 4);
    assert!(cluster.has_map("orphan") && cluster.list(JOBS).is_empty());
}

#[test]
fn an_object_that_is_replaced_during_the_trial_is_deleted_only_if_the_trial_created_the_replacement() {
    let cluster = Cluster::new();
    let keys = format!("force = true{PATIENT}");
    let host = cluster.machine("cp-1", &keys, &[configmap("kept")]);
    let mut agent = host.serve();
    cluster.create(CONFIGMAPS, configmap("first-theirs"));
    let objects =
        [configmap("kept"), configmap("first-theirs"), configmap("first-ours"), job("migrate", "held:1")];
    carry(&host, &keys, &objects);
    agent.reload();
    let await_noted = |name: &str| {
        until("the object to be in the inventory", || {
            let live = cluster.list(CONFIGMAPS).into_iter().find(|map| map["metadata"]["name"] == name);
            let inventory = crate::manifests::inventory(&cluster).to_string();
            live.is_some_and(|map| inventory.contains(map["metadata"]["uid"].as_str().unwrap()))
        })
    };
    ["first-theirs", "first-ours"].into_iter().for_each(await_noted);
    agent.stop();
    cluster.delete(&format!("{CONFIGMAPS}/first-theirs"));
    cluster.delete(&format!("{CONFIGMAPS}/first-ours"));
    cluster.create(CONFIGMAPS, with(configmap("first-ours"), json!({ "data": { "a": "theirs" } })));
    let mut agent = host.start("run");
    ["first-theirs", "first-ours"].into_iter().for_each(await_noted);

    carry(&host, &keys, &[&objects[..], &[job("last", "fail:1")]].concat());
    agent.reload();
    await_rollback(&cluster, &host, 4);
    assert!(!cluster.has_map("first-theirs") && cluster.has_map("first-ours"));
}

#[test]
fn a_job_that_the_failed_generation_created_again_is_deleted_although_it_is_immutable() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", PATIENT, &[job("migrate", "succeed:1")]);
    let mut agent = host.serve();
    until("its end to be noted", || crate::manifests::inventory(&cluster).to_string().contains("Complete"));
    cluster.delete(&format!("{JOBS}/migrate?propagationPolicy=Background"));
    carry(&host, PATIENT, &[job("migrate", "fail:2")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    assert!(!json!(cluster.list(JOBS)).to_string().contains("fail:2"));
}

#[test]
fn an_optional_step_is_on_trial_if_a_required_one_waits_for_its_health() {
    let cluster = Cluster::new();
    let keys =
        format!("after = ['health.apply.first']{PATIENT}[apply.first]\npath = 'first.json'\noptional = true");
    let host = cluster.machine("cp-1", &keys, &[configmap("kept")]);
    write_objects(&host, "first.json", &[configmap("first")]);
    let mut agent = host.serve();
    write_objects(&host, "first.json", &[configmap("first"), job("migrate", "fail:1")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
}
