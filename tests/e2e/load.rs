//! Fifty bootstraps at once, and a service under churn.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::*;

const SITES: usize = 50;

/// What a playbook does: one guarded write and one read. Returns whether that read was clean.
fn untaint_once(lab: &Lab, name: &str) -> bool {
    lab.remove_taint(name, MASTER);
    !is_tainted(lab, name)
}

fn is_tainted(lab: &Lab, name: &str) -> bool {
    lab.taints(name).iter().any(|taint| taint.starts_with(MASTER))
}

fn untaint_with_nodestrap(lab: &Lab, name: &str) -> bool {
    // With infra on, it would wait for the controller to finish, which hides the race.
    lab.host(name, "infra.enabled = false").bootstrap();
    true
}

/// Fifty nodes turn Ready at once, and each is untainted up to four seconds later, while the real
/// controller writes their taints from its cache. Returns how many of those that reported success
/// are tainted once the controller has finished.
fn lost_in_one_round(lab: &Lab, round: u64, untaint: fn(&Lab, &str) -> bool) -> usize {
    let mut rng = fastrand::Rng::with_seed(round);
    let names: Vec<_> = (0..SITES).map(|site| format!("site-{}-{site}", fastrand::u32(..))).collect();
    for name in &names {
        lab.create(NODES, node(&format!("{name} not-ready {MASTER}= {MASTER}:NoSchedule")));
    }
    let seen = |node: &serde_json::Value| node["metadata"]["labels"].get("kubernetes.io/os").is_some();
    // The controller copies this label, which shows that it has caught up with the node.
    names.iter().for_each(|name| lab.label(name, "beta.kubernetes.io/os", Some("linux")));
    until("the controller to see the nodes", || lab.list(NODES).iter().all(seen));
    let succeeded: Vec<_> = std::thread::scope(|scope| {
        let sites = names.iter().map(|name| {
            let stagger = Duration::from_millis(rng.u64(0..4000));
            scope.spawn(move || {
                lab.set_ready(name, true);
                std::thread::sleep(stagger);
                untaint(lab, name).then_some(name)
            })
        });
        sites.collect::<Vec<_>>().into_iter().filter_map(|site| site.join().unwrap()).collect()
    });
    let settled = |node: &serde_json::Value| taints_of(node).iter().all(|taint| taint.starts_with(MASTER));
    until("the controller to finish", || lab.list(NODES).iter().all(settled));
    let lost = succeeded.iter().filter(|name| is_tainted(lab, name)).count();
    lab.delete(NODES);
    lost
}

/// The controller's writes must queue behind its rate limit. Without that, its cache is hardly ever stale when it writes.
fn racing_lab() -> Lab {
    let lab = Lab::start(&V1_18);
    lab.start_throttled_controllers("nodelifecycle");
    lab
}

#[test]
fn fifty_agents_lose_no_untaint_where_a_playbook_does() {
    let lab = racing_lab();
    assert!(
        (0..15).any(|round| lost_in_one_round(&lab, round, untaint_once) > 0),
        "the control group shows no failure"
    );
    assert_eq!(lost_in_one_round(&lab, 0, untaint_with_nodestrap), 0);
}

#[test]
#[ignore = "make test-long"]
fn long_a_thousand_bootstraps_lose_no_untaint() {
    let lab = racing_lab();
    let (mut playbook, mut ours) = (0, 0);
    for round in 0..20 {
        playbook += lost_in_one_round(&lab, round, untaint_once);
        ours += lost_in_one_round(&lab, round, untaint_with_nodestrap);
    }
    let returned = lab
        .list(EVENTS)
        .iter()
        .filter(|event| event["reason"] == "Untainted")
        .count()
        .saturating_sub(20 * SITES);
    println!(
        "Tainted after success, of {}: one write and one read {playbook}, nodestrap {ours} ({returned} repeated untaints)",
        20 * SITES
    );
    assert!(playbook > 0 && ours == 0);
}

#[test]
#[ignore = "make test-long"]
fn long_ten_minutes_of_churn_leave_memory_and_descriptors_flat() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    let mut agent = lab.host("cp-1", &format!("{QUICK}[infra]\nreplace_after = '0s'\n")).serve();
    let (start, mut samples, mut joined) = (Instant::now(), Vec::new(), 0);
    // Twenty workers at a time. The oldest leaves, so the infra labels must keep moving.
    while samples.len() < 10 {
        let name = |number: u32| format!("w{number:06}");
        lab.add_node(&name(joined));
        lab.patch_node(
            &name(joined),
            json!({ "metadata": { "annotations": { "filler": "x".repeat(4000) } } }),
        );
        lab.set_ready(&name(joined.saturating_sub(5)), joined % 3 != 0);
        joined.checked_sub(20).inspect(|&oldest| lab.delete(&format!("{NODES}/{}", name(oldest))));
        joined += 1;
        std::thread::sleep(Duration::from_millis(100));
        if start.elapsed().as_secs() / 60 > samples.len() as u64 {
            samples.push((
                agent.memory("VmRSS"),
                std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count(),
            ));
        }
    }
    let changes = agent.stop().exits(0).stderr.matches("added label").count();
    println!("{joined} nodes joined, {changes} labelled; (KiB, descriptors) each minute: {samples:?}");
    assert!(changes > 1000);
    assert!(
        samples[1..].iter().all(|&(memory, files)| memory <= samples[1].0 + 512 && files <= samples[1].1 + 2)
    );
}
