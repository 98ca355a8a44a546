//! How a rollout has ended at one site.

use serde::Serialize;

use crate::push::PushError;
use crate::site::Generation;

pub const UNREACHABLE: &str = "unreachable";

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SiteOutcome {
    /// It has got the change, and its agents are ready on it.
    Updated,
    /// The same in a dry run.
    WouldUpdate,
    /// It needed nothing, and its agents are ready.
    Unchanged,
    /// It counts against `--max-failures`.
    Failed,
    /// It was left as it is, for a reason that says nothing about the change.
    PassedOver,
    /// The rollout stopped before its turn.
    Skipped,
}

impl SiteOutcome {
    pub const ALL: [Self; 6] =
        [Self::Updated, Self::WouldUpdate, Self::Unchanged, Self::Failed, Self::PassedOver, Self::Skipped];

    pub fn is_success(self) -> bool {
        matches!(self, Self::Updated | Self::WouldUpdate | Self::Unchanged)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Updated => "updated",
            Self::WouldUpdate => "would be updated",
            Self::Unchanged => "unchanged",
            Self::Failed => "failed",
            Self::PassedOver => "passed over",
            Self::Skipped => "skipped",
        }
    }
}

pub struct SiteResult {
    /// Its place among the sites of the command line.
    pub position: usize,
    pub outcome: SiteOutcome,
    /// Batches count from 1. A site that had no turn has none.
    pub batch: Option<usize>,
    /// The generation that has the wanted content, if the site has one.
    pub generation: Option<Generation>,
    /// That generation was made during this run.
    pub is_new: bool,
    /// The generation whose place it took then.
    pub replaced: Option<Generation>,
    /// The nodes whose agents are ready on it.
    pub nodes: Vec<String>,
    pub code: Option<&'static str>,
    pub cause: Option<String>,
}

impl SiteResult {
    pub fn new(position: usize, outcome: SiteOutcome) -> Self {
        Self {
            position,
            outcome,
            batch: None,
            generation: None,
            is_new: false,
            replaced: None,
            nodes: Vec::new(),
            code: None,
            cause: None,
        }
    }

    pub fn failed(position: usize, error: &PushError) -> Self {
        Self::new(position, SiteOutcome::Failed).because(error.code(), error.to_string())
    }

    pub fn passed_over(position: usize, error: &PushError) -> Self {
        let code = if matches!(error, PushError::Api(_)) { UNREACHABLE } else { error.code() };
        Self::new(position, SiteOutcome::PassedOver).because(code, error.to_string())
    }

    pub fn because(self, code: &'static str, cause: String) -> Self {
        Self { code: Some(code), cause: Some(cause), ..self }
    }
}
