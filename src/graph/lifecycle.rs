//! A step's life, as a pure state machine. The runner brings the events and carries out the effects.
//!
//! | phase    | event                         | next phase | effect                   |
//! |----------|-------------------------------|------------|--------------------------|
//! | Pending  | Start                         | Deciding   | Decide                   |
//! | Deciding | Decided: it holds             | Idle       | Watch                    |
//! | Deciding | Decided: it is done           | Done       | Stop                     |
//! | Deciding | Decided: these changes        | Writing    | Write the first wave     |
//! | Deciding | Decided: why it does not hold | Idle       | Watch, Retry or Exit     |
//! | Writing  | Written, with more under way  | Writing    |                          |
//! | Writing  | Written, with more to come    | Writing    | Write the next wave      |
//! | Writing  | Written: some got through     | Deciding   | Decide                   |
//! | Writing  | Written: none got through     | Idle       | Watch or Retry           |
//! | Idle     | Wake                          | Deciding   | Decide                   |
//! | any      | Restart                       | Pending    | Stop                     |
//! | not Done | DependencyLost                | Pending    | Stop                     |

use std::collections::VecDeque;
use std::time::Duration;

use super::assessment::Decision;
use super::context::Trigger;
use super::reason::{Reason, ReasonKind};
use crate::api::Error;
use crate::api::retry::{Backoff, MAX_RETRY_INTERVAL, Policy};
use crate::change::Change;
use crate::clock::Instant;

/// A step that has been failing or writing for this long sets `Bootstrapped` to False.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub enum Phase {
    /// A dependency does not hold.
    #[default]
    Pending,
    Deciding(Known),
    /// One change or one wave is under way, and the rest are in the batch.
    Writing(Known, Batch),
    /// Nothing happens until `Wake`.
    Idle(Known),
    /// It held once, and is not asked again.
    Done(String),
}

/// What is known of the step. It stays on show while the step works on a new answer.
pub enum Known {
    /// It has not answered yet.
    Nothing,
    /// Unlike a step that is `Done`, it is assessed again when something changes.
    Holds(String),
    /// It has been writing to these objects.
    Changing { objects: Vec<String>, since: Instant },
    /// We could not tell, or could not write. That may well pass.
    Failing(Reason, Backoff),
    /// We can tell, and it does not hold: it waits or is blocked.
    Unmet(Reason),
}

/// The changes of one decision.
pub struct Batch {
    left: VecDeque<Change>,
    under_way: usize,
    /// The gravest reason so far for which one was not made.
    failure: Option<Reason>,
    /// One was made, or turned out to rest on an old read. Deciding again may then give another answer.
    has_progress: bool,
    /// The change that is under way is bookkeeping, on which the rest depends.
    is_at_bookkeeping: bool,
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
    Decided(Decision),
    /// It is also `Ok` if the object had changed since the decision, so that nothing was written.
    Written(Result<(), Reason>),
}

pub enum Effect {
    /// Observe and assess.
    Decide(Trigger),
    /// Make these changes side by side. Each gives an event.
    Write(Vec<Change>),
    /// Wake the step when something that it read changes, or at this time.
    Watch { until: Option<Instant> },
    /// Wake the step after this pause, with jitter, and not before that time. A busy cluster must not
    /// hurry a retry, so changes do not wake it, unless it has repairs to make meanwhile.
    Retry { pause: Duration, not_before: Option<Instant> },
    /// Drop the decision under way and the watches. A write is finished, so that it is counted.
    Stop,
    /// End the process.
    Exit(Error),
}

/// What every transition may need.
#[derive(Clone, Copy)]
pub struct Tick {
    pub now: Instant,
    pub retry_policy: Policy,
}

type Next = (Phase, Option<Effect>);

impl Phase {
    pub fn next(self, event: Event, tick: Tick) -> Next {
        match (self, event) {
            (Self::Done(what), Event::DependencyLost) => (Self::Done(what), None),
            (_, Event::DependencyLost | Event::Restart) => (Self::Pending, Some(Effect::Stop)),

            (Self::Pending, Event::Start) => decide(Known::Nothing, Trigger::Start),
            (Self::Idle(known @ Known::Holds(_)), Event::Wake) => decide(known, Trigger::Recheck),
            (Self::Idle(known), Event::Wake) => decide(known, Trigger::Retry),

            (Self::Deciding(known), Event::ReadFailed(reason)) => {
                (Self::Deciding(known.failing(reason, tick)), None)
            }
            (Self::Deciding(known), Event::Decided(decision)) => match decision {
                Decision::Holds(what) => {
                    (Self::Idle(Known::Holds(what)), Some(Effect::Watch { until: None }))
                }
                Decision::Done(what) => (Self::Done(what), Some(Effect::Stop)),
                Decision::Write(changes) => start_writing(known, changes, tick),
                Decision::Unmet(reason) => go_idle(known, reason, tick),
            },

            (Self::Writing(known, batch), Event::Written(result)) => written(known, batch, result, tick),

            // The event cannot come in this phase.
            (phase, _) => (phase, None),
        }
    }

    pub fn known(&self) -> Option<&Known> {
        match self {
            Self::Deciding(known) | Self::Writing(known, _) | Self::Idle(known) => Some(known),
            Self::Pending | Self::Done(_) => None,
        }
    }

