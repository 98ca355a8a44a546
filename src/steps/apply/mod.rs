//! `apply.NAME`: the cluster carries these manifests, unless another agent's are in force.
//!
//! This file works out the agent's role, and joins the parts. `watcher.rs` finds the objects. `observe.rs` asks the
//! server about each, and `decide.rs` says what to do about it. `prune.rs` does both for those that were dropped.

pub(super) mod comparison;
pub(super) mod decide;
mod findings;
pub(super) mod memory;
pub(super) mod observe;
mod passive;
pub(super) mod prune;
pub(super) mod watcher;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::api::API;
use super::apply_step::{ApplyStep, ApplySteps};
use super::facts;
use super::idle::EMPTY_TEMPLATE;
use super::inventory::{Snapshot, StepInventory};
use super::standby::Standby;
use crate::change::Write;
use crate::clock::Instant;
use crate::config::{self, Settings};
use crate::graph::{AssessedState, Assessment, Context, Reader, Reason, Step, StepSpec, WriteResult};
use crate::input::text;
use crate::manifests::Key;
use crate::manifests::record::{self, Record};
use crate::manifests::standing::Standing;
use decide::{ObjectDecision, ObjectPlanner};
use findings::Findings;
use memory::Memory;
use observe::{ObjectState, ObjectsObserver};
use passive::Passive;
use prune::{FreshReads, PruneScope, Pruner};
use watcher::{WatchedObjects, Watcher};

/// For this long after a change to a definition, the server may still judge by the old one.
const REDEFINITION_PERIOD: Duration = Duration::from_secs(5);

pub fn steps(settings: &Settings, applies: &ApplySteps) -> Vec<StepSpec> {
    let spec = |(table, own): (&config::Apply, &ApplyStep)| {
        let spec = if own.bundle.objects.is_empty() {
            StepSpec::new(&own.name, &[], EMPTY_TEMPLATE)
        } else {
            StepSpec::new(&own.name, &[API], Apply::new(table, own, applies))
        };
        spec.placed(&table.after, table.optional)
    };
    settings.apply.values().zip(applies.by_name.values()).map(spec).collect()
}

#[derive(Clone)]
pub struct Apply {
    table: config::Apply,
    own: ApplyStep,
    /// The objects of all this agent's apply steps.
    configured: Arc<BTreeSet<Key>>,
    inventory: StepInventory,
    watcher: Watcher,
    standby: Standby,
    memory: Memory,
    redefined_at: Option<Instant>,
}

/// What the record allows this agent to do.
#[derive(Clone, Copy, PartialEq)]
enum AgentRole {
    /// The step has `once`, and has been applied.
    Finished,
    /// Another agent's version is in force.
    Standby,
    /// New objects go into the record before they are created, so that a kill leaves no orphan.
    RecordFirst,
    /// Our version is in force, and the record has its objects.
    Applier,
}

impl AgentRole {
    fn is_active(self) -> bool {
        matches!(self, Self::RecordFirst | Self::Applier)
    }
}

pub struct Observed {
    /// Its draft already has our version, and what our writes and the watches have shown.
    snapshot: Snapshot,
    /// Why the record cannot be stored, if so.
    unstored: Option<String>,
    role: AgentRole,
    agent: Rc<str>,
    watched: WatchedObjects,
    /// These two are empty unless we are the applier.
    objects: BTreeMap<Key, ObjectState>,
    orphans: FreshReads,
}

impl Step for Apply {
    type Observed = Observed;
    const WAKES_WHILE_FAILING: bool = true;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let mut snapshot = self.inventory.open(reader, self.table.prune).await?;
        if self.inventory.is_retrying_refusals {
            self.watcher.forbidden.clear();
        }
        loop {
            let mut observed = self.observe_objects(reader, snapshot).await?;
            let may_apply = observed.objects.values().any(|state| state.may_be_written(&self.table));
            let may_write = may_apply || !observed.orphans.is_empty();
            // An agent with a newer version changes the record before the objects. So if the record is the same
            // after the objects were read, each write's own preconditions are enough. If not, we start over.
            if !may_write || !self.inventory.reread(reader, &mut observed.snapshot).await? {
                return Ok(observed);
            }
            snapshot = observed.snapshot;
        }
    }

    fn assess(&mut self, mut observed: Observed, context: &Context) -> Assessment {
        let passive = Passive { record: &mut observed.snapshot.record, watched: &observed.watched, context };
        let mut assessment = match observed.role {
            AgentRole::Finished => passive.after_once(),
            AgentRole::Standby => passive.stand_by(&mut self.standby),
            AgentRole::RecordFirst => Assessment::default(),
            AgentRole::Applier => self.assess_objects(&mut observed, context),
        };
        // In every role, the draft of the record is stored last.
        let Observed { snapshot, unstored, role, .. } = observed;
        assessment.changes.extend(self.inventory.store_or_keep(&snapshot, unstored.is_none()));
        self.inventory.unsaved.take_if(|_| !role.is_active());
        self.inventory.has_forbidden_watches = !self.watcher.forbidden.is_empty();
        self.inventory.close(&snapshot, assessment, context.now)
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        self.inventory.on_written(&result);
        if let (Write::Apply { request, .. }, Ok(Some(applied))) =
            (&result.change.write, result.output.map(|output| output.applied))
        {
            self.memory.of_mut(&result.change.object).on_applied(applied, request.purpose, now);
        }
    }
}

