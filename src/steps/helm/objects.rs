//! Keeps a release's objects as an apply step keeps its own: in the inventory, and in the cluster.
//!
//! Their manifests are those that Helm has stored, so a repair renders nothing and changes no generated value.

use std::rc::Rc;
use std::sync::Arc;

use crate::change::fields::Manager;
use crate::change::summary::Summary;
use crate::clock::Instant;
use crate::config;
use crate::graph::{Context, Reader, WriteResult};
use crate::input::text;
use crate::manifests::{Bundle, ChartObjects, Entries, Entry, Key};
use crate::site::inventory::Inventory;
use crate::steps::apply::applier::{Applier, ApplyInputs, ObjectStates};
use crate::steps::apply::findings::Findings;
use crate::steps::apply::observe::ObjectState;
use crate::steps::apply::prune::PruneDecision;
use crate::steps::inventory::Snapshot;
use crate::steps::site_steps::SiteSteps;
use crate::steps::watcher::{WatchedObject, WatchedObjects, Watcher};

#[derive(Clone)]
pub struct ReleaseObjects {
    step: String,
    /// As `NAMESPACE/NAME`.
    release: String,
    shared: SiteSteps,
    watcher: Watcher,
    applier: Applier,
    /// What the applier remembers is about this manifest.
    last_manifest: Option<Arc<ChartObjects>>,
    /// Our own entries for the objects that the inventory lists under another step.
    unlisted: Entries,
}

#[derive(Default)]
pub struct WantedObjects {
    /// The latest revision's objects, if that revision is deployed.
    pub manifest: Option<Arc<ChartObjects>>,
    /// The files in `crds/`.
    pub definitions: Arc<Bundle>,
    /// The digest of the chart and its values. When it changes, the definitions are applied again.
    pub digest: String,
    /// If this is true, a definition that differs is updated. Otherwise it is drift.
    pub updates_definitions: bool,
    /// Only `force` and `once` are set in it.
    pub table: config::Apply,
}

#[derive(Default)]
pub struct ObservedObjects {
    wanted: WantedObjects,
    stored: Entries,
    draft: Entries,
    watched: WatchedObjects,
    of_manifest: ObjectStates,
    of_definitions: ObjectStates,
}

impl WantedObjects {
    fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        self.manifest.iter().map(|manifest| &manifest.bundle).chain([&*self.definitions])
    }

    fn has(&self, key: &Key) -> bool {
        self.bundles().any(|bundle| bundle.objects.contains_key(key))
    }
}

impl ObservedObjects {
    /// Whether a write may follow.
    pub fn may_differ(&self) -> bool {
        let is_as_wanted = |state: &ObjectState| match state {
            ObjectState::Applied(_, Ok(comparison)) => comparison.differences.is_empty(),
            state => matches!(state, ObjectState::Unchanged(..) | ObjectState::Retired),
        };
        !self.of_manifest.values().all(is_as_wanted)
    }
}

impl ReleaseObjects {
    pub fn new(step: &str, release: &Key, shared: &SiteSteps) -> Self {
        Self {
            step: step.into(),
            release: release.release_id(),
            shared: shared.clone(),
            watcher: Watcher::new(&shared.keys),
            applier: Applier::default(),
            last_manifest: None,
            unlisted: Entries::new(),
        }
    }

