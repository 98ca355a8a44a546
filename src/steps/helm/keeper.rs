//! What the step `helm.NAME` is given, and what it remembers.

use std::sync::Arc;

use super::action::RetryPause;
use super::comparison::RevisionContent;
use super::dry_run::Rendering;
use super::lease::LeaseWatch;
use super::objects::ReleaseObjects;
use crate::clock::Instant;
use crate::config;
use crate::helm::{History, Release, Target};
use crate::manifests::{self, Bundle, ChartReader, Entry, Key, Stamp};
use crate::site::inventory::Inventory;
use crate::steps::site_steps::SiteSteps;

#[derive(Clone)]
pub struct ReleaseKeeper {
    pub(super) name: String,
    pub(super) table: config::Helm,
    pub(super) release: Arc<Release>,
    pub(super) chart: Arc<ChartReader>,
    /// The release's key and digest in the inventory.
    pub(super) key: Key,
    pub(super) digest: String,
    pub(super) shared: SiteSteps,

    pub(super) has_checkpoint: bool,
    pub(super) retry_pause: RetryPause,
    pub(super) lease: LeaseWatch,
    pub(super) objects: ReleaseObjects,
    /// The revisions that the last observation read in full.
    pub(super) known_revisions: Vec<RevisionContent>,
    /// The files in `crds/`, once they have been read.
    pub(super) definitions: Option<Arc<Bundle>>,
    /// A rendering whose deployment was held up, with its revision's number and its time. It spares a run of `helm` at each look.
    pub(super) cached_rendering: Option<(Rendering, u64, Instant)>,
}

impl ReleaseKeeper {
    pub fn new(
        name: &str,
        table: &config::Helm,
        content: &manifests::Release,
        target: Target,
        shared: &SiteSteps,
    ) -> Self {
        let key = Key::of_release(table);
        Self {
            name: name.into(),
            table: table.clone(),
            release: content.for_target(target).into(),
            chart: shared.site.chart_reader(table).into(),
            objects: ReleaseObjects::new(name, &key, shared),
            key,
            digest: content.digest(),
            shared: shared.clone(),
            has_checkpoint: false,
            retry_pause: RetryPause::default(),
            lease: LeaseWatch::default(),
            known_revisions: Vec::new(),
            definitions: None,
            cached_rendering: None,
        }
    }

    /// The release's entry or, without one, what a migration has kept under this step's name.
    pub(super) fn known_entry(&self, inventory: &Inventory) -> Option<Entry> {
        let migrated = inventory.get(&Key::of_unnamed_release(&self.name));
        inventory
            .get(&self.key)
            .cloned()
            .or_else(|| Some(Entry { digest: self.digest.clone(), ..migrated?.clone() }))
    }

    /// The entry for what this generation wants.
    pub(super) fn draft(&self, stored: Option<&Entry>, history: &History) -> Entry {
        let config::Helm { revision, once, .. } = self.table;
        let mut entry = stored.cloned().unwrap_or_default();
        entry.set_digest(&self.digest);
        if stored.is_some_and(|stored| stored.revision < revision) {
            entry.applied = false;
            entry.reclaim = true;
            entry.stamp = history.latest().map(|latest| Stamp(String::new(), latest.number));
        }
        if let Some(generation) =
            self.shared.undoable_generation().filter(|_| !entry.applied && !history.is_installed())
        {
            entry.added_in = generation;
        }
        if self.shared.undoable_generation().is_none() && self.shared.rollback().is_none() {
            entry.taken_over.clear();
        }
        Entry { step: self.name.clone(), revision, once, gone: None, ..entry }
    }

    /// A raised `revision` has the effect of `force`, for one deployment.
    pub(super) fn is_forced(&self, entry: &Entry) -> bool {
        self.table.force || entry.reclaim
    }
}
