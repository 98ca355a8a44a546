//! Which sites get a change, and where it stops.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;

/// The ConfigMap, and a Deployment with this image.
fn write_app(fleet: &Fleet, image: &str) {
    let pod = json!({ "containers": [probed_container(image)] });
    let deployment = serde_json::to_string_pretty(&workload("Deployment", "app", pod)).unwrap();
    fleet.laptop.files.write("app.yaml", format!("{MAP}---\n{deployment}"));
}

fn images(fleet: &Fleet) -> String {
    fleet.sites.iter().for_each(Site::await_ready);
    let image = |site: &Site| {
        site.get(&format!("{DEPLOYMENTS}/app"))["spec"]["template"]["spec"]["containers"][0]["image"].take()
    };
    Vec::from_iter(fleet.sites.iter().map(|site| image(site).as_str().unwrap().to_owned())).join(" ")
}

#[test]
fn over_five_sites_with_pods_a_good_change_reaches_all_and_a_bad_one_stops_where_it_breaks() {
    let fleet = Fleet::empty(5, true);
    write_app(&fleet, "app:1");
    fleet.run("push --batch 100%").exits(0).says(&["5 sites: 5 updated."]);

    fleet.set_release(2);
    write_app(&fleet, "app:2");
    assert_eq!(fleet.outcomes("push", 0), ["updated 1", "updated 2", "updated 3", "updated 3", "updated 3"]);
    assert_eq!(images(&fleet), "app:2 app:2 app:2 app:2 app:2");
    let before = fleet.writes_from_laptop();
    fleet.run("push").exits(0).says(&["e: unchanged: generation 2 (version 2)", "5 sites: 5 unchanged."]);
    assert_eq!(fleet.writes_from_laptop(), before);

    // A missing image fails a trial at its timeout.
    let impatient = format!("health.timeout = '5s'\n{APP}");
    fleet.configure(3, &impatient);
    write_app(&fleet, "missing:3");
    fleet.sites.iter().for_each(|site| site.clear_audit());
    let stopped = fleet.run("push").exits(1);
    assert_has(
        &stopped.stdout,
        &[
            "Failed:\n  a: generation 3 (version 3) failed at health.apply.app",
            "cannot pull",
            "missing:3",
            "are rolling back to the content of generation 2",
            "  b, c, d, e\n",
        ],
    );
    assert!(stopped.stdout.ends_with("5 sites: 1 failed, 4 skipped.\n"), "{}", stopped.stdout);
    assert_eq!((&*images(&fleet), &*fleet.releases()), ("app:2 app:2 app:2 app:2 app:2", "2 2 2 2 2"));
    fleet.sites[1..].iter().for_each(|site| assert_eq!(site.writes(), [""; 0]));
    let overview = fleet.run("fleet --json").exits(0).json();
    assert_eq!(
        (&overview["sites"][0]["trial"], &overview["sites"][0]["failed"]["version"]),
        (&json!("rolled-back"), &json!("3"))
    );

    // Only the third site's variables spoil this one.
    fleet.set_release(4);
    write_app(&fleet, "app:4");
    fleet.spoil("c");
    let expected = ["updated 1", "updated 2", "failed 3 failed", "skipped stopped", "skipped stopped"];
    assert_eq!(fleet.outcomes("push --batch 1", 1), expected);
    assert_eq!(images(&fleet), "app:4 app:4 app:2 app:2 app:2");
    fleet.sites[3..].iter().for_each(|site| assert_eq!(site.writes(), [""; 0]));

    fleet.set_variables("c", "key: release");
    fleet.sites[2].set_offline(true);
    let expected = ["unchanged", "unchanged", "passed-over unreachable", "updated 1", "updated 2"];
    assert_eq!(fleet.outcomes("push", 1), expected);
    fleet.sites[2].set_offline(false);
    fleet.run("fleet").exits(0).says(&["Versions: 4 sites on 4, 1 site on 2."]);
    assert_eq!(fleet.outcomes("push", 0), ["unchanged", "unchanged", "updated 3", "unchanged", "unchanged"]);
    assert_eq!(images(&fleet), "app:4 app:4 app:4 app:4 app:4");
}

