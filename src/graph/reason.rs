//! Why a step does not hold. Each step builds its own reasons. Those here are about requests, which any step makes.

use std::ops::{Deref, DerefMut};

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::change::{Change, Write};
use crate::clock::Instant;
use crate::input::{Withheld, text};
use crate::scheduling::node::PAUSED;

/// A wait on thousands of objects still gives a short status.
const MAX_OBJECTS: usize = 20;
const WITHHELD_HINT: &str = "status --show-secrets or plan --show-secrets has the whole message";
pub const STILL_CHANGING: &str = "still changing";

/// How a reason is shown, and when the step is assessed again. A later kind is graver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReasonKind {
    /// The step waits for a short time to pass, which says nothing against the node.
    Settling,
    /// It waits for the loader. So does `run --once`, and after five seconds that counts against the node.
    Loading,
    /// It waits until something that it read changes.
    Waiting,
    /// It waits, and is tried again with backoff.
    Failed,
    /// It is blocked until something that it read changes.
    Blocked,
    /// It is blocked, and is tried again after a minute.
    Rejected,
    /// The process must end.
    Fatal,
}

impl ReasonKind {
    /// Whether a person must act.
    pub fn blocks(self) -> bool {
        matches!(self, Self::Blocked | Self::Rejected)
    }

    /// `code` is public. `docs/reasons.md` lists every code, and none may change.
    pub fn reason(self, code: &'static str, cause: impl Into<String>, remedy: impl Into<String>) -> Reason {
        Reason(Box::new(ReasonParts {
            kind: self,
            code,
            cause: cause.into(),
            remedy: remedy.into(),
            shows_remedy: self.blocks(),
            objects: Vec::new(),
            root_cause: String::new(),
            error: None,
            withheld: None,
            recheck_at: None,
        }))
    }
}

/// It is boxed, as it is the error of most results in a step.
#[derive(Debug, Clone, PartialEq)]
pub struct Reason(Box<ReasonParts>);

#[derive(Debug, Clone, PartialEq)]
pub struct ReasonParts {
    pub kind: ReasonKind,
    pub code: &'static str,
    pub cause: String,
    pub remedy: String,
    /// Most waits end by themselves, so their text leaves the remedy out.
    shows_remedy: bool,
    /// Such as `node/cp-1`.
    pub objects: Vec<String>,
    /// The part of the cause that a diagnosis gave, if any.
    pub root_cause: String,
    /// The request that failed, if that is the cause.
    pub error: Option<Error>,
    /// The message of the server, Helm or Kustomize that the cause stands for.
    pub withheld: Option<Withheld>,
    /// When the reason may have ended with no change to what the step read.
    pub recheck_at: Option<Instant>,
}

/// What a diagnosis found behind a wait. A text is empty if it is not known.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RootCause {
    pub cause: String,
    pub remedy: String,
    /// When time alone may have changed the diagnosis.
    pub recheck_at: Option<Instant>,
}

impl RootCause {
    pub fn new(cause: String, remedy: impl Into<String>) -> Self {
        Self { cause, remedy: remedy.into(), recheck_at: None }
    }
}

impl Deref for Reason {
    type Target = ReasonParts;

    fn deref(&self) -> &ReasonParts {
        &self.0
    }
}

impl DerefMut for Reason {
    fn deref_mut(&mut self) -> &mut ReasonParts {
        &mut self.0
    }
}

impl Reason {
    pub fn about<T: ToString>(mut self, objects: impl IntoIterator<Item = T>) -> Self {
        self.objects = objects.into_iter().take(MAX_OBJECTS).map(|object| object.to_string()).collect();
        self
    }

    pub fn about_node(self, name: &str) -> Self {
        self.about([format!("node/{name}")])
    }

    /// For a wait that often needs a person.
    pub fn showing_remedy(mut self) -> Self {
        self.shows_remedy = true;
        self
    }

    pub fn withholding(mut self, message: Option<&Withheld>) -> Self {
        self.withheld = message.cloned();
        self
    }

    pub fn until(mut self, at: impl Into<Option<Instant>>) -> Self {
        self.recheck_at = self.recheck_at.into_iter().chain(at.into()).min();
        self
    }

