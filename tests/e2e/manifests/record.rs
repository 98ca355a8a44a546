//! The step's record in the cluster, and doing without one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

fn store(lab: &Lab, text: &str) {
    lab.patch(RECORD, json!({ "stringData": { "record.json": text } }));
}

#[test]
fn the_record_is_a_secret_with_the_objects_the_versions_and_what_each_agent_carried() {
    let lab = site();
    let secret = |value: &str| [object("v1", "Secret", "s", json!({ "stringData": { "a": value } }))];
    machine(&lab, "cp-1", "", &secret("hunter1")).bootstrap();
    let first = record(&lab)["version"].take();
    machine(&lab, "cp-2", "", &secret("hunter2")).bootstrap();
    let now = record(&lab);
    assert_ne!(now["version"], first);
    assert_eq!((&now["format"], &now["superseded"]), (&json!(1), &json!([first])));
    assert_eq!(now["carried"], json!({ "cp-1": first, "cp-2": now["version"] }));
    assert_eq!(
        now["objects"]["/Secret/default/s"]["uid"],
        lab.get(&format!("{SECRETS}/s"))["metadata"]["uid"]
    );
    assert!(!now.to_string().contains("hunter") && !now.to_string().contains("aHVudGVy"));
}

#[test]
fn a_write_to_the_record_does_not_lose_one_that_came_between() {
    let lab = site();
    machine(&lab, "cp-1", "", &[map("m", "1")]).bootstrap();
    let newer = machine(&lab, "cp-3", "", &[map("m", "2")]);
    let is_record = |seen: &Seen| seen.is_write() && seen.path.starts_with(RECORD);
    let proxy = Proxy::once(&lab, is_record, move |_| {
        newer.bootstrap();
        Fault::None
    });
    machine(&lab, "cp-2", "", &[map("m", "1")]).using(&proxy.kubeconfig).bootstrap().says(&["stands down"]);
    assert_eq!((&*maps(&lab), record(&lab)["carried"].as_object().unwrap().len()), ("m=2", 3));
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
    assert_eq!((&*maps(&lab), record(&lab)["objects"]["/ConfigMap/default/a"].get("uid")), ("a=1", None));
    machine(&lab, "cp-1", "prune = true", &[map("b", "1")]).bootstrap();
    assert_eq!(maps(&lab), "b=1");
}

#[test]
fn a_repair_does_not_wait_for_a_write_to_the_record() {
    let lab = site();
    machine(&lab, "cp-1", "", &[map("a", "1")]).bootstrap();
    let proxy = Proxy::start(&lab, |seen| {
        if seen.is_write() && seen.path.starts_with(RECORD) { Fault::Status(500) } else { Fault::None }
    });
    let _agent = machine(&lab, "cp-1", "", &[map("a", "1")]).using(&proxy.kubeconfig).serve();
    for _ in 0..2 {
        lab.delete(&map_path("a"));
        until("the repair", || lab.exists(&map_path("a")));
    }
}

#[test]
fn a_running_agent_puts_a_deleted_record_back() {
    let lab = site();
    let old = machine(&lab, "cp-1", "", &[map("m", "1")]);
    let _agent = old.serve();
    machine(&lab, "cp-2", "", &[map("m", "2")]).bootstrap();
    until("the agent to stand down", || reason(&old).ends_with("is in force"));
    let before = record(&lab);
    for is_damaged_first in [false, true] {
        if is_damaged_first {
            store(&lab, "{");
            await_reason(&old, "it is damaged");
        }
        lab.delete(RECORD);
        until("the record", || lab.exists(RECORD));
        assert_eq!((&record(&lab), &*maps(&lab)), (&before, "m=2"));
    }
}