#[test]
fn a_site_that_has_failed_is_tried_first_again_and_more_failures_can_be_allowed() {
    let fleet = Fleet::of(3);
    fleet.set_release(2);
    fleet.spoil("b");
    fleet.laptop.run("push sites/b").exits(1).says(&["b: failed in batch 1", "configmap/default/app"]);
    assert_eq!(fleet.outcomes("push", 1), ["skipped stopped", "failed 1 failed", "skipped stopped"]);
    assert_eq!(fleet.releases(), "1 1 1");
    assert_eq!(fleet.outcomes("push --max-failures 34%", 1), ["updated 2", "failed 1 failed", "updated 3"]);
    assert_eq!(fleet.releases(), "2 1 2");
}

#[test]
fn sites_that_a_change_does_not_affect_are_no_canaries_and_nor_are_they_for_its_revert() {
    let fleet = Fleet::of(3);
    for key in ["other", "release"] {
        ["b", "c"].iter().for_each(|site| fleet.set_variables(site, &format!("key: {key}")));
        assert_eq!(fleet.outcomes("push --batch 1,100%", 0), ["unchanged", "updated 1", "updated 2"]);
    }
}

#[test]
fn a_site_at_which_only_the_version_changes_is_no_canary() {
    let fleet = Fleet::of(3);
    fleet
        .laptop
        .files
        .write("app.yaml", MAP.replace("{{ release }}", "{{ 1 if site == \"a\" else release }}"));
    fleet.set_release(2);
    fleet.sites[1..].iter().for_each(|site| site.set_offline(true));
    assert_eq!(fleet.outcomes("push --batch 1,100%", 1)[0], "updated 1");
    fleet.sites.iter().for_each(|site| site.set_offline(false));
    assert_eq!(fleet.outcomes("push --batch 1,100%", 0), ["unchanged", "updated 1", "updated 2"]);
    fleet.set_release(3);
    assert_eq!(fleet.outcomes("push --batch 1,100%", 0), ["updated 2", "updated 1", "updated 2"]);
}

#[test]
fn a_site_that_has_failed_still_counts_once_its_agent_is_paused_or_if_only_its_second_node_has_failed() {
    let fleet = Fleet::of(2);
    let canary = &fleet.sites[0];
    fleet.set_release(2);
    fleet.spoil("a");
    fleet.run("push").exits(1);
    canary.await_ready();
    canary.annotate("cp-1", "nodestrap/paused", Some("true"));
    assert_eq!(fleet.outcomes("push", 1), ["failed no-agent", "skipped stopped"]);
    canary.annotate("cp-1", "nodestrap/paused", None);

    fleet.set_variables("a", "key: release");
    fleet.sites[1].set_offline(true);
    assert_eq!(fleet.outcomes("push", 1)[0], "updated 1");
    fleet.sites[1].set_offline(false);
    canary.add_node("cp-2 marked");
    let _second = canary.host("cp-2", "untaint.settle = '0s'\ninfra = { min = 9, count = 9 }").start("run");
    until("its verdict", || {
        canary.verdict("cp-2")["status"] == "False" && canary.site_report("cp-2").is_object()
    });
    assert_eq!(fleet.outcomes("push --timeout 2s", 1), ["failed 1 timed-out", "skipped stopped"]);
}

