//! Agents that have died, that are blocked, or that still wait for their files.

use std::collections::BTreeMap;

use super::finding::{Finding, kubectl};
use super::snapshot::Snapshot;
use crate::diagnosis;
use crate::input::text;
use crate::scheduling::node::UNTAINT;
use crate::steps::FILES;

/// `explained` are the findings so far.
pub fn findings(snapshot: &Snapshot, explained: &[Finding]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut by_message = BTreeMap::<_, Vec<_>>::new();
    for node in &snapshot.nodes {
        // A dead agent's condition says nothing about today.
        if let Some(silence) = diagnosis::silent_agent(node, snapshot.taken) {
            let command = kubectl(&["describe", "node", &node.name]);
            let finding = Finding::new(
                "agent-silent",
                vec![format!("node/{}", node.name)],
                silence.cause,
                vec![command],
            );
            findings.push(finding.advising(silence.remedy));
        } else if let Some(condition) = node.condition.as_ref().filter(|condition| !condition.ready) {
            by_message.entry((&*condition.message, condition.is_blocked())).or_default().push(&*node.name);
        }
    }
    let stuck = by_message.into_iter();
    findings.extend(
        stuck.filter_map(|((message, is_blocked), nodes)| of_stuck(message, is_blocked, &nodes, explained)),
    );
    findings
}

/// For the agents on `nodes`, whose conditions have this message.
fn of_stuck(message: &str, is_blocked: bool, nodes: &[&str], explained: &[Finding]) -> Option<Finding> {
    let objects = Vec::from_iter(nodes.iter().map(|name| format!("node/{name}")));
    let is_this_fight = |other: &Finding| {
        other.code == "taint-enforced" && objects.iter().all(|node| other.objects.contains(node))
    };
    let (code, words, advice) = match message.split_once(": ") {
        Some((UNTAINT, _)) if explained.iter().any(is_this_fight) => return None,
        _ if is_blocked => ("agent-blocked", "is blocked at", "do what the agent says"),
        Some((FILES, _)) => ("agent-awaits-files", "waits at", "write or correct that file"),
        _ => return None,
    };
    let cause = format!("nodestrap on {} {words} {message}", text::some_of(nodes, ", "));
    let finding = Finding::new(code, objects, cause, vec!["nodestrap status".into()]);
    Some(finding.advising(format!("{advice}; on its node, this shows every step")))
}
