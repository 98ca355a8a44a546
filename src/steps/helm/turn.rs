//! Whether a release's Lease may be taken.

use std::cell::RefCell;

use crate::api::wire::object::Object;
use crate::change::apply_request::Preconditions;
use crate::change::lease;
use crate::change::release::lease_of;
use crate::clock::{self, Instant};
use crate::graph::{Obstacle, Reason, StepContext};
use crate::helm::Release;

#[derive(Clone, Default)]
pub struct Turn {
    /// The Lease as someone holds it, and since when we have seen it so.
    held: RefCell<Option<(Preconditions, Instant)>>,
}

impl Turn {
    /// The guard with which to take it, if it exists.
    pub async fn wait(
        &self,
        context: &StepContext,
        release: &Release,
        afresh: bool,
    ) -> Result<Option<Preconditions>, Reason> {
        let query = lease_of(release).query();
        let found = if afresh { context.relist::<Object>(&query).await } else { context.watch(&query).await };
        let lease = match found {
            Err(error) if error.is_forbidden() && context.planning => None,
            found => found?.pop(),
        };
        let Some(lease) = lease else { return Ok(None) };
        let preconditions = Preconditions::of(&lease);
        if let Some(holder) = lease::holder(&lease) {
            let earlier = self.held.take().filter(|(seen, _)| *seen == preconditions);
            let since = earlier.map_or_else(clock::now, |(_, since)| since);
            self.held.replace(Some((preconditions.clone(), since)));
            let left = lease::LEASE_DURATION.saturating_sub(clock::since(since));
            if !left.is_zero() {
                context.recheck_in(left);
                return Err(
                    Obstacle::ReleaseLeased { release: release.address(), holder: holder.into() }.into()
                );
            }
        }
        Ok(Some(preconditions))
    }
}
