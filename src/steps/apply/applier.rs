//! Brings a bundle's objects to what their manifests say. An apply step has one, and so does a chart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::decide::{self, ObjectDecision, ObjectPlanner};
use super::findings::Findings;
use super::memory::{self, Memory};
use super::observe::{ObjectState, ObjectsObserver};
use crate::change::Write;
use crate::change::fields::Taken;
use crate::clock::Instant;
use crate::config;
use crate::graph::{Context, Reader, WriteResult};
use crate::manifests::{Bundle, Entries, Key};
use crate::steps::inventory::Snapshot;
use crate::steps::site_steps::SiteSteps;
use crate::steps::watcher::WatchedObjects;

/// For this long after a change to a definition, the server may still judge by the old one.
const REDEFINITION_PERIOD: Duration = Duration::from_secs(5);

pub type ObjectStates = BTreeMap<Key, ObjectState>;

#[derive(Clone, Default)]
pub struct Applier {
    memory: Memory,
    redefined_at: Option<Instant>,
}

/// What one round of observing and deciding is about.
pub struct ApplyInputs<'a> {
    pub table: &'a config::Apply,
    pub bundle: &'a Bundle,
    pub shared: &'a SiteSteps,
    pub watched: &'a WatchedObjects,
    /// The objects' entries, which both halves of the round bring up to date.
    pub draft: &'a mut Entries,
}

impl Applier {
    pub async fn observe(&mut self, reader: &Reader, inputs: ApplyInputs<'_>) -> ObjectStates {
        let ApplyInputs { table, bundle, shared, watched, draft } = inputs;
        memory::note_marks(bundle, draft, watched);
        self.memory.update_entries(bundle, draft, watched);
        // With `recreate` we may have deleted it ourselves, and a rollback must then leave its replacement.
        if !table.recreate {
            self.memory.note_creations(draft);
        }
        // An older schema would drop fields from the custom resources, so a rollback leaves definitions.
        let keeps_definitions = shared.rollback().is_some();
        let observer =
            ObjectsObserver { reader, table, entries: draft, memory: &self.memory, keeps_definitions };
        let mut states = observer.observe(bundle, watched).await;
        for (desired, object) in watched.of(bundle) {
            // What Helm has written for one of the site's own charts is no conflict.
            let release = object.live.as_ref().and_then(|live| live.release.as_ref());
            if release.is_some_and(|release| shared.has_step_for_release(release))
                && let Some(ObjectState::Outdated(comparison)) = states.get_mut(&desired.key)
            {
                comparison.overrule(Taken::is_helms);
            }
        }
        states
    }

    /// Adds the decision about each object to the findings.
    pub fn decide(
        &mut self,
        inputs: ApplyInputs,
        states: ObjectStates,
        snapshot: &Snapshot,
        context: &Context,
        findings: &mut Findings,
    ) {
        let ApplyInputs { table, bundle, shared, watched, draft } = inputs;
        let namespaces = shared.keys.iter().filter(|key| key.is("", "Namespace"));
        let namespaces = BTreeSet::from_iter(namespaces.map(|key| key.name.as_str()));
        // Definitions go first, as a change to one bears on its instances.
        let (definitions, others): (Vec<_>, Vec<_>) =
            states.into_iter().partition(|(key, _)| key.is_definition());
        for (key, state) in definitions.into_iter().chain(others) {
            let Some(desired) = bundle.objects.get(&key) else { continue };
            let Some(entry) = draft.get_mut(&key) else { continue };
            // If the type was not found, `state` says why.
            let Some(Ok(Some(watched))) = watched.get(&key) else {
                findings.add(&key, decide::without_type(desired, state), context.now);
                continue;
            };
            if let Some(live) =
                watched.live.as_ref().filter(|_| key.is_definition() && shared.rollback().is_some())
            {
                memory::note_applied(entry, live);
                if live.mark != desired.mark(&watched.address) {
                    findings.mention(
                        "not rolled back, because it is a CustomResourceDefinition",
                        &watched.address,
                    );
                }
            }
            let memory = self.memory.of_mut(&watched.address);
            // A rollback may delete what the failed generation created, so it may also recreate that.
            let recreating = (shared.undoes(entry) && !entry.existed)
                .then(|| config::Apply { recreate: true, ..table.clone() });
            let planner = ObjectPlanner {
                table: recreating.as_ref().unwrap_or(table),
                desired,
                watched,
                entry,
                memory,
                context,
                configured: &shared.keys,
                has_managed_namespace: namespaces.contains(watched.address.namespace.as_str()),
                is_being_redefined: key.is_custom()
                    && self.redefined_at.is_some_and(|at| context.began < at + REDEFINITION_PERIOD),
            };
            let mut decision = planner.decide(state);
            // A chart's objects are listed in its release, whatever the inventory has.
            if let (ObjectDecision::Write(change), false) = (&mut decision, desired.manager.is_helm()) {
                let digest = desired.digest.clone();
                let mark = desired.mark(&watched.address).to_owned();
                snapshot.require_entry(change, &key, move |now| {
                    now.digest == digest && now.marks.contains(&mark)
                });
            }
            if key.is_definition() && watched.live.is_some() && matches!(decision, ObjectDecision::Write(_)) {
                self.redefined_at = Some(context.now);
            }
            findings.add(&watched.address, decision, context.now);
            if memory.runs_again {
                findings.mention(
                    "run again, because it was deleted before any agent saw it finish",
                    &watched.address,
                );
            }
        }
        findings.sort_changes();
    }

    pub fn on_written(&mut self, result: WriteResult, now: Instant) {
        if let (Write::Apply { request, .. }, Ok(Some(applied))) =
            (&result.change.write, result.output.map(|output| output.applied))
        {
            let applied = applied.for_manager(request.manager);
            self.memory.of_mut(&result.change.object).on_applied(applied, request.purpose, now);
        }
    }
}
