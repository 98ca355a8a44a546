//! The main job: untaint, verify, ready.

use serde_json::json;

use crate::lab::*;

fn places_a_pending_pod(release: &'static Release) {
    let lab = Lab::borrow_of(release);
    lab.start_scheduler();
    lab.start_controllers("nodelifecycle");
    let marks: String = release.taints.iter().map(|key| format!(" {key}= {key}:NoSchedule")).collect();
    lab.create(NODES, node(&format!("cp-1 armada=enabled soft=x:PreferNoSchedule {marks}")));
    until("the controller to lift not-ready", || lab.taints("cp-1").len() == 1 + release.taints.len());
    lab.add_pod("armada", json!({ "nodeSelector": { "armada": "enabled" } }));
    assert_has(&lab.await_refusal("armada"), &["taint"]);
    let mut labels = lab.labels("cp-1");

    lab.host("cp-1", "").bootstrap();

    assert_eq!(lab.await_placement("armada"), "cp-1");
    assert_eq!(lab.taints("cp-1"), ["soft=x:PreferNoSchedule"]);
    labels.insert(INFRA.into(), String::new());
    assert_eq!(lab.labels("cp-1"), labels);
    assert_eq!(condition_of(&lab.node("cp-1"), "Ready")["reason"], "Kubelet");
    lab.kubectl(&["wait", "--for=condition=Bootstrapped", "node/cp-1", "--timeout=30s"]);
    assert_has(
        &lab.kubectl(&["describe", "node", "cp-1"]),
        &["Untainted", "Labelled", "ready: set Bootstrapped=True"],
    );
}

#[test]
fn places_a_pending_pod_on_1_18() {
    places_a_pending_pod(&V1_18);
}

#[test]
fn places_a_pending_pod_on_1_24() {
    places_a_pending_pod(&V1_24);
}

#[test]
fn places_a_pending_pod_on_1_34() {
    places_a_pending_pod(&V1_34);
}

#[test]
fn a_plan_and_a_second_run_write_nothing() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", QUICK);

    // infra can pick the node only because the plan sees untaint's change.
    let diff = [
        &format!("- taint {CONTROL_PLANE}:NoSchedule"),
        &format!("+ label {INFRA}="),
        "Bootstrapped=True",
        "3 changes",
    ];
    host.run("plan").exits(0).says(&diff);
    let plan = host.run("plan --json").exits(0).json();
    assert_eq!(
        plan["steps"][2]["changes"][0],
        json!({ "object": "node/cp-1", "diff": [diff[0]], "warning": null })
    );
    assert!(!lab.requests().is_empty());
    assert_eq!(lab.writes_and_events(), [""; 0]);

    host.bootstrap();
    let written = lab.writes_and_events();
    assert_eq!(written.iter().filter(|write| write.starts_with("patch")).count(), 3, "{written:?}");
    host.configure("[untaint]\nsettle = '1h'");
    host.bootstrap();
    host.run("plan").exits(0).says(&["No changes."]);
    assert_eq!(lab.writes_and_events(), written);
}

#[test]
fn keeps_a_taint_added_during_our_write() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let proxy = Proxy::once(&lab, Seen::patches_node, |api| {
        api.add_taint("cp-1", "theirs=1:PreferNoSchedule");
        Fault::None
    });
    lab.host("cp-1", QUICK).using(&proxy.kubeconfig).bootstrap();
    assert_eq!(lab.taints("cp-1"), ["theirs=1:PreferNoSchedule"]);
}

#[test]
fn keeps_the_time_on_another_writers_taint() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let theirs = json!({ "key": "evict", "effect": "NoExecute", "timeAdded": "2020-02-02T02:02:02Z" });
    lab.edit_taints("cp-1", |taints| taints.push(theirs.clone()));
    lab.host("cp-1", "untaint.settle = '0s'\ninfra.enabled = false").bootstrap();
    assert_eq!(lab.node("cp-1")["spec"]["taints"], json!([theirs]));
    assert!(lab.matching(INFRA).is_empty());
}

#[test]
fn a_node_marked_by_one_taint_alone_is_not_waited_for_twice() {
    let lab = Lab::borrow();
    lab.add_node(&format!("cp-1 {MASTER}=true:NoExecute"));
    let host = lab.host("cp-1", QUICK);
    host.bootstrap();
    host.bootstrap();
    assert_eq!(lab.taints("cp-1"), [""; 0]);
}

#[test]
fn a_dedicated_control_plane_is_never_untainted() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "worker"]);
    for config in ["untaint.enabled = false", "untaint.names = ['cp-2']"] {
        lab.host("cp-1", config).bootstrap();
        assert_eq!(lab.taints("cp-1"), [format!("{CONTROL_PLANE}:NoSchedule")]);
        assert_eq!(lab.matching(INFRA), ["worker"]);
    }
}

#[test]
fn a_terminal_gets_a_line_for_each_step() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let size = nix::pty::Winsize { ws_row: 40, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let host =
        lab.host("cp-1", "untaint.settle = '200ms'").with_env("TERM", "xterm").with_env("NO_COLOR", "1");
    let mut child = host.command("run --once --timeout 2m").stderr(terminal.slave).spawn().unwrap();
    nix::fcntl::fcntl(&terminal.master, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).unwrap();
    let (mut screen, mut master) = (Vec::new(), std::fs::File::from(terminal.master));
    until("the last line", || {
        // Reading ends with an error once there is nothing more.
        let _ = std::io::Read::read_to_end(&mut master, &mut screen);
        String::from_utf8_lossy(&screen).contains("✓ ready") && child.try_wait().unwrap().is_some()
    });
    assert!(child.wait().unwrap().success());
    assert_has(
        &String::from_utf8_lossy(&screen),
        &["· ready", "must stay away for 200ms", "removed taint", "✓ verify"],
    );
}
