//! A step's life, as a pure state machine. The runner brings the events and carries out the effects.
//!
//! ```text
//! Pending --Start--> Deciding --it is done--> Done
//!                    ^  ^   \--it has changes--> Writing --all were tried--+
//!                    |  |    \                      |                      |
//!                    |  |  it holds, or says why not | none got through     |
//!                    |  |      v                    |                      |
//!                    |  +Wake-- Idle <--------------+                      |
//!                    +-----------------------------------------------------+
//! ```
//!
//! `DependencyLost` leads back to `Pending` from every phase but `Done`, and `Restart` from all.

use std::collections::VecDeque;
use std::time::Duration;

use super::context::Trigger;
use super::reason::{Kind, Reason};
use super::step::Decision;
use crate::api::Error;
use crate::api::retry::{Backoff, Pace, SLOW};
use crate::change::Change;
use crate::clock::Instant;

/// A step that has been failing or writing for this long counts against the node.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub enum Phase {
    /// A dependency does not hold.
    #[default]
    Pending,
    Deciding(Finding),
    /// One change is under way, and the rest are in the batch.
    Writing(Finding, Batch),
    /// Nothing happens until `Wake`.
    Idle(Finding),
    /// It held once, and is not asked again.
    Done(String),
}

/// What is known of the step. It stays on show while the step works on a new answer.
#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    Unknown,
    Holds(String),
    Changing {
        objects: Vec<String>,
        since: Instant,
    },
    /// We could not tell, or could not write. That may well pass.
    Failing(Reason, Backoff),
    Unmet(Reason),
}

/// The changes of one decision.
pub struct Batch {
    left: VecDeque<Change>,
    /// The gravest reason so far for which one was not made.
    setback: Option<Reason>,
    /// One was made, or turned out to rest on an old read. Deciding again may then give another answer.
    advanced: bool,
}

pub enum Event {
    /// All dependencies hold.
    Start,
    DependencyLost,
    /// The cluster or the Node is no longer the one that the step knew.
    Restart,
    /// Something that the step read has changed, or its time has come.
    Wake,
    /// A read has failed, and the decision goes on without it.
    ReadFailed(Reason),
    Decided(Result<Decision, Reason>),
    Written(Result<(), Reason>),
}

pub enum Effect {
    Decide(Trigger),
    Write(Box<Change>),
    /// Wake the step when something that it read changes, or at this time.
    Watch(Option<Instant>),
    /// Wake the step after this pause, with jitter, and not before that time. A busy cluster must not
    /// hurry a retry, so changes do not wake it.
    Retry(Duration, Option<Instant>),
    /// Drop the decision under way and the watches. A write is seen through, so that it is counted.
    Stop,
    Exit(Error),
}

type Next = (Phase, Option<Effect>);

impl Phase {
    pub fn next(self, event: Event, now: Instant, pace: Pace) -> Next {
        match (self, event) {
            (Self::Done(what), Event::DependencyLost) => (Self::Done(what), None),
            (_, Event::DependencyLost | Event::Restart) => (Self::Pending, Some(Effect::Stop)),

            (Self::Pending, Event::Start) => decide(Finding::Unknown, Trigger::Start),
            (Self::Idle(finding @ Finding::Holds(_)), Event::Wake) => decide(finding, Trigger::Recheck),
            (Self::Idle(finding), Event::Wake) => decide(finding, Trigger::Retry),

            (Self::Deciding(finding), Event::ReadFailed(reason)) => {
                (Self::Deciding(finding.failing(reason, now)), None)
            }
            (Self::Deciding(finding), Event::Decided(decision)) => match decision {
                Ok(Decision::Holds(what)) => (Self::Idle(Finding::Holds(what)), Some(Effect::Watch(None))),
                Ok(Decision::Done(what)) => (Self::Done(what), Some(Effect::Stop)),
                Ok(Decision::Changes(changes)) => start_writing(finding, changes, now, pace),
                Err(reason) => rest(finding, reason, now, pace),
            },

            (Self::Writing(finding, batch), Event::Written(result)) => {
                written(finding, batch, result, now, pace)
            }

            // Such as the end of a write that was under way when a dependency was lost.
            (phase, _) => (phase, None),
        }
    }

    pub fn finding(&self) -> Option<&Finding> {
        match self {
            Self::Deciding(finding) | Self::Writing(finding, _) | Self::Idle(finding) => Some(finding),
            Self::Pending | Self::Done(_) => None,
        }
    }

