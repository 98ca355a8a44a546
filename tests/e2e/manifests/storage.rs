//! The site's Secrets: what they hold, what happens when one is damaged or deleted, and the rights to them.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

fn part(lab: &Lab) -> String {
    format!("{RECORDS}/{}.0", generations(lab).pop().unwrap()["parts"]["prefix"].as_str().unwrap())
}

fn secrets_of_type(lab: &Lab, kind: &str) -> Vec<Value> {
    lab.list(&format!("{RECORDS}?fieldSelector=type%3Dnodestrap/{kind}"))
}

#[test]
fn a_generation_holds_what_goes_to_the_cluster_and_no_template_path_or_unused_variable() {
    let lab = site();
    let keys = "template = true\n[vars]\nused = 'rendered'\nunused = 'hunter2'";
    machine(&lab, "cp-1", keys, &[map("m", "{{ used }}")]).bootstrap();
    let ByteString(packed) =
        serde_json::from_value(lab.get(&part(&lab))["data"]["site.json.gz"].take()).unwrap();
    let mut stored = String::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut stored).unwrap();
    assert_has(&stored, &["rendered"]);
    let all = format!("{stored}{}{}", content_of(&lab.get(HEAD)), inventory(&lab));
    assert!(["hunter2", "{{ used", "all.json"].iter().all(|part| !all.contains(part)), "{all}");
    let entry = &inventory(&lab)["objects"]["/ConfigMap/default/m"];
    assert_eq!((&entry["step"], &entry["uid"]), (&json!(STEP), &lab.get(&map_path("m"))["metadata"]["uid"]));
}

#[test]
fn the_last_five_generations_and_the_last_ready_one_are_kept() {
    let lab = site();
    let host = machine(&lab, "cp-1", "", &[map("m", "good")]);
    host.bootstrap();
    for number in 2..9 {
        carry(&host, "", &[with(map("m", &number.to_string()), json!({ "data": { "no key": "" } }))]);
        host.run("run --once").exits(1);
    }
    assert_eq!(
        Vec::from_iter(generations(&lab).iter().map(|kept| kept["number"].clone())),
        [1, 4, 5, 6, 7, 8]
    );
    assert_eq!(secrets_of_type(&lab, "generation").len(), 6);
}

#[test]
fn a_site_that_fits_no_single_secret_is_split_and_pruned_from_its_whole_inventory() {
    let lab = site();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = || String::from_iter((0..1500).map(|_| rng.alphanumeric()));
    let objects = Vec::from_iter((0..1000).map(|number| map(&format!("{number:0>253}"), &noise())));
    let host = machine(&lab, "cp-1", "prune = true", &objects);
    host.bootstrap();
    assert!(secrets_of_type(&lab, "generation").len() > 1 && secrets_of_type(&lab, "site").len() > 2);
    lab.clear_audit();
    lab.host("cp-2", QUICK).bootstrap().says(&["the cluster has 1000 objects"]);
    assert_eq!(lab.object_writes(), [""; 0]);
    carry(&host, "prune = true", &objects[1..999]);
    host.bootstrap();
    assert_eq!(lab.object_writes().iter().filter(|write| write.starts_with("delete")).count(), 2);
}

#[test]
fn large_files_that_gave_the_active_generation_are_not_parsed_and_an_edit_is_still_seen() {
    let lab = site();
    let large = |value: &str| [map("large", &"x".repeat(70_000)), map("m", value)];
    let host = machine(&lab, "cp-1", "", &large("1"));
    host.bootstrap();
    // A run that skips the parsing reads the generation before it looks up a type. A server that is slow makes it parse.
    until("a run that has not read the file", || {
        lab.delete(&map_path("m"));
        let proxy = Proxy::start(&lab, |_| Fault::None);
        host.running(Host::binary()).using(&proxy.kubeconfig).bootstrap();
        let position = |path: &str| proxy.seen().iter().position(|seen| seen.path == path);
        position(&part(&lab)).is_some_and(|read| read < position("/api/v1").unwrap())
    });
    carry(&host, "", &large("2"));
    host.bootstrap();
    assert_eq!(lab.get(&map_path("m"))["data"]["a"], "2");
    host.files.write("all.json", format!("{}{{", large("2")[0]));
    host.run("run --once").exits(2);
}