#[test]
fn a_site_whose_facts_change_before_its_turn_or_that_forbids_the_write_gives_up_its_place() {
    let fleet = Fleet::of(3);
    fleet.sites.iter().for_each(|site| site.upload_facts("10.1.0.0/16"));
    fleet.laptop.files.write("app.yaml", MAP.replace("{{ release }}", "{{ cluster.pod_subnet }}"));
    let second = fleet.sites[1].api.clone();
    fleet.sites[0].on_request(move |seen| {
        if !seen.is_write() {
            return Fault::None;
        }
        let settings = "kind: ClusterConfiguration\nnetworking: {podSubnet: 10.2.0.0/16}";
        second.patch(KUBEADM_CONFIG, json!({ "data": { "ClusterConfiguration": settings } }));
        Fault::Status(403)
    });
    let expected = ["passed-over 1 unreachable", "passed-over 1 facts-changed", "updated 1"];
    assert_eq!(fleet.outcomes("push", 1), expected);
    assert_eq!(fleet.releases(), "1 1 10.1.0.0/16");
}

#[test]
fn a_site_that_goes_offline_before_its_turn_gives_up_its_place_and_one_that_goes_after_it_has_failed() {
    let fleet = Fleet::of(3);
    fleet.set_release(2);
    let probes = AtomicUsize::new(0);
    fleet.sites[0].on_request(move |seen| {
        let is_second_visit =
            probes.fetch_add(usize::from(seen.path == "/readyz"), SeqCst) > 0 && seen.path == "/readyz";
        if is_second_visit { Fault::Reset } else { Fault::None }
    });
    let has_change = AtomicBool::new(false);
    fleet.sites[1].on_request(move |seen| {
        if has_change.fetch_or(writes_head(seen), SeqCst) { Fault::Reset } else { Fault::None }
    });
    let expected = ["passed-over 1 unreachable", "failed 1 timed-out", "skipped stopped"];
    assert_eq!(fleet.outcomes("push --timeout 8s", 1), expected);
    assert_eq!(fleet.releases(), "1 2 1");
}

#[test]
fn a_lost_reply_or_a_short_outage_during_a_turn_makes_no_second_generation() {
    let fleet = Fleet::of(1);
    for (release, outage) in [(2, 0), (3, 1), (4, 3)] {
        fleet.set_release(release);
        let resets_left = AtomicUsize::new(0);
        fleet.sites[0].on_request(move |seen| {
            match resets_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
                Ok(_) => Fault::Reset,
                Err(_) if writes_head(seen) => {
                    resets_left.store(outage, SeqCst);
                    Fault::LoseReply
                }
                Err(_) => Fault::None,
            }
        });
        assert_eq!(fleet.outcomes("push", 0), ["updated 1"]);
        assert_eq!(fleet.sites[0].active()["number"], release);
    }
}

