//! What the runner tells a step about one assessment.

use std::time::SystemTime;

use super::progress::StepStatus;
use super::reason::Reason;
use crate::clock::{self, Instant};

/// Why a step is assessed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    /// Its dependencies have come to hold.
    Start,
    /// It held, and something that it read has changed.
    Recheck,
    /// It did not hold.
    Retry,
    /// Its changes have just been tried.
    Written,
}

#[derive(Clone)]
pub struct Context {
    pub trigger: Trigger,
    /// For `assess` it is the end of the observation. A wait that starts with what was read must start here.
    pub now: Instant,
    /// When the observation began, by both clocks. Only what had passed by then is sure to have passed before each read.
    pub began: Instant,
    pub wall_time: SystemTime,
    /// The step has held before, on this cluster and Node.
    pub has_held: bool,
    /// This is the assessment that [`Assessment::recheck_before_ready`] asked for.
    pub is_before_ready: bool,
    /// The process goes on after ready, unlike `run --once` and `plan`.
    pub is_service: bool,
    /// A person will read the changes, so details that take time to find are worth finding.
    pub shows_changes: bool,
    /// Diffs may show the values of Secrets.
    pub shows_secrets: bool,
    /// A watch that is forbidden fails the read. Otherwise the store is polled.
    pub needs_watches: bool,
    /// For the graph's reporter: the step that keeps the goal from holding.
    pub holdup: Option<StepStatus>,
    /// For the reporter too: the names of all needed steps that wait or are blocked.
    pub unmet_steps: Vec<String>,
    /// What the loader last reported under this step's name.
    pub loader_reason: Option<Reason>,
}

impl Context {
    pub fn new(trigger: Trigger) -> Self {
        Self {
            trigger,
            now: clock::now(),
            began: clock::now(),
            wall_time: clock::wall(),
            has_held: false,
            is_before_ready: false,
            is_service: false,
            shows_changes: false,
            shows_secrets: false,
            needs_watches: false,
            holdup: None,
            unmet_steps: Vec::new(),
            loader_reason: None,
        }
    }

    pub fn unix_seconds(&self) -> u64 {
        self.wall_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    /// The same, for an observation that begins now.
    pub(super) fn renewed(&self) -> Self {
        Self { now: clock::now(), began: clock::now(), wall_time: clock::wall(), ..self.clone() }
    }
}