    pub async fn observe(
        &mut self,
        reader: &Reader,
        inventory: &Inventory,
        wanted: WantedObjects,
    ) -> ObservedObjects {
        if wanted.manifest.as_ref().map(Arc::as_ptr) != self.last_manifest.as_ref().map(Arc::as_ptr) {
            self.applier = Applier::default();
            self.last_manifest.clone_from(&wanted.manifest);
        }
        let stored = self.entries_in(inventory, &wanted);
        let mut draft = self.draft(&stored, &wanted);
        let matters = |key: &Key, entry: &Entry| wanted.has(key) || !entry.is_desired();
        let mut watched = self.watcher.find(reader, &draft, matters).await;
        for (key, found) in &mut watched.0 {
            let (Ok(Some(object)), Some(entry)) = (&mut *found, draft.get_mut(key)) else { continue };
            // The watch may not have shown yet what Helm has just created or deleted.
            let may_be_stale = match object.live {
                None => entry.is_desired() && entry.end.is_none(),
                Some(_) if entry.is_desired() => false,
                Some(_) => entry.gone.is_some() || stored.get(key).is_some_and(Entry::is_desired),
            };
            if may_be_stale {
                match reader.read(&object.address).await {
                    Ok(live) => object.live = live.map(|live| Summary::of(&live).into()),
                    Err(error) => {
                        *found = Err(error);
                        continue;
                    }
                }
            }
            use_helms_stamp(object);
            end_unseen_job(key, object, entry);
        }

        let mut observed = ObservedObjects::default();
        let (table, shared) = (&wanted.table, &self.shared);
        if let Some(manifest) = &wanted.manifest {
            let inputs =
                ApplyInputs { table, bundle: &manifest.bundle, shared, watched: &watched, draft: &mut draft };
            observed.of_manifest = self.applier.observe(reader, inputs).await;
        }
        let inputs =
            ApplyInputs { table, bundle: &wanted.definitions, shared, watched: &watched, draft: &mut draft };
        observed.of_definitions = self.applier.observe(reader, inputs).await;
        // Every release writes as `helm`, so the server would show no conflict with another that has the same definition.
        for (desired, WatchedObject { live, .. }) in watched.of(&wanted.definitions) {
            let is_anothers = |live: &&Rc<Summary>| {
                live.release.as_ref().is_some_and(|release| *release != self.release)
                    || self.is_listed_elsewhere(&desired.key, inventory)
            };
            let left =
                live.as_ref().filter(is_anothers).map(|live| ObjectState::Unchanged(live.clone(), None));
            observed.of_definitions.extend(left.map(|state| (desired.key.clone(), state)));
        }
        ObservedObjects { wanted, stored, draft, watched, ..observed }
    }

    /// An object that an apply step has is listed under that step. One that two charts have stays with the first.
    fn is_listed_elsewhere(&self, key: &Key, inventory: &Inventory) -> bool {
        let is_anothers = |entry: &Entry| {
            entry.is_desired()
                && entry.release != self.release
                && self.shared.site.has_release(&entry.release)
        };
        self.shared.keys.contains(key) || inventory.get(key).is_some_and(is_anothers)
    }

    fn entries_in(&self, inventory: &Inventory, wanted: &WantedObjects) -> Entries {
        let own =
            inventory.of_charts().filter(|(_, entry)| entry.release == self.release).map(|(key, _)| key);
        let keys = own.chain(wanted.bundles().flat_map(|bundle| bundle.objects.keys()));
        let listed = keys.filter(|key| !self.is_listed_elsewhere(key, inventory));
        listed.filter_map(|key| Some((key.clone(), inventory.get(key)?.clone()))).collect()
    }

    fn draft(&self, stored: &Entries, wanted: &WantedObjects) -> Entries {
        let mut draft = self.unlisted.clone();
        draft.retain(|key, _| wanted.has(key));
        draft.extend(stored.clone());
        for (key, desired) in wanted.bundles().flat_map(|bundle| &bundle.objects) {
            let entry = draft.entry(key.clone()).or_default();
            if entry.release != self.release {
                *entry = Entry { release: self.release.clone(), ..Entry::default() };
            }
            let is_definition = wanted.definitions.objects.contains_key(key);
            let digest = match is_definition {
                true => text::fingerprint(&format!("{} {}", desired.digest, wanted.digest)),
                false => desired.digest.clone(),
            };
            if key.is_job() && entry.digest != digest {
                entry.uid.clear();
            }
            entry.set_digest(&digest);
            entry.api = desired.api_version.rsplit('/').next().unwrap_or_default().into();
            entry.applied |= !(is_definition && wanted.updates_definitions);
        }
        for (key, entry) in &mut draft {
            entry.step.clone_from(&self.step);
            if wanted.manifest.is_some() && !wanted.has(key) {
                entry.set_digest("");
            }
        }
        draft
    }

    pub fn decide_definitions(
        &mut self,
        observed: &mut ObservedObjects,
        snapshot: &Snapshot,
        context: &Context,
        findings: &mut Findings,
    ) {
        let ObservedObjects { wanted, draft, watched, of_definitions, .. } = observed;
        let inputs = ApplyInputs {
            table: &wanted.table,
            bundle: &wanted.definitions,
            shared: &self.shared,
            watched,
            draft,
        };
        self.applier.decide(inputs, std::mem::take(of_definitions), snapshot, context, findings);
    }

