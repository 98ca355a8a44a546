//! Whether a generation has passed or failed, from how its steps stand. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::clock::Instant;
use crate::config;
use crate::graph::{Context, PeerStatus, Reason, ReasonKind, State, Trigger};
use crate::input::text;
use crate::site::health_record::{Failure, Trial};
use crate::site::{COMPANION_PREFIX, Generation};
use crate::steps::condition::MAX_MESSAGE_LENGTH;

/// These errors are permanent, and fail a trial at once. Any other may be local to this machine or temporary, and so fails it only at the timeout.
const PERMANENT_ERRORS: [&str; 12] = [
    "edit-unfit",
    "edit-unstable",
    "field-conflict",
    "health-failed",
    "job-failed",
    "jsonpath-unusable",
    "patch-not-folded",
    "progress-deadline",
    "release-failed",
    "version-removed",
    "wait-timed-out",
    "write-invalid",
];
/// The trial's time is stored this many times in one timeout, so a reboot loses at most that share of it.
const SAVES_PER_TIMEOUT: u32 = 10;

/// A step together with its companion.
pub struct StepHealth {
    /// This is the step's name or, once the step is satisfied, its companion's. `state` and `reason` belong to the named one.
    name: String,
    pub state: State,
    reason: Option<Reason>,
    /// Neither is being assessed or is writing, so `state` is up to date.
    is_settled: bool,
}

impl StepHealth {
    pub fn new(step: &str, own: PeerStatus, companion: Option<(PeerStatus, String)>) -> Self {
        let is_own_settled = own.is_settled;
        let (status, name) =
            companion.filter(|_| own.state == State::Satisfied).unwrap_or((own, step.into()));
        Self {
            name,
            state: status.state,
            reason: status.reason,
            is_settled: is_own_settled && status.is_settled,
        }
    }

    fn is_healthy(&self) -> bool {
        self.state == State::Satisfied && self.is_settled
    }

    /// A pending step is left out, as it may be waiting for a step that is not on trial.
    fn is_unfinished(&self) -> bool {
        !matches!(self.state, State::Pending | State::Satisfied)
    }

    fn has_permanent_error(&self) -> bool {
        // A missing `helm` also gives `release-failed`, with the kind `Rejected`. That error is local to one machine.
        let lacks_helm =
            |reason: &Reason| reason.code == "release-failed" && reason.kind == ReasonKind::Rejected;
        self.reason.as_ref().is_some_and(|reason| {
            reason.kind.blocks() && PERMANENT_ERRORS.contains(&reason.code) && !lacks_helm(reason)
        })
    }

    fn has_failing_request(&self) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.error.is_some())
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// There is nothing to write. Decide again at the given time, if there is one.
    Wait(Option<Instant>),
    /// The trial has lasted this many seconds.
    NoteTime(u64),
    /// These steps are healthy. With `has_passed`, so is the generation.
    Healthy {
        steps: BTreeSet<String>,
        has_passed: bool,
    },
    Failed(Failure),
}

/// A step seems to have failed. It must say so again after a fresh read.
#[derive(Clone, PartialEq)]
enum Confirmation {
    Due(String),
    Relisted(String),
}

#[derive(Clone)]
pub struct Judge {
    timeout: Duration,
    /// An agent that has just started waits this long, however little of the trial is left. Its pods may be starting too.
    min_own_time: Duration,
    /// The steps that ready needs.
    required: BTreeSet<String>,
    /// The trial's total time, including the stored time.
    elapsed: Duration,
    /// The time that this process has observed.
    own_time: Duration,
    /// The last assessment, if a step on trial was under way then. Only such time counts.
    counting_since: Option<Instant>,
    /// For each step whose requests fail: `own_time` when that began.
    failing_since: BTreeMap<String, Duration>,
    confirmation: Option<Confirmation>,
}

impl Judge {
    pub fn new(health: &config::Health, required: BTreeSet<String>) -> Self {
        Self {
            timeout: health.timeout.0,
            min_own_time: health.grace.0.min(health.timeout.0),
            required,
            elapsed: Duration::ZERO,
            own_time: Duration::ZERO,
            counting_since: None,
            failing_since: BTreeMap::new(),
            confirmation: None,
        }
    }

    /// These steps must be healthy for the generation to pass. It is `None` once the generation has passed.
    fn deciding_steps<'a>(&'a self, generation: &'a Generation) -> Option<&'a BTreeSet<String>> {
        let on_trial = generation.health.trial.as_ref().map(|trial| &trial.steps);
        on_trial.or((!generation.was_ready).then_some(&self.required))
    }

    /// The steps whose health [`Self::decide`] needs.
    pub fn awaited_steps(&self, generation: &Generation) -> BTreeSet<String> {
        self.deciding_steps(generation)
            .into_iter()
            .flatten()
            .chain(&generation.health.unproven)
            .cloned()
            .collect()
    }

    pub fn step_to_confirm(&self) -> Option<String> {
        if let Some(Confirmation::Due(step)) = &self.confirmation { Some(step.clone()) } else { None }
    }

