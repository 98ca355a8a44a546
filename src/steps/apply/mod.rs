//! `apply.NAME`: the cluster carries these manifests.
//!
//! This file joins the parts. `draft.rs` notes the manifests in the inventory, and `../watcher.rs` finds the objects.
//! `observe.rs` asks the server about each, `decide.rs` says what to do about it, and `applier.rs` runs those two over the
//! bundle. `prune.rs` does both for the objects that the step has dropped.

pub(super) mod applier;
pub(super) mod comparison;
pub(super) mod decide;
pub(super) mod draft;
pub(super) mod findings;
pub(super) mod memory;
pub(super) mod observe;
pub(super) mod prune;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::OptionFuture;

use super::api::API;
use super::charts::HelmStep;
use super::idle::EMPTY_TEMPLATE;
use super::inventory::{Snapshot, allows_prune};
use super::site_steps::SiteSteps;
use super::watcher::{WatchedObjects, Watcher};
use crate::clock::Instant;
use crate::config;
use crate::graph::{Assessment, Context, Reader, Reason, Step, StepSpec, WriteResult};
use crate::input::text;
use crate::manifests::{Bundle, Entries, Entry, Key};
use crate::site::{Generation, SiteStep};
use applier::{Applier, ApplyInputs, ObjectStates};
use draft::Drafter;
use findings::Findings;
use observe::ObjectState;
use prune::{FreshReads, PruneDecision, Pruner};

pub fn steps(shared: &SiteSteps) -> Vec<StepSpec> {
    let mut specs = Vec::new();
    for (name, SiteStep { table, content }) in &shared.site.apply {
        let name = format!("apply.{name}");
        let spec = if content.objects.is_empty() && !table.remove {
            StepSpec::new(&name, &[], EMPTY_TEMPLATE)
        } else {
            shared.fenced(&name, &[API], Apply::new(&name, table, content, shared))
        };
        specs.push(spec.placed(&table.after, table.optional));
    }
    specs
}

#[derive(Clone)]
pub struct Apply {
    name: String,
    table: config::Apply,
    bundle: Arc<Bundle>,
    shared: SiteSteps,
    has_checkpoint: bool,
    watcher: Watcher,
    applier: Applier,
    /// Any of them may take over an object that this step has dropped.
    charts: Vec<HelmStep>,
}

pub struct Observed {
    snapshot: Snapshot,
    /// The step's entries as they are stored.
    stored: Entries,
    /// The same, with the manifests and with what our writes and the watches have shown.
    draft: Entries,
    /// The step has `once`, and has been applied. The last two fields are then empty.
    is_finished: bool,
    watched: WatchedObjects,
    objects: ObjectStates,
    orphans: FreshReads,
    /// The generation, or this step's change in it, has not been seen healthy yet. That holds up prune.
    awaits_health: bool,
}

impl Step for Apply {
    type Observed = Observed;

    const WAKES_WHILE_FAILING: bool = true;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        if !self.has_checkpoint {
            // A step with `once` may be finished, and then needs no type.
            let discovery = (!self.table.once).then(|| self.watcher.discover_ahead(reader, &self.bundle));
            let (checkpoint, _) =
                futures::future::join(reader.checkpoint(), OptionFuture::from(discovery)).await;
            checkpoint?;
            self.has_checkpoint = true;
        }
        let snapshot = self.shared.inventory.read(reader).await?;
        let mut stored = self.drafter().entries_in(&snapshot.inventory);
        stored.retain(|key, entry| self.shared.keys.contains(key) || !self.shared.undoes(entry));
        let has_orphans = self.wake_on_entries(reader, &snapshot, &stored);
        let is_undoable_once = self.table.once && self.shared.undoable_generation().is_some();
        let generation = self.health_gate().filter(|_| has_orphans || is_undoable_once);
        let awaits_health = generation.is_some_and(|generation| {
            !allows_prune(snapshot.head_on(reader, generation).as_deref(), &self.name)
        });
        let is_finished = self.drafter().is_finished(&stored);
        let mut draft = stored.clone();
        if !is_finished {
            self.drafter().note_manifests(&mut draft);
        }
        let matters = |key: &Key, entry: &Entry| !is_finished || is_unfinished_job(key, entry);
        let watched = self.watcher.find(reader, &draft, matters).await;
        let mut observed = Observed {
            snapshot,
            stored,
            draft,
            is_finished,
            watched,
            objects: [].into(),
            orphans: [].into(),
            awaits_health,
        };
        if !is_finished {
            self.observe_objects(reader, &mut observed).await;
        }
        Ok(observed)
    }

    fn assess(&mut self, mut observed: Observed, context: &Context) -> Assessment {
        let mut assessment = match observed.is_finished {
            true => self.assess_after_once(&mut observed),
            false => self.assess_objects(&mut observed, context),
        };
        // A manifest is in the inventory before its object is written. A repair does not wait for other news.
        let Observed { stored, draft, .. } = observed;
        let is_noted = |(key, entry): (&Key, &Entry)| {
            stored.get(key).is_some_and(|old| old.digest == entry.digest && old.marks == entry.marks)
        };
        let position = if draft.iter().all(is_noted) { assessment.changes.len() } else { 0 };
        assessment
            .changes
            .splice(position..position, self.shared.inventory.store(&stored, draft, context.unix_seconds()));
        assessment
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        self.applier.on_written(result, now);
    }
}

