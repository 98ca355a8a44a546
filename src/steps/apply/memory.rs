//! What this process remembers of each object, and how that gets into the inventory.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::resource::ObjectRef;
use crate::change::apply_request::Purpose;
use crate::change::summary::Summary;
use crate::clock::Instant;
use crate::graph::{Rate, RateLimiter};
use crate::input::Withheld;
use crate::manifests::{Bundle, Desired, Entries, Entry, Key};
use crate::steps::watcher::{WatchedObject, WatchedObjects};

/// How often `force` puts drift back. A field that has stayed for the whole interval was not being fought over.
const PUT_BACKS: Rate = Rate { burst: 3, interval: Duration::from_secs(600), refills_at_once: true };
const MARKS_KEPT: usize = 3;

#[derive(Clone, Default)]
pub struct Memory(BTreeMap<Key, ObjectMemory>);

/// The fields that someone else has changed, and what applying the manifest would do to them.
#[derive(Clone)]
pub struct Drift {
    pub fields: String,
    pub diff: Vec<String>,
    pub withheld: Option<Withheld>,
}

#[derive(Clone, Default)]
pub struct ObjectMemory {
    /// What our last apply stored. It is kept until the inventory has it.
    applied: Option<Summary>,
    /// That apply created the object.
    was_created: bool,
    /// A dry run's result that the inventory cannot hold: the object as it was then, and its drift if it had any.
    pub last_check: Option<(Summary, Option<Drift>)>,
    put_backs: Option<RateLimiter>,
    has_given_up: bool,
    job_end: Option<String>,

    pub missing_since: Option<Instant>,
    /// The Job was created again, as it vanished before its end was seen.
    pub runs_again: bool,
}

impl Memory {
    pub fn of(&self, object: &ObjectRef) -> Option<&ObjectMemory> {
        self.0.get(&Key::of(object))
    }

    pub fn of_mut(&mut self, object: &ObjectRef) -> &mut ObjectMemory {
        self.0.entry(Key::of(object)).or_default()
    }

    /// An object that a trial took over may have been deleted since. The one that we then created is the trial's own.
    pub fn note_creations(&self, entries: &mut Entries) {
        for (key, entry) in entries.iter_mut().filter(|(_, entry)| entry.existed) {
            let memory = self.0.get(key).filter(|memory| memory.was_created);
            entry.existed =
                memory.and_then(|memory| memory.applied.as_ref()).is_none_or(|own| own.uid != entry.uid);
        }
    }

    /// Brings the entries up to date with our last writes, and with what the watches have seen of Jobs.
    pub fn update_entries(&mut self, bundle: &Bundle, entries: &mut Entries, watched: &WatchedObjects) {
        for (desired, object) in watched.of(bundle) {
            if let Some(entry) = entries.get_mut(&desired.key) {
                self.of_mut(&object.address).update_entry(desired, object, entry);
            }
        }
    }
}

impl ObjectMemory {
    pub fn on_applied(&mut self, applied: Summary, purpose: Purpose, now: Instant) {
        self.applied = Some(applied);
        self.was_created = matches!(purpose, Purpose::Create | Purpose::CreateAgain);
        self.last_check = None;
        self.missing_since = None;
        if purpose == Purpose::PutBack {
            self.put_backs = Some(PUT_BACKS.count(self.put_backs, now));
        }
    }

    fn update_entry(&mut self, desired: &Desired, object: &WatchedObject, entry: &mut Entry) {
        if let Some(applied) = self.applied.take() {
            let stamp = desired.stamp(&applied);
            let is_recorded = entry.applied && entry.stamp == stamp;
            // If this is false, someone has changed it since, and another agent may have recorded that.
            let is_latest = object.live.as_ref().is_some_and(|live| desired.stamp(live) == stamp);
            if !is_recorded && (is_latest || !entry.applied || object.live.is_none()) {
                note_applied(entry, &applied);
                entry.reclaim = false;
                entry.stamp = stamp;
                self.applied = Some(applied);
            }
        }
        self.job_end = self.job_end.take().or_else(|| job_end(object, entry, desired.mark(&object.address)));
        if entry.end.is_none() && self.job_end.is_some() {
            entry.end.clone_from(&self.job_end);
            entry.applied = true;
        }
    }

    pub fn note_check(&mut self, live: &Summary, drift: Option<&Drift>) {
        self.has_given_up &= drift.is_some();
        self.last_check = Some((live.clone(), drift.cloned()));
    }

    /// Once it has given up, it stays so until the drift ends.
    pub fn may_put_back(&mut self, now: Instant) -> bool {
        self.has_given_up |=
            self.put_backs.is_some_and(|limiter| PUT_BACKS.next_allowed(&limiter, now).is_some());
        !self.has_given_up
    }
}

/// Notes which object has the name.
pub fn note_identity(entry: &mut Entry, live: &Summary) {
    entry.kubectl = live.is_kubectls && (entry.uid.is_empty() || entry.kubectl);
    entry.uid.clone_from(&live.uid);
}

pub fn note_applied(entry: &mut Entry, live: &Summary) {
    // An object that someone else has made in its place does not become ours to prune.
    if live.stamp.is_some() {
        note_identity(entry, live);
    }
    entry.applied = true;
    entry.restarts.clear();
}

/// A mark depends on whether the kind has namespaces, so it is noted once the kind is served.
pub fn note_marks(bundle: &Bundle, entries: &mut Entries, watched: &WatchedObjects) {
    for (desired, object) in watched.of(bundle) {
        let mark = desired.mark(&object.address);
        let Some(Entry { marks, .. }) = entries.get_mut(&desired.key) else { continue };
        if marks.last().is_none_or(|last| last != mark) {
            marks.retain(|old| old != mark);
            marks.push(mark.into());
            marks.drain(..marks.len().saturating_sub(MARKS_KEPT));
        }
    }
}

/// How the Job that was made from the manifest with this mark has ended, if it has.
pub fn job_end(object: &WatchedObject, entry: &Entry, mark: &str) -> Option<String> {
    // A Job that ran before the manifest last changed does not count, even if the manifest has changed back.
    let deleted = object.deleted_job.iter().filter(|job| entry.applied || job.uid != entry.uid);
    object.live.iter().chain(deleted).find(|job| job.mark == mark)?.end.clone()
}
