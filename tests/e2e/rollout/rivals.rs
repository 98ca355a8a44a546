//! Two people who push at once.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

/// Just before our first write to the site at `during`, someone else pushes release 9 to the site at `to`.
fn interfere(fleet: &Fleet, during: usize, to: usize) {
    let rival = laptop_for(&fleet.sites);
    configure(&rival, 9, APP);
    let command =
        format!("push sites/{} --kubeconfig {}", NAMES[to], fleet.sites[to].file("admin.conf").display());
    let is_done = AtomicBool::new(false);
    fleet.sites[during].on_request(move |seen| {
        if seen.is_write() && !is_done.swap(true, SeqCst) {
            rival.run(&command).exits(0).says(&["in place of generation"]);
        }
        Fault::None
    });
}

#[test]
fn what_someone_else_has_pushed_since_the_start_is_not_overwritten() {
    for during in [0, 1] {
        let fleet = Fleet::of(3);
        fleet.set_release(2);
        interfere(&fleet, during, 1);
        let report = fleet.run("push --json").exits(1).json();
        assert_eq!(outcomes(&report), ["updated 1", "failed 2 lost", "skipped stopped"]);
        assert_has(
            report["sites"][1]["cause"].as_str().unwrap(),
            &["made generation 2 (version 9), from push on"],
        );
        assert_eq!(fleet.releases(), "2 9 1");
    }
}

#[test]
fn a_site_that_someone_else_overwrites_after_its_turn_is_reported_at_the_end() {
    let fleet = Fleet::of(2);
    fleet.set_release(2);
    interfere(&fleet, 1, 0);
    let failure =
        "Failed:\n  a: generation 2 (version 2) has been replaced by generation 3 (version 9), from push on";
    fleet.run("push").exits(1).says(&[failure, "1 updated, 1 failed"]);
    assert_eq!(fleet.releases(), "9 2");
}

#[test]
fn files_that_are_older_than_one_sites_change_no_site() {
    let fleet = Fleet::of(2);
    fleet.set_release(3);
    fleet.laptop.run("push sites/b").exits(0);
    fleet.set_release(2);
    assert_eq!(fleet.outcomes("push", 1), ["skipped stopped", "failed downgrade"]);
    assert_eq!(fleet.releases(), "1 3");
    assert_eq!(fleet.outcomes("push --allow-downgrade", 0), ["updated 1", "updated 2"]);
}

#[test]
fn two_pushes_of_the_same_files_make_one_generation_and_both_succeed() {
    let fleet = Fleet::of(2);
    fleet.set_release(9);
    interfere(&fleet, 1, 1);
    fleet.run("push").exits(0);
    assert_eq!((&*fleet.releases(), &fleet.sites[1].active()["number"]), ("9 9", &json!(2)));
}
