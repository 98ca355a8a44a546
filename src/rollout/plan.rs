//! What a rollout will do at each site, and in which order. There is no I/O here.

use super::batches::Tally;
use super::job::{Goal, Job};
use super::result::{SiteOutcome, SiteResult};
use super::snapshot::{Need, Snapshot};
use crate::fleet::NamedSite;
use crate::push::Agents;

pub struct Rollout {
    /// It is stored with each new generation. The same command on the same files gives the same one.
    pub id: String,
    /// For a rollback: a sentence that says which change it undoes.
    pub subject: Option<String>,
    /// These are the results of the sites that need no job.
    pub results: Vec<SiteResult>,
    jobs: Vec<Job>,
    /// How many sites have tested the change in an earlier run with this id.
    updated_earlier: usize,
    /// A site has passed a generation with this id, and has had another since. So these files come back after a later change,
    /// and the batches must start with a canary again.
    was_rolled_out_before: bool,
}

impl Rollout {
    pub(super) fn new(id: String) -> Self {
        Self {
            id,
            subject: None,
            results: Vec::new(),
            jobs: Vec::new(),
            updated_earlier: 0,
            was_rolled_out_before: false,
        }
    }

    /// For a site that has the wanted content already.
    pub(super) fn add_up_to_date(&mut self, position: usize, snapshot: Snapshot) {
        let active = snapshot.head.active();
        let is_ours = active.is_some_and(|active| active.rollout.as_ref() == Some(&self.id));
        self.updated_earlier += usize::from(is_ours && snapshot.head.has_changed_steps());
        let result = match snapshot.agents {
            Agents::Ready(nodes) => SiteResult { nodes, ..SiteResult::new(position, SiteOutcome::Unchanged) },
            Agents::Blocked(cause) | Agents::Waiting(cause) => {
                SiteResult::new(position, SiteOutcome::PassedOver)
                    .because("not-ready", format!("it needs no change, but is not ready: {cause}"))
            }
        };
        self.results.push(SiteResult { generation: active.cloned(), ..result });
    }

    pub(super) fn add(
        &mut self,
        position: usize,
        site: &NamedSite,
        snapshot: Snapshot,
        need: Need,
        goal: Goal,
    ) {
        match (need, &snapshot.obstacle) {
            (Need::Nothing | Need::NothingButIsNotReady, _) => self.add_up_to_date(position, snapshot),
            (Need::Change, Some(obstacle)) => self.results.push(SiteResult::passed_over(position, obstacle)),
            (Need::Retry, Some(obstacle)) => {
                let cause = format!("it has failed on this change, and cannot be tried again: {obstacle}");
                self.results
                    .push(SiteResult::new(position, SiteOutcome::Failed).because(obstacle.code(), cause));
            }
            _ => {
                self.was_rolled_out_before |= need == Need::Change && snapshot.has_passed(&self.id);
                let active_at_start = snapshot.head.active().cloned();
                self.jobs.push(Job { position, site: site.clone(), need, active_at_start, goal });
            }
        }
    }

    /// Returns the jobs in the order of their turns.
    ///
    /// Sites that an earlier run has touched go first, so a change that has failed gets no further batch.
    /// Sites at which no step changes go last, as they could not test the change.
    pub fn take_jobs(&mut self) -> (Vec<Job>, Tally) {
        self.jobs.sort_by_cached_key(|job| (job.need, !job.changes_steps(), job.position));
        let tally = Tally {
            updated: if self.was_rolled_out_before { 0 } else { self.updated_earlier },
            retries: self.jobs.iter().filter(|job| job.need == Need::Retry).count(),
            failures: self.results.iter().filter(|result| result.outcome == SiteOutcome::Failed).count(),
        };
        (std::mem::take(&mut self.jobs), tally)
    }
}
