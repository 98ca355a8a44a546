//! One write that a step asks for, with everything needed to show it, send it and count it.

use std::rc::Rc;

use futures::future::LocalBoxFuture;
use serde_json::Value;

use super::apply_request::{ApplyRequest, Preconditions};
use super::outcome::Outcome;
use super::patch_request::{DryRunResult, PatchRequest};
use super::release::Operation;
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::node::CONDITION;
use crate::api::wire::object::Object;
use crate::cache::Cluster;
use crate::scheduling::edit::Edit;
use crate::scheduling::node::{Node, NodeCondition};
use crate::scheduling::owned::{self, Owned};
use crate::scheduling::report::{AgentReport, SiteReport};

/// The reason of a deletion by `prune`.
pub const PRUNED: &str = "Pruned";
/// The reason of the write that notes a failed trial.
pub const GENERATION_FAILED: &str = "GenerationFailed";

#[derive(Clone)]
pub struct Change {
    pub object: ObjectRef,
    /// One word, the reason of the Event.
    pub reason: &'static str,
    /// Lines that start with `+`, `-` or `~`. They never hold a Secret's data.
    pub diff: Vec<String>,
    /// What was done, for the log and the Event.
    pub summary: String,
    pub warning: Option<String>,
    pub write: Write,
    /// If the server refuses it, the step is told and goes on without it.
    pub is_optional: bool,
    /// The log and the Event tell it as a warning.
    pub is_alarming: bool,
    /// It is asked just before the write: whether what the watches now show still allows it.
    pub cache_precondition: Option<Rc<dyn Fn() -> bool>>,
    /// The page of the inventory that has the object's entry, if it has one yet.
    pub inventory_page: Option<usize>,
}

#[derive(Clone)]
pub enum Write {
    /// Changes labels, taints and our annotations.
    Node { before: Rc<Node>, after: Node },
    /// Sets `Bootstrapped`, and says which generation that is about and who says so.
    Condition { before: Rc<Node>, condition: NodeCondition, site: Option<SiteReport>, agent: AgentReport },
    /// Renews the time of that condition.
    Heartbeat { before: Rc<Node>, agent: AgentReport },
    /// A merge patch of `field`. `goal` stays the same while the step wants the same, whatever others do to the field.
    Patch { preconditions: Preconditions, field: &'static [&'static str], patch: Value, goal: String },
    /// The applies of one wave go out side by side.
    Apply { request: ApplyRequest, wave: u8 },
    /// The patch of a `[patch.NAME]`.
    UserPatch(PatchRequest, DryRunResult),
    /// Its dependents are deleted in the background.
    Delete(Preconditions),
    /// Runs `helm`, or marks a dead run as failed.
    Release(Box<Operation>),
    /// Changes our own Secrets. `goal` is the same for two that would store the same.
    Store { transaction: Rc<dyn Transaction>, goal: String },
}

/// Several requests that make one change. Each is guarded, and read back.
pub trait Transaction {
    fn carry_out<'a>(&'a self, cluster: &'a Cluster) -> LocalBoxFuture<'a, Result<Outcome, Error>>;
}

impl Write {
    /// Whether it goes to the Node's status.
    pub fn is_to_condition(&self) -> bool {
        matches!(self, Self::Condition { .. } | Self::Heartbeat { .. })
    }

    pub fn delete(live: &Object) -> Self {
        Self::Delete(Preconditions::of(live))
    }

    pub fn patch(live: &Object, field: &'static [&'static str], patch: Value, goal: &str) -> Self {
        Self::Patch { preconditions: Preconditions::of(live), field, patch, goal: goal.into() }
    }
}

impl Change {
    pub fn new(
        object: ObjectRef,
        reason: &'static str,
        diff: Vec<String>,
        summary: &str,
        write: Write,
    ) -> Self {
        let summary = summary.into();
        Self {
            object,
            reason,
            diff,
            summary,
            warning: None,
            write,
            is_optional: false,
            is_alarming: false,
            cache_precondition: None,
            inventory_page: None,
        }
    }

    /// One that a plan does not show and that is not reported, as it changes nothing that a user asked for.
    pub fn bookkeeping(object: ObjectRef, goal: String, transaction: impl Transaction + 'static) -> Self {
        Self::new(
            object,
            "Recorded",
            Vec::new(),
            "",
            Write::Store { transaction: Rc::new(transaction), goal },
        )
    }

