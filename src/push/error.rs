//! How a push or a rollback can fail.

use crate::api::Error;
use crate::config::{Span, Version};
use crate::site::Generation;
use crate::site::store::UnreadableSecret;

/// Why a push or a rollback has not ended ready. Each has a code in `docs/commands.md`.
#[derive(Debug, thiserror::Error)]
pub enum PushError {
    #[error(transparent)]
    Api(#[from] Error),
    #[error("{0}")]
    Unreadable(#[from] UnreadableSecret),
    #[error("the version here ({}) is below that of the active {}; use --allow-downgrade if you mean that", .0.as_ref().map_or("none".into(), Version::to_string), .1)]
    Downgrade(Option<Version>, String),
    #[error("the cluster still has the records of an earlier release; upgrade nodestrap on its nodes first")]
    NotMigrated,
    #[error("the agents are too old to run a generation ({0}); upgrade nodestrap on its nodes first")]
    TooOld(String),
    #[error("no agent would run it: {0}")]
    NoAgent(String),
    #[error("the cluster's facts have changed since the files were rendered; run the command again")]
    FactsChanged,
    #[error("{0}")]
    NoSuchGeneration(String),
    #[error("someone else was faster, and made {0}; look at nodestrap history, and try again")]
    Lost(String),
    #[error("{0} has been replaced by {1}")]
    Replaced(String, String),
    #[error("{0}")]
    Blocked(String),
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    TimedOut(String),
}

impl PushError {
    pub fn lost_to(winner: &Generation) -> Self {
        Self::Lost(format!("{}, from {}", winner.title(), winner.origin))
    }

    pub fn replaced(ours: &Generation, active: &Generation) -> Self {
        Self::Replaced(ours.title(), format!("{}, from {}", active.title(), active.origin))
    }

    pub fn timed_out(limit: Span, last_cause: &str) -> Self {
        Self::TimedOut(format!("not ready after {limit}: {last_cause}"))
    }

    pub fn no_site() -> Self {
        Self::NoSuchGeneration("the cluster has no site".into())
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Api(_) => "api-error",
            Self::Unreadable(_) => "generation-unreadable",
            Self::Downgrade(..) => "downgrade",
            Self::NotMigrated => "not-migrated",
            Self::TooOld(_) => "too-old",
            Self::NoAgent(_) => "no-agent",
            Self::FactsChanged => "facts-changed",
            Self::NoSuchGeneration(_) => "no-such-generation",
            Self::Lost(_) => "lost",
            Self::Replaced(..) => "replaced",
            Self::Blocked(_) => "blocked",
            Self::Failed(_) => "failed",
            Self::TimedOut(_) => "timed-out",
        }
    }
}
