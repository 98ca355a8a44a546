//! How a push or a rollback can fail.

use crate::api::Error;
use crate::config::Version;
use crate::site::store::UnreadableSecret;

/// Why a push or a rollback has not ended ready. Each has a code in `docs/site.md`.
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
    #[error("{0}")]
    NoSuchGeneration(String),
    #[error("someone else was quicker, and made {0}; look at nodestrap history, and try again")]
    Lost(String),
    #[error("{0} was replaced by {1} before an agent was ready on it")]
    Replaced(String, String),
    #[error("{0}")]
    Blocked(String),
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    TimedOut(String),
}

impl PushError {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Api(_) => "api-error",
            Self::Unreadable(_) => "generation-unreadable",
            Self::Downgrade(..) => "downgrade",
            Self::NotMigrated => "not-migrated",
            Self::NoSuchGeneration(_) => "no-such-generation",
            Self::Lost(_) => "lost",
            Self::Replaced(..) => "replaced",
            Self::Blocked(_) => "blocked",
            Self::Failed(_) => "failed",
            Self::TimedOut(_) => "timed-out",
        }
    }
}
