//! The trial of a generation: which steps are on trial, and how the head notes the result. There is no I/O here.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::head::{Generation, Head, Offer, OfferedStep};
use super::health_record::{Failure, HealthRecord, Trial};
use crate::scheduling::node::Node;
use crate::scheduling::report::{FailedGeneration, TrialState};

/// This keeps the head small. Steps past it are not on trial, but ready still needs them.
const MAX_STEPS: usize = 1000;

/// The steps that any agent reports as unhealthy. Only the agents on the highest reported generation count.
pub fn reported_unhealthy(nodes: &[Rc<Node>]) -> BTreeSet<String> {
    let reports = nodes.iter().filter_map(|node| node.site.as_ref());
    let latest = reports.clone().map(|report| report.generation).max();
    reports
        .filter(|report| Some(report.generation) == latest)
        .flat_map(|report| report.unhealthy.clone())
        .collect()
}

impl Generation {
    pub fn is_on_trial(&self) -> bool {
        self.health.trial.is_some() && self.health.failure.is_none()
    }

    /// It is `None` if the generation has passed its trial, or has had none.
    pub fn trial_state(&self) -> Option<TrialState> {
        self.failure().map(|_| TrialState::Failed).or(self.is_on_trial().then_some(TrialState::Running))
    }

    /// It is `None` if the generation has not failed, or has become healthy since.
    pub fn failure(&self) -> Option<FailedGeneration> {
        self.health.failure.as_ref().filter(|_| !self.was_ready).map(|failure| self.failed_with(failure))
    }

    pub fn failed_with(&self, Failure { step, cause }: &Failure) -> FailedGeneration {
        let version = self.version.as_ref().map(ToString::to_string);
        FailedGeneration { generation: self.number, version, step: step.clone(), cause: cause.clone() }
    }

    /// Whether the step may prune. Prune waits because old pods may still use the dropped objects.
    /// A rollback does not wait, as what the failed generation added may be the cause.
    pub fn allows_prune(&self, step: &str) -> bool {
        let HealthRecord { trial, unproven, rollback, .. } = &self.health;
        trial.is_none() && (!unproven.contains(step) || rollback.is_some())
    }
}

impl Head {
    /// The steps that agents report as unhealthy. Just after a rollback, the reports may still be about the generation that failed.
    /// What that one broke does not count, or a second try of it would have no trial and no rollback.
    pub fn unhealthy_by_reports(&self, nodes: &[Rc<Node>]) -> BTreeSet<String> {
        let mut steps = reported_unhealthy(nodes);
        let reported =
            nodes.iter().filter_map(|node| node.site.as_ref()).map(|report| report.generation).max();
        if let Some((active, earlier)) = self.generations.split_last()
            && earlier.iter().any(|kept| Some(kept.number) == reported && kept.failure().is_some())
        {
            steps.retain(|step| active.health.unhealthy_before.contains(step));
        }
        steps
    }

    pub fn last_healthy(&self) -> Option<&Generation> {
        self.generations.iter().rfind(|kept| kept.was_ready)
    }

    /// The last healthy generation, if the active one is on trial or has failed its trial.
    pub fn healthy_before_trial(&self) -> Option<&Generation> {
        self.last_healthy().filter(|_| self.active().is_some_and(|active| active.health.trial.is_some()))
    }

    /// Whether a step of the active generation differs from the healthy generation before it.
    pub fn has_changed_steps(&self) -> bool {
        let mut latest_first = self.generations.iter().rev();
        let active = latest_first.next().map(|active| &active.health.step_digests);
        active != latest_first.find(|kept| kept.was_ready).map(|healthy| &healthy.health.step_digests)
    }

    /// The record for a generation that is about to replace the active one. `reported_unhealthy` is from [`Self::unhealthy_by_reports`].
    pub fn health_record_for(&self, offer: &Offer, reported_unhealthy: &BTreeSet<String>) -> HealthRecord {
        let step_digests = offer.steps.values().take(MAX_STEPS).map(|step| step.digest.clone()).collect();
        if !offer.checks_health {
            return HealthRecord { step_digests, ..HealthRecord::default() };
        }
        // With no active generation, every step counts as changed. Its prune must wait too, as an older inventory may exist.
        let replaced = self.active().map(|active| active.health.clone()).unwrap_or_default();
        let steps_where = |is_picked: &dyn Fn(&String, &OfferedStep) -> bool| -> BTreeSet<String> {
            let steps = offer.steps.iter().take(MAX_STEPS);
            steps.filter(|(name, step)| is_picked(name, step)).map(|(name, _)| name.clone()).collect()
        };
        // A step that has not been healthy since we last changed it counts only if it was unhealthy before that change too.
        let unhealthy_before = steps_where(&|name, _| {
            reported_unhealthy.contains(name)
                && (!replaced.unproven.contains(name) || replaced.unhealthy_before.contains(name))
        });
        let unproven = steps_where(&|name, step| {
            !replaced.step_digests.contains(&step.digest) || replaced.unproven.contains(name)
        });
        let on_trial = self.last_healthy().map(|healthy| {
            steps_where(&|name, step| {
                !healthy.health.step_digests.contains(&step.digest)
                    && !step.is_optional
                    && !unhealthy_before.contains(name)
            })
        });
        let trial = on_trial.filter(|steps| !steps.is_empty()).map(|steps| Trial { steps, seconds: 0 });
        HealthRecord { step_digests, unproven, unhealthy_before, trial, ..HealthRecord::default() }
    }

    /// These steps of the active generation are healthy. With `has_passed`, so is the generation.
    pub fn note_healthy(&mut self, steps: &BTreeSet<String>, has_passed: bool) {
        let Some(active) = self.generations.last_mut() else { return };
        active.health.unproven.retain(|step| !steps.contains(step));
        if has_passed {
            active.was_ready = true;
            active.health.trial = None;
            self.failed.remove(&active.digest);
        }
    }

    pub fn note_trial_time(&mut self, seconds: u64) {
        if let Some(trial) = self.generations.last_mut().and_then(|active| active.health.trial.as_mut()) {
            trial.seconds = trial.seconds.max(seconds);
        }
    }

    /// The active generation has failed. From now on only `push` tries its files again.
    pub fn note_failure(&mut self, failure: &Failure) {
        let healthy = self.last_healthy().map(|healthy| healthy.digest.clone()).unwrap_or_default();
        let Some(active) = self.generations.last_mut() else { return };
        active.health.failure = Some(failure.clone());
        self.failed.insert(active.digest.clone(), healthy);
        self.failed.retain(|digest, _| self.seen.contains(digest));
    }
}

#[cfg(test)]
mod tests;