impl Apply {
    fn new(table: &config::Apply, own: &ApplyStep, applies: &ApplySteps) -> Self {
        Self {
            table: table.clone(),
            own: own.clone(),
            configured: applies.keys.clone(),
            inventory: StepInventory::new(&own.name),
            watcher: Watcher::default(),
            standby: Standby::new(table.revision),
            memory: Memory::default(),
            redefined_at: None,
        }
    }

    async fn observe_objects(&mut self, reader: &Reader, mut snapshot: Snapshot) -> Result<Observed, Reason> {
        if let Some(reason) = snapshot.unreadable_reason().filter(|_| self.table.once) {
            return Err(reason);
        }
        let unstored = self.why_unstored(&snapshot);
        let record = &mut snapshot.record;
        let mut role = self.bid_for_record(reader, record).await?;
        if !role.is_active() {
            // What we know of the objects does not hold once another version has been in force.
            self.memory = Memory::default();
        } else if let Some(unsaved) = &self.inventory.unsaved {
            record.merge_draft(unsaved);
        }
        let watched = self.watcher.find(reader, record, role == AgentRole::Finished).await;
        let bundle = &self.own.bundle;
        if role.is_active() {
            // The marks of the manifests go into the record before any write too, if there is a record to store.
            let has_new_marks = memory::note_marks(bundle, record, &watched);
            let must_store = unstored.is_none() && (has_new_marks || role == AgentRole::RecordFirst);
            role = if must_store { AgentRole::RecordFirst } else { AgentRole::Applier };
        }
        let mut objects = BTreeMap::new();
        if role == AgentRole::Applier {
            self.memory.update_record(bundle, record, &watched);
            let observer = ObjectsObserver { reader, table: &self.table, record, memory: &self.memory };
            objects = observer.observe(bundle, &watched).await;
        }
        let agent = reader.own_name()?;
        let mut observed = Observed { snapshot, unstored, role, agent, watched, objects, orphans: [].into() };
        let may_prune =
            role == AgentRole::Applier && !observed.objects.values().any(ObjectState::holds_up_step);
        if let Some(pruner) = may_prune.then(|| self.pruner(&observed)).flatten() {
            observed.orphans = pruner.read_candidates(reader).await;
        }
        Ok(observed)
    }

    fn why_unstored(&self, snapshot: &Snapshot) -> Option<String> {
        let desired = &self.own.bundle.objects;
        let recorded = snapshot.shared.iter().flat_map(|record| record.objects.keys());
        let fits =
            record::has_room_for(desired.keys().chain(recorded.filter(|key| !desired.contains_key(key))));
        let too_large =
            (!fits && snapshot.unreadable.is_none()).then(|| "the step has too many objects".into());
        too_large.or(self.inventory.why_unstored(snapshot))
    }

    /// Puts our version into the draft, in force if it wins. The result is `RecordFirst` only in that case.
    async fn bid_for_record(&mut self, reader: &Reader, record: &mut Record) -> Result<AgentRole, Reason> {
        let agent = &reader.own_name()?;
        let bundle = &self.own.bundle;
        let bid = self.inventory.bid(agent, &bundle.version, self.table.revision, record);
        match record.standing(&bid) {
            _ if self.table.once && record.ever_complete => return Ok(AgentRole::Finished),
            Standing::StandsDown => {
                record.note_carried(&bid);
                return Ok(AgentRole::Standby);
            }
            Standing::InForce if record.lists(bundle) => {
                if !self.inventory.is_version_recorded {
                    record.note_carried(&bid);
                }
                return Ok(AgentRole::Applier);
            }
            // Another agent may have rendered this version with newer facts than our watch has shown.
            Standing::InForce => facts::confirm(reader, &self.own.facts).await?,
            Standing::Wins => {}
        }
        record.put_in_force(&bid, bundle, reader.context.unix_seconds());
        Ok(AgentRole::RecordFirst)
    }