    /// For the objects of the stored manifest, and those that it has dropped.
    pub fn decide_manifest(
        &mut self,
        observed: &mut ObservedObjects,
        snapshot: &Snapshot,
        context: &Context,
        findings: &mut Findings,
    ) {
        let ObservedObjects { wanted, draft, watched, of_manifest, .. } = observed;
        let Some(manifest) = &wanted.manifest else { return };
        // After an upgrade of Kubernetes such an object lives on in another version, or its kind has ended.
        for (key, _) in
            of_manifest.extract_if(.., |_, state| matches!(state, ObjectState::VersionRemoved { .. }))
        {
            findings.mention("not watched, because Kubernetes has removed its API version", key);
        }
        if manifest.unreadable > 0 {
            findings.mention(
                "not watched, because only Helm can read them",
                text::count(manifest.unreadable, "document"),
            );
        }
        for line in &manifest.bundle.idle_ignores {
            if wanted.definitions.idle_ignores.contains(line) {
                findings.mention("ignore names no object of this step", line);
            }
        }
        let inputs = ApplyInputs {
            table: &wanted.table,
            bundle: &manifest.bundle,
            shared: &self.shared,
            watched,
            draft,
        };
        self.applier.decide(inputs, std::mem::take(of_manifest), snapshot, context, findings);

        for (key, found) in watched.0.iter().filter(|(key, _)| !wanted.has(key)) {
            let Ok(found) = found else { continue };
            let decision =
                found.as_ref().map_or(PruneDecision::Gone, |object| self.decide_dropped(key, object));
            if let (PruneDecision::Skip(why), Some(object)) = (&decision, found) {
                findings.mention(
                    &format!("no longer in the release, but not deleted, because {why}"),
                    &object.address,
                );
            }
            decision.update_entry(draft, key, context.unix_seconds());
        }
    }

    /// Deleting is Helm's job, so this only says what has been left.
    fn decide_dropped(
        &self,
        key: &Key,
        WatchedObject { address, live, .. }: &WatchedObject,
    ) -> PruneDecision {
        let Some(live) = live.as_ref().filter(|live| !live.is_terminating) else {
            return PruneDecision::Gone;
        };
        let is_ours = key.is_definition() || live.release.as_ref() == Some(&self.release);
        if !is_ours || self.shared.keys.iter().any(|held| held.is_at(address)) {
            return PruneDecision::Forget;
        }
        PruneDecision::Skip(
            key.why_kept()
                .unwrap_or("it is marked to be kept, it was only adopted, or that would delete its claims"),
        )
    }

    /// The entries as they were read, and as they should be stored.
    pub fn finish(&mut self, observed: ObservedObjects, inventory: &Inventory) -> (Entries, Entries) {
        let ObservedObjects { stored, mut draft, .. } = observed;
        self.unlisted = draft.extract_if(.., |key, _| self.is_listed_elsewhere(key, inventory)).collect();
        (stored, draft)
    }

    /// Whether the stored inventory already says which objects the release has.
    pub fn is_listed(
        &self,
        ObservedObjects { stored, draft, .. }: &ObservedObjects,
        inventory: &Inventory,
    ) -> bool {
        draft.iter().all(|(key, entry)| {
            let is_same =
                |old: &Entry| old.release == entry.release && old.is_desired() == entry.is_desired();
            stored.get(key).is_some_and(is_same) || self.is_listed_elsewhere(key, inventory)
        })
    }

    pub fn on_written(&mut self, result: WriteResult, now: Instant) {
        self.applier.on_written(result, now);
    }
}

fn use_helms_stamp(object: &mut WatchedObject) {
    for summary in object.live.iter_mut().chain(&mut object.deleted_job) {
        *summary = Rc::new((**summary).clone().for_manager(Manager::Helm));
    }
}

/// A Job that was deleted before any agent saw it counts as ended. It may have run years ago, or while Helm waited for a hook.
fn end_unseen_job(key: &Key, object: &WatchedObject, entry: &mut Entry) {
    if key.is_job() && entry.is_desired() && entry.uid.is_empty() && object.live.is_none() {
        entry.end.get_or_insert_with(|| "Unknown".into());
    }
}
