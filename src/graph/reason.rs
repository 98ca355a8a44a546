//! Why a step does not hold. `wording.rs` gives each reason its code and its text.

use std::rc::Rc;
use std::time::Duration;

use super::obstacle::Obstacle;
use crate::api::resource::{ListParams, ObjectRef};
use crate::api::{Error, Identity};
use crate::change::{Change, Write};
use crate::clock::Instant;
use crate::config::Span;
use crate::input::{InputError, Place, Withheld};
use crate::scheduling::rules::Clash;
use crate::scheduling::taint::Taint;

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    /// A read failed, or could not be sent.
    Api(Error),
    WriteFailed {
        object: Box<ObjectRef>,
        error: Error,
    },
    /// One of `wait_for_files` does not exist, or is being written.
    FileAwaited {
        file: Place,
        exists: bool,
    },
    /// The files may be half written, and are read again.
    LoadFailed(Box<InputError>),
    /// Kustomize is at work on this folder.
    Building(Place),
    /// The graph is about to be replaced by one that has the overlays, or the cluster's facts.
    Rendering,
    RenderFailed(Box<InputError>),
    StillChanging {
        objects: Rc<[String]>,
    },
    NodeAbsent {
        identity: Identity,
        others: Vec<String>,
    },
    NodeGone {
        node: String,
    },
    NodeUnmarked {
        node: String,
    },
    Paused {
        node: String,
    },
    AnnotationUnreadable {
        node: String,
        annotation: &'static str,
    },
    OpenShiftEnforces,
    Settling {
        node: String,
        window: Span,
    },
    TaintReturned {
        node: String,
        taint: Taint,
    },
    InfraShort(InfraShortage),
    RulesClash(Clash),
    Fight(Box<Fight>),
    Manifests(Box<Obstacle>),
    TypeNotServed {
        name: String,
    },
    ObjectAbsent(Box<ObjectRef>),
    NoMatch(Box<ListParams>),
    /// Each object with how it lags.
    NotDone {
        lags: Vec<(String, String)>,
        root: Root,
    },
    NoRollout {
        object: String,
        root: Root,
    },
    ProgressDeadline {
        object: String,
        root: Root,
    },
    JobFailed {
        object: String,
        why: String,
        root: Root,
    },
    /// It leads to several values, or to a list or a map.
    JsonPathUnusable {
        object: String,
        cause: String,
    },
    TimedOut {
        limit: Span,
        cause: Box<Reason>,
    },
}

/// What lies behind a wait. Either part is empty if it is not known.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Root {
    pub cause: String,
    pub remedy: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct InfraShortage {
    pub serving: usize,
    pub min: usize,
    /// Each node that does not serve, and why.
    pub obstacles: Vec<(String, String)>,
    /// Set if there is a node that the labels can move to.
    pub replace_after: Option<Duration>,
    /// Labelled by someone else, and not schedulable.
    pub stranded: Vec<String>,
    /// Of a node that only its own state keeps from serving. `obstacles` has its cause too.
    pub root: Box<Root>,
    /// That is so for all of them, and no setting of ours is a way out.
    pub are_all_ailing: bool,
}

/// A change that has been made too often, and may not be made again yet.
#[derive(Debug, Clone, PartialEq)]
pub struct Fight {
    pub object: ObjectRef,
    /// Such as `removal of taint x:NoSchedule`.
    pub what: String,
    pub writes: u32,
    /// From the first of those writes to the last.
    pub span: Duration,
    pub until: Instant,
    pub cause: FightCause,
}

#[derive(Debug, Clone, PartialEq)]
pub enum FightCause {
    Undone {
        rivals: Vec<String>,
        remedy: &'static str,
    },
    NeverStored,
    /// Nothing was undone, but what the step wants keeps changing.
    Flapping,
}

/// How a reason is shown, and when the step is asked again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Waiting for a short time to pass, which says nothing against the node.
    Settling,
    /// Waiting, until something that the step read changes.
    Waiting,
    /// Waiting, and asked again with backoff.
    Failed,
    /// Blocked, until something that the step read changes.
    Blocked,
    /// Blocked, and asked again after a minute.
    Rejected,
    /// The process must end.
    Fatal,
}

impl Kind {
    /// Whether a person must act.
    pub fn blocks(self) -> bool {
        matches!(self, Self::Blocked | Self::Rejected)
    }
}

