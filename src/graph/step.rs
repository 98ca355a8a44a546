//! What a step is: something that looks at the cluster and decides.

use std::rc::Rc;

use futures::future::LocalBoxFuture;

use super::context::StepContext;
use super::reason::Reason;
use crate::api::retry::Policy;
use crate::change::Change;

pub enum Decision {
    /// The text says what holds. The step is asked again when something that it read changes.
    Holds(String),
    /// It holds, and is not asked again for this cluster and Node. Call [`StepContext::checkpoint`]
    /// before the reads on which this rests.
    Done(String),
    /// The runner makes each of these, whether or not the others succeed, and then asks again.
    Changes(Vec<Change>),
}

impl Decision {
    pub fn changes_or_holds(changes: Vec<Change>, what: String) -> Self {
        if changes.is_empty() { Self::Holds(what) } else { Self::Changes(changes) }
    }
}

/// The runner asks a clone, and takes a new one when the cluster or the Node is replaced. So what a
/// step remembers in a `Cell` never outlives the cluster on which it was found.
pub trait Step: Clone + Send + 'static {
    /// A step never writes and never sleeps. If it does not hold and has nothing to change, it says why.
    fn decide(&self, context: &StepContext) -> impl Future<Output = Result<Decision, Reason>>;

    /// The server has refused a change, or keeps dropping it. Returns whether the step will do without it, in which case it is
    /// asked again at once.
    fn works_around(&self, _change: &Change, _refusal: &str) -> bool {
        false
    }

    const ROLE: Role = Role::Work;
    const RETRY_POLICY: Policy = Policy::REQUEST;
    /// Whether a change to what it read wakes it even in the pause after a failure.
    const REPAIRS_WHILE_FAILING: bool = false;
    /// How to stop another writer from undoing this step's changes.
    const FIGHT_REMEDY: &'static str = "stop the other writer, or make this step agree with it";
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Work,
    /// Listed only while it has something to say.
    Chore,
    /// The graph is ready when this step holds. While another step holds it up, a second clone is asked
    /// with [`StepContext::holdup`] set, so that it can record that.
    Goal,
}

/// [`Step`] without its type.
pub(super) trait AnyStep: Send {
    fn decide<'a>(&'a self, context: &'a StepContext) -> LocalBoxFuture<'a, Result<Decision, Reason>>;
    fn works_around(&self, change: &Change, refusal: &str) -> bool;
    fn fresh(&self) -> Rc<dyn AnyStep>;
    fn retry_policy(&self) -> Policy;
    fn repairs_while_failing(&self) -> bool;
    fn fight_remedy(&self) -> &'static str;
}

impl<S: Step> AnyStep for S {
    fn decide<'a>(&'a self, context: &'a StepContext) -> LocalBoxFuture<'a, Result<Decision, Reason>> {
        Box::pin(Step::decide(self, context))
    }

    fn works_around(&self, change: &Change, refusal: &str) -> bool {
        Step::works_around(self, change, refusal)
    }

    fn fresh(&self) -> Rc<dyn AnyStep> {
        Rc::new(self.clone())
    }

    fn retry_policy(&self) -> Policy {
        S::RETRY_POLICY
    }

    fn repairs_while_failing(&self) -> bool {
        S::REPAIRS_WHILE_FAILING
    }

    fn fight_remedy(&self) -> &'static str {
        S::FIGHT_REMEDY
    }
}
