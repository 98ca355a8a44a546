//! What a generation's apply step wants the inventory to say. There is no I/O here.

use super::memory;
use super::watcher::WatchedObjects;
use crate::manifests::{Bundle, Entries, Entry, Key};
use crate::site::inventory::Inventory;
use crate::steps::site_steps::SiteSteps;

/// One apply step of a site.
#[derive(Clone, Copy)]
pub struct Drafter<'a> {
    pub shared: &'a SiteSteps,
    pub step: &'a str,
    pub bundle: &'a Bundle,
    pub revision: u64,
}

impl Drafter<'_> {
    /// The entries of its objects, whichever step has them, and of those that it has dropped. An object that has
    /// moved to another step is left to that step.
    pub fn entries_in(self, inventory: &Inventory) -> Entries {
        let mut entries = inventory.of_steps(|step| step == self.step);
        entries.retain(|key, _| !self.shared.keys.contains(key));
        entries.extend(
            self.bundle.objects.keys().filter_map(|key| Some((key.clone(), inventory.get(key)?.clone()))),
        );
        entries
    }

    /// Notes each manifest, and which objects the step has dropped.
    pub fn note_manifests(self, entries: &mut Entries) {
        for key in self.bundle.objects.keys() {
            entries.entry(key.clone()).or_default();
        }
        for (key, entry) in entries {
            let Some(desired) = self.bundle.objects.get(key) else {
                entry.set_digest("");
                continue;
            };
            entry.set_digest(&desired.digest);
            entry.api = desired.api_version.rsplit('/').next().unwrap_or_default().into();
            entry.gone = None;
            let has_moved = self.take_over(key, entry);
            if entry.revision != self.revision {
                let revision = self.highest_revision(key);
                entry.reclaim |= revision > entry.revision && !has_moved;
                entry.revision = revision;
            }
        }
    }

    /// After `once`, the step only takes over what has moved to it, and notes how its Jobs end.
    pub fn note_after_once(self, entries: &mut Entries, watched: &WatchedObjects) {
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
        for (key, entry) in entries.iter_mut().filter(|(_, entry)| entry.is_desired()) {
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
        }
        has_moved
    }

    fn highest_revision(self, key: &Key) -> u64 {
        let holders = self.shared.site.apply.values().filter(|step| step.content.objects.contains_key(key));
        holders.map(|step| step.table.revision).max().unwrap_or(0)
    }
}
