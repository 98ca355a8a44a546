//! The difference between a node as it is and as a step wants it.

use std::fmt;

use super::node::Node;
use super::taint::Taint;

#[derive(Debug, Clone, PartialEq)]
pub enum Edit {
    RemoveTaint(Taint),
    RemoveLabel(String, String),
    AddTaint(Taint),
    AddLabel(String, String),
}

impl Edit {
    pub fn between(before: &Node, after: &Node) -> Vec<Self> {
        let taints = |of: &Node, not: &Node| {
            of.taints.iter().filter(|t| !not.taints.contains(t)).cloned().collect::<Vec<_>>()
        };
        let removed = before.labels.iter().filter(|(key, _)| !after.labels.contains_key(key));
        let added = after.labels.iter().filter(|(key, value)| before.labels.get(key) != Some(value));
        (taints(before, after).into_iter().map(Self::RemoveTaint))
            .chain(removed.map(|(key, value)| Self::RemoveLabel(key.clone(), value.clone())))
            .chain(taints(after, before).into_iter().map(Self::AddTaint))
            .chain(added.map(|(key, value)| Self::AddLabel(key.clone(), value.clone())))
            .collect()
    }

    pub fn shows_on(&self, node: &Node) -> bool {
        match self {
            Self::RemoveTaint(taint) => !node.taints.contains(taint),
            Self::RemoveLabel(key, _) => !node.labels.contains_key(key),
            Self::AddTaint(taint) => node.taints.contains(taint),
            Self::AddLabel(key, value) => node.labels.get(key) == Some(value),
        }
    }

    pub fn adds(&self) -> bool {
        matches!(self, Self::AddTaint(_) | Self::AddLabel(..))
    }
}

/// What is added or removed, such as `label region=infra`.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RemoveTaint(taint) | Self::AddTaint(taint) => write!(f, "taint {taint}"),
            Self::RemoveLabel(key, value) | Self::AddLabel(key, value) => write!(f, "label {key}={value}"),
        }
    }
}
