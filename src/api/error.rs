//! What can go wrong between us and the cluster, sorted by what to do about it.

use std::time::Duration;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A file or a resource type that we need is not there yet, or not usable.
    #[error("{0}")]
    Missing(String),
    /// This machine is a worker. Waiting would never end.
    #[error(
        "this is no control-plane node: the kubelet has joined, and there is neither an admin kubeconfig nor an API server manifest"
    )]
    Worker,
    #[error("cannot {action}: {cause}")]
    Unreachable { action: String, cause: String },
    #[error("cannot {action}: no answer within {}s", .after.as_secs())]
    Silent { action: String, after: Duration },
    #[error("cannot {action}: {message} (HTTP {code})")]
    Refused { action: String, code: u16, message: String },
    #[error("cannot {action}: the answer is not what was asked for")]
    Foreign { action: String },
    /// Trying again soon will not help.
    #[error("{reason}")]
    Rejected { reason: String, remedy: String },
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The same, as a fault in what was sent.
    pub fn rejected(self) -> Self {
        Self::Rejected { reason: self.to_string(), remedy: "correct what the server objects to".into() }
    }

    /// Whether the API itself may be gone, rather than one request having failed.
    pub fn casts_doubt(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. } | Self::Silent { .. } | Self::Refused { code: 401 | 500.., .. }
        )
    }
}

/// Turns "404 Not Found" into `None`.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
