//! What a step is: something that looks at the cluster and decides.

use futures::future::LocalBoxFuture;

use super::View;
use crate::api::Error;
use crate::api::retry::Pace;
use crate::change::Change;

pub enum Decision {
    /// The text says what holds.
    Satisfied(String),
    /// The runner makes each of these, whether or not the others succeed, and then asks again.
    Changes(Vec<Change>),
    Waiting(String),
    /// Waiting for a short time to pass, which says nothing against the node.
    Settling(String),
    Blocked {
        reason: String,
        remedy: String,
    },
}

impl Decision {
    /// These changes, or `otherwise` if there are none.
    pub fn changes_or(changes: impl IntoIterator<Item = Change>, otherwise: impl FnOnce() -> Self) -> Self {
        let changes: Vec<_> = changes.into_iter().collect();
        if changes.is_empty() { otherwise() } else { Self::Changes(changes) }
    }
}

/// How the runner treats a kind of step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Asked again whenever something that it read changes.
    Guard,
    /// A guard that is listed only while it has something to say.
    Chore,
    /// Once satisfied it stays so, until the next start or reload.
    Bootstrap,
    /// The graph is ready when this step is. It is also asked while a dependency holds it up, so
    /// that it can record that.
    Goal,
}

pub trait Step {
    /// A step never writes and never sleeps. It is asked again when something that it read through
    /// `view` changes, when a time that it named has come, or, after an error, with backoff.
    fn decide(&self, view: &View) -> impl Future<Output = Result<Decision, Error>>;

    const ROLE: Role = Role::Guard;
    const PACE: Pace = Pace::Patient;
    /// How to stop another writer from undoing this step's changes.
    const TRUCE: &'static str = "stop the other writer, or make this step agree with it";
}

/// [`Step`] without its type.
pub(super) trait AnyStep {
    fn decide<'a>(&'a self, view: &'a View) -> LocalBoxFuture<'a, Result<Decision, Error>>;
}

impl<S: Step> AnyStep for S {
    fn decide<'a>(&'a self, view: &'a View) -> LocalBoxFuture<'a, Result<Decision, Error>> {
        Box::pin(Step::decide(self, view))
    }
}