#[test]
fn an_object_whose_creator_was_killed_is_no_orphan() {
    let (lab, latch) = (site(), Latch::default());
    let held = latch.clone();
    let is_creation = |seen: &Seen| seen.is_write() && seen.path.starts_with(CONFIGMAPS);
    let proxy = Proxy::once(&lab, is_creation, move |_| Fault::HoldReply(held.clone()));
    let agent = machine(&lab, "cp-1", "", &[map("a", "1")]).using(&proxy.kubeconfig).start("run");
    latch.await_reached();
    drop(agent);
    latch.open();
    assert_eq!((&*maps(&lab), inventory(&lab)["objects"]["/ConfigMap/default/a"].get("uid")), ("a=1", None));
    machine(&lab, "cp-1", "prune = true", &[map("b", "1")]).bootstrap();
    assert_eq!(maps(&lab), "b=1");
}

#[test]
fn a_repair_does_not_wait_for_a_write_to_the_inventory() {
    let lab = site();
    machine(&lab, "cp-1", "", &[map("a", "1")]).bootstrap();
    let proxy = Proxy::start(&lab, |seen| {
        if seen.is_write() && seen.path.starts_with(PAGE) { Fault::Status(500) } else { Fault::None }
    });
    let _agent = machine(&lab, "cp-1", "", &[map("a", "1")]).using(&proxy.kubeconfig).serve();
    for _ in 0..2 {
        lab.delete(&map_path("a"));
        until("the repair", || lab.exists(&map_path("a")));
    }
}

#[test]
fn a_proposal_that_keeps_failing_stores_its_parts_once_and_the_agent_keeps_the_active_generation() {
    let lab = site();
    versioned(&lab, "cp-1", "1").bootstrap();
    let is_proposal = |seen: &Seen| seen.is_write() && seen.path.starts_with(HEAD);
    let proxy =
        Proxy::start(&lab, move |seen| if is_proposal(seen) { Fault::Status(422) } else { Fault::None });
    let host = versioned(&lab, "cp-1", "2").using(&proxy.kubeconfig);
    let _agent = host.start("run");
    lab.delete(&map_path("m"));
    until("the repair", || maps(&lab) == "m=1");
    until("a second try", || proxy.seen().iter().filter(|seen| is_proposal(seen)).count() > 1);
    assert_eq!(secrets_of_type(&lab, "generation").len(), 2);
}

#[test]
fn a_running_agent_puts_each_deleted_secret_back() {
    let lab = site();
    versioned(&lab, "cp-1", "2").bootstrap();
    let agent = versioned(&lab, "cp-2", "1").serve();
    for path in [HEAD, PAGE] {
        let before = content_of(&lab.get(path));
        lab.delete(path);
        until("the Secret", || lab.exists(path));
        assert_eq!(content_of(&lab.get(path)), before);
    }
    lab.delete(&part(&lab));
    agent.await_log(
        "stored generation 1 (version 2) again, because secret/kube-system/nodestrap.generation.1.",
    );
    lab.host("cp-3", QUICK).bootstrap();
    assert_eq!((&*maps(&lab), active_number(&lab)), ("m=2", 1));
}

#[test]
fn a_generation_that_is_missing_or_damaged_is_named_and_deletes_nothing() {
    let lab = site();
    let old = machine(&lab, "cp-2", "prune = true", &[map("old", "1")]);
    old.bootstrap();
    let new = machine(&lab, "cp-1", "prune = true\nrevision = 1", &[map("new", "2")]);
    new.bootstrap();
    lab.clear_audit();
    for is_damaged in [false, true] {
        let path = part(&lab);
        lab.delete(&path);
        let name = path.rsplit('/').next().unwrap();
        if is_damaged {
            let data = json!({ "site.json.gz": "hunter2" });
            lab.create(
                RECORDS,
                json!({ "metadata": { "name": name }, "type": "nodestrap/generation", "stringData": data }),
            );
        }
        let cause = format!("{name} is {}", if is_damaged { "damaged" } else { "missing" });
        old.run("run --once").exits(1).says(&["generation 2 cannot be read", &cause]).never_says("hunter2");
        new.bootstrap().says(&["stored generation 2 again"]);
        old.bootstrap();
    }
    assert_eq!((&*maps(&lab), lab.object_writes().len()), ("new=2", 0));
}

