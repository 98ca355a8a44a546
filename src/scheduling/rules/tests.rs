use super::*;
use crate::scheduling::edit::Edit;

/// Every agent's node exists.
const ALL: &dyn Fn(&str) -> bool = &|_| true;

/// A rule for this node that adds what `words` sketches.
fn rule(words: &str) -> Rule {
    let sketch = Node::sketch(words);
    Rule {
        step: sketch.name,
        target: Target::ThisNode,
        labels: Selector::of(&sketch.labels).to_string().parse().unwrap(),
        taints: sketch.taints,
        remove_labels: Vec::new(),
        remove_taints: Vec::new(),
    }
}

fn rules(rules: &[&str]) -> Rules {
    Rules::new(rules.iter().map(|words| rule(words)).collect(), "region=infra".parse().unwrap(), Vec::new())
}

#[track_caller]
fn assert_like(node: &Node, words: &str) {
    assert_eq!(Edit::between(node, &Node::sketch(words)), []);
}

#[test]
fn takes_back_only_what_it_added() {
    let node = Node::sketch("n had=1 old:NoSchedule");
    let added =
        rules(&["r had=1 new=1 changed=1 old:NoSchedule t=1:NoSchedule"]).enforce("r", &node, "n", ALL);
    assert_like(&added, "n had=1 new=1 changed=1 old:NoSchedule t=1:NoSchedule");
    let mut edited = added.clone();
    edited.labels.insert("changed".into(), "theirs".into());
    let after = rules(&[]).enforce("r", &edited, "n", ALL);
    assert_like(&after, "n had=1 changed=theirs old:NoSchedule");
    assert_eq!(after.owned.render(), None);
    assert_eq!(rules(&[]).enforce("r", &added, "other", ALL), added);
}

#[test]
fn a_second_pass_changes_nothing() {
    let rules = rules(&["r a=1 t=1:NoSchedule u:NoExecute"]);
    let once = rules.enforce("r", &Node::sketch("n a=0 t=0:NoSchedule"), "n", ALL);
    assert_like(&once, "n a=1 t=1:NoSchedule u:NoExecute");
    assert_eq!(rules.enforce("r", &once, "n", ALL), once);
}

#[test]
fn a_renamed_rule_inherits_without_touching_the_node() {
    let added = rules(&["old a=1 t:NoSchedule"]).enforce("old", &Node::sketch("n"), "n", ALL);
    let passed = rules(&["new a=1 t:NoSchedule"]).enforce("old", &added, "n", ALL);
    assert_eq!(Edit::between(&added, &passed), []);
    assert_like(&rules(&[]).enforce("new", &passed, "n", ALL), "n");
}

#[test]
fn the_infra_labels_reach_only_a_schedulable_node_and_stay_through_a_drain() {
    let plain = rules(&["r region=infra a=1"]);
    assert_like(&plain.enforce("r", &Node::sketch("n cordoned"), "n", ALL), "n a=1");
    assert_like(
        &rules(&["r region=infra", "s t:NoSchedule"]).enforce("r", &Node::sketch("n"), "n", ALL),
        "n",
    );
    let drained = Node { cordoned: true, ..plain.enforce("r", &Node::sketch("n"), "n", ALL) };
    assert_like(&plain.enforce("r", &drained, "n", ALL), "n region=infra a=1");
}

#[test]
fn what_was_overwritten_comes_back_as_its_owner_last_set_it() {
    let gpu = rules(&["r pool=gpu pool=gpu:NoSchedule"]);
    let none = rules(&[]);
    let ours = gpu.enforce("r", &Node::sketch("n pool=db pool:NoSchedule"), "n", ALL);
    let meddled = |words| Node { owned: ours.owned.clone(), ..Node::sketch(words) };
    for (node, expected) in [
        (ours.clone(), "n pool=db pool:NoSchedule"),
        (gpu.enforce("r", &meddled("n"), "n", ALL), "n pool=db pool:NoSchedule"),
        (
            gpu.enforce("r", &meddled("n pool=web pool=web:NoSchedule"), "n", ALL),
            "n pool=web pool=web:NoSchedule",
        ),
        (meddled("n pool=web"), "n pool=web"),
    ] {
        let after = none.enforce("r", &node, "n", ALL);
        assert_like(&after, expected);
        assert_eq!(after.owned, Default::default());
    }
}

#[test]
fn a_note_that_outlived_its_claim_brings_nothing_back() {
    let gpu = rules(&["r pool=gpu"]);
    // A release that does not know the note has taken the label and the claim away.
    let mut node = gpu.enforce("r", &Node::sketch("n pool=db"), "n", ALL);
    node.labels = Default::default();
    node.owned.claims.clear();
    assert_like(&rules(&[]).enforce("r", &gpu.enforce("r", &node, "n", ALL), "n", ALL), "n");
}

#[test]
fn a_note_passes_to_the_value_of_an_agent_that_keeps_no_notes() {
    let mut node = rules(&["r pool=gpu"]).enforce("r", &Node::sketch("n pool=db"), "n", ALL);
    node.labels.insert("pool".into(), "tpu".into());
    node.owned.update("r", "old", |claim| claim.labels = node.labels.clone());
    let ours_gone = rules(&[]).enforce("r", &node, "n", ALL);
    assert_like(&rules(&[]).enforce("r", &ours_gone, "old", ALL), "n pool=db");
}
