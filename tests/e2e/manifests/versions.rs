//! No silent downgrade: standing down, rolling back and `revision`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

fn version(value: &str) -> [Value; 1] {
    [map("m", value)]
}

/// Starts the agent once, and returns what the cluster then has.
#[track_caller]
fn start(lab: &Lab, node: &str, keys: &str, value: &str) -> String {
    machine(lab, node, keys, &version(value)).bootstrap();
    maps(lab)
}

#[test]
fn an_old_node_stands_down_at_a_restart_and_with_renewed_credentials() {
    let lab = site();
    let old = machine(&lab, "cp-3", "force = true", &version("1"));
    let kubeconfig = old.files.write("admin.conf", std::fs::read(lab.file("admin.conf")).unwrap());
    let old = old.using(&kubeconfig);
    let mut agent = old.serve();
    for node in ["cp-1", "cp-2"] {
        assert_eq!(start(&lab, node, "force = true", "2"), "m=2");
    }
    let standing = "stands down, as the version of cp-1 is in force";
    await_reason(&old, standing);
    lab.clear_audit();

    std::fs::copy(lab.file("super-admin.conf"), &kubeconfig).unwrap();
    agent.reload();
    agent.await_ready();
    agent.stop();
    old.bootstrap().says(&[standing]);
    old.run("plan --exit-code").exits(0).says(&[standing]);
    assert_eq!((&*maps(&lab), lab.writes().len()), ("m=2", 0));
}

#[test]
fn only_an_agent_that_carried_the_version_in_force_rolls_back() {
    let lab = site();
    for (node, value, result) in [
        ("cp-1", "1", "m=1"),
        ("cp-2", "1", "m=1"),
        ("cp-1", "2", "m=2"),
        ("cp-2", "1", "m=2"),
        // A node that joins with the old image.
        ("cp-3", "1", "m=2"),
        ("cp-3", "2", "m=2"),
        ("cp-1", "1", "m=1"),
        ("cp-3", "2", "m=1"),
        // A version that the record has never seen counts as newer, whoever brings it.
        ("cp-3", "0", "m=0"),
    ] {
        assert_eq!(start(&lab, node, "", value), result, "{node} with {value}");
    }
}

#[test]
fn a_higher_revision_wins_and_a_lower_one_stands_down() {
    let lab = site();
    for (node, revision, value, result) in [
        ("cp-1", 0, "1", "m=1"),
        ("cp-1", 0, "2", "m=2"),
        ("cp-2", 1, "1", "m=1"),
        ("cp-1", 0, "never-seen", "m=1"),
        ("cp-2", 0, "2", "m=1"),
        ("cp-1", 1, "3", "m=3"),
    ] {
        assert_eq!(
            start(&lab, node, &format!("revision = {revision}"), value),
            result,
            "{node} with {value}"
        );
    }
}

#[test]
fn comments_and_the_order_of_objects_make_no_new_version() {
    let lab = site();
    let old = machine(&lab, "cp-1", "", &[map("a", "1"), map("b", "1")]);
    old.bootstrap();
    machine(&lab, "cp-2", "", &[map("a", "2"), map("b", "2")]).bootstrap();
    old.configure("apply.all.path = 'all.yaml'");
    old.files
        .write("all.yaml", format!("# A note.\r\n---\r\n{:#}\r\n---\r\n{}", map("b", "1"), map("a", "1")));
    old.bootstrap().says(&["stands down"]);
    assert_eq!(maps(&lab), "a=2 b=2");
}

#[test]
fn an_agent_that_stands_down_is_ready_only_while_the_version_in_force_is_whole() {
    let lab = site();
    let old = machine(&lab, "cp-1", "", &version("1"));
    old.bootstrap();
    let invalid = with(map("bad", "2"), json!({ "data": { "no key": "" } }));
    let new = machine(&lab, "cp-2", "", &[map("m", "2"), invalid]);
    new.run("run --once").exits(1);
    let mut agent = old.start("run");
    assert_has(&agent.await_status("not been applied in full"), &["of cp-2", "revision = 1"]);
    assert!(!agent.has_been_ready());

    carry(&new, "", &version("2"));
    new.bootstrap();
    agent.await_ready();
    lab.delete(&map_path("m"));
    agent.await_status("it lacks configmap/default/m");
    until("the verdict to be withdrawn", || lab.verdict("cp-1")["status"] == "False");
    assert_eq!(maps(&lab), "");

    carry(&old, "revision = 1", &version("1"));
    agent.reload();
    agent.await_ready();
    assert_eq!(maps(&lab), "m=1");
}

#[test]
fn a_server_that_refuses_everything_for_a_moment_frees_no_agent_from_the_record() {
    let (lab, refuses) = (site(), Arc::new(AtomicBool::new(true)));
    start(&lab, "cp-1", "", "1");
    start(&lab, "cp-2", "", "2");
    let refusing = refuses.clone();
    let proxy =
        Proxy::start(&lab, move |seen| match refusing.load(SeqCst) && seen.path.contains("/namespaces/") {
            true => Fault::Status(403),
            false => Fault::None,
        });
    let old = machine(&lab, "cp-1", "", &version("1")).using(&proxy.kubeconfig);
    let mut agent = old.start("run");
    agent.await_status("configmap/default/m");
    refuses.store(false, SeqCst);
    agent.await_ready();
    assert_has(&reason(&old), &["stands down"]);
    assert_eq!(maps(&lab), "m=2");
}
