//! What a generation's apply step wants the inventory to say. There is no I/O here.

use super::memory;
use crate::change::summary::Summary;
use crate::manifests::{Bundle, Entries, Entry, Key};
use crate::site::inventory::Inventory;
use crate::steps::site_steps::SiteSteps;
use crate::steps::watcher::WatchedObjects;

/// One apply step of a site.
#[derive(Clone, Copy)]
pub struct Drafter<'a> {
    pub shared: &'a SiteSteps,
    pub step: &'a str,
    pub bundle: &'a Bundle,
    pub revision: u64,
    pub is_once: bool,
}

impl Drafter<'_> {
    /// The entries of its objects, whichever step has them, and of those that it has dropped.
    pub fn entries_in(self, inventory: &Inventory) -> Entries {
        let mut entries = inventory.of_steps(|step| step == self.step);
        for key in self.bundle.objects.keys() {
            if !entries.contains_key(key) {
                entries.extend(inventory.get(key).map(|entry| (key.clone(), entry.clone())));
            }
        }
        entries
    }

    /// Whether the step has `once` and has been applied in full, perhaps under another name.
    pub fn is_finished(self, entries: &Entries) -> bool {
        let is_renamed = |entry: &Entry| {
            entry.once
                && !entry.completed_in.is_empty()
                && self.shared.site.apply_step(&entry.completed_in).is_none()
        };
        self.is_once && entries.values().any(|entry| entry.completed_in == self.step || is_renamed(entry))
    }

    /// Notes each manifest, and which objects the step has dropped.
    pub fn note_manifests(self, entries: &mut Entries) {
        for key in self.bundle.objects.keys() {
            entries.entry(key.clone()).or_default();
        }
        for (key, entry) in entries {
            let Some(desired) = self.bundle.objects.get(key) else {
                self.let_go(key, entry);
                continue;
            };
            entry.set_digest(&desired.digest);
            entry.api = desired.api_version.rsplit('/').next().unwrap_or_default().into();
            entry.gone = None;
            let has_moved = self.take_over(key, entry);
            // It may have been an orphan. After a rollback it must not count as an object that this step has dropped.
            let is_taken_over = has_moved && !entry.uid.is_empty();
            if let Some(generation) = self.shared.undoable_generation().filter(|_| is_taken_over) {
                (entry.added_in, entry.existed) = (generation, true);
            }
            if entry.revision != self.revision {
                let revision = self.highest_revision(key);
                entry.reclaim |= revision > entry.revision && !has_moved;
                entry.revision = revision;
            }
        }
    }

    /// Notes which objects a generation on trial creates, and which it takes over. A rollback deletes only the first.
    pub fn note_additions(self, entries: &mut Entries, watched: &WatchedObjects) {
        let Some(generation) = self.shared.undoable_generation() else { return };
        for (desired, object) in watched.of(self.bundle) {
            // Someone may also replace an object that the trial has created.
            let is_open = |entry: &&mut Entry| {
                !entry.applied || (entry.added_in == generation && object.live.is_some())
            };
            let Some(entry) = entries.get_mut(&desired.key).filter(is_open) else { continue };
            // An object with our stamp may be one that an agent created just before it was killed.
            let is_new =
                |live: &Summary| live.uid != entry.uid && (entry.added_in == 0 || live.stamp.is_none());
            if object.live.as_deref().is_none_or(is_new) {
                entry.added_in = generation;
                entry.existed = object.live.is_some();
            }
        }
    }

    /// After `once`, the step only takes over what has moved to it, and notes how its Jobs end.
    pub fn note_after_once(self, entries: &mut Entries, watched: &WatchedObjects) {
        self.note_complete(entries);
        for (key, entry) in entries {
            if self.bundle.objects.contains_key(key) {
                self.take_over(key, entry);
            }
            if let (None, Some(Ok(Some(job)))) = (&entry.end, watched.get(key)) {
                entry.end = entry.marks.last().and_then(|mark| memory::job_end(job, entry, mark));
            }
        }
    }

    /// The step has been applied in full.
    pub fn note_complete(self, entries: &mut Entries) {
        for (key, entry) in entries.iter_mut().filter(|(key, _)| self.bundle.objects.contains_key(key)) {
            if !self.shared.site.has_in(&entry.completed_in, key) {
                entry.completed_in = self.step.into();
            }
        }
    }

    /// An object that two steps have stays with the first that noted it. Returns whether it has moved.
    fn take_over(self, key: &Key, entry: &mut Entry) -> bool {
        let has_moved = !self.shared.site.has_in(&entry.step, key);
        if has_moved {
            entry.step = self.step.into();
            entry.release.clear();
        }
        if entry.step == self.step {
            entry.once = self.is_once;
        }
        has_moved
    }

    /// An object that has moved goes to its new step at once. That step may not start before it is dropped again.
    fn let_go(self, key: &Key, entry: &mut Entry) {
        let mut steps = self.shared.site.apply.iter().take_while(|_| self.shared.keys.contains(key));
        match steps.find(|(_, step)| step.content.objects.contains_key(key)) {
            Some((name, _)) => {
                entry.step = format!("apply.{name}");
                entry.revision = self.highest_revision(key);
            }
            None => entry.set_digest(""),
        }
    }

    fn highest_revision(self, key: &Key) -> u64 {
        let holders = self.shared.site.apply.values().filter(|step| step.content.objects.contains_key(key));
        holders.map(|step| step.table.revision).max().unwrap_or(0)
    }
}
