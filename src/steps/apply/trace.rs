//! What this process remembers of one object, and how that gets into the record.

use std::time::Duration;

use super::survey::Sighting;
use crate::change::apply_request::{ApplyRequest, Purpose, Receipt};
use crate::change::summary::Summary;
use crate::clock::{self, Instant};
use crate::manifests::Desired;
use crate::manifests::record::RecordEntry;

const PUT_BACKS: u8 = 3;
/// A field that stayed put for this long was not being fought over.
const PEACE: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Trace {
    expected: Option<(Receipt, Purpose)>,
    /// What our last apply stored, until the record has it.
    stored: Option<Summary>,
    /// A verdict that the record cannot hold: the object as it was then, and its drift if it had any.
    verdict: Option<(Summary, Option<String>)>,
    put_backs: Option<(u8, Instant)>,
    has_given_up: bool,
    /// How the Job ended.
    end: Option<String>,
    pub has_seen_it: bool,
    pub missed_since: Option<Instant>,
    pub runs_again: bool,
}

impl Trace {
    pub fn expect(&mut self, request: &ApplyRequest) {
        self.expected = Some((request.receipt.clone(), request.purpose));
    }

    /// Brings the entry up to date with our last write and with what the watch has seen of a Job.
    pub fn settle(&mut self, desired: &Desired, sighting: &Sighting, entry: &mut RecordEntry) {
        let landed = self.expected.take_if(|(receipt, _)| receipt.get().is_some());
        if let Some((receipt, purpose)) = landed {
            (self.stored, self.verdict, self.missed_since) = (receipt.get().cloned(), None, None);
            if purpose == Purpose::PutBack {
                self.put_backs = Some((self.recent_put_backs() + 1, clock::now()));
            }
        }
        if let Some(stored) = self.stored.take() {
            let stamp = desired.stamp(&stored);
            let is_recorded = entry.applied && entry.stamp == stamp;
            // Otherwise someone has changed it since, and another agent may have recorded that.
            let is_latest = sighting.live.as_ref().is_some_and(|live| desired.stamp(live) == stamp);
            if !is_recorded && (is_latest || !entry.applied || sighting.live.is_none()) {
                self.note_applied(entry, &stored);
                entry.stamp = stamp;
                self.stored = Some(stored);
            }
            self.has_seen_it = true;
        }
        self.end = self.end.take().or_else(|| end_seen(sighting, entry, desired.mark(&sighting.address)));
        if entry.end.is_none() && self.end.is_some() {
            (entry.end, entry.applied) = (self.end.clone(), true);
        }
    }

    /// Notes which object has the name.
    pub fn note(&mut self, entry: &mut RecordEntry, summary: &Summary) {
        entry.kubectl = summary.is_kubectls && (entry.uid.is_empty() || entry.kubectl);
        entry.uid.clone_from(&summary.uid);
        self.has_seen_it = true;
    }

    pub fn note_applied(&mut self, entry: &mut RecordEntry, summary: &Summary) {
        // One that someone else has made in its place does not become ours to prune.
        if summary.stamp.is_some() {
            self.note(entry, summary);
        }
        entry.applied = true;
        entry.restarts.clear();
    }

    /// The drift, or none, that the server found when the object was last like this.
    pub fn verdict_on(&self, summary: &Summary) -> Option<Option<String>> {
        self.verdict.as_ref().filter(|(then, _)| then == summary).map(|(_, drift)| drift.clone())
    }

    pub fn keep_verdict(&mut self, summary: &Summary, drift: Option<&str>) {
        self.has_given_up &= drift.is_some();
        self.verdict = Some((summary.clone(), drift.map(str::to_owned)));
    }

    fn recent_put_backs(&self) -> u8 {
        self.put_backs.filter(|(_, at)| clock::since(*at) < PEACE).map_or(0, |(count, _)| count)
    }

    /// Once it has given up, it stays so until the drift ends.
    pub fn may_put_back(&mut self) -> bool {
        self.has_given_up |= self.recent_put_backs() >= PUT_BACKS;
        !self.has_given_up
    }
}

/// How the Job that was made from the manifest with this mark has ended, if it has.
pub fn end_seen(sighting: &Sighting, entry: &RecordEntry, mark: &str) -> Option<String> {
    // One that ran before the manifest last changed does not count, even if that was there and back.
    let departed = sighting.departed.iter().filter(|job| entry.applied || job.uid != entry.uid);
    sighting.live.iter().chain(departed).find(|job| job.mark == mark)?.end.clone()
}