#[test]
fn a_record_that_cannot_be_read_stops_once_and_every_write() {
    let lab = site();
    let host = machine(&lab, "cp-1", "", &[map("m", "1")]);
    host.bootstrap();
    lab.clear_audit();
    for (text, cause) in [(r#"{"format":2}"#, "it is from a later release"), ("hunter2", "it is damaged")] {
        store(&lab, text);
        carry(&host, "", &[map("m", "1")]);
        host.bootstrap().says(&["without a record", cause]);
        for (keys, value) in [("once = true", "1"), ("", "2")] {
            carry(&host, keys, &[map("m", value)]);
            host.run("run --once").exits(1).says(&["nodestrap.apply.all", cause]).never_says("hunter2");
        }
    }
    assert!(lab.writes().iter().all(|write| !write.contains("secrets") && !write.contains("configmaps")));
}

#[test]
fn a_step_too_large_for_a_record_is_applied_without_one() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let objects = Vec::from_iter((0..1900).map(|number| map(&format!("{number:0>253}"), "1")));
    let host = machine(&lab, "cp-1", "prune = true", &objects);
    host.bootstrap().says(&["without a record it cannot prune, stop a downgrade or remember finished Jobs: the step has too many objects"]);
    assert_eq!((lab.list(CONFIGMAPS).len(), lab.exists(RECORD)), (1900, false));
}

#[test]
fn the_rights_of_the_first_manual_reach_ready_and_those_in_rbac_yaml_keep_a_record() {
    let lab = two_node_site(&V1_34);
    let kubeconfig = account(&lab, "narrow", &["configmaps: get create patch", "jobs: get create patch"]);
    let host = machine(&lab, "cp-1", "", &[map("m", "1"), job("j", "1", json!({}))]).using(&kubeconfig);
    let mut agent = host.serve();
    assert_has(
        &reason(&host),
        &["not guarded, as list and watch are forbidden: ConfigMap, Job", "without a record"],
    );
    assert_eq!(agent.stop().stderr.matches("not guarded").count(), 1);
    carry(&host, "", &[map("m", "2")]);
    host.bootstrap();
    assert_eq!((&*maps(&lab), lab.exists(RECORD)), ("m=2", false));
    carry(&host, "once = true", &[map("m", "2")]);
    host.run("run --once").exits(1).says(&["reading it is forbidden"]);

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
    let api = Api::new(&kubeconfig);
    until("the right", || api.exists(RECORDS));
    let host = host.using(&kubeconfig);
    for name in ["m", "n"] {
        carry(&host, "prune = true", &[map(name, "3")]);
        host.bootstrap().never_says("not guarded").never_says("without a record");
    }
    assert_eq!(maps(&lab), "n=3");
}

#[test]
fn without_a_record_a_rotated_secret_is_not_taken_for_drift() {
    let lab = two_node_site(&V1_34);
    let secret = |value: &str| {
        [object("v1", "Secret", "s", json!({ "stringData": { "theirs": "1", "rotated": value } }))]
    };
    let proxy =
        Proxy::start(
            &lab,
            |seen| if seen.path.starts_with(RECORDS) { Fault::Status(403) } else { Fault::None },
        );
    let host = machine(&lab, "cp-1", "", &secret("1")).using(&proxy.kubeconfig);
    host.bootstrap();
    lab.acting_as("vault").patch(&format!("{SECRETS}/s"), json!({ "stringData": { "theirs": "2" } }));
    host.bootstrap().says(&["data.theirs set by vault"]);
    carry(&host, "", &secret("2"));
    host.run("run --once").exits(1).says(&["conflict with \"vault\""]);
}

#[test]
fn once_stays_over_while_the_record_cannot_be_written() {
    let lab = site();
    let is_record = |seen: &Seen| seen.is_write() && seen.path.starts_with(RECORDS);
    let refuses = Arc::new(AtomicBool::new(true));
    let refusing = refuses.clone();
    let proxy = Proxy::start(&lab, move |seen| {
        if is_record(seen) && refusing.load(SeqCst) { Fault::Status(403) } else { Fault::None }
    });
    let host = machine(&lab, "cp-1", "once = true", &[map("m", "1")]).using(&proxy.kubeconfig);
    let _agent = host.serve();
    lab.delete(&map_path("m"));
    until("another refusal", || proxy.seen().iter().filter(|seen| is_record(seen)).count() > 1);
    refuses.store(false, SeqCst);
    await_reason(&host, "left alone since");
    assert_eq!(maps(&lab), "");
}
