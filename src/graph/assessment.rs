//! What a step concludes from its observation. A plan and a run get the same assessment.

use std::fmt;

use super::reason::Reason;
use crate::change::Change;
use crate::clock::Instant;
use crate::input::{Withheld, text};
use crate::site::LoaderRequest;

/// Where a step stands once its changes, the deferred ones included, have been made.
#[derive(Default)]
pub enum AssessedState {
    /// The text says what holds. The step is assessed again when something that it read changes.
    Holds(String),
    /// It holds, and is not assessed again for this cluster and Node. Call `Reader::checkpoint` before the
    /// reads on which this rests.
    Done(String),
    /// It waits, or is blocked.
    Unmet(Reason),
    /// It cannot tell yet. A plan makes the changes visible to the step, and assesses it again.
    #[default]
    Changing,
}

/// An object that differs from what the step wants, and that a run leaves as it is.
pub struct Note {
    pub object: String,
    /// What applying it would change.
    pub diff: Vec<String>,
    pub warning: String,
    /// Someone else changed it. Otherwise our change to it is held up.
    pub is_drift: bool,
}

#[derive(Default)]
pub struct Assessment {
    /// A run tries each of these, whether or not the others succeed, and then assesses the step again.
    pub changes: Vec<Change>,
    /// Changes that cannot be made yet. A plan shows them, and a run waits for the reason in `delay`.
    pub deferred: Vec<Change>,
    /// Why a run must wait before `state` is reached. A plan ignores this: it writes nothing, never waits, and may
    /// lack the service's rights.
    pub delay: Option<Reason>,
    pub notes: Vec<Note>,
    /// How many of the objects that it checks are not healthy.
    pub unhealthy: usize,
    pub state: AssessedState,
    /// The step is assessed again at this time, even if nothing that it read has changed.
    pub recheck_at: Option<Instant>,
    /// It is assessed once more before the goal counts, as other steps may change something that it cannot watch.
    pub recheck_before_ready: bool,
    /// The original messages behind its texts, for `plan --show-secrets`.
    pub withheld: Vec<Withheld>,
    /// What it needs from the loader. A run asks for that only once there are no `changes`.
    pub request: Option<LoaderRequest>,
}

/// What a run does next.
pub(super) enum Decision {
    Holds(String),
    Done(String),
    Write(Vec<Change>),
    Unmet(Reason),
}

impl Assessment {
    pub fn holds(what: impl Into<String>) -> Self {
        Self { state: AssessedState::Holds(what.into()), ..Self::default() }
    }

    pub fn done(what: String) -> Self {
        Self { state: AssessedState::Done(what), ..Self::default() }
    }

    /// With no change at all, the step is assessed again at once.
    pub fn changing(changes: impl IntoIterator<Item = Change>) -> Self {
        Self::default().with_changes(changes)
    }

    pub fn with_changes(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.changes.extend(changes);
        self
    }

    pub fn with_recheck(mut self, at: impl Into<Option<Instant>>) -> Self {
        self.recheck_by(at.into());
        self
    }

    pub fn with_delay(mut self, reason: Reason, deferred: impl IntoIterator<Item = Change>) -> Self {
        self.defer(reason, deferred);
        self
    }

    /// With a reason, all its changes wait until that has ended.
    pub fn delayed_by(mut self, reason: Option<Reason>) -> Self {
        match reason.filter(|_| !self.changes.is_empty()) {
            Some(reason) => {
                let changes = std::mem::take(&mut self.changes);
                self.with_delay(reason, changes)
            }
            None => self,
        }
    }

    pub fn recheck_by(&mut self, at: Option<Instant>) {
        self.recheck_at = self.recheck_at.into_iter().chain(at).min();
    }

    /// Of several delays, the gravest is kept.
    pub fn defer(&mut self, reason: Reason, changes: impl IntoIterator<Item = Change>) {
        let reason = self.absorb(reason);
        self.delay = Some(reason.or_graver(self.delay.take()));
        self.deferred.extend(changes);
    }

    /// The step does not hold. Of several reasons, the gravest is kept.
    pub fn fail(&mut self, reason: Reason) {
        let reason = self.absorb(reason);
        let earlier = match std::mem::take(&mut self.state) {
            AssessedState::Unmet(earlier) => Some(earlier),
            _ => None,
        };
        self.state = AssessedState::Unmet(reason.or_graver(earlier));
    }

    /// The same, with a note on the object whose change is held up.
    pub fn hold_up(&mut self, object: String, diff: Vec<String>, reason: Reason) {
        self.notes.push(Note { object, diff, warning: reason.text(), is_drift: false });
        self.fail(reason);
    }

    /// Gives it this state, unless it is known not to hold.
    pub fn or_holds(mut self, what: String) -> Self {
        if !self.is_unmet() {
            self.state = AssessedState::Holds(what);
        }
        self
    }

    /// Whether there is nothing to do, and nothing to wait for.
    pub fn is_settled(&self) -> bool {
        self.changes.is_empty() && self.delay.is_none() && !self.is_unmet()
    }

    pub fn is_unmet(&self) -> bool {
        matches!(self.state, AssessedState::Unmet(_))
    }

    /// Adds another assessment, apart from what that says holds.
    pub fn absorb_all(&mut self, other: Self) {
        self.changes.extend(other.changes);
        self.deferred.extend(other.deferred);
        self.notes.extend(other.notes);
        self.withheld.extend(other.withheld);
        self.recheck_by(other.recheck_at);
        other.delay.into_iter().for_each(|reason| self.defer(reason, None));
        if let AssessedState::Unmet(reason) = other.state {
            self.fail(reason);
        }
    }

    /// Takes over the parts of a reason that count even if a graver one is shown.
    fn absorb(&mut self, mut reason: Reason) -> Reason {
        self.recheck_by(reason.recheck_at.take());
        self.withheld.extend(reason.withheld.clone());
        reason
    }

    pub(super) fn into_decision(self) -> Decision {
        match (self.state, self.delay) {
            _ if !self.changes.is_empty() => Decision::Write(self.changes),
            (AssessedState::Unmet(reason), delay) => Decision::Unmet(reason.or_graver(delay)),
            (_, Some(delay)) => Decision::Unmet(delay),
            (AssessedState::Holds(what), None) => Decision::Holds(what),
            (AssessedState::Done(what), None) => Decision::Done(what),
            (AssessedState::Changing, None) => Decision::Write(Vec::new()),
        }
    }
}

impl From<Reason> for Assessment {
    fn from(reason: Reason) -> Self {
        let mut assessment = Self::default();
        assessment.fail(reason);
        assessment
    }
}

/// For the debug log. It has no diff, as that can hold values.
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holds(what) => write!(f, "holds: {what}"),
            Self::Done(what) => write!(f, "is done: {what}"),
            Self::Write(changes) => {
                write!(f, "writes {}", text::some_of(changes.iter().map(|change| &change.object), ", "))
            }
            Self::Unmet(reason) => write!(f, "does not hold ({}): {}", reason.code, reason.text()),
        }
    }
}
