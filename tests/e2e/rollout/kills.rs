//! `kill -9` at each request, and then the same command again.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

/// Kills the command at its request of this number, over all sites. That request still reaches the server, so a kill
/// at the one before it covers the other case. Returns whether the command got that far.
fn kill_at(fleet: &Fleet, command: &str, request: usize) -> bool {
    let count = Arc::new(AtomicUsize::new(0));
    let pid = Arc::new(OnceLock::new());
    for site in &fleet.sites {
        let count = count.clone();
        let pid = pid.clone();
        site.on_request(move |_| {
            if count.fetch_add(1, SeqCst) == request {
                let _ = kill(*pid.wait(), Signal::SIGKILL);
            }
            Fault::None
        });
    }
    let mut process = fleet.laptop.start(&fleet.line(command));
    pid.set(Pid::from_raw(process.pid() as i32)).unwrap();
    let was_killed = process.finish().code.is_none();
    fleet.sites.iter().for_each(|site| site.set_offline(false));
    was_killed
}

/// `round` gets a new release and the request to kill at, and returns whether there was a kill.
fn at_each_request(mut round: impl FnMut(usize, usize) -> bool) {
    let kills = (0..).take_while(|&request| round(request + 2, request)).count();
    println!("{kills} kills");
    assert!(kills > 25, "only {kills} kills");
}

fn numbers(fleet: &Fleet) -> Vec<u64> {
    fleet.sites.iter().map(|site| site.active()["number"].as_u64().unwrap()).collect()
}

#[test]
fn a_good_change_ends_with_one_new_generation_at_each_site() {
    let fleet = Fleet::of(2);
    at_each_request(|release, request| {
        fleet.set_release(release);
        let was_killed = kill_at(&fleet, "push", request);
        fleet.run("push").exits(0);
        assert_eq!(fleet.releases(), format!("{release} {release}"), "at request {request}");
        assert_eq!(numbers(&fleet), [release as u64; 2], "at request {request}");
        was_killed
    });
}

/// A second run that began its batches anew would give the last site the change, together with the bad one.
#[test]
#[ignore = "make test-extra"]
fn a_change_that_is_bad_at_one_site_stops_in_the_same_batch() {
    let fleet = Fleet::of(4);
    fleet.spoil("c");
    let untouched = fleet.sites[3].writes_from_laptop();
    at_each_request(|release, request| {
        fleet.set_release(release);
        let was_killed = kill_at(&fleet, "push --batch 1,2,100%", request);
        assert_eq!(
            fleet.outcomes("push --batch 1,2,100%", 1)[2..],
            ["failed 2 failed", "skipped stopped"],
            "at request {request}"
        );
        assert_eq!(fleet.releases(), format!("{release} {release} 1 1"), "at request {request}");
        assert_eq!(fleet.sites[3].writes_from_laptop(), untouched);
        was_killed
    });
}

#[test]
#[ignore = "make test-extra"]
fn a_rollback_takes_each_site_back_once() {
    let fleet = Fleet::of(2);
    at_each_request(|release, request| {
        fleet.set_release(release);
        fleet.run("push").exits(0);
        let was_killed = kill_at(&fleet, "rollback", request);
        fleet.run("rollback").exits(0);
        assert_eq!(fleet.releases(), "1 1", "at request {request}");
        assert_eq!(numbers(&fleet), [release as u64 * 2 - 1; 2], "at request {request}");
        was_killed
    });
}