    /// Adds to what is asked just before the write.
    pub fn require(&mut self, holds: Rc<dyn Fn() -> bool>) {
        self.cache_precondition = Some(match self.cache_precondition.take() {
            Some(earlier) => Rc::new(move || earlier() && holds()),
            None => holds,
        });
    }

    pub fn with_warning(self, warning: impl Into<Option<String>>) -> Self {
        Self { warning: warning.into(), ..self }
    }

    /// `None` if there is nothing to change.
    pub fn node(before: &Rc<Node>, after: Node) -> Option<Self> {
        if **before == after {
            return None;
        }
        let edits = Edit::between(before, &after);
        let lines = |added: &str, removed: &str| {
            Vec::from_iter(
                edits.iter().map(|edit| format!("{} {edit}", if edit.adds() { added } else { removed })),
            )
        };
        let object = ApiResource::nodes().object("", &before.name);
        let owned = after.owned.clone();
        let write = Write::Node { before: before.clone(), after };
        let reason = match edits.first() {
            None => return Some(Self::of_claims(object, write).noting(&before.owned, &owned)),
            Some(Edit::RemoveTaint(_)) => "Untainted",
            Some(Edit::RemoveLabel(..)) => "Unlabelled",
            Some(Edit::AddTaint(_)) => "Tainted",
            Some(Edit::AddLabel(..)) => "Labelled",
        };
        let summary = lines("added", "removed").join(", ");
        Some(Self::new(object, reason, lines("+", "-"), &summary, write).noting(&before.owned, &owned))
    }

    /// Says what is given up and yet stays. If the other agent never runs again, a person must remove it.
    pub fn noting(mut self, before: &Owned, after: &Owned) -> Self {
        for (what, agent) in before.left_to_others(after) {
            let note = format!("{what} stays, because {agent} still wants it");
            self.summary = format!("{}; {note}", self.summary);
            self.warning = Some(self.warning.map_or(note.clone(), |earlier| format!("{earlier}; {note}")));
        }
        self
    }

    /// One that changes only our record of who needs what.
    pub fn of_claims(object: ObjectRef, write: Write) -> Self {
        let diff = vec![format!("~ annotation {}", owned::ANNOTATION)];
        Self::new(object, "Recorded", diff, &format!("updated {}", owned::ANNOTATION), write)
    }

    pub fn condition(
        before: &Rc<Node>,
        condition: NodeCondition,
        site: Option<SiteReport>,
        agent: AgentReport,
    ) -> Self {
        let (reason, status) =
            if condition.ready { (CONDITION, "True") } else { ("NotBootstrapped", "False") };
        // A plan does not show a write that only names another generation.
        let is_new = before.condition.as_ref() != Some(&condition);
        let diff = Vec::from_iter(is_new.then(|| format!("~ condition {CONDITION}={status}")));
        let on_site = site.as_ref().map(|site| format!(" on {site}")).unwrap_or_default();
        let summary = format!("set {CONDITION}={status} ({}){on_site}", condition.message);
        let is_alarming = !condition.ready;
        // An agent that withdraws ready may not know its generation yet. The Node must still show that it was ready on one.
        let stored = before.site.as_deref().filter(|_| before.is_bootstrapped() && !condition.ready);
        let site = site.or_else(|| Some(SiteReport { was_ready: true, ..stored?.clone() }));
        let write = Write::Condition { before: before.clone(), condition, site, agent };
        Self {
            is_alarming,
            ..Self::new(ApiResource::nodes().object("", &before.name), reason, diff, &summary, write)
        }
    }

    /// Like bookkeeping, it is neither planned nor reported.
    pub fn heartbeat(before: &Rc<Node>, agent: AgentReport) -> Self {
        let write = Write::Heartbeat { before: before.clone(), agent };
        Self::new(ApiResource::nodes().object("", &before.name), "Recorded", Vec::new(), "", write)
    }

    /// Changes of one wave that follow each other need not wait for each other.
    pub fn wave(&self) -> Option<u8> {
        match self.write {
            Write::Apply { wave, .. } => Some(wave),
            Write::Delete(_) => Some(u8::MAX),
            _ => None,
        }
    }

    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.write, Write::Store { .. } | Write::Heartbeat { .. }) && self.diff.is_empty()
    }

    pub fn is_lengthy(&self) -> bool {
        matches!(self.write, Write::Release(_))
    }

    /// The node that it changes, if it is a change to a node.
    pub fn node_name(&self) -> Option<&str> {
        (self.object.resource == ApiResource::nodes()).then_some(&self.object.name)
    }
}
