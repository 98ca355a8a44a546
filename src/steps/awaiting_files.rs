//! The graph that runs while `wait_for_files` is not met. It changes nothing in the cluster, but says on the Node what it waits for.

use std::time::Duration;

use super::condition::NotReadyCondition;
use super::placeholder::Placeholder;
use super::ready::READY;
use crate::clock::Instant;
use crate::graph::{Assessment, Context, Graph, Reader, Reason, Role, Step, StepSpec, WriteResult};
use crate::input::{InputError, Place};

pub const FILES: &str = "files";
/// A restart waits a second for files that have just been written. That must not withdraw the condition.
const REPORT_DELAY: Duration = Duration::from_secs(5);

pub fn awaiting_files() -> Result<Graph, InputError> {
    let steps = vec![
        StepSpec::new(FILES, &[], Placeholder),
        StepSpec::new(READY, &[FILES], Placeholder).with_role(Role::Goal),
    ];
    let reporter = DelayedCondition { condition: NotReadyCondition::new(None), starts_at: None };
    let graph = Graph::new(steps).map_err(|error| Place::named("wait_for_files").error(error))?;
    Ok(graph.with_reporter(StepSpec::new(READY, &[], reporter)))
}

/// This graph has no steps `api` and `node`, so its reporter connects and finds the Node itself.
#[derive(Clone)]
struct DelayedCondition {
    condition: NotReadyCondition,
    starts_at: Option<Instant>,
}

impl Step for DelayedCondition {
    /// It is `None` during the delay.
    type Observed = Option<<NotReadyCondition as Step>::Observed>;

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        if reader.context.now < *self.starts_at.get_or_insert(reader.context.now + REPORT_DELAY) {
            return Ok(None);
        }
        reader.connect().await?;
        reader.identify().await?;
        self.condition.observe(reader).await.map(Some)
    }

    fn assess(&mut self, observed: Self::Observed, context: &Context) -> Assessment {
        match observed {
            Some(observed) => self.condition.assess(observed, context),
            None => Assessment::holds("").with_recheck(self.starts_at),
        }
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        self.condition.on_written(result, now);
    }
}
