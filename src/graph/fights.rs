//! The limit on fights, for every step alike.
//!
//! A step that wants the same value in a field as when it last wrote there has been undone. It may
//! write three times in quick succession, and from then on once a minute. A step that wants a new
//! value is following someone's edits, and is slowed only after thirty writes, in case its own writes cause those edits.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use humantime::format_duration;

use super::rate_limit::{Rate, RateLimiter};
use super::reason::{Reason, ReasonKind};
use crate::api::resource::ObjectRef;
use crate::api::retry::MAX_RETRY_INTERVAL;
use crate::change::apply_request::Purpose;
use crate::change::{Change, Outcome, Write, WrittenField};
use crate::clock::Instant;

const UNDONE: Rate = Rate { burst: 3, interval: MAX_RETRY_INTERVAL, refills_at_once: false };
const ANY: Rate = Rate { burst: 30, ..UNDONE };
pub const CHANGE_DROPPED: &str = "change-dropped";
const MAX_REMEMBERED_WRITES: usize = 20_000;

struct WriteHistory {
    /// It is `None` for a write to a node, which does not depend on the generation.
    step: Option<u64>,
    wanted: u64,
    undone: RateLimiter,
    any: RateLimiter,
    last: Instant,
    outcome: Outcome,
    /// They are kept until the next write, so that staying blocked costs no request.
    rivals: Option<Vec<String>>,
}

impl WriteHistory {
    fn is_undone(&self, field: &WrittenField) -> bool {
        !field.is_new && self.wanted == digest(&field.wanted)
    }
}

/// A change that has been made too often, and may not be made again yet.
pub struct Fight {
    key: u64,
    pub field: WrittenField,
    cause: FightCause,
    writes: u32,
    /// The time from the first of those writes to the last.
    span: Duration,
    until: Instant,
}

enum FightCause {
    /// It has the other managers of the field, once they have been read.
    Undone(Option<Vec<String>>),
    NeverStored,
    /// Nothing was undone, but what the step wants keeps changing.
    Flapping,
}

impl Fight {
    pub fn needs_rivals(&self) -> bool {
        matches!(self.cause, FightCause::Undone(None))
    }

    /// `remedy` is the step's advice against a writer that undoes its changes.
    pub fn reason(&self, object: &ObjectRef, remedy: &str) -> Reason {
        let span = format_duration(Duration::from_secs(self.span.as_secs() + 1));
        let often = format!("{} times in {span}", self.writes);
        let subject = format!("the {} on {object}", self.field.description);
        let reason = match &self.cause {
            FightCause::Undone(rivals) => {
                let by = match rivals.as_deref().unwrap_or_default() {
                    [] => "by a writer that managedFields does not record".to_owned(),
                    names => format!("written by {}", names.join(" and ")),
                };
                ReasonKind::Blocked.reason("change-undone", format!("{subject} was undone {often}, {by}"), remedy)
            }
            FightCause::Flapping => ReasonKind::Blocked.reason(
                "change-flapping",
                format!("{subject} follows changes that keep coming, {often}"),
                "look for a controller, or another agent's rule, that reacts to this step",
            ),
            FightCause::NeverStored => ReasonKind::Blocked.reason(
                CHANGE_DROPPED,
                format!("{subject} was accepted {often} but never stored: an admission webhook or a proxy drops it"),
                "make it let the change through",
            ),
        };
        reason.about([object]).until(self.until)
    }
}

/// Keys and values are digests, as a rule may write to thousands of nodes in a minute.
#[derive(Default)]
pub struct FightLimiter {
    histories: BTreeMap<u64, WriteHistory>,
    next_sweep: Option<Instant>,
    /// What each write wanted, long after its history has gone.
    made: BTreeMap<u64, u64>,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Steps that undo each other are fighting too, so each has its own histories. The condition is shared.
fn key(step: &str, change: &Change, field: &WrittenField) -> u64 {
    let (step, uid) = match &change.write {
        Write::Condition { before, .. } => ("", before.uid.as_str()),
        Write::Node { before, .. } => (step, before.uid.as_str()),
        _ => (step, ""),
    };
    digest((step, change.object.path(), uid, &field.subject))
}

impl FightLimiter {
    pub fn check(&self, step: &str, change: &Change, now: Instant) -> Option<Fight> {
        change.written_fields().into_iter().find_map(|field| {
            let key = key(step, change, &field);
            let history = self.histories.get(&key)?;
            let undone = UNDONE.next_allowed(&history.undone, now).filter(|_| history.is_undone(&field));
            // However often the condition has turned, it must be possible to withdraw it.
            let is_condition = matches!(change.write, Write::Condition { .. });
            let flapping = ANY.next_allowed(&history.any, now).filter(|_| !is_condition);
            let (until, limiter, cause) = match (undone, history.outcome) {
                (Some(until), Outcome::Ignored) => (until, history.undone, FightCause::NeverStored),
                (Some(until), _) => (until, history.undone, FightCause::Undone(history.rivals.clone())),
                (None, _) => (flapping?, history.any, FightCause::Flapping),
            };
            let span = history.last - limiter.first;
            Some(Fight { key, field, cause, writes: limiter.writes, span, until })
        })
    }