    /// From when on the step sets `Bootstrapped` to False, if nothing changes. `now` stands for at once.
    pub fn counts_from(&self, now: Instant) -> Option<Instant> {
        match self.known()? {
            Known::Nothing | Known::Holds(_) => None,
            Known::Changing { since, .. } | Known::Failing(_, Backoff { since, .. }) => {
                Some(*since + FAILURE_GRACE_PERIOD)
            }
            Known::Unmet(reason) => (reason.kind != ReasonKind::Settling).then_some(now),
        }
    }
}

impl Known {
    fn changing<'a>(changes: impl IntoIterator<Item = &'a Change>, since: Instant) -> Self {
        let (records, others): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.is_bookkeeping());
        let shown = if others.is_empty() { records } else { others };
        Self::Changing { objects: shown.into_iter().map(|change| change.object.to_string()).collect(), since }
    }

    /// The failures so far. Time spent writing counts, as the step did not hold then either.
    fn backoff(&self, tick: Tick) -> Backoff {
        match self {
            Self::Failing(_, backoff) => backoff.clone(),
            Self::Changing { since, .. } => Backoff::new(tick.retry_policy, *since),
            Self::Nothing | Self::Holds(_) | Self::Unmet(_) => Backoff::new(tick.retry_policy, tick.now),
        }
    }

    /// Shows a failure while the work goes on. A block says more, and stays.
    fn failing(self, reason: Reason, tick: Tick) -> Self {
        match self {
            Self::Unmet(block) if block.kind.blocks() => Self::Unmet(block),
            known => Self::Failing(reason, known.backoff(tick)),
        }
    }
}

fn decide(known: Known, trigger: Trigger) -> Next {
    (Phase::Deciding(known), Some(Effect::Decide(trigger)))
}

/// A wait or a block stays on show during the writes, as they may well end in the same one.
fn start_writing(known: Known, changes: Vec<Change>, tick: Tick) -> Next {
    let known = match known {
        Known::Holds(_) if changes.iter().all(Change::is_bookkeeping) => known,
        Known::Nothing | Known::Holds(_) => Known::changing(&changes, tick.now),
        // It may take minutes, and what it waited for is over.
        Known::Unmet(wait) if !wait.kind.blocks() && changes.iter().any(Change::is_lengthy) => {
            Known::changing(&changes, tick.now)
        }
        other => other,
    };
    let batch = Batch {
        left: changes.into(),
        under_way: 0,
        failure: None,
        has_progress: false,
        is_at_bookkeeping: false,
    };
    write_next(known, batch, tick)
}

fn written(mut known: Known, mut batch: Batch, result: Result<(), Reason>, tick: Tick) -> Next {
    match result {
        Ok(()) => {
            batch.has_progress = true;
            // A failure from before this batch is over, and the rest of the batch may take long.
            let goes_on_well = batch.failure.is_none() && !batch.left.is_empty();
            if let Known::Failing(_, backoff) = &known
                && goes_on_well
            {
                known = Known::changing(&batch.left, backoff.since);
            }
        }
        Err(reason) => {
            // The first failure is shown at once, however many changes are left.
            let is_gravest = batch.failure.as_ref().is_none_or(|earlier| reason.kind > earlier.kind);
            if is_gravest && reason.error.is_some() {
                known = known.failing(reason.clone(), tick);
            }
            if is_gravest {
                batch.failure = Some(reason);
            }
            if batch.is_at_bookkeeping {
                batch.left.clear();
            }
        }
    }
    batch.under_way = batch.under_way.saturating_sub(1);
    if batch.under_way > 0 { (Phase::Writing(known, batch), None) } else { write_next(known, batch, tick) }
}

fn write_next(known: Known, mut batch: Batch, tick: Tick) -> Next {
    match (batch.left.pop_front(), &batch.failure) {
        (Some(first), _) => {
            let more =
                batch.left.iter().take_while(|next| first.wave().is_some() && next.wave() == first.wave());
            let more = more.count();
            batch.is_at_bookkeeping = first.is_bookkeeping();
            let wave = [first].into_iter().chain(batch.left.drain(..more)).collect();
            batch.under_way = 1 + more;
            (Phase::Writing(known, batch), Some(Effect::Write(wave)))
        }
        (None, Some(failure)) if !batch.has_progress => go_idle(known, failure.clone(), tick),
        // What did succeed may have cleared the way for the rest.
        (None, _) => decide(known, Trigger::Written),
    }
}

/// The step does not hold, and can do nothing more for now.
fn go_idle(known: Known, reason: Reason, tick: Tick) -> Next {
    let effect = match (reason.kind, reason.error.as_ref()) {
        (ReasonKind::Failed, error) => {
            let mut backoff = known.backoff(tick);
            // Expired credentials stay so for long, and the server logs each use of them.
            let factor = if error.and_then(Error::code) == Some(401) { 10 } else { 1 };
            let effect = Effect::Retry {
                pause: backoff.pause(tick.now) * factor,
                not_before: error.and_then(Error::held_until),
            };
            return (Phase::Idle(Known::Failing(reason, backoff)), Some(effect));
        }
        (ReasonKind::Loading, _) => {
            let backoff = known.backoff(tick);
            return (Phase::Idle(Known::Failing(reason, backoff)), Some(Effect::Watch { until: None }));
        }
        (ReasonKind::Rejected, _) => {
            Effect::Retry { pause: Duration::ZERO, not_before: Some(tick.now + MAX_RETRY_INTERVAL) }
        }
        (ReasonKind::Fatal, Some(error)) => Effect::Exit(error.clone()),
        _ => Effect::Watch { until: reason.recheck_at },
    };
    (Phase::Idle(Known::Unmet(reason)), Some(effect))
}

#[cfg(test)]
mod tests;
