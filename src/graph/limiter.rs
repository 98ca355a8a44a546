//! The limit on fights, for every step alike.
//!
//! A step that wants the same value in a field as when it last wrote there has been undone. It may
//! write three times in quick succession, and from then on once a minute. A step that wants a new
//! value is following someone's edits, and is slowed only after thirty writes, in case it is chasing its own tail.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::rate_limit::{Rate, RateLimiter};
use super::reason::{Fight, FightCause};
use crate::api::retry::MAX_RETRY_INTERVAL;
use crate::change::apply_request::Purpose;
use crate::change::{Change, Outcome, Write, WrittenField};
use crate::clock::Instant;

const UNDONE: Rate = Rate { burst: 3, interval: MAX_RETRY_INTERVAL, refills_at_once: false };
const ANY: Rate = Rate { burst: 30, ..UNDONE };
const MAX_REMEMBERED_WRITES: usize = 20_000;

struct Record {
    wanted: u64,
    undone: RateLimiter,
    any: RateLimiter,
    last: Instant,
    outcome: Outcome,
    /// Kept until the next write, so that staying blocked costs no request.
    rivals: Option<Vec<String>>,
}

impl Record {
    fn is_undone(&self, written_field: &WrittenField) -> bool {
        !written_field.is_new && self.wanted == digest(&written_field.wanted)
    }
}

pub struct Refusal {
    pub fight: Fight,
    pub written_field: WrittenField,
    pub knows_rivals: bool,
}

/// Keys and values are digests, as a rule may write to thousands of nodes in a minute.
#[derive(Default)]
pub struct UndoLimiter {
    records: BTreeMap<u64, Record>,
    next_sweep: Option<Instant>,
    /// What each write wanted, long after its record has gone.
    made: BTreeMap<u64, u64>,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Steps that undo each other are fighting too, so each has its own records. The condition is shared.
fn key(step: &str, change: &Change, written_field: &WrittenField) -> u64 {
    let (step, uid) = match &change.write {
        Write::Condition { before, .. } => ("", before.uid.as_str()),
        Write::Node { before, .. } => (step, before.uid.as_str()),
        _ => (step, ""),
    };
    digest((step, change.object.path(), uid, &written_field.subject))
}

impl UndoLimiter {
    pub fn check(&self, step: &str, change: &Change, now: Instant) -> Option<Refusal> {
        change.written_fields().into_iter().find_map(|written_field| {
            let record = self.records.get(&key(step, change, &written_field))?;
            let undone =
                UNDONE.next_allowed(&record.undone, now).filter(|_| record.is_undone(&written_field));
            // However often the condition has turned, it must be possible to withdraw it.
            let flapping = ANY
                .next_allowed(&record.any, now)
                .filter(|_| !matches!(change.write, Write::Condition { .. }));
            let (until, tally, cause) = match (undone, record.outcome) {
                (Some(until), Outcome::Ignored) => (until, record.undone, FightCause::NeverStored),
                (Some(until), _) => {
                    let rivals = record.rivals.clone().unwrap_or_default();
                    (until, record.undone, FightCause::Undone { rivals, remedy: "" })
                }
                (None, _) => (flapping?, record.any, FightCause::Flapping),
            };
            let (object, what, span) =
                (change.object.clone(), written_field.description.clone(), record.last - tally.first);
            let fight = Fight { object, what, writes: tally.writes, span, until, cause };
            Some(Refusal { fight, written_field, knows_rivals: record.rivals.is_some() })
        })
    }

    pub fn note(&mut self, step: &str, change: &Change, outcome: Outcome, now: Instant) {
        if self.next_sweep.is_none_or(|at| at <= now) {
            self.records.retain(|_, record| record.undone.refilled_at.max(record.any.refilled_at) > now);
            self.next_sweep = Some(now + Duration::from_secs(5));
        }
        for written_field in change.written_fields() {
            let key = key(step, change, &written_field);
            let earlier = self.records.get(&key);
            let undone =
                earlier.filter(|record| record.is_undone(&written_field)).map(|record| record.undone);
            let record = Record {
                wanted: digest(&written_field.wanted),
                undone: UNDONE.count(undone, now),
                any: ANY.count(earlier.map(|record| record.any), now),
                last: now,
                outcome,
                rivals: None,
            };
            self.records.insert(key, record);
        }
    }

    /// Notes a change that was made. Returns whether it had been made before, however long ago.
    pub fn is_repair(&mut self, step: &str, change: &Change) -> bool {
        match &change.write {
            Write::Apply { request, .. } => {
                return matches!(request.purpose, Purpose::CreateAgain | Purpose::PutBack);
            }
            Write::Condition { .. } | Write::Record { .. } | Write::Release(_) => return false,
            Write::Node { .. } | Write::UserPatch { .. } | Write::Delete { .. } | Write::Patch { .. } => {}
        }
        let mut is_repair = false;
        for written_field in change.written_fields() {
            let wanted = digest(&written_field.wanted);
            is_repair |= self.made.insert(key(step, change, &written_field), wanted) == Some(wanted)
                && !written_field.is_new;
            if self.made.len() > MAX_REMEMBERED_WRITES {
                self.made.pop_first();
            }
        }
        is_repair
    }

    pub fn note_rivals(
        &mut self,
        step: &str,
        change: &Change,
        written_field: &WrittenField,
        rivals: &[String],
    ) {
        if let Some(record) = self.records.get_mut(&key(step, change, written_field)) {
            record.rivals = Some(rivals.to_vec());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::clock;
    use crate::scheduling::node::{Node, NodeCondition};

    /// The seconds at which a change that is wanted every `period` seconds gets made. `change` is
    /// given the number of writes so far.
    fn writes(period: usize, change: impl Fn(usize) -> Change) -> Vec<u64> {
        let (mut limiter, start, mut made) = (UndoLimiter::default(), clock::now(), Vec::new());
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
            Change::condition(&Rc::new(Node::sketch("n")), condition)
        };
        assert_eq!(writes(1, flip).len(), 200);
    }
}
