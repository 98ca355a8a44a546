//! What a step is. It observes the cluster, and a function without I/O turns that into an [`Assessment`].

use futures::future::LocalBoxFuture;

use super::assessment::Assessment;
use super::context::Context;
use super::reader::Reader;
use super::reason::Reason;
use crate::api::retry::Policy;
use crate::change::{Change, WriteOutput};
use crate::clock::{self, Instant};

/// A step never writes and never sleeps. It may remember things in its own fields. The runner works on a
/// clone, and takes a new one for each new graph, cluster or Node. So no memory outlives those.
pub trait Step: Clone + Send + Sync + 'static {
    type Observed;

    const ROLE: Role = Role::Work;
    const RETRY_POLICY: Policy = Policy::REQUEST;
    /// Whether a change to what it read wakes it even in the pause after a failure.
    const WAKES_WHILE_FAILING: bool = false;
    /// How to stop another writer from undoing this step's changes.
    const FIGHT_REMEDY: &'static str = "stop the other writer, or make this step agree with it";

    /// Reads all that `assess` needs. It can be cancelled at any `await`. An error becomes the step's state.
    fn observe(&mut self, reader: &Reader) -> impl Future<Output = Result<Self::Observed, Reason>>;

    /// Decides, with no I/O and no clock. `plan` prints the result, and `run` carries it out.
    fn assess(&mut self, observed: Self::Observed, context: &Context) -> Assessment;

    /// Gets the result of each of the step's changes, once. That happens before the next `observe`, because
    /// what must be read can depend on it.
    fn on_written(&mut self, _result: WriteResult, _now: Instant) {}
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Work,
    /// It is listed only while it has work to do, or something to say.
    Chore,
    /// It shows what the loader waits for, and stays pending until the loader has given a reason.
    Placeholder,
    /// The graph is ready when this step holds.
    Goal,
}

pub struct WriteResult {
    pub change: Change,
    pub output: Result<WriteOutput, Reason>,
    /// The server refused an optional change, or a heartbeat failed. That is no failure of the step, which is assessed again at once.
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
    fn evaluate<'a>(&'a mut self, reader: &'a Reader) -> LocalBoxFuture<'a, Assessment>;
    fn on_written(&mut self, result: WriteResult);
    fn boxed_clone(&self) -> Box<dyn AnyStep>;
}

impl<S: Step> AnyStep for S {
    fn evaluate<'a>(&'a mut self, reader: &'a Reader) -> LocalBoxFuture<'a, Assessment> {
        Box::pin(async move {
            let observed = self.observe(reader).await;
            let context = Context { now: clock::now(), ..reader.context.clone() };
            observed.map_or_else(Assessment::from, |observed| self.assess(observed, &context))
        })
    }

    fn on_written(&mut self, result: WriteResult) {
        Step::on_written(self, result, clock::now());
    }

    fn boxed_clone(&self) -> Box<dyn AnyStep> {
        Box::new(self.clone())
    }
}
