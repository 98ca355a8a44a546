//! One write that a step asks for, with everything needed to show it, send it and count it.

use std::rc::Rc;

use serde_json::Value;

use super::applied::Application;
use crate::api::resource::{Address, Resource};
use crate::api::wire::node::CONDITION;
use crate::api::wire::object::Object;
use crate::input::text;
use crate::scheduling::edit::Edit;
use crate::scheduling::node::{Node, Verdict};
use crate::scheduling::owned;

#[derive(Clone)]
pub struct Change {
    pub object: Address,
    /// One word, the reason of the Event.
    pub reason: &'static str,
    /// Lines that start with `+`, `-` or `~`. They never hold a Secret's data.
    pub diff: Vec<String>,
    /// What was done, for the log and the Event.
    pub summary: String,
    pub warning: Option<String>,
    pub write: Write,
}

#[derive(Clone)]
pub enum Write {
    Node {
        before: Rc<Node>,
        after: Node,
    },
    Verdict {
        before: Rc<Node>,
        verdict: Verdict,
    },
    /// A merge patch of `field`, guarded by `version`.
    Patch {
        version: String,
        field: &'static [&'static str],
        patch: Value,
    },
    Apply(Application),
}

impl Write {
    pub fn patch(live: &Object, field: &'static [&'static str], patch: Value) -> Self {
        Self::Patch { version: live.text("/metadata/resourceVersion").into(), field, patch }
    }
}

/// One thing that a change sets, and that another writer might undo.
pub struct Stake {
    /// Such as `removal of taint x:NoSchedule`.
    pub what: String,
    /// The path of the field, to look up in `managedFields`.
    pub field: Vec<String>,
}

impl Stake {
    fn new(what: impl Into<String>, field: &[&str]) -> Self {
        Self { what: what.into(), field: field.iter().map(ToString::to_string).collect() }
    }
}

impl Change {
    /// `None` if there is nothing to change.
    pub fn node(before: &Rc<Node>, after: Node) -> Option<Self> {
        if **before == after {
            return None;
        }
        let edits = Edit::between(before, &after);
        let lines = |added: &str, removed: &str| {
            edits
                .iter()
                .map(|edit| format!("{} {edit}", if edit.adds() { added } else { removed }))
                .collect::<Vec<_>>()
        };
        let (reason, diff, summary) = match edits.first() {
            None => (
                "Recorded",
                vec![format!("~ annotation {}", owned::ANNOTATION)],
                format!("updated {}", owned::ANNOTATION),
            ),
            Some(first) => {
                let reason = match first {
                    Edit::RemoveTaint(_) => "Untainted",
                    Edit::RemoveLabel(..) => "Unlabelled",
                    Edit::AddTaint(_) => "Tainted",
                    Edit::AddLabel(..) => "Labelled",
                };
                (reason, lines("+", "-"), text::join(lines("added", "removed"), ", "))
            }
        };
        let object = Resource::nodes().object("", &before.name);
        Some(Self {
            object,
            reason,
            diff,
            summary,
            warning: None,
            write: Write::Node { before: before.clone(), after },
        })
    }

    pub fn verdict(before: &Rc<Node>, verdict: Verdict) -> Self {
        let (reason, status) = if verdict.ready { (CONDITION, "True") } else { ("NotBootstrapped", "False") };
        Self {
            object: Resource::nodes().object("", &before.name),
            reason,
            diff: vec![format!("~ condition {CONDITION}={status}")],
            summary: format!("set {CONDITION}={status} ({})", verdict.message),
            warning: None,
            write: Write::Verdict { before: before.clone(), verdict },
        }
    }

    /// The node that it changes, if it is a change to a node.
    pub fn node_name(&self) -> Option<&str> {
        (self.object.resource == Resource::nodes()).then_some(&self.object.name)
    }

    pub fn stakes(&self) -> Vec<Stake> {
        match &self.write {
            Write::Node { before, after } => {
                let stake = |edit: Edit| {
                    let what = if edit.adds() { edit.to_string() } else { format!("removal of {edit}") };
                    match &edit {
                        Edit::AddTaint(_) | Edit::RemoveTaint(_) => Stake::new(what, &["spec", "taints"]),
                        Edit::AddLabel(key, _) | Edit::RemoveLabel(key, _) => {
                            Stake::new(what, &["metadata", "labels", key])
                        }
                    }
                };
                let stakes: Vec<_> = Edit::between(before, after).into_iter().map(stake).collect();
                let record = Stake::new(owned::ANNOTATION, &["metadata", "annotations", owned::ANNOTATION]);
                if stakes.is_empty() { vec![record] } else { stakes }
            }
            Write::Verdict { .. } => {
                vec![Stake::new(format!("condition {CONDITION}"), &["status", "conditions"])]
            }
            Write::Apply(_) => vec![Stake::new("manifest", &[])],
            Write::Patch { field, .. } => vec![Stake::new(format!("change to {}", field.join(".")), field)],
        }
    }
}
