//! Whether this agent may put its generation on its Node.
//!
//! A Node with a report, in a cluster with no head, means that the head was deleted. That blocks every agent.
//! So a first report must not get into a cluster that was restored to a time before it had a site.

use crate::api::Error;
use crate::graph::Reader;
use crate::scheduling::node::Node;
use crate::scheduling::report::SiteReport;
use crate::site::store::{self, SiteSecret};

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
