use super::*;

const LONG: Option<Duration> = Some(Duration::from_secs(3600));

fn policy() -> Policy {
    Policy {
        labels: "region=infra".parse().unwrap(),
        count: 2,
        min: 1,
        names: BTreeSet::new(),
        selector: Selector::default(),
        tolerate: Vec::new(),
        replace_after: Duration::from_secs(120),
    }
}

fn cluster(nodes: &[&str]) -> Vec<Node> {
    nodes.iter().map(|words| Node::sketch(words)).collect()
}

fn choose(policy: &Policy, agent: &str, nodes: &[Node], unmet_for: Option<Duration>) -> Choice {
    let candidates: Vec<_> = nodes.iter().map(|node| Candidate { now: node, ruled: node }).collect();
    Chooser::new(policy, agent).choose(&candidates, unmet_for)
}

fn holders(nodes: &[Node]) -> Vec<&str> {
    nodes.iter().filter(|node| policy().labels.are_on(&node.labels)).map(|node| node.name.as_str()).collect()
}

/// Lets one agent work until it is content, and returns the number of writes.
fn settle(policy: &Policy, agent: &str, nodes: &mut [Node], waited: Option<Duration>) -> usize {
    let mut writes = 0;
    loop {
        let unmet = choose(policy, agent, nodes, None).serving.len() < policy.min;
        let changes = choose(policy, agent, nodes, waited.filter(|_| unmet)).changes;
        if changes.is_empty() {
            return writes;
        }
        for after in changes {
            let at = nodes.iter().position(|node| node.name == after.name).unwrap();
            nodes[at] = after;
            writes += 1;
        }
        assert!(writes < 100, "no end: {nodes:#?}");
    }
}

#[test]
fn picks_by_rank() {
    let zone = "topology.kubernetes.io/zone";
    for (nodes, expected) in [
        (&["a control-plane", "b", "c", "d"][..], &["b", "c"][..]),
        (&["a control-plane", "b control-plane", "c"], &["a", "c"]),
        (&[&format!("a {zone}=1"), &format!("b {zone}=1"), &format!("c {zone}=2")], &["a", "c"]),
        (
            &["a cordoned", "b not-ready", "c x:NoSchedule", "d deleting", "e paused", "f region=east", "g"],
            &["g"],
        ),
        (&["a", "b", "c region=infra"], &["a", "c"]),
        (&["a", "b", "c region=infra cordoned"], &["a", "b", "c"]),
    ] {
        let mut nodes = cluster(nodes);
        settle(&policy(), "x", &mut nodes, None);
        assert_eq!(holders(&nodes), expected);
    }
}

#[test]
fn moves_to_workers_and_adds_before_it_removes() {
    let mut nodes = cluster(&["a control-plane", "b control-plane"]);
    settle(&policy(), "a", &mut nodes, None);
    nodes.extend(cluster(&["w1", "w2"]));
    let first = choose(&policy(), "b", &nodes, None);
    assert_eq!((holders(&first.changes), first.changes.len()), (vec!["w1", "w2"], 2));
    settle(&policy(), "b", &mut nodes, None);
    assert_eq!(holders(&nodes), ["w1", "w2"]);
    assert_eq!(nodes[0].owned.render(), None);
}

#[test]
fn a_drained_holder_keeps_its_place_until_min_stays_unmet() {
    let mut nodes = cluster(&["cp control-plane", "w1", "w2"]);
    settle(&policy(), "cp", &mut nodes, None);
    nodes[1].cordoned = true;
    assert_eq!(settle(&policy(), "cp", &mut nodes, LONG), 0);
    nodes[2].cordoned = true;
    assert_eq!(settle(&policy(), "cp", &mut nodes, Some(Duration::from_secs(119))), 0);
    settle(&policy(), "cp", &mut nodes, LONG);
    assert_eq!(holders(&nodes), ["cp", "w1"]);
}

#[test]
fn a_replacement_that_is_drained_at_once_keeps_the_labels_until_a_node_serves() {
    for (recovers, expected) in [(0, ["a", "b"]), (2, ["a", "c"])] {
        let mut nodes = cluster(&["a", "b", "c"]);
        settle(&policy(), "x", &mut nodes, None);
        (nodes[0].cordoned, nodes[1].cordoned) = (true, true);
        nodes[2] = choose(&policy(), "x", &nodes, LONG).changes.remove(0);
        nodes[2].cordoned = true;
        assert_eq!(settle(&policy(), "y", &mut nodes, LONG), 0);
        assert_eq!(holders(&nodes), ["a", "b", "c"]);
        nodes[recovers].cordoned = false;
        settle(&policy(), "y", &mut nodes, None);
        assert_eq!(holders(&nodes), expected);
    }
}

