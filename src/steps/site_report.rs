//! What this agent says on its Node about its generation, and whether it may say so yet.
//!
//! A Node with a report, in a cluster with no head, means that the head was deleted. That blocks every agent.
//! So a first report must not get into a cluster that was restored to a time before it had a site.

use crate::api::Error;
use crate::graph::Reader;
use crate::scheduling::node::Node;
use crate::scheduling::report::SiteReport;
use crate::site::store::{self, SiteSecret, StoredHead};
use crate::site::{COMPANION_PREFIX, Generation, Site};

/// Returns `report`, unless it would be the Node's first and a direct read finds no head.
pub async fn allowed(
    reader: &Reader,
    node: &Node,
    report: Option<&SiteReport>,
) -> Result<Option<SiteReport>, Error> {
    let head = store::head_address();
    if report.is_none() || node.site.is_some() || reader.is_planned(&head) {
        return Ok(report.cloned());
    }
    let secrets = reader.view::<SiteSecret>(&store::query(), |_| false).await?;
    secrets.reread(&head).await?;
    if secrets.get(&head).is_none() {
        reader.wake_on(&secrets, SiteSecret::is_head);
        return Ok(None);
    }
    Ok(report.cloned())
}

/// Adds how the generation stands, for an agent that is not ready. It sends no request, as nothing may delay that news.
pub fn while_not_ready(reader: &Reader, node: &Node, report: SiteReport) -> SiteReport {
    let steps =
        reader.context.unmet_steps.iter().map(|step| step.strip_prefix(COMPANION_PREFIX).unwrap_or(step));
    let unhealthy = steps.filter(|step| Site::is_its_step(step)).map(str::to_owned).collect();
    let secrets = reader.cached_view(&store::query(), SiteSecret::is_head);
    let head = StoredHead::of(secrets.store()).unwrap_or_default().head;
    let generation = head.generations.iter().find(|kept| kept.number == report.generation);
    let trial = generation.and_then(Generation::trial_state);
    SiteReport { unhealthy, trial, was_ready: node.has_been_ready_on(report.generation), ..report }
}