#[test]
fn a_site_with_no_agent_that_could_run_the_change_is_named_and_left_as_it_is() {
    let mut fleet = Fleet::of(2);
    fleet.set_release(2);
    fleet.sites[0].agent.take().unwrap().stop();
    let site = &fleet.sites[0];
    let before = site.writes_from_laptop();
    site.annotate("cp-1", "nodestrap/agent", Some(r#"{"version":"0.1.9","format":1,"service":true}"#));
    assert_eq!(fleet.outcomes("push", 1), ["passed-over too-old", "updated 1"]);
    fleet.run("push").exits(1).says(&["a: the agents are too old to run a generation (0.1.9 on cp-1)"]);
    site.annotate("cp-1", "nodestrap/agent", Some(r#"{"version":"0.2.0","format":2,"service":false}"#));
    fleet.run("push").exits(1).says(&["a: no agent would run it: cp-1 has only had run --once"]);
    site.annotate("cp-1", "nodestrap/agent", Some(r#"{"version":"0.2.0","format":2,"service":true}"#));
    site.set_heartbeat_age("cp-1", 3600);
    fleet
        .run("push")
        .exits(1)
        .says(&["a: no agent would run it: nodestrap on cp-1 has sent no heartbeat for 1h"]);
    assert_eq!(site.writes_from_laptop(), before);

    // A dead agent's True does not make a site ready that has the files already.
    fleet.set_release(1);
    fleet.laptop.run("push sites/a").exits(1).says(&["it needs no change, but is not ready", "no heartbeat"]);
}

#[test]
#[ignore = "builds the last release: make test-extra"]
fn a_site_that_runs_the_last_release_is_left_as_it_is_until_it_is_upgraded() {
    let mut fleet = Fleet::empty(1, false);
    let site = &mut fleet.sites[0];
    site.agent.take().unwrap().stop();
    site.delete(&format!("{NODES}/cp-1"));
    site.add_node("cp-1 marked");
    let mut old = site.node.running_release(released("dev")).serve();
    assert_eq!(fleet.outcomes("push", 1), ["passed-over too-old"]);
    assert_eq!(fleet.writes_from_laptop(), [0]);
    assert_eq!(fleet.run("fleet --json").exits(0).json()["sites"][0]["nodestrap"], json!([]));
    old.stop();
    let _new = fleet.sites[0].node.serve();
    assert_eq!(fleet.outcomes("push", 0), ["updated 1"]);
}

#[test]
fn a_site_that_has_lost_ready_since_it_passed_holds_up_no_other() {
    let mut fleet = Fleet::of(2);
    fleet.set_release(2);
    fleet.sites[1].set_offline(true);
    fleet.run("push").exits(1);
    fleet.sites[1].set_offline(false);
    let site = &mut fleet.sites[0];
    site.node.configure("infra = { min = 9, count = 9 }");
    site.agent.as_mut().unwrap().reload();
    until("its verdict", || site.verdict("cp-1")["status"] == "False");
    assert_eq!(fleet.outcomes("push", 1), ["passed-over not-ready", "updated 2"]);

    // An agent that waits for its files knows no generation, and can take up none.
    let site = &mut fleet.sites[1];
    site.agent.take().unwrap().stop();
    site.node.configure("wait_for_files = ['late.yaml']");
    site.agent = Some(site.node.start("run"));
    until("its verdict", || site.verdict("cp-1")["status"] == "False");
    assert_eq!(fleet.outcomes("push", 1), ["passed-over not-ready"; 2]);
    fleet.set_release(3);
    fleet
        .laptop
        .run("push sites/b")
        .exits(1)
        .says(&["cp-1 waits for its files: late.yaml does not exist yet"]);
}

#[test]
fn a_push_stores_a_deleted_generation_again_and_forgets_a_mistyped_version() {
    let mut fleet = Fleet::of(1);
    fleet.set_release(20270);
    fleet.run("push").exits(0);
    fleet.run("rollback").exits(0);
    fleet.set_release(1);
    assert_eq!(fleet.outcomes("push --allow-downgrade", 0), ["unchanged 1"]);
    assert_eq!(fleet.outcomes("push --allow-downgrade", 0), ["unchanged"]);

    let site = &mut fleet.sites[0];
    site.agent.take().unwrap().stop();
    site.delete(&format!("{RECORDS}/{}.0", site.active()["parts"]["prefix"].as_str().unwrap()));
    let mut agent = site.node.start("run");
    until("the block", || site.verdict("cp-1")["reason"] == "Blocked");
    fleet.run("push");
    agent.await_ready();
    fleet.run("push").exits(0);
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_line_for_each_site() {
    let mut fleet = Fleet::of(2);
    fleet.set_release(2);
    fleet.laptop.env.push(("TERM".into(), "xterm".into()));
    let size = nix::pty::Winsize { ws_row: 40, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    // Other tests' processes inherit the terminal, so reading it has no end.
    let screen = Arc::new(Mutex::new(Vec::new()));
    let written = screen.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = nix::unistd::read(&terminal.master, &mut buffer) {
            written.lock().unwrap().extend(&buffer[..length]);
        }
    });
    let output = fleet.laptop.command(&fleet.line("push")).stderr(terminal.slave).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "2 sites: 2 updated.\n");
    let line =
        "b: updated in batch 2: generation 2 (version 2), in place of generation 1 (version 1) from push on ";
    let text = || String::from_utf8_lossy(&screen.lock().unwrap()).into_owned();
    until("the last site's line", || text().contains(line));
    assert_has(&text(), &["0 of 2 sites are rendered", "0 of 2 sites are done", "a: updated in batch 1"]);
}
