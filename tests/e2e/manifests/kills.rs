//! `kill -9` at each request of making a generation.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

/// The server still gets the request at which the command is killed. Returns how many kills left the old generation
/// active, and how many the new one.
fn kill_at_each_request(command: &str, padding: &[Value]) -> [usize; 2] {
    let lab = site();
    let objects =
        |value: usize| [&[map("a", &value.to_string()), map("b", &value.to_string())], padding].concat();
    let values = || {
        ["a", "b"]
            .map(|name| lab.get(&map_path(name))["data"]["a"].as_str().unwrap().parse::<usize>().unwrap())
    };
    let witness = lab.host("cp-2", QUICK);
    let mut kills = [0, 0];
    machine(&lab, "cp-1", "", &objects(0)).bootstrap();
    for request in 1.. {
        let [old, _] = values();
        let before = active_number(&lab);
        let pid = Arc::new(AtomicU32::new(0));
        let (victim, count, latch) = (pid.clone(), AtomicUsize::new(1), Latch::default());
        let held = latch.clone();
        let is_fatal = move |seen: &Seen| {
            seen.path.starts_with(RECORDS) && !seen.is_watch() && count.fetch_add(1, SeqCst) == request
        };
        let proxy = Proxy::once(&lab, is_fatal, move |_| {
            let pid = wait_for("its id", || Some(victim.load(SeqCst)).filter(|&pid| pid != 0));
            kill(Pid::from_raw(pid as i32), Signal::SIGKILL).unwrap();
            Fault::HoldReply(held.clone())
        });
        let mut process =
            machine(&lab, "cp-1", "", &objects(request)).using(&proxy.kubeconfig).start(command);
        pid.store(process.pid(), SeqCst);
        if process.finish().code.is_some() {
            return kills;
        }
        latch.await_reached();
        latch.open();

        // A machine with no files can run only what is stored whole.
        witness.bootstrap();
        let is_new = active_number(&lab) != before;
        assert_eq!(values(), [if is_new { request } else { old }; 2], "killed at request {request}");
        kills[usize::from(is_new)] += 1;
    }
    unreachable!()
}

#[test]
fn an_agent_that_is_killed_at_any_request_leaves_the_old_generation_or_the_new_one_whole() {
    let [old, new] = kill_at_each_request("run --once", &[]);
    println!("{old} kills left the old generation, and {new} the new one");
    assert!(old >= 4 && new >= 4);
}

#[test]
fn a_push_that_is_killed_at_any_request_leaves_the_old_generation_or_the_new_one_whole() {
    let mut rng = fastrand::Rng::with_seed(1);
    let two_parts =
        ["c", "d"].map(|name| map(name, &String::from_iter((0..650_000).map(|_| rng.alphanumeric()))));
    let [old, new] = kill_at_each_request("push --timeout 10s", &two_parts);
    println!("{old} kills left the old generation, and {new} the new one");
    assert!(old >= 5 && new >= 2);
}
