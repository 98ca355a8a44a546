//! `site`: this agent runs the active generation, and its files have become the next one if they count.
//!
//! `observe.rs` reads the cluster, and `decide.rs` says what to do. Whose files count is decided in `site/rules.rs`.
//! This step never runs a generation itself. It asks the loader for a graph with that generation's steps.

mod decide;
mod keeper;
mod observe;
mod reasons;

use super::api::API;
use super::node::NODE;
use crate::clock::Instant;
use crate::graph::{Assessment, Context, Reader, Reason, Role, Step, StepSpec, WriteResult};
use crate::site::{Active, Files};
pub use decide::FIRST_GENERATION;
use keeper::SiteKeeper;
use observe::Observed;

pub const SITE: &str = "site";

pub fn step(files: &Files, running: Option<&Active>) -> StepSpec {
    let step = SiteKeeper {
        files: files.clone(),
        running: running.cloned(),
        verified: running.map(|active| active.verified.clone()).unwrap_or_default(),
        has_checkpoint: false,
        files_pending_since: None,
        has_failed_to_propose: false,
        requested: None,
    };
    // For a machine with no site, the list of nodes goes first, as the untaint waits for that.
    let is_plain = step.is_plain();
    let mut spec = StepSpec::new(SITE, &[if is_plain { NODE } else { API }], step);
    spec.role = if is_plain { Role::Chore } else { Role::Work };
    spec.needs_every_right = !is_plain;
    spec
}

impl Step for SiteKeeper {
    type Observed = Observed;

    const WAKES_WHILE_FAILING: bool = true;
    const FIGHT_REMEDY: &'static str = "stop whatever changes or deletes nodestrap's Secrets in kube-system";

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        self.read_site(reader).await
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        self.decide(observed, context)
    }

    fn on_written(&mut self, result: WriteResult, _: Instant) {
        self.has_failed_to_propose |= result.output.is_err() && !result.change.is_bookkeeping();
    }
}