impl Reason {
    /// Why the change must not be made for now, if so.
    pub fn against(change: &Change) -> Option<Self> {
        let node = change.object.name.clone();
        match &change.write {
            Write::Node { before, .. } | Write::Condition { before, .. } if before.paused => {
                Some(Self::Paused { node })
            }
            Write::Node { before, after } if before.owned != after.owned => {
                before.owned.unreadable.map(|annotation| Self::AnnotationUnreadable { node, annotation })
            }
            _ => None,
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Api(error) | Self::WriteFailed { error, .. } => match error {
                Error::Worker => Kind::Fatal,
                Error::Invalid(_) | Error::Conflict(_) => Kind::Rejected,
                _ => Kind::Failed,
            },
            // No watch tells of a new type.
            Self::TypeNotServed { .. } | Self::LoadFailed(_) => Kind::Failed,
            Self::Manifests(obstacle) => match **obstacle {
                Obstacle::ReleaseLeased { .. } | Obstacle::ReleaseBusy { .. } => Kind::Waiting,
                Obstacle::ReleaseMoved(_) => Kind::Settling,
                Obstacle::ReleaseFailed { ref failure, .. } if failure.may_pass => Kind::Waiting,
                Obstacle::ReleaseFailed { .. }
                | Obstacle::OthersReleaseFailed { .. }
                | Obstacle::RevisionUnreadable(_) => Kind::Blocked,
                Obstacle::KindNotServed { .. } => Kind::Failed,
                Obstacle::JobVanished(_)
                | Obstacle::RestartDue { .. }
                | Obstacle::Superseded { is_recent: true, .. } => Kind::Settling,
                Obstacle::Terminating(_) | Obstacle::NotGone { .. } | Obstacle::Superseded { .. } => {
                    Kind::Waiting
                }
                Obstacle::PatchNotFolded(_) | Obstacle::Held { .. } => Kind::Blocked,
                Obstacle::VersionRemoved { .. }
                | Obstacle::Conflict { .. }
                | Obstacle::Immutable { .. }
                | Obstacle::PatchDropped { .. }
                | Obstacle::RecordUnreadable { .. } => Kind::Rejected,
            },
            Self::Settling { .. } | Self::TaintReturned { .. } | Self::Building(_) | Self::Rendering => {
                Kind::Settling
            }
            Self::StillChanging { .. }
            | Self::FileAwaited { .. }
            | Self::NodeAbsent { .. }
            | Self::NodeGone { .. }
            | Self::NodeUnmarked { .. }
            | Self::Paused { .. }
            | Self::AnnotationUnreadable { .. }
            | Self::InfraShort(_)
            | Self::ObjectAbsent(_)
            | Self::NoMatch(_)
            | Self::NotDone { .. } => Kind::Waiting,
            Self::TimedOut { cause, .. } if cause.kind() == Kind::Failed => Kind::Rejected,
            Self::TimedOut { .. }
            | Self::RenderFailed(_)
            | Self::JsonPathUnusable { .. }
            | Self::OpenShiftEnforces
            | Self::RulesClash(_)
            | Self::Fight(_)
            | Self::NoRollout { .. }
            | Self::JobFailed { .. }
            | Self::ProgressDeadline { .. } => Kind::Blocked,
        }
    }

    /// Whether the server will not store a change, as with an admission policy against it.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::WriteFailed { error, .. } => {
                matches!(error, Error::Invalid(_) | Error::Refused { code: 403, .. })
            }
            Self::Fight(fight) => fight.cause == FightCause::NeverStored,
            _ => false,
        }
    }

    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Api(error) | Self::WriteFailed { error, .. } => Some(error),
            _ => None,
        }
    }

    /// The message of the server, Helm or Kustomize for which this reason's text stands.
    pub fn withheld(&self) -> Option<&Withheld> {
        match self {
            Self::LoadFailed(error) | Self::RenderFailed(error) => error.withheld.as_ref(),
            Self::Manifests(obstacle) => match &**obstacle {
                Obstacle::Immutable { error, .. } => error.withheld(),
                Obstacle::ReleaseFailed { failure, .. } => failure.withheld.as_ref(),
                _ => None,
            },
            _ => self.error()?.withheld(),
        }
    }

    /// When the reason ends by itself, if that is known.
    pub fn ends_at(&self) -> Option<Instant> {
        match self {
            Self::Fight(fight) => Some(fight.until),
            _ => self.error()?.held_until(),
        }
    }
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        Self::Api(error)
    }
}

impl From<Obstacle> for Reason {
    fn from(obstacle: Obstacle) -> Self {
        Self::Manifests(obstacle.into())
    }
}
