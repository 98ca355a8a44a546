//! The end of a rollout. Someone else may have overwritten an early site while the later ones had their turns.

use futures::{StreamExt, stream};

use super::result::{SiteOutcome, SiteResult};
use super::snapshot::cluster_of;
use crate::fleet::{NamedSite, sites_at_once};
use crate::push::{ClusterSite, PushError};

/// Reads each updated site again, and turns its result into a failure if it has other content by now.
/// `results` are in the order in which they came, so the last needs no second read.
pub async fn fail_replaced(sites: &[NamedSite], results: &mut [SiteResult]) {
    let earlier = results.split_last_mut().map(|(_, earlier)| earlier).unwrap_or_default();
    let updated = earlier.iter_mut().filter(|result| result.outcome == SiteOutcome::Updated);
    let recheck = async |result: &mut SiteResult| {
        if let Some(site) = sites.get(result.position)
            && let Some(error) = replacement(site, result).await
        {
            result.outcome = SiteOutcome::Failed;
            result.code = Some(error.code());
            result.cause = Some(error.to_string());
            result.nodes.clear();
        }
    };
    stream::iter(updated).for_each_concurrent(sites_at_once(), recheck).await
}

/// A site that no longer answers keeps its result, which was true when it was read.
async fn replacement(site: &NamedSite, result: &SiteResult) -> Option<PushError> {
    let ours = result.generation.as_ref()?;
    let head = ClusterSite::read(&cluster_of(site)).await.ok()?.head;
    head.active()
        .filter(|active| active.digest != ours.digest)
        .map(|active| PushError::replaced(ours, active))
}
