//! `rollback` over several sites.

use super::*;

#[test]
fn a_push_that_has_stopped_is_undone_only_where_it_still_runs() {
    let fleet = Fleet::of(4);
    fleet.set_release(2);
    fleet.run("push --batch 100%").exits(0);
    fleet.set_release(3);
    fleet.spoil("c");
    fleet.run("push --batch 1").exits(1);
    assert_eq!(fleet.releases(), "3 3 2 2");

    let before = fleet.writes_from_laptop();
    let preview =
        ["The last change is version 3, from push on", "2 sites: a, b", r#"~ data.release: "3" -> "2""#];
    fleet.run("rollback --dry-run").exits(0).says(&preview);
    assert_eq!(fleet.writes_from_laptop(), before);
    assert_eq!(fleet.outcomes("rollback", 0), ["updated 1", "updated 2", "unchanged", "unchanged"]);
    assert_eq!(fleet.releases(), "2 2 2 2");
    assert_eq!(fleet.outcomes("rollback", 0), ["unchanged"; 4]);

    assert_eq!(
        fleet.outcomes("rollback --to 1 --batch 2", 0),
        ["updated 1", "updated 1", "updated 2", "updated 2"]
    );
    assert_eq!(fleet.releases(), "1 1 1 1");
    assert_eq!(fleet.outcomes("rollback --to 9", 1), ["passed-over no-such-generation"; 4]);
}

#[test]
fn a_change_with_no_version_is_known_by_its_push() {
    let fleet = Fleet::of(3);
    let set_release = |release| {
        fleet.laptop.configure(format!("vars.release = '{release}'\nvars_files = ['site.yaml']\n{APP}"))
    };
    set_release(2);
    fleet.run("push --batch 100% --allow-downgrade").exits(0);
    set_release(3);
    fleet.spoil("b");
    fleet.run("push").exits(1);
    // Without health.rollback, the failed generation stays active.
    until("fleet to show it", || fleet.run("fleet --json").json()["sites"][0]["trial"] == "failed");
    assert_eq!(fleet.outcomes("rollback", 0), ["updated 1", "updated 2", "unchanged"]);
    assert_eq!(fleet.releases(), "2 2 2");
}

#[test]
fn a_canary_that_is_cut_off_does_not_take_the_other_sites_back_from_a_good_change() {
    let fleet = Fleet::of(3);
    fleet.set_release(2);
    fleet.run("push").exits(0);
    fleet.set_release(3);
    fleet.laptop.run("push sites/a").exits(0);
    fleet.sites[0].set_offline(true);
    assert_eq!(
        fleet.outcomes("rollback", 1),
        ["passed-over unreachable", "skipped last-change-unknown", "skipped last-change-unknown"]
    );
    fleet.run("rollback").exits(1).says(&[
        "a cannot be read, and may have a later change; to undo version 2",
        "first roll back sites/b alone",
    ]);
    assert_eq!(fleet.releases(), "3 2 2");
    fleet.laptop.run("rollback sites/b").exits(0);
    assert_eq!(fleet.outcomes("rollback", 1), ["passed-over unreachable", "unchanged", "updated 2"]);
    assert_eq!(fleet.releases(), "3 1 1");
}

#[test]
fn a_site_that_is_offline_during_a_rollback_catches_up_at_the_next() {
    let fleet = Fleet::of(2);
    fleet.set_release(2);
    fleet.run("push").exits(0);
    fleet.sites[1].set_offline(true);
    assert_eq!(fleet.outcomes("rollback", 1), ["updated 1", "passed-over unreachable"]);
    fleet.sites[1].set_offline(false);
    assert_eq!(fleet.outcomes("rollback", 0), ["unchanged", "updated 2"]);
    assert_eq!(fleet.releases(), "1 1");
}

#[test]
fn a_rollback_that_fails_its_trial_stops_at_that_site_again() {
    let fleet = Fleet::of(2);
    fleet.set_release(2);
    fleet.run("push").exits(0);
    fleet.sites[0].patch(&format!("{CONFIGMAPS}/app"), json!({ "immutable": true }));
    // After two tries, the site no longer keeps the generation to go back to.
    for _ in 0..5 {
        assert_eq!(fleet.outcomes("rollback", 1), ["failed 1 failed", "skipped stopped"]);
        assert_eq!(fleet.releases(), "2 2");
    }
}