#[test]
fn a_head_or_an_inventory_that_cannot_be_read_stops_every_write() {
    let lab = site();
    let host = machine(&lab, "cp-1", "prune = true", &[map("m", "1")]);
    host.bootstrap();
    lab.delete(&map_path("m"));
    lab.clear_audit();
    for path in [PAGE, HEAD] {
        for (text, cause) in [(r#"{"format":3}"#, "is from a later release"), ("hunter2", "is damaged")] {
            lab.patch(path, json!({ "stringData": { "content.json": text } }));
            let name = path.rsplit('/').next().unwrap();
            host.run("run --once").exits(1).says(&[&format!("{name} {cause}")]).never_says("hunter2");
        }
    }
    host.run("push").exits(1).says(&["nodestrap.site is damaged"]);
    [PAGE, HEAD].iter().for_each(|path| lab.delete(path));
    host.run("run --once").exits(1).says(&["nodestrap.site is missing", "nodestrap push"]);
    assert!(lab.writes().iter().all(|write| write.contains(NODES)));

    let _agent = host.start("run");
    host.run("push").exits(0).says(&["generation 2"]);
    assert_eq!(maps(&lab), "m=1");
}

#[test]
fn a_missing_right_blocks_and_is_named_while_the_untaint_goes_ahead() {
    let lab = two_node_site(&V1_34);
    versioned(&lab, "cp-1", "2").bootstrap();
    lab.clear_audit();
    let no_secrets = account(&lab, "narrow", &["configmaps: get list watch create patch"]);
    let old = versioned(&lab, "cp-2", "1").using(&no_secrets);
    old.run("run --once").exits(1).says(&[
        "site blocked",
        r#"cannot list resource "secrets""#,
        "grant the right",
    ]);
    assert!(lab.taints("cp-2").is_empty());
    // With no site of its own, a machine needs no right to the cluster's.
    lab.host("cp-2", QUICK).using(&no_secrets).bootstrap();

    for (name, verbs, missing) in
        [("blind", "get create patch", "list"), ("polling", "get list create patch", "watch")]
    {
        let kubeconfig = account(&lab, name, &[&format!("configmaps: {verbs}")]);
        let subject = format!("--serviceaccount=default:{name}");
        lab.kubectl(&[
            "-n",
            "kube-system",
            "create",
            "rolebinding",
            name,
            "--role=nodestrap-records",
            &subject,
        ]);
        let host = versioned(&lab, "cp-2", "1").using(&kubeconfig);
        let _agent = host.start("run");
        let step = wait_for("the block", || Some(host.step(STEP)).filter(|step| step["state"] == "blocked"));
        assert_has(step["reason"].as_str().unwrap(), &[&format!("cannot {missing} configmaps")]);
        let rule = json!({ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"] });
        lab.patch(&format!("{CLUSTER_ROLES}/{name}"), json!({ "rules": [rule] }));
        until("ready", || host.run("status").code == Some(0));
    }
    assert_eq!((&*maps(&lab), lab.object_writes().len()), ("m=2", 0));
}

#[test]
fn the_role_in_rbac_yaml_is_enough_to_make_and_to_collect_generations() {
    let lab = two_node_site(&V1_34);
    let kubeconfig = account(&lab, "whole", &["configmaps: get list watch create patch delete"]);
    lab.kubectl(&[
        "-n",
        "kube-system",
        "create",
        "rolebinding",
        "whole",
        "--role=nodestrap-records",
        "--serviceaccount=default:whole",
    ]);
    for number in 0..7 {
        machine(&lab, "cp-1", "prune = true", &[map(&format!("m{number}"), "1")])
            .using(&kubeconfig)
            .bootstrap();
    }
    assert_eq!((&*maps(&lab), secrets_of_type(&lab, "generation").len()), ("m6=1", 5));
}

#[test]
fn a_server_that_refuses_everything_for_a_moment_frees_no_agent_from_the_site() {
    let (lab, refuses) = (site(), Arc::new(AtomicBool::new(true)));
    versioned(&lab, "cp-2", "2").bootstrap();
    let refusing = refuses.clone();
    let proxy =
        Proxy::start(&lab, move |seen| match refusing.load(SeqCst) && seen.path.contains("/namespaces/") {
            true => Fault::Status(403),
            false => Fault::None,
        });
    let mut agent = versioned(&lab, "cp-1", "1").using(&proxy.kubeconfig).start("run");
    agent.await_status("site waiting");
    refuses.store(false, SeqCst);
    assert_has(&agent.await_ready(), &["outdated"]);
    assert_eq!(maps(&lab), "m=2");
}
