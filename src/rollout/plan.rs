//! What a rollout will do at each site. There is no I/O here.

use super::batches::Tally;
use super::job::{Goal, Job};
use super::result::{SiteOutcome, SiteResult};
use super::snapshot::{Need, Snapshot};
use crate::fleet::NamedSite;
use crate::push::Agents;

pub struct Rollout {
    /// It is stored with each new generation. The same command on the same files gives the same one.
    pub id: String,
    /// What it is about, in a sentence, if the command line does not say that.
    pub subject: Option<String>,
    /// Of the sites that get no turn.
    pub results: Vec<SiteResult>,
    jobs: Vec<Job>,
    /// How many of those sites an earlier run with this id has updated.
    updated_earlier: usize,
    /// A site has passed a generation with this id and has left it since. So that was an earlier rollout of the same files.
    is_repeat: bool,
}

impl Rollout {
    pub(super) fn new(id: String) -> Self {
        Self {
            id,
            subject: None,
            results: Vec::new(),
            jobs: Vec::new(),
            updated_earlier: 0,
            is_repeat: false,
        }
    }

    /// For a site that has the wanted content, and needs no turn.
    pub(super) fn add_settled(&mut self, position: usize, snapshot: Snapshot) {
        let active = snapshot.head.active();
        if active.is_some_and(|active| active.rollout.as_ref() == Some(&self.id)) {
            self.updated_earlier += 1;
        }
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
            (Need::Nothing | Need::NothingButIsNotReady, _) => self.add_settled(position, snapshot),
            (Need::Change | Need::Retry, Some(obstacle)) => {
                self.results.push(SiteResult::passed_over(position, obstacle))
            }
            _ => {
                self.is_repeat |= need == Need::Change && snapshot.has_passed(&self.id);
                let found = snapshot.head.active().cloned();
                self.jobs.push(Job { position, site: site.clone(), need, found, goal });
            }
        }
    }

    /// Returns the jobs in the order of their turns.
    ///
    /// Sites that an earlier run has touched go first. So a change that has failed stops there again, and breaks no other site.
    pub fn take_jobs(&mut self) -> (Vec<Job>, Tally) {
        self.jobs.sort_by_key(|job| (job.need == Need::Change, job.position));
        let tally = Tally {
            updated: if self.is_repeat { 0 } else { self.updated_earlier },
            failures: self.results.iter().filter(|result| result.outcome == SiteOutcome::Failed).count(),
        };
        (std::mem::take(&mut self.jobs), tally)
    }
}
