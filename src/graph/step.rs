//! What a step is. It observes the cluster, and a function without I/O turns that into an [`Assessment`].

use std::time::SystemTime;

use futures::future::LocalBoxFuture;

use super::assessment::Assessment;
use super::progress::StepStatus;
use super::reader::Reader;
use super::reason::Reason;
use crate::api::retry::Policy;
use crate::change::{Change, WriteOutput};
use crate::clock::{self, Instant};

/// A step never writes and never sleeps. It may remember things in its own fields. The runner works on a
/// clone, and takes a new one when the cluster or the Node is replaced, so no memory outlives its cluster.
pub trait Step: Clone + Send + Sync + 'static {
    type Observed;

    const ROLE: Role = Role::Work;
    const RETRY_POLICY: Policy = Policy::REQUEST;
    /// Whether a change to what it read wakes it even in the pause after a failure.
    const WAKES_WHILE_FAILING: bool = false;
    /// How to stop another writer from undoing this step's changes.
    const FIGHT_REMEDY: &'static str = "stop the other writer, or make this step agree with it";

    /// Reads all that `assess` needs. It can be cancelled at any `await`. An error becomes the step's state.
    fn observe(
        &mut self,
        reader: &Reader,
        context: &Context,
    ) -> impl Future<Output = Result<Self::Observed, Reason>>;

    /// Decides, with no I/O and no clock. `plan` prints the result, and `run` carries it out.
    fn assess(&mut self, observed: Self::Observed, context: &Context) -> Assessment;

    /// Gets the result of each of the step's changes, once. That happens before the next `observe`, because
    /// what must be read can depend on it.
    fn on_written(&mut self, _result: WriteResult, _now: Instant) {}
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Work,
    /// It is listed only while it has work to do.
    Chore,
    /// It shows what the loader waits for, and stays pending until the loader has given a reason.
    Placeholder,
    /// The graph is ready when this step holds.
    Goal,
}

/// Why a step is assessed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    /// Its dependencies have come to hold.
    Start,
    /// It held, and something that it read has changed.
    Recheck,
    /// It did not hold.
    Retry,
    /// Its changes have just been tried.
    Written,
}

/// What the runner knows about one assessment.
#[derive(Clone)]
pub struct Context {
    pub trigger: Trigger,
    pub now: Instant,
    pub wall_time: SystemTime,
    /// The step has held before, on this cluster and Node.
    pub has_held: bool,
    /// This is the assessment that [`Assessment::recheck_before_ready`] asked for.
    pub is_before_ready: bool,
    /// Diffs may show the values of Secrets.
    pub shows_secrets: bool,
    /// For the graph's reporter: the step that keeps the goal from holding.
    pub holdup: Option<StepStatus>,
    /// What the loader last reported under this step's name.
    pub loader_reason: Option<Reason>,
}

impl Context {
    pub fn new(trigger: Trigger) -> Self {
        Self {
            trigger,
            now: clock::now(),
            wall_time: clock::wall(),
            has_held: false,
            is_before_ready: false,
            shows_secrets: false,
            holdup: None,
            loader_reason: None,
        }
    }
}

pub struct WriteResult {
    pub change: Change,
    pub output: Result<WriteOutput, Reason>,
    /// The server refused an optional change. That is no failure of the step, which is assessed again at once.
    pub is_skipped: bool,
}

impl WriteResult {
    /// The server's refusal, if the change was skipped.
    pub fn skipped_because(&self) -> Option<String> {
        Some(self.output.as_ref().err().filter(|_| self.is_skipped)?.cause.clone())
    }
}

/// [`Step`] without its type.
pub(super) trait AnyStep: Send + Sync {
    fn evaluate<'a>(&'a mut self, reader: &'a Reader, context: Context) -> LocalBoxFuture<'a, Assessment>;
    fn on_written(&mut self, result: WriteResult);
    fn boxed_clone(&self) -> Box<dyn AnyStep>;
}

impl<S: Step> AnyStep for S {
    fn evaluate<'a>(&'a mut self, reader: &'a Reader, context: Context) -> LocalBoxFuture<'a, Assessment> {
        Box::pin(async move {
            match self.observe(reader, &context).await {
                Ok(observed) => {
                    self.assess(observed, &Context { now: clock::now(), wall_time: clock::wall(), ..context })
                }
                Err(reason) => reason.into(),
            }
        })
    }

    fn on_written(&mut self, result: WriteResult) {
        Step::on_written(self, result, clock::now());
    }

    fn boxed_clone(&self) -> Box<dyn AnyStep> {
        Box::new(self.clone())
    }
}