    pub fn note(&mut self, step: &str, change: &Change, outcome: Outcome, now: Instant) {
        if self.next_sweep.is_none_or(|at| at <= now) {
            self.histories.retain(|_, history| history.undone.refilled_at.max(history.any.refilled_at) > now);
            self.next_sweep = Some(now + Duration::from_secs(5));
        }
        for field in change.written_fields() {
            let key = key(step, change, &field);
            let earlier = self.histories.get(&key);
            let undone = earlier.filter(|history| history.is_undone(&field)).map(|history| history.undone);
            let history = WriteHistory {
                step: change.node_name().is_none().then(|| digest(step)),
                wanted: digest(&field.wanted),
                undone: UNDONE.count(undone, now),
                any: ANY.count(earlier.map(|history| history.any), now),
                last: now,
                outcome,
                rivals: None,
            };
            self.histories.insert(key, history);
        }
    }

    /// A new generation asks for other content. Writing that is no sign that the last write was undone.
    pub fn forget_step(&mut self, step: &str) {
        self.histories.retain(|_, history| history.step != Some(digest(step)));
    }

    /// Notes a change that was made. Returns whether it had been made before, however long ago.
    pub fn is_repair(&mut self, step: &str, change: &Change) -> bool {
        match &change.write {
            Write::Apply { request, .. } => {
                return matches!(request.purpose, Purpose::CreateAgain | Purpose::PutBack);
            }
            Write::Condition { .. } | Write::Heartbeat { .. } | Write::Store { .. } | Write::Release(_) => {
                return false;
            }
            Write::Node { .. } | Write::UserPatch { .. } | Write::Delete { .. } | Write::Patch { .. } => {}
        }
        let mut is_repair = false;
        for field in change.written_fields() {
            let wanted = digest(&field.wanted);
            is_repair |= self.made.insert(key(step, change, &field), wanted) == Some(wanted) && !field.is_new;
            if self.made.len() > MAX_REMEMBERED_WRITES {
                self.made.pop_first();
            }
        }
        is_repair
    }

    pub fn note_rivals(&mut self, fight: &mut Fight, rivals: Vec<String>) {
        if let Some(history) = self.histories.get_mut(&fight.key) {
            history.rivals = Some(rivals.clone());
        }
        fight.cause = FightCause::Undone(Some(rivals));
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::clock;
    use crate::scheduling::node::{Node, NodeCondition};
    use crate::scheduling::report::AgentReport;

    /// The seconds at which a change that is wanted every `period` seconds gets made. `change` is
    /// given the number of writes so far.
    fn writes(period: usize, change: impl Fn(usize) -> Change) -> Vec<u64> {
        let (mut limiter, start, mut made) = (FightLimiter::default(), clock::now(), Vec::new());
        for second in (0..200).step_by(period) {
            let (change, now) = (change(made.len()), start + Duration::from_secs(second));
            if limiter.check("step", &change, now).is_none() {
                limiter.note("step", &change, Outcome::Shown, now);
                made.push(second);
            }
        }
        made
    }

    fn edit(before: &str, after: &str) -> Change {
        Change::node(&Rc::new(Node::sketch(before)), Node::sketch(after)).unwrap()
    }

    fn untaint(_: usize) -> Change {
        edit("n x:NoSchedule", "n")
    }

    #[test]
    fn a_fight_gets_three_writes_and_then_one_a_minute() {
        assert_eq!(writes(1, untaint), [0, 1, 2, 60, 120, 180]);
    }

    #[test]
    fn the_rivals_value_makes_no_difference() {
        for (before, after) in
            [("n x=#:NoSchedule", "n"), ("n x=#", "n"), ("n x=#:NoSchedule", "n x=ours:NoSchedule")]
        {
            let change = |round: usize| edit(&before.replace('#', &round.to_string()), after);
            assert_eq!(writes(1, change), [0, 1, 2, 60, 120, 180], "{before}");
        }
    }

    #[test]
    fn occasional_drift_is_always_repaired() {
        assert_eq!(writes(61, untaint), [0, 61, 122, 183]);
    }

    #[test]
    fn a_recreated_node_starts_with_a_clean_record() {
        let change = |round: usize| {
            let node = |words| Node { uid: round.to_string(), ..Node::sketch(words) };
            Change::node(&Rc::new(node("n x:NoSchedule")), node("n")).unwrap()
        };
        assert_eq!(writes(1, change).len(), 200);
    }

    #[test]
    fn a_value_that_we_keep_changing_ourselves_is_slowed_only_after_thirty_writes() {
        let made = writes(1, |round| if round % 2 == 0 { edit("n", "n x=") } else { edit("n x=", "n") });
        assert_eq!(made[..30], Vec::from_iter(0..30));
        assert_eq!(made[30..], [60, 120, 180]);
    }

    #[test]
    fn our_own_changes_of_verdict_are_no_fight() {
        let flip = |round| {
            let condition =
                NodeCondition { ready: round % 2 == 0, reason: String::new(), message: String::new() };
            let agent = AgentReport { version: String::new(), format: 0, service: true };
            Change::condition(&Rc::new(Node::sketch("n")), condition, None, agent)
        };
        assert_eq!(writes(1, flip).len(), 200);
    }
}
