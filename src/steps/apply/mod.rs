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
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::apply_step::{ApplyStep, ApplySteps};
use super::facts;
use super::idle::EMPTY_TEMPLATE;
use super::inventory::{InventorySnapshot, StepInventory};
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
use observe::ObjectState;
use prune::{FreshReads, Pruner};
use watcher::{WatchedObjects, Watcher};

/// For this long after a change to a definition, the server may still judge by the old one.
const REDEFINITION_PERIOD: Duration = Duration::from_secs(5);

pub fn steps(settings: &Settings, applies: &ApplySteps) -> Vec<StepSpec> {
    let spec = |(table, own): (&config::Apply, &ApplyStep)| {
        let spec = if own.bundle.objects.is_empty() {
            StepSpec::new(&own.name, &[], EMPTY_TEMPLATE)
        } else {
            StepSpec::new(&own.name, &[super::API], Apply::new(table, own, applies))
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
    Applier,
}

pub struct Observed {
    snapshot: InventorySnapshot,
    /// The record as it should be stored, with our version and with what our writes and the watches have shown.
    record: Record,
    role: AgentRole,
    /// Why the record cannot be stored, if so.
    unstored: Option<String>,
    watched: WatchedObjects,
    /// These two are empty unless we are the applier.
    objects: BTreeMap<Key, ObjectState>,
    orphans: FreshReads,
    agent: String,
}

impl Step for Apply {
    type Observed = Observed;
    const WAKES_WHILE_FAILING: bool = true;

    async fn observe(&mut self, reader: &Reader, context: &Context) -> Result<Observed, Reason> {
        if self.inventory.begin(reader, context).await? {
            self.watcher.forget_refusals();
        }
        let mut snapshot = self.inventory.open(reader, context, self.table.prune).await?;
        loop {
            let observed = self.observe_objects(reader, context, snapshot).await?;
            let may_write = !observed.orphans.is_empty()
                || observed.objects.values().any(|state| state.may_be_written(&self.table));
            // An agent with a newer version changes the record before the objects. So if the record is the same
            // after the objects were read, each write's own preconditions are enough.
            match self.inventory.newer_than(reader, &observed.snapshot, may_write).await? {
                Some(newer) => snapshot = newer,
                None => return Ok(observed),
            }
        }
    }

    fn assess(&mut self, mut observed: Observed, context: &Context) -> Assessment {
        let mut assessment = match observed.role {
            AgentRole::Finished => passive::after_once(&mut observed.record, &observed.watched, context),
            AgentRole::Standby => passive::stand_by(
                &mut self.standby,
                &mut observed.record,
                &observed.watched,
                self.table.revision,
                context,
            ),
            AgentRole::RecordFirst => Assessment::default(),
            AgentRole::Applier => match self.assess_objects(&mut observed, context) {
                Ok(assessment) => assessment,
                Err(reason) => return reason.into(),
            },
        };
        let Observed { snapshot, record, role, unstored, .. } = observed;
        let store = if unstored.is_some() { None } else { self.inventory.store(&snapshot, &record) };
        // When a refused write is tried again, it may well be refused again.
        let may_stay_unstored = unstored.is_some() || (self.inventory.private.is_some() && store.is_some());
        let is_active = matches!(role, AgentRole::RecordFirst | AgentRole::Applier);
        self.inventory.private = (is_active && may_stay_unstored).then(|| record.into());
        assessment.changes.extend(store);
        assessment.with_recheck(self.inventory.retry_refusals_at(context.now, self.watcher.has_refusals()))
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

fn unix_seconds(context: &Context) -> u64 {
    context.wall_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Apply {
    fn new(table: &config::Apply, own: &ApplyStep, applies: &ApplySteps) -> Self {
        Self {
            table: table.clone(),
            own: own.clone(),
            configured: applies.keys.clone(),
            inventory: StepInventory::new(&own.name),
            watcher: Watcher::default(),
            standby: Standby::default(),
            memory: Memory::default(),
            redefined_at: None,
        }
    }

    async fn observe_objects(
        &mut self,
        reader: &Reader,
        context: &Context,
        snapshot: InventorySnapshot,
    ) -> Result<Observed, Reason> {
        if let Some(reason) = self.inventory.unreadable(&snapshot).filter(|_| self.table.once) {
            return Err(reason);
        }
        let agent = reader.own_name()?.to_string();
        let mut record = snapshot.record();
        let unstored = self.why_unstored(&snapshot, &record);
        let mut role = self.enter_version(reader, context, &agent, &mut record).await?;
        match (role, &self.inventory.private) {
            // What we know of the objects does not hold once another version has been in force.
            (AgentRole::Finished | AgentRole::Standby, _) => self.memory = Memory::default(),
            (_, Some(private)) => record.objects.clone_from(&private.objects),
            (_, None) => {}
        }
        let watched =
            self.watcher.find(reader, &record, role == AgentRole::Finished, unix_seconds(context)).await;
        if matches!(role, AgentRole::RecordFirst | AgentRole::Applier) {
            let has_new_marks = memory::note_marks(&self.own.bundle, &mut record, &watched);
            let has_news = role == AgentRole::RecordFirst || has_new_marks;
            role = if has_news && unstored.is_none() { AgentRole::RecordFirst } else { AgentRole::Applier };
        }
        let mut observed = Observed {
            snapshot,
            record,
            role,
            unstored,
            watched,
            objects: BTreeMap::new(),
            orphans: FreshReads::new(),
            agent,
        };
        if role == AgentRole::Applier {
            self.memory.update_record(&self.own.bundle, &mut observed.record, &observed.watched);
            observed.objects = observe::all(
                reader,
                &self.table,
                &self.own.bundle,
                &observed.record,
                &observed.watched,
                &self.memory,
            )
            .await;
            if let Some(pruner) = self.pruner(&observed) {
                observed.orphans = pruner.read_candidates(reader).await;
            }
        }
        Ok(observed)
    }

    fn why_unstored(&self, snapshot: &InventorySnapshot, record: &Record) -> Option<String> {
        let desired = &self.own.bundle.objects;
        let fits = record::has_room_for(
            desired.keys().chain(record.objects.keys().filter(|key| !desired.contains_key(key))),
        );
        let too_large = (!fits).then(|| "the step has too many objects".to_owned());
        snapshot.unreadable.clone().or(too_large).or(self.inventory.write_refusal.clone())
    }

    /// Puts our version into the record, in force if it wins.
    async fn enter_version(
        &mut self,
        reader: &Reader,
        context: &Context,
        agent: &str,
        record: &mut Record,
    ) -> Result<AgentRole, Reason> {
        let bundle = &self.own.bundle;
        let bid = self.inventory.bid(agent, &bundle.version, self.table.revision, record);
        match record.standing(&bid) {
            _ if self.table.once && record.ever_complete => return Ok(AgentRole::Finished),
            Standing::StandsDown => {
                record.note_carried(&bid);
                return Ok(AgentRole::Standby);
            }
            Standing::InForce if record.lists(bundle) => {
                if !self.inventory.was_shown {
                    record.note_carried(&bid);
                }
                return Ok(AgentRole::Applier);
            }
            // Another agent may have rendered this version with newer facts than our watch has shown.
            Standing::InForce => facts::confirm(reader, &self.own.facts).await?,
            Standing::Wins => {}
        }
        record.put_in_force(&bid, bundle, unix_seconds(context));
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
        let records = observed.snapshot.all.as_ref().map(|all| all.items()).unwrap_or_default();
        let own = (self.inventory.address.name.as_str(), &observed.record);
        (!self.table.once).then(|| {
            Pruner::new(own, &observed.agent, &records, &self.configured, &observed.watched, skip_reason)
        })
    }

    fn assess_objects(&mut self, observed: &mut Observed, context: &Context) -> Result<Assessment, Reason> {
        let mut findings = self.decide_objects(observed, context);
        let Findings { assessment, .. } = &findings;
        let has_writes = !assessment.changes.is_empty();
        let would_write = has_writes || !assessment.deferred.is_empty();
        if let Some(reason) = self
            .inventory
            .unreadable(&observed.snapshot)
            .filter(|_| observed.snapshot.is_damaged() && would_write)
        {
            return Err(reason);
        }
        let is_applied = !has_writes && assessment.delay.is_none() && !assessment.is_unmet();
        observed.record.complete |= is_applied;
        observed.record.ever_complete |= is_applied;
        if let Some(pruner) = self.pruner(observed).filter(|_| !assessment.is_unmet()) {
            let decisions =
                pruner.decide(&observed.orphans, &self.inventory.cache_precondition(&observed.snapshot));
            // Nothing is pruned until all else has been applied.
            let record = Some(&mut observed.record).filter(|_| is_applied);
            findings.add_orphans(decisions, record, unix_seconds(context), context.now);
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
        // No record will ever say that `once` is over.
        let is_final =
            self.table.once && observed.unstored.is_some() && self.inventory.write_refusal.is_none();
        Ok(findings.conclude(holds, if is_final { AssessedState::Done } else { AssessedState::Holds }))
    }

    /// Decides about each desired object, and brings its entry in the record up to date.
    fn decide_objects(&mut self, observed: &mut Observed, context: &Context) -> Findings {
        let cache_precondition = self.inventory.cache_precondition(&observed.snapshot);
        let namespaces = self.configured.iter().filter(|key| key.is("", "Namespace"));
        let namespaces = BTreeSet::from_iter(namespaces.map(|key| key.name.as_str()));
        let mut findings = Findings::default();
        // Definitions go first, as a change to one bears on its instances.
        let (definitions, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut observed.objects).into_iter().partition(|(key, _)| key.is_definition());
        for (key, state) in definitions.into_iter().chain(others) {
            let (Some(desired), Some(entry)) =
                (self.own.bundle.objects.get(&key), observed.record.objects.get_mut(&key))
            else {
                continue;
            };
            let Some(Ok(Some(watched))) = observed.watched.get(&key) else {
                findings.add(&key, decide::without_type(desired, state, &cache_precondition), context.now);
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
                cache_precondition: &cache_precondition,
                has_managed_namespace: namespaces.contains(watched.address.namespace.as_str()),
                is_being_redefined: key.is_custom()
                    && self.redefined_at.is_some_and(|at| context.now < at + REDEFINITION_PERIOD),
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