    /// From when on the step counts against the node, if nothing changes. `now` stands for at once.
    pub fn counts_from(&self, now: Instant) -> Option<Instant> {
        match self.finding()? {
            Finding::Unknown | Finding::Holds(_) => None,
            Finding::Changing { since, .. } | Finding::Failing(_, Backoff { since, .. }) => {
                Some(*since + GRACE)
            }
            Finding::Unmet(reason) => (reason.kind() != Kind::Settling).then_some(now),
        }
    }
}

impl Finding {
    fn changing<'a>(changes: impl IntoIterator<Item = &'a Change>, since: Instant) -> Self {
        Self::Changing {
            objects: changes.into_iter().map(|change| change.object.to_string()).collect(),
            since,
        }
    }

    /// The failures so far. Time spent writing counts, as the step did not hold then either.
    fn backoff(&self, now: Instant) -> Backoff {
        match self {
            Self::Failing(_, backoff) => *backoff,
            Self::Changing { since, .. } => Backoff::new(*since),
            Self::Unknown | Self::Holds(_) | Self::Unmet(_) => Backoff::new(now),
        }
    }

    /// Shows a failure while the work goes on. A block says more, and stays.
    fn failing(self, reason: Reason, now: Instant) -> Self {
        match self {
            Self::Unmet(block) if block.kind().blocks() => Self::Unmet(block),
            finding => Self::Failing(reason, finding.backoff(now)),
        }
    }
}

fn decide(finding: Finding, trigger: Trigger) -> Next {
    (Phase::Deciding(finding), Some(Effect::Decide(trigger)))
}

/// A wait or a block stays on show during the writes, as they may well end in the same one.
fn start_writing(finding: Finding, changes: Vec<Change>, now: Instant, pace: Pace) -> Next {
    let finding = match finding {
        Finding::Unknown | Finding::Holds(_) => Finding::changing(&changes, now),
        other => other,
    };
    write_next(finding, Batch { left: changes.into(), setback: None, advanced: false }, now, pace)
}

fn written(
    mut finding: Finding,
    mut batch: Batch,
    result: Result<(), Reason>,
    now: Instant,
    pace: Pace,
) -> Next {
    match result {
        Ok(()) => {
            batch.advanced = true;
            // A failure from before this batch is over, and the rest of the batch may take long.
            if let (Finding::Failing(_, backoff), None, false) =
                (&finding, &batch.setback, batch.left.is_empty())
            {
                finding = Finding::changing(&batch.left, backoff.since);
            }
        }
        Err(reason) => {
            // The first failure is shown at once, however many changes are left.
            let is_gravest = batch.setback.as_ref().is_none_or(|earlier| reason.kind() > earlier.kind());
            if is_gravest && reason.error().is_some() {
                finding = finding.failing(reason.clone(), now);
            }
            if is_gravest {
                batch.setback = Some(reason);
            }
        }
    }
    write_next(finding, batch, now, pace)
}

fn write_next(finding: Finding, mut batch: Batch, now: Instant, pace: Pace) -> Next {
    match (batch.left.pop_front(), &batch.setback) {
        (Some(change), _) => (Phase::Writing(finding, batch), Some(Effect::Write(change.into()))),
        (None, Some(setback)) if !batch.advanced => rest(finding, setback.clone(), now, pace),
        // What did succeed may have cleared the way for the rest.
        (None, _) => decide(finding, Trigger::Written),
    }
}

/// The step does not hold, and can do nothing more for now.
fn rest(finding: Finding, reason: Reason, now: Instant, pace: Pace) -> Next {
    let effect = match (reason.kind(), reason.error()) {
        (Kind::Failed, error) => {
            let mut backoff = finding.backoff(now);
            // Expired credentials stay so for long, and the server logs each use of them.
            let factor = if error.and_then(Error::code) == Some(401) { 10 } else { 1 };
            let effect = Effect::Retry(backoff.pause(pace, now) * factor, reason.ends_at());
            return (Phase::Idle(Finding::Failing(reason, backoff)), Some(effect));
        }
        (Kind::Rejected, _) => Effect::Retry(Duration::ZERO, Some(now + SLOW)),
        (Kind::Fatal, Some(error)) => Effect::Exit(error.clone()),
        _ => Effect::Watch(reason.ends_at()),
    };
    (Phase::Idle(Finding::Unmet(reason)), Some(effect))
}

#[cfg(test)]
mod tests;