    /// It is `None` for a step with `once`, which lets go of its objects.
    fn pruner<'a>(&'a self, observed: &'a Observed) -> Option<Pruner<'a>> {
        let skip_reason = if !self.table.prune {
            Some("prune is off")
        } else if observed.unstored.is_some() {
            Some("there is no record")
        } else {
            observed.snapshot.all.is_none().then_some("the other steps' records may not be listed")
        };
        let Observed { snapshot, agent, watched, .. } = observed;
        let records = snapshot.all.as_ref().map(|all| all.items()).unwrap_or_default();
        let scope = PruneScope { snapshot, agent, watched, configured: &self.configured };
        (!self.table.once).then(|| Pruner::new(scope, &records, skip_reason))
    }

    fn assess_objects(&mut self, observed: &mut Observed, context: &Context) -> Assessment {
        let mut findings = self.decide_objects(observed, context);
        if let (true, Err(damaged)) = (findings.assessment.would_write(), observed.snapshot.check_intact()) {
            return damaged.into();
        }
        let is_applied = findings.assessment.is_settled();
        if is_applied {
            observed.snapshot.mark_complete();
        }
        if let Some(pruner) = self.pruner(observed).filter(|_| !findings.assessment.is_unmet()) {
            let decisions = pruner.decide(&observed.orphans);
            // Nothing is pruned until all else has been applied.
            findings.add_orphans(decisions, is_applied.then_some(&mut observed.snapshot.record), context);
        }

        for line in &self.own.bundle.idle_ignores {
            findings.mention("ignore names no object of this step", line);
        }
        if let Some(why) = &observed.unstored {
            findings
                .mention("without a record it cannot prune, stop a downgrade or remember finished Jobs", why);
        }
        let objects = text::count(self.own.bundle.objects.len(), "object");
        let holds = if self.table.once {
            format!("applied {objects} once")
        } else {
            format!("the cluster carries {objects}")
        };
        // With no record, and no write of one to try again, `once` ends here.
        let is_final =
            self.table.once && observed.unstored.is_some() && self.inventory.write_refusal.is_none();
        findings.conclude(holds, if is_final { AssessedState::Done } else { AssessedState::Holds })
    }

    /// Decides about each desired object, and brings its entry in the record up to date.
    fn decide_objects(&mut self, observed: &mut Observed, context: &Context) -> Findings {
        let namespaces = self.configured.iter().filter(|key| key.is("", "Namespace"));
        let namespaces = BTreeSet::from_iter(namespaces.map(|key| key.name.as_str()));
        let mut findings = Findings::default();
        // Definitions go first, as a change to one bears on its instances.
        let (definitions, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut observed.objects).into_iter().partition(|(key, _)| key.is_definition());
        for (key, state) in definitions.into_iter().chain(others) {
            let Some(desired) = self.own.bundle.objects.get(&key) else { continue };
            let Some(entry) = observed.snapshot.record.objects.get_mut(&key) else { continue };
            // If the type was not found, `state` says why.
            let Some(Ok(Some(watched))) = observed.watched.get(&key) else {
                findings.add(&key, decide::without_type(desired, state), context.now);
                continue;
            };
            let memory = self.memory.of_mut(&watched.address);
            let planner = ObjectPlanner {
                table: &self.table,
                desired,
                watched,
                entry,
                memory,
                context,
                configured: &self.configured,
                has_managed_namespace: namespaces.contains(watched.address.namespace.as_str()),
                is_being_redefined: key.is_custom()
                    && self.redefined_at.is_some_and(|at| context.began < at + REDEFINITION_PERIOD),
            };
            let decision = planner.decide(state);
            if key.is_definition() && watched.live.is_some() && matches!(decision, ObjectDecision::Write(_)) {
                self.redefined_at = Some(context.now);
            }
            findings.add(&watched.address, decision, context.now);
            if memory.runs_again {
                findings.mention("run again, as it vanished before its end was seen", &watched.address);
            }
            if !watched.is_watched && !self.table.once {
                findings.mention("not guarded, as list and watch are forbidden", &key.kind);
            }
        }
        findings.sort_changes();
        findings
    }
}
