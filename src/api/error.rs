//! What can go wrong between us and the cluster, sorted by what to do about it.

use std::time::Duration;

use super::refusal::Refusal;
use crate::clock::Instant;
use crate::input::Withheld;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The kubeconfig is not there yet, or not usable.
    #[error("{0}")]
    Credentials(String),
    /// We cannot tell which node this machine is.
    #[error("{0}")]
    Identity(String),
    /// This machine is a worker. Waiting would never end.
    #[error(
        "this is no control-plane node: the kubelet has joined, and there is neither an admin kubeconfig nor an API server manifest"
    )]
    Worker,
    /// The last probe failed, so nothing was sent.
    #[error("the API is not available")]
    Disconnected,
    /// The server's data does not follow from what it said before. The text is the evidence.
    #[error("the cluster seems to have been restored or replaced: {0}")]
    Replaced(String),
    #[error("cannot {action}: {cause}")]
    Unreachable { action: String, cause: String },
    #[error("cannot {action}: no answer within {}s", .after.as_secs())]
    TimedOut { action: String, after: Duration },
    #[error("cannot {action}: {message} (HTTP {code}){}", .hold.as_ref().map(ToString::to_string).unwrap_or_default())]
    Refused {
        action: String,
        code: u16,
        refusal: Box<Refusal>,
        /// Safe to show, and only for that.
        message: String,
        /// The server's own message, if `message` is ours.
        withheld: Option<Withheld>,
        hold: Option<Box<RetryAfter>>,
    },
    #[error("cannot {action}: the answer is not what was asked for")]
    UnexpectedResponse { action: String },
    /// The fault is in what was sent, so trying again soon will not help.
    #[error("{0}")]
    Invalid(Box<Error>),
    /// Another field manager owns a field that we apply.
    #[error("{0}")]
    Conflict(Box<Error>),
}

/// A `Retry-After`. It holds back one type only, as one broken conversion webhook is enough to cause it.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("; as the server asks, requests for {subject} wait {}s", .length.as_secs())]
pub struct RetryAfter {
    pub subject: String,
    pub length: Duration,
    pub until: Instant,
}

impl Error {
    /// An object has changed between each read and its dry run.
    pub fn keeps_changing(object: impl std::fmt::Display) -> Self {
        Self::Refused {
            action: format!("check {object}"),
            code: 409,
            refusal: Refusal::Stale.into(),
            message: "it keeps changing".into(),
            withheld: None,
            hold: None,
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused { refusal, .. } => Some(refusal),
            Self::Invalid(cause) | Self::Conflict(cause) => cause.refusal(),
            _ => None,
        }
    }

    pub fn withheld(&self) -> Option<&Withheld> {
        match self {
            Self::Refused { withheld, .. } => withheld.as_ref(),
            Self::Invalid(cause) | Self::Conflict(cause) => cause.withheld(),
            _ => None,
        }
    }

    pub fn is_stale(&self) -> bool {
        self.refusal() == Some(&Refusal::Stale)
    }

    /// Whether a webhook or a policy refuses the request.
    pub fn is_denial(&self) -> bool {
        matches!(self.refusal(), Some(Refusal::Denied { .. } | Refusal::PodSecurity { .. }))
    }

    pub fn hold(&self) -> Option<&RetryAfter> {
        match self {
            Self::Refused { hold, .. } => hold.as_deref(),
            _ => None,
        }
    }

    pub fn held_until(&self) -> Option<Instant> {
        self.hold().map(|hold| hold.until)
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether the credentials lack a right, rather than a policy or a quota refusing the request.
    pub fn is_missing_right(&self) -> bool {
        matches!(self.refusal(), Some(Refusal::MissingRight { .. }))
    }

    /// For the failure of a write: marks the refusals that no retry can mend.
    pub fn blaming_content(self) -> Self {
        let is_too_large = self.code().is_some() && self.refusal() == Some(&Refusal::TooLarge);
        let is_content = is_too_large || matches!(self.code(), Some(400 | 413 | 422));
        if is_content { Self::Invalid(self.into()) } else { self }
    }

    /// Whether the type's own rules refuse a write, rather than a policy that someone has added.
    pub fn is_failed_validation(&self) -> bool {
        matches!(self.refusal(), Some(Refusal::Invalid(_)))
    }

    pub const CLASSES: [&str; 7] =
        ["unreachable", "timeout", "unauthorized", "forbidden", "throttled", "refused", "server"];

    /// For counting. An absent object, a lost race and an expired watch are ordinary, and have none.
    pub fn class(&self) -> Option<&'static str> {
        let [unreachable, timeout, unauthorized, forbidden, throttled, refused, server] = Self::CLASSES;
        match self {
            Self::Unreachable { .. } => Some(unreachable),
            Self::TimedOut { .. } => Some(timeout),
            Self::Refused { code: 404 | 409 | 410, .. } => None,
            Self::Refused { code: 401, .. } => Some(unauthorized),
            Self::Refused { code: 403, .. } => Some(forbidden),
            Self::Refused { code: 429, .. } => Some(throttled),
            Self::Refused { code: 500.., .. } | Self::UnexpectedResponse { .. } => Some(server),
            Self::Refused { .. } | Self::Invalid(_) => Some(refused),
            _ => None,
        }
    }

    /// Whether the API itself may be gone, rather than one request having failed.
    pub fn suggests_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::TimedOut { .. })
            || matches!(self.code(), Some(401 | 500..))
    }
}

/// Turns "404 Not Found" into `None`.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
