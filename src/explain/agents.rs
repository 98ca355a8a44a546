//! Agents that say in their Node's condition that they are blocked.

use std::collections::BTreeMap;

use super::finding::Finding;
use super::snapshot::Snapshot;
use crate::input::text;
use crate::scheduling::node::UNTAINT;

/// Agents with the same cause are told together. `explained` are the findings so far.
pub fn findings(snapshot: &Snapshot, explained: &[Finding]) -> Vec<Finding> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for node in &snapshot.nodes {
        let block =
            node.condition.as_ref().filter(|condition| !condition.ready && condition.reason == "Blocked");
        block.into_iter().for_each(|block| by_cause.entry(&block.message).or_default().push(&node.name));
    }
    let describe = |(cause, nodes): (&String, Vec<&String>)| {
        let objects = Vec::from_iter(nodes.iter().map(|name| format!("node/{name}")));
        let is_this_fight = |other: &Finding| {
            other.code == "taint-enforced" && objects.iter().all(|node| other.objects.contains(node))
        };
        if cause.starts_with(UNTAINT) && explained.iter().any(is_this_fight) {
            return None;
        }
        let cause = format!("nodestrap on {} is blocked at {cause}", text::some_of(&nodes, ", "));
        let finding = Finding::new("agent-blocked", objects, cause, vec!["nodestrap status".into()]);
        Some(finding.advising("do what the agent says; on its node, this shows every step"))
    };
    by_cause.into_iter().filter_map(describe).collect()
}