#[test]
fn another_configuration_strips_nothing() {
    for other in
        [Policy { count: 1, ..policy() }, Policy { names: ["c".parse().unwrap()].into(), ..policy() }]
    {
        let mut nodes = cluster(&["a", "b", "c"]);
        settle(&policy(), "x", &mut nodes, None);
        settle(&other, "y", &mut nodes, None);
        assert_eq!(holders(&nodes)[..2], ["a", "b"]);
        assert_eq!(settle(&policy(), "x", &mut nodes, None) + settle(&other, "y", &mut nodes, None), 0);
    }
}

#[test]
fn a_selector_against_the_infra_label_does_not_turn_on_its_own_choice() {
    let mut nodes = cluster(&["a region=east", "b", "c", "d"]);
    let selector = "!region".parse().unwrap();
    assert_eq!(settle(&Policy { selector, ..policy() }, "x", &mut nodes, None), 2);
    assert_eq!(holders(&nodes), ["b", "c"]);
}

#[test]
fn a_holder_that_is_no_longer_wanted_stays_until_its_successor_serves() {
    let names = ["b".parse().unwrap()].into();
    let selector = "new".parse().unwrap();
    for next in [Policy { names, ..policy() }, Policy { selector, ..policy() }] {
        let mut nodes = cluster(&["a", "b new= cordoned"]);
        settle(&policy(), "x", &mut nodes, None);
        assert_eq!(settle(&next, "x", &mut nodes, LONG), 0);
        nodes[1].cordoned = false;
        settle(&next, "x", &mut nodes, None);
        assert_eq!(holders(&nodes), ["b"]);
    }
}

#[test]
fn new_labels_replace_the_agents_own_old_ones() {
    let mut nodes = cluster(&["a keep=me"]);
    settle(&policy(), "x", &mut nodes, None);
    settle(&Policy { labels: "tier=infra".parse().unwrap(), ..policy() }, "x", &mut nodes, None);
    assert_eq!(nodes[0].labels, Node::sketch("a keep=me tier=infra").labels);
}

#[test]
fn a_taint_that_a_rule_is_about_to_add_rules_a_node_out() {
    let now = Node::sketch("a");
    let ruled = Node::sketch("a gpu:NoSchedule");
    let choice = Chooser::new(&policy(), "x").choose(&[Candidate { now: &now, ruled: &ruled }], None);
    assert!(choice.changes.is_empty());
}

#[test]
fn the_stored_fingerprint_does_not_drift() {
    assert_eq!(policy().fingerprint(), text::fingerprint("region=infra;2;1;;;"));
}

/// Agents decide on views in which each node may be out of date. As on a real server, a write
/// lands only if its node has not changed since.
#[test]
fn converges_from_stale_views_and_never_labels_an_unschedulable_node() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let count = rng.usize(1..4);
        let policy = Policy { count, min: rng.usize(0..=count), ..policy() };
        let role = |rng: &mut fastrand::Rng| ["", "control-plane"][rng.usize(0..2)];
        let mut nodes: Vec<_> = (0..rng.usize(1..8))
            .map(|n| {
                Node::sketch(&format!("n{n} topology.kubernetes.io/zone={} {}", rng.u8(0..3), role(&mut rng)))
            })
            .collect();
        let mut history = vec![nodes.clone()];
        for _ in 0..40 {
            let at = rng.usize(0..nodes.len());
            match rng.u8(0..8) {
                0 => nodes[at].cordoned ^= true,
                1 => nodes[at].ready ^= true,
                _ => {}
            }
            history.push(nodes.clone());
            let view: Vec<_> = (0..nodes.len())
                .map(|n| history[rng.usize(history.len().saturating_sub(6)..history.len())][n].clone())
                .collect();
            let agent = ["x", "y", "z"][rng.usize(0..3)];
            for after in choose(&policy, agent, &view, LONG.filter(|_| rng.u8(0..5) == 0)).changes {
                let at = nodes.iter().position(|node| node.name == after.name).unwrap();
                if nodes[at] == view[at] && rng.bool() {
                    let labels =
                        !policy.labels.are_on(&nodes[at].labels) && policy.labels.are_on(&after.labels);
                    assert!(!labels || nodes[at].obstacle(&[]).is_none(), "seed {seed}");
                    nodes[at] = after;
                }
            }
        }
        settle(&policy, "x", &mut nodes, LONG);
        assert_eq!(
            settle(&policy, "y", &mut nodes, LONG) + settle(&policy, "z", &mut nodes, LONG),
            0,
            "seed {seed}"
        );
        let schedulable = nodes.iter().filter(|node| node.obstacle(&[]).is_none()).count();
        let held = holders(&nodes).len();
        assert!(held >= count.min(schedulable), "seed {seed}: {nodes:#?}");
        assert!(held <= count || schedulable < policy.min, "seed {seed}: {nodes:#?}");
        assert!(
            choose(&policy, "x", &nodes, None).serving.len() >= policy.min.min(schedulable),
            "seed {seed}"
        );
    }
}
