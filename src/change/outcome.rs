//! What came of a write.

use super::summary::Summary;
use crate::helm::Failure;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The object changed after the decision, which must be made again.
    Outdated,
    /// The change was read back.
    Shown,
    /// The write changed the object, but the change was gone when we looked.
    Undone,
    /// The server accepted the write and stored nothing.
    Ignored,
}

impl Outcome {
    /// For a Secret of our own, which another agent may write again at once.
    pub fn unless_undone(self) -> Self {
        if self == Self::Undone { Self::Shown } else { self }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Outdated => "it must be decided again",
            Self::Shown => "it was read back",
            Self::Undone => "it was undone before it was read back",
            Self::Ignored => "the server stored nothing",
        }
    }
}

pub struct WriteOutput {
    pub outcome: Outcome,
    /// After an apply: the object as the server stored it, once that has been read back.
    pub applied: Option<Summary>,
    /// After a run of Helm: its failure. The step, not the runner, decides when to try again.
    pub helm_failure: Option<Failure>,
}

impl From<Outcome> for WriteOutput {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, applied: None, helm_failure: None }
    }
}

impl From<Failure> for WriteOutput {
    fn from(failure: Failure) -> Self {
        Self { helm_failure: Some(failure), ..Outcome::Outdated.into() }
    }
}