    pub fn note_relisted(&mut self, step: String) {
        self.confirmation = Some(Confirmation::Relisted(step));
    }

    pub fn forget_confirmation(&mut self) {
        self.confirmation = None;
    }

    pub fn decide(
        &mut self,
        generation: &Generation,
        steps: &BTreeMap<String, StepHealth>,
        context: &Context,
    ) -> Verdict {
        let is_healthy = |step: &String| steps.get(step).is_some_and(StepHealth::is_healthy);
        let has_passed =
            self.deciding_steps(generation).is_some_and(|deciding| deciding.iter().all(is_healthy));
        let proven =
            BTreeSet::from_iter(generation.health.unproven.iter().filter(|step| is_healthy(step)).cloned());
        // Steps that turn healthy together share one write.
        let all_have_reported = steps.values().all(|step| step.is_settled || step.reason.is_some());
        if has_passed || (generation.health.trial.is_none() && !proven.is_empty() && all_have_reported) {
            return Verdict::Healthy { steps: proven, has_passed };
        }
        match generation.health.trial.as_ref().filter(|_| generation.is_on_trial()) {
            Some(trial) => self.decide_on_trial(trial, steps, context),
            None => Verdict::Wait(None),
        }
    }

    fn decide_on_trial(
        &mut self,
        trial: &Trial,
        steps: &BTreeMap<String, StepHealth>,
        context: &Context,
    ) -> Verdict {
        let on_trial =
            steps.iter().filter(|(step, health)| trial.steps.contains(*step) && health.is_unfinished());
        let unfinished = Vec::from_iter(on_trial);
        self.count_time(trial, &unfinished, context);
        let failing =
            Vec::from_iter(unfinished.iter().filter(|(step, health)| self.fails_trial(step, health)));
        let is_relisted = |step: &String| self.confirmation == Some(Confirmation::Relisted(step.clone()));
        match (failing.iter().find(|(step, _)| is_relisted(step)), failing.first()) {
            (Some((_, health)), _) if health.is_settled => {
                let cause = health.reason.as_ref().map(Reason::text).unwrap_or_default();
                return Verdict::Failed(Failure {
                    step: health.name.clone(),
                    cause: text::clip(&cause, MAX_MESSAGE_LENGTH),
                });
            }
            (Some(_), _) => return Verdict::Wait(None),
            (None, Some((step, _))) => {
                self.confirmation = Some(Confirmation::Due((*step).clone()));
                return Verdict::Wait(Some(context.now));
            }
            (None, None) => self.confirmation = None,
        }
        if unfinished.is_empty() {
            return Verdict::Wait(None);
        }
        let interval = (self.timeout / SAVES_PER_TIMEOUT).max(Duration::from_secs(1));
        let stored = Duration::from_secs(trial.seconds);
        let next_save = (stored < self.timeout).then(|| (stored + interval).saturating_sub(self.elapsed));
        if next_save == Some(Duration::ZERO) {
            return Verdict::NoteTime(self.elapsed.as_secs());
        }
        let next =
            next_save.into_iter().chain([self.time_left(), interval]).filter(|span| !span.is_zero()).min();
        Verdict::Wait(next.map(|span| context.now + span))
    }

    fn count_time(&mut self, trial: &Trial, unfinished: &[(&String, &StepHealth)], context: &Context) {
        // The step has just started, as after an outage of the API. So the time since the last assessment does not count.
        if context.trigger == Trigger::Start {
            self.counting_since = None;
            self.confirmation = None;
        }
        let since_last_assessment = self.counting_since.map_or(Duration::ZERO, |since| context.now - since);
        self.counting_since = (!unfinished.is_empty()).then_some(context.now);
        self.own_time += since_last_assessment;
        self.elapsed =
            (self.elapsed + since_last_assessment).max(Duration::from_secs(trial.seconds).min(self.timeout));
        let earlier = std::mem::take(&mut self.failing_since);
        for (step, _) in unfinished.iter().filter(|(_, health)| health.has_failing_request()) {
            self.failing_since.insert((*step).clone(), earlier.get(*step).copied().unwrap_or(self.own_time));
        }
    }

    fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.elapsed).max(self.min_own_time.saturating_sub(self.own_time))
    }

    fn fails_trial(&self, step: &str, health: &StepHealth) -> bool {
        match self.failing_since.get(step) {
            _ if health.has_permanent_error() => true,
            // A companion's read error does not show that its objects are unhealthy.
            Some(_) if health.name.starts_with(COMPANION_PREFIX) => false,
            // A failed request counts only if requests have failed for a whole timeout, as when a policy denies a write.
            Some(since) => self.own_time >= *since + self.timeout,
            // Settling takes a limited time. The pods then pass, or show why they fail.
            None => {
                health.reason.as_ref().is_some_and(|reason| reason.code != "settling")
                    && self.time_left().is_zero()
            }
        }
    }
}
