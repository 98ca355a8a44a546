//! The graph's state as others see it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::reason::Reason;
use crate::change::Change;
use crate::clock;
use crate::input::text;
use crate::scheduling::report::SiteReport;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// A dependency does not hold yet.
    #[default]
    Pending,
    Changing,
    Waiting,
    Blocked,
    Satisfied,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Pending, Self::Changing, Self::Waiting, Self::Blocked, Self::Satisfied];

    pub fn word(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Changing => "changing",
            Self::Waiting => "waiting",
            Self::Blocked => "blocked",
            Self::Satisfied => "satisfied",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct StepStatus {
    pub name: String,
    pub state: State,
    /// One line. For a blocked step it ends with the remedy.
    pub reason: String,
    /// The parts of that line, while the step waits or is blocked.
    pub detail: Option<Reason>,
    /// When the step entered this state.
    pub since: SystemTime,
    pub optional: bool,
    /// How many of its objects have drifted.
    pub drifted: usize,
    pub unhealthy: usize,
}

impl StepStatus {
    pub fn pending(name: &str, optional: bool) -> Self {
        Self {
            name: name.into(),
            state: State::Pending,
            reason: String::new(),
            detail: None,
            since: clock::wall(),
            optional,
            drifted: 0,
            unhealthy: 0,
        }
    }

    /// The part of its reason that a diagnosis gave, if any.
    pub fn root_cause(&self) -> &str {
        self.detail.as_ref().map_or("", |reason| &reason.root_cause)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub node: Option<String>,
    /// What the goal says, while it is satisfied.
    pub ready: Option<String>,
    pub steps: Vec<StepStatus>,
    /// When the client certificate ends.
    pub credentials_expire: Option<SystemTime>,
    /// Set from 30 days before that.
    pub warning: Option<String>,
    /// The generation that the agent runs.
    pub site: Option<SiteReport>,
}

impl Progress {
    /// One line: the verdict, the first step that is under way, and how many more are. Blocked steps come first.
    pub fn headline(&self) -> String {
        let rank = |step: &StepStatus| {
            let by_state = [State::Blocked, State::Waiting, State::Changing]
                .iter()
                .position(|&state| state == step.state);
            Some((step.optional, by_state?))
        };
        let active = self.steps.iter().filter(|step| rank(step).is_some());
        let first = active.clone().min_by_key(|step| rank(step)).map(|step| {
            let optional = if step.optional { " (optional)" } else { "" };
            format!("{}{optional} {}: {}", step.name, step.state.word(), step.reason)
        });
        let rest = (active.count().checked_sub(1).filter(|&count| count > 0))
            .map(|count| format!("and {}", text::count(count, "more step")));
        let line = text::join(
            self.ready.iter().map(|what| format!("ready: {what}")).chain(first).chain(rest),
            " | ",
        );
        let line = if line.is_empty() { "checking".into() } else { line };
        let site = self.site.iter().filter(|site| site.is_outdated() || site.failed.is_some());
        let site = site.map(|site| format!("runs {site}"));
        let warning = self.warning.iter().map(|warning| format!("warning: {warning}"));
        text::join([line].into_iter().chain(site).chain(warning), " | ")
    }
}

/// Whoever reports on a run.
pub trait Observer {
    /// Called from the runner's own loop on every turn, whether or not anything changed.
    fn progress(&mut self, progress: &Progress);

    /// A change was made and read back.
    fn changed(&mut self, step: &str, change: &Change);

    /// That change had been made before, and someone had undone it.
    fn repaired(&mut self, _step: &str) {}

    /// The longest that the runner may go without calling `progress`.
    fn report_interval(&self) -> Duration;
}
