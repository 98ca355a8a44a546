//! What one decision knows, and what it finds.

use std::collections::BTreeSet;

use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::api::{Error, Refusal};
use crate::change::{CachePrecondition, Change};
use crate::config;
use crate::graph::{Note, Reason, StepContext, explanation};
use crate::input::text;
use crate::manifests::Key;

pub struct Round<'a> {
    pub context: &'a StepContext,
    pub table: &'a config::Apply,
    /// The objects of all this agent's steps.
    pub configured: &'a BTreeSet<Key>,
    pub cache_precondition: CachePrecondition,
    /// This step is changing a definition, or just has. The server takes a moment to follow.
    pub redefines: bool,
}

impl Round<'_> {
    pub fn may_be_redefined(&self, key: &Key) -> bool {
        self.redefines && key.is_custom()
    }

    /// Takes a failed dry run. In a plan the cause may be a missing right, or a change that has not been
    /// made; the result is then the warning that says so.
    pub fn excuse(&self, key: &Key, address: &ObjectRef, error: Error) -> Result<String, Reason> {
        let error = match error {
            Error::Invalid(cause) if self.may_be_redefined(key) => *cause,
            error => error,
        };
        let words = error.to_string();
        let is_namespace = |other: &Key| other.is("", "Namespace") && other.name == address.namespace;
        let why = match error.code() {
            _ if !self.context.planning => None,
            Some(404) if error.refusal() == Some(&Refusal::NamespaceMissing) => {
                self.configured.iter().any(is_namespace).then_some("its namespace does not exist yet")
            }
            _ if error.is_denial() => None,
            Some(_) => Some(words.as_str()),
            None => None,
        };
        match why {
            Some(why) => Ok(format!("the server could not check this: {why}")),
            None => Err(Reason::WriteFailed { object: address.clone().into(), error }),
        }
    }
}

/// Why the object is never deleted, if so.
pub fn why_kept(key: &Key, live: &Object) -> Option<&'static str> {
    let takes_claims = live.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete";
    key.why_kept().or(takes_claims.then_some("its claims would go with it"))
}

/// About one object.
pub enum Finding {
    Carried,
    Drift {
        fields: String,
        diff: Vec<String>,
    },
    /// It has been applied and has changed since, and the server would not say how.
    Unchecked(Error),
    Change(Box<Change>),
    HeldUp {
        reason: Reason,
        diff: Vec<String>,
    },
}

/// About all of them.
#[derive(Default)]
pub struct Findings {
    pub changes: Vec<Change>,
    pub notes: Vec<Note>,
    /// The gravest.
    pub failure: Option<Reason>,
    /// Each heading with what falls under it.
    headings: Vec<(String, Vec<String>)>,
}

impl Findings {
    pub fn add(&mut self, object: &dyn ToString, finding: Finding) {
        match finding {
            Finding::Carried => {}
            Finding::Drift { fields, diff } => {
                let object = object.to_string();
                self.note("drift", format!("{object} has {fields}"));
                let warning = format!("drift, which is left: {fields}");
                self.notes.push(Note { object, diff, warning, is_drift: true });
            }
            Finding::Unchecked(error) => {
                let warning = format!("it may have drifted: {error}");
                self.notes.push(Note {
                    object: object.to_string(),
                    diff: Vec::new(),
                    warning,
                    is_drift: true,
                });
                self.note("the server could not check for drift", object.to_string());
                if self.headings.iter().all(|(heading, _)| heading != "because") {
                    self.note("because", error.to_string());
                }
            }
            Finding::Change(change) => self.changes.push(*change),
            Finding::HeldUp { reason, diff } => {
                let warning = explanation(&reason);
                self.notes.push(Note { object: object.to_string(), diff, warning, is_drift: false });
                if self.failure.as_ref().is_none_or(|earlier| reason.kind() > earlier.kind()) {
                    self.failure = Some(reason);
                }
            }
        }
    }

    pub fn note(&mut self, heading: &str, item: impl Into<String>) {
        let item = item.into();
        match self.headings.iter_mut().find(|(known, _)| known == heading) {
            Some((_, items)) if items.last() == Some(&item) => {}
            Some((_, items)) => items.push(item),
            None => self.headings.push((heading.into(), vec![item])),
        }
    }

    pub fn is_clear(&self) -> bool {
        self.changes.is_empty() && self.failure.is_none()
    }

    /// `first`, and then the notes.
    pub fn text(&self, first: String) -> String {
        let headings =
            self.headings.iter().map(|(heading, items)| format!("{heading}: {}", text::some_of(items, ", ")));
        text::join([first].into_iter().chain(headings), "; ")
    }
}

/// What came of weighing one page of the record.
#[derive(Default)]
pub struct Outcome {
    pub findings: Findings,
    /// What holds, if nothing stands in the way.
    pub text: String,
    pub is_final: bool,
}
