//! Gives the sites their turns, one batch after another. It knows nothing of what a turn does.

use std::collections::VecDeque;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::result::{SiteOutcome, SiteResult};

pub struct BatchPolicy {
    /// The last size repeats.
    pub sizes: Vec<usize>,
    pub max_failures: usize,
    /// In a larger batch, the next site starts when another has ended.
    pub sites_at_once: usize,
}

/// What is known before the first turn.
#[derive(Default)]
pub struct Tally {
    /// The sites that an earlier run of the same rollout has updated. They keep their places in the first batches.
    pub updated: usize,
    /// The first jobs, this many, are for sites that have failed in an earlier run.
    pub retries: usize,
    pub failures: usize,
}

/// Returns the jobs that got no turn. `take_turn` gets a job and its batch's number.
///
/// Once there are too many failures no turn starts, and those under way go on to their end.
pub async fn run_batches<Job>(
    jobs: Vec<Job>,
    policy: &BatchPolicy,
    mut tally: Tally,
    take_turn: impl AsyncFn(Job, usize) -> SiteResult,
    mut on_result: impl FnMut(SiteResult),
) -> Vec<Job> {
    let mut waiting = VecDeque::from(jobs);
    let mut started = 0;
    let mut ended = 0;
    let sizes = policy.sizes.iter().chain(policy.sizes.last().into_iter().cycle());
    for (batch, &size) in (1..).zip(sizes) {
        if waiting.is_empty() || tally.failures > policy.max_failures {
            break;
        }
        let size = size.max(1);
        let taken = tally.updated.min(size);
        tally.updated -= taken;
        let mut free_places = size - taken;
        let mut turns = FuturesUnordered::new();
        loop {
            // In a batch that starts piece by piece, a known failure kept the rest from starting. It must do so again.
            let awaits_retries =
                |started| size > policy.sites_at_once && started >= tally.retries && ended < tally.retries;
            while free_places > 0
                && !awaits_retries(started)
                && turns.len() < policy.sites_at_once
                && tally.failures <= policy.max_failures
                && let Some(job) = waiting.pop_front()
            {
                free_places -= 1;
                started += 1;
                turns.push(take_turn(job, batch));
            }
            let Some(result) = turns.next().await else { break };
            ended += 1;
            match result.outcome {
                SiteOutcome::Failed => tally.failures += 1,
                SiteOutcome::Updated | SiteOutcome::WouldUpdate => {}
                // It has not tested the change, so the next site takes its place.
                SiteOutcome::Unchanged | SiteOutcome::PassedOver | SiteOutcome::Skipped => free_places += 1,
            }
            on_result(SiteResult { batch: Some(batch), ..result });
        }
    }
    waiting.into()
}

#[cfg(test)]
mod tests;