fn is_unfinished_job(key: &Key, entry: &Entry) -> bool {
    key.is_job() && entry.is_desired() && entry.end.is_none()
}

impl Apply {
    fn new(name: &str, table: &config::Apply, bundle: &Arc<Bundle>, shared: &SiteSteps) -> Self {
        Self {
            name: name.into(),
            table: config::Apply {
                once: table.once && !table.remove,
                prune: table.prune || table.remove,
                ..table.clone()
            },
            bundle: bundle.clone(),
            shared: shared.clone(),
            has_checkpoint: false,
            watcher: Watcher::new(&shared.keys),
            applier: Applier::default(),
            charts: HelmStep::all(shared).collect(),
        }
    }

    fn drafter(&self) -> Drafter<'_> {
        Drafter {
            shared: &self.shared,
            step: &self.name,
            bundle: &self.bundle,
            revision: self.table.revision,
            is_once: self.table.once,
        }
    }

    /// The generation whose health prune waits for. `remove` does not wait, as what takes its place may need it gone.
    fn health_gate(&self) -> Option<&Arc<Generation>> {
        self.shared.generation.as_ref().filter(|_| self.shared.site.health.enabled && !self.table.remove)
    }

    /// Whether an orphan may be deleted can depend on any other step's entries. Returns whether there is one to prune.
    fn wake_on_entries(&self, reader: &Reader, snapshot: &Snapshot, entries: &Entries) -> bool {
        let is_orphan =
            |(key, entry): (&Key, &Entry)| entry.gone.is_none() && !self.bundle.objects.contains_key(key);
        let may_prune = self.table.prune && entries.iter().any(is_orphan);
        let steps = BTreeSet::from_iter(entries.values().map(|entry| &entry.step).chain([&self.name]));
        let steps = BTreeSet::from_iter(steps.into_iter().cloned());
        snapshot.wake_on_steps(reader, move |step| may_prune || steps.contains(step));
        may_prune
    }

    async fn observe_objects(&mut self, reader: &Reader, observed: &mut Observed) {
        let Observed { draft, watched, .. } = observed;
        self.drafter().note_additions(draft, watched);
        let inputs =
            ApplyInputs { table: &self.table, bundle: &self.bundle, shared: &self.shared, watched, draft };
        observed.objects = self.applier.observe(reader, inputs).await;
        let may_prune = !observed.objects.values().any(ObjectState::holds_up_step);
        if let Some(pruner) = self.pruner(observed).filter(|_| may_prune) {
            observed.orphans = pruner.read_candidates(reader).await;
        }
    }

    /// It is `None` for a step with `once`, which lets go of its objects.
    fn pruner<'a>(&'a self, Observed { snapshot, draft, watched, .. }: &'a Observed) -> Option<Pruner<'a>> {
        (!self.table.once)
            .then(|| Pruner::new(draft, &snapshot.inventory, &self.shared.keys, watched, self.table.prune))
    }

    fn assess_after_once(&self, Observed { draft, watched, .. }: &mut Observed) -> Assessment {
        self.drafter().note_after_once(draft, watched);
        if let Some(error) = watched.0.values().find_map(|found| found.as_ref().err()) {
            return Reason::from(error.clone()).into();
        }
        let is_running = |key| matches!(watched.get(key), Some(Ok(Some(job))) if job.live.is_some());
        let has_running_job =
            draft.iter().any(|(key, entry)| is_unfinished_job(key, entry) && is_running(key));
        let what = "applied once, and left alone since".to_owned();
        if has_running_job { Assessment::holds(what) } else { Assessment::done(what) }
    }

    fn assess_objects(&mut self, observed: &mut Observed, context: &Context) -> Assessment {
        let Observed { snapshot, draft, watched, objects, .. } = observed;
        let inputs =
            ApplyInputs { table: &self.table, bundle: &self.bundle, shared: &self.shared, watched, draft };
        let mut findings = Findings::default();
        self.applier.decide(inputs, std::mem::take(objects), snapshot, context, &mut findings);
        let is_applied = findings.assessment.is_settled();
        // If a rollback deletes its objects, a step with `once` must be able to run again.
        if is_applied && !(self.table.once && observed.awaits_health) {
            self.drafter().note_complete(&mut observed.draft);
        }
        if let Some(pruner) = self.pruner(observed).filter(|_| !findings.assessment.is_unmet()) {
            let mut decisions = pruner.decide(&observed.orphans);
            for (.., decision) in &mut decisions {
                if let (PruneDecision::Delete(change), Some(generation)) = (decision, self.health_gate()) {
                    observed.snapshot.require_prune_allowed(change, generation, &self.name);
                }
            }
            // Nothing is pruned until all else has been applied, and the inventory has each chart's objects.
            let chart = self.charts.iter().find(|chart| chart.may_take_over(&observed.snapshot.inventory));
            let awaited = chart.map(|chart| format!("{} has deployed its chart", chart.name));
            let awaited = awaited.or(observed.awaits_health.then(|| "the change is healthy".into()));
            findings.add_orphans(
                decisions,
                is_applied.then_some(&mut observed.draft),
                awaited.as_deref(),
                context,
            );
        }
        for line in &self.bundle.idle_ignores {
            findings.mention("ignore names no object of this step", line);
        }
        let objects = text::count(self.bundle.objects.len(), "object");
        findings.conclude(if self.table.remove {
            "its objects are removed".into()
        } else if self.table.once {
            format!("applied {objects} once")
        } else {
            format!("the cluster has {objects}")
        })
    }
}
