//! Bounded fighting, for every step alike. The same change may be made three times in quick
//! succession, and from then on once a minute.

use std::cell::RefCell;
use std::collections::HashMap;

use super::reason::{Fight, FightCause};
use crate::api::Error;
use crate::api::retry::SLOW;
use crate::cache::Cluster;
use crate::change::write::Outcome;
use crate::change::{Change, Stake, Write};
use crate::clock::{self, Instant};

const BURST: u32 = 3;

struct Record {
    /// Each write moves this on by a minute. The record is forgotten once it has passed.
    debt: Instant,
    first: Instant,
    last: Instant,
    writes: u32,
    /// A verdict that we replace ourselves was not undone, so its count starts again.
    summary: String,
    outcome: Outcome,
    /// Kept until the next write, so that staying blocked costs no request.
    account: Option<Fight>,
}

impl Record {
    fn next_try(&self, now: Instant) -> Option<Instant> {
        let owed = self.debt.saturating_duration_since(now);
        owed.checked_sub(SLOW * (BURST - 1)).filter(|wait| !wait.is_zero()).map(|wait| now + wait)
    }

    fn tell(
        &self,
        change: &Change,
        stake: Stake,
        until: Instant,
        rivals: Vec<String>,
        remedy: &'static str,
    ) -> Fight {
        let cause = if self.outcome == Outcome::Ignored {
            FightCause::NeverStored
        } else {
            FightCause::Undone { rivals, remedy }
        };
        Fight {
            object: change.object.clone(),
            what: stake.what,
            writes: self.writes,
            span: self.last - self.first,
            until,
            cause,
        }
    }
}

#[derive(Default)]
pub struct Ledger(RefCell<HashMap<(String, String), Record>>);

fn key(change: &Change, stake: &Stake) -> (String, String) {
    (change.object.path(), stake.what.clone())
}

fn supersedes(change: &Change, record: &Record) -> bool {
    matches!(change.write, Write::Verdict { .. }) && record.summary != change.summary
}

impl Ledger {
    pub fn note(&self, change: &Change, outcome: Outcome, now: Instant) {
        let mut records = self.0.borrow_mut();
        for stake in change.stakes() {
            let key = key(change, &stake);
            let earlier =
                records.remove(&key).filter(|record| record.debt > now && !supersedes(change, record));
            let (debt, first, writes) =
                earlier.map_or((now, now, 0), |record| (record.debt, record.first, record.writes));
            let summary = change.summary.clone();
            records.insert(
                key,
                Record {
                    debt: debt + SLOW,
                    first,
                    last: now,
                    writes: writes + 1,
                    summary,
                    outcome,
                    account: None,
                },
            );
        }
    }

    pub fn forget_settled(&self, now: Instant) {
        self.0.borrow_mut().retain(|_, record| record.debt > now);
    }

    fn contested(&self, change: &Change, now: Instant) -> Option<(Stake, Instant, Option<Fight>)> {
        let records = self.0.borrow();
        change.stakes().into_iter().find_map(|stake| {
            let record = records.get(&key(change, &stake)).filter(|record| !supersedes(change, record))?;
            Some((stake, record.next_try(now)?, record.account.clone()))
        })
    }

    pub async fn standoff(
        &self,
        change: &Change,
        cluster: &Cluster,
        remedy: &'static str,
    ) -> Result<Option<Fight>, Error> {
        let Some((stake, until, account)) = self.contested(change, clock::now()) else { return Ok(None) };
        if let Some(account) = account {
            return Ok(Some(account));
        }
        let rivals = cluster.rivals(change, &stake.field).await?;
        Ok(self.0.borrow_mut().get_mut(&key(change, &stake)).map(|record| {
            let account = record.tell(change, stake, until, rivals, remedy);
            record.account = Some(account.clone());
            account
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::time::Duration;

    use super::*;
    use crate::scheduling::node::{Node, Verdict};

    /// The seconds at which a change that is wanted every `period` seconds gets made.
    fn writes(period: usize, change: impl Fn(u64) -> Change) -> Vec<u64> {
        let (ledger, start) = (Ledger::default(), clock::now());
        let attempt = |&second: &u64| {
            let (change, now) = (change(second), start + Duration::from_secs(second));
            ledger.forget_settled(now);
            ledger
                .contested(&change, now)
                .is_none()
                .then(|| ledger.note(&change, Outcome::Shown, now))
                .is_some()
        };
        (0..200).step_by(period).filter(attempt).collect()
    }

    fn untaint(_: u64) -> Change {
        Change::node(&Rc::new(Node::sketch("n x:NoSchedule")), Node::sketch("n")).unwrap()
    }

    #[test]
    fn a_fight_gets_three_writes_and_then_one_a_minute() {
        assert_eq!(writes(1, untaint), [0, 1, 2, 60, 120, 180]);
    }

    #[test]
    fn occasional_drift_is_always_repaired() {
        assert_eq!(writes(61, untaint), [0, 61, 122, 183]);
    }

    #[test]
    fn our_own_changes_of_verdict_are_no_fight() {
        let flip = |second| {
            let verdict = Verdict { ready: second % 2 == 0, reason: String::new(), message: String::new() };
            Change::verdict(&Rc::new(Node::sketch("n")), verdict)
        };
        assert_eq!(writes(1, flip).len(), 200);
    }
}