    /// The root cause's remedy, if it has one, replaces the reason's own.
    pub fn because_of(mut self, root: RootCause) -> Self {
        if !self.cause.contains(&root.cause) {
            self.cause = format!("{}; {}", self.cause, root.cause);
        }
        if !root.remedy.is_empty() {
            self.remedy = root.remedy;
        }
        self.shows_remedy |= !root.cause.is_empty();
        self.root_cause = text::one_line(&root.cause);
        self.until(root.recheck_at)
    }

    /// Of two reasons of one kind, `earlier` wins.
    pub fn or_graver(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.kind >= self.kind).unwrap_or(self)
    }

    pub fn is_missing_right(&self) -> bool {
        self.error.as_ref().is_some_and(Error::is_missing_right)
    }

    pub fn is_forbidden(&self) -> bool {
        self.error.as_ref().is_some_and(Error::is_forbidden)
    }

    /// One line, as the status shows it.
    pub fn text(&self) -> String {
        let remedy = Some(self.remedy.as_str()).filter(|_| self.shows_remedy);
        let hint = self.withheld.is_some().then_some(WITHHELD_HINT);
        text::one_line(&text::join([self.cause.as_str()].into_iter().chain(remedy).chain(hint), "; "))
    }

    pub fn write_failed(object: &ObjectRef, error: Error) -> Self {
        Self::from(error).about([object])
    }

    pub fn object_absent(object: &ObjectRef) -> Self {
        let remedy = "create it, or correct its name or namespace";
        ReasonKind::Waiting
            .reason("object-absent", format!("{object} does not exist yet"), remedy)
            .about([object])
    }

    pub fn still_changing(objects: &[String]) -> Self {
        let cause = format!("{STILL_CHANGING} {}", text::some_of(objects, ", "));
        ReasonKind::Waiting
            .reason("still-changing", cause, "look for a slow admission webhook")
            .about(objects)
    }

    pub fn node_paused(node: &str) -> Self {
        let cause = format!("{node} is paused by the annotation {PAUSED}");
        ReasonKind::Waiting.reason("node-paused", cause, "remove that annotation").about_node(node)
    }

    /// Why no step may make this change for now, if so.
    pub(super) fn against(change: &Change) -> Option<Self> {
        let node = &change.object.name;
        match &change.write {
            Write::Node { before, .. } | Write::Condition { before, .. } if before.paused => {
                Some(Self::node_paused(node))
            }
            Write::Node { before, after } if before.owned != after.owned => {
                let name = before.owned.unreadable?;
                let cause = format!("the annotation {name} on {node} is damaged or from a later release");
                let reason =
                    ReasonKind::Waiting.reason("annotation-unreadable", cause, "upgrade, or remove it");
                Some(reason.about_node(node).showing_remedy())
            }
            _ => None,
        }
    }
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        use Error::*;
        use ReasonKind::{Failed, Fatal, Rejected};
        const CHECK_SERVER: &str = "check the API server, and the network path to it";
        const RESTART: &str = "if this repeats after a restore of etcd, restart the API servers";
        let (kind, code, remedy) = match &error {
            Credentials(_) => {
                (Failed, "credentials-unusable", "let kubeadm write the kubeconfig, or correct it")
            }
            Identity(_) => (Failed, "node-name-unknown", "set node_name"),
            Worker => (Fatal, "not-control-plane", "disable the service on this machine"),
            Replaced(_) => (Failed, "cluster-replaced", RESTART),
            Disconnected | Unreachable { .. } => (Failed, "api-unreachable", CHECK_SERVER),
            TimedOut { .. } => (Failed, "api-timeout", CHECK_SERVER),
            Refused { code: 401, .. } => (Failed, "api-unauthorized", "renew the credentials"),
            Refused { code: 403, .. } => {
                (Failed, "api-forbidden", "grant the right, or change the policy that refuses")
            }
            Refused { code: 429, .. } => {
                (Failed, "api-throttled", "check the server's load, and the type's conversion webhook")
            }
            Refused { .. } => (Failed, "api-error", "fix what the server names"),
            UnexpectedResponse { .. } => (
                Failed,
                "api-unexpected-response",
                "look for a proxy between this machine and the API server",
            ),
            Invalid(_) => (Rejected, "write-invalid", "correct what the server objects to"),
            Conflict(_) => {
                (Rejected, "field-conflict", "set force = true on this step to take those fields over")
            }
        };
        let mut reason = kind.reason(code, error.to_string(), remedy).withholding(error.withheld());
        reason.error = Some(error);
        reason
    }
}
