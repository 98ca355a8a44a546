//! Turns the graph's states into log entries: transitions, not attempts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::journal::{self, Fields, Kind};
use crate::api::retry::{Backoff, Policy};
use crate::change::{Change, GENERATION_FAILED, Write};
use crate::clock::{self, Instant};
use crate::graph::{Progress, State, StepStatus};
use crate::scheduling::report::SiteReport;

/// A reason that keeps changing is logged at most this often.
const MIN_REWORD_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_REMINDER: Duration = Duration::from_secs(60);
const LATER_REMINDERS: Policy = Policy::new(FIRST_REMINDER, 2.0, Duration::from_secs(1800));
const WARNING_INTERVAL: Duration = Duration::from_hours(24);

/// The last entry about a step.
struct LastEntry {
    state: State,
    reason: String,
    at: Instant,
    /// It began when the step entered the state.
    reminders: Backoff,
}

#[derive(Default)]
pub struct Log {
    said: BTreeMap<String, LastEntry>,
    ready: bool,
    warned: Option<(String, Instant)>,
    /// What was last said of being outdated.
    outdated: Option<SiteReport>,
}

impl Log {
    pub fn progress(&mut self, progress: &Progress) {
        let fields = Fields { node: progress.node.as_deref().unwrap_or_default(), ..Fields::default() };
        self.warned.take_if(|(said, at)| {
            progress.warning.as_ref() != Some(said) || clock::since(*at) >= WARNING_INTERVAL
        });
        if let (Some(warning), None) = (&progress.warning, &self.warned) {
            let message = format!("warning: {warning}");
            journal::record(Kind::CredentialsExpiring, Fields { reason: warning, ..fields }, &message);
            self.warned = Some((warning.clone(), clock::now()));
        }
        if let Some(site) = progress.site.as_ref().filter(|&site| self.outdated.as_ref() != Some(site)) {
            self.outdated = site.is_outdated().then(|| site.clone());
            if site.is_outdated() {
                let reason = &format!("the agent runs {site}");
                journal::record(Kind::Outdated, Fields { reason, ..fields }, &format!("warning: {reason}"));
            }
        }
        // Losing ready is told once there is a reason to give.
        let troubled =
            |step: &StepStatus| !step.optional && matches!(step.state, State::Waiting | State::Blocked);
        if self.ready && progress.ready.is_none() && progress.steps.iter().any(troubled) {
            self.ready = false;
            let reason = progress.headline();
            let message = format!("no longer ready: {reason}");
            journal::record(Kind::NoLongerReady, Fields { reason: &reason, ..fields }, &message);
        }
        for step in &progress.steps {
            let is_goal = step.state == State::Satisfied && progress.ready.as_ref() == Some(&step.reason);
            let Some((kind, message)) = self.news(step, clock::now()) else { continue };
            let kind = if is_goal { Kind::Ready } else { kind };
            self.ready |= is_goal;
            journal::record(kind, Fields { step: &step.name, reason: &step.reason, ..fields }, &message);
        }
    }

    fn news(&mut self, step: &StepStatus, now: Instant) -> Option<(Kind, String)> {
        let StepStatus { name, state, reason, .. } = step;
        let (kind, prefix) = match state {
            State::Waiting => (Kind::Waiting, "waiting: "),
            State::Blocked => (Kind::Blocked, "blocked: "),
            State::Satisfied => (Kind::Satisfied, ""),
            State::Pending | State::Changing => {
                // After a loss of ready, each step tells again that it holds.
                if !self.ready {
                    self.said.remove(name);
                }
                return None;
            }
        };
        let message = format!("{name}: {prefix}{reason}");
        let Some(said) = self.said.get_mut(name).filter(|said| said.state == *state) else {
            let reminders = Backoff::new(LATER_REMINDERS, now);
            let said = LastEntry { state: *state, reason: reason.clone(), at: now, reminders };
            self.said.insert(name.clone(), said);
            return Some((kind, message));
        };
        let waited = now - said.reminders.since;
        if *state != State::Satisfied && waited >= FIRST_REMINDER && now >= said.reminders.until {
            said.reminders.pause(now);
            let waited = humantime::format_duration(Duration::from_secs(waited.as_secs()));
            let message = format!("{name}: still {} after {waited}: {reason}", state.word());
            return Some((Kind::StillWaiting, message));
        }
        if said.reason == *reason || now - said.at < MIN_REWORD_INTERVAL {
            return None;
        }
        said.reason.clone_from(reason);
        said.at = now;
        Some((kind, message))
    }
}

pub fn describe(step: &str, change: &Change) -> String {
    format!("{step}: {}: {}", change.object, change.summary)
}

pub fn changed(step: &str, change: &Change, own_node: &str) {
    let node = change.node_name().unwrap_or(own_node);
    let kind = match change.write {
        _ if change.reason == GENERATION_FAILED => Kind::GenerationFailed,
        Write::Store { .. } if change.is_alarming => Kind::WentBack,
        _ => Kind::Changed,
    };
    journal::record(kind, Fields { step, node, reason: &change.summary }, &describe(step, change));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_with_entries(state: State) -> Vec<u64> {
        let step = StepStatus { state, reason: "b".into(), ..StepStatus::pending("a", false) };
        let (mut log, start) = (Log::default(), clock::now());
        (0..6000).filter(|&second| log.news(&step, start + Duration::from_secs(second)).is_some()).collect()
    }

    #[test]
    fn a_long_wait_is_repeated_ever_more_rarely() {
        assert_eq!(seconds_with_entries(State::Waiting), [0, 60, 120, 240, 480, 960, 1920, 3720, 5520]);
    }

    #[test]
    fn a_satisfied_step_is_logged_once() {
        assert_eq!(seconds_with_entries(State::Satisfied), [0]);
    }
}
