//! `patch.NAME`: an object that someone else owns has these fields, unless another agent's version is in force.

pub(super) mod comparison;
pub(super) mod restart;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::api::API;
use super::apply_step::{ApplyStep, ApplySteps};
use super::idle::EMPTY_TEMPLATE;
use super::inventory::{Snapshot, StepInventory};
use super::lookup::{TypeLookup, type_not_served};
use super::standby::Standby;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::change::Change;
use crate::clock::Instant;
use crate::config::{self, Settings};
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step, StepSpec, WriteResult};
use crate::manifests::standing::Standing;
use crate::manifests::{self, Content, Key};
use comparison::{Comparer, Comparison};
use restart::{ObservedRestart, Restart};

pub fn steps(settings: &Settings, content: &Content, applies: &ApplySteps) -> Vec<StepSpec> {
    let guarding = applies.by_name.values().filter(|step| !step.is_once && !settings.patch.is_empty());
    let guarded = Arc::new(guarding.flat_map(|step| step.bundle.objects.keys().cloned()).collect());
    let spec = |((name, table), patch): ((_, &config::Patch), &manifests::Patch)| {
        let name = format!("patch.{name}");
        let applier = patch.folded_into.as_ref().and_then(|step| applies.by_name.get(step));
        let spec = if patch.body.is_null() {
            StepSpec::new(&name, &[], EMPTY_TEMPLATE)
        } else {
            StepSpec::new(&name, &[API], Patch::new(&name, table, patch, &guarded, applier))
        };
        spec.placed(&[&table.after, patch.applied_by.as_slice()].concat(), table.optional)
    };
    settings.patch.iter().zip(content.patches.values()).map(spec).collect()
}

#[derive(Clone)]
pub struct Patch {
    content: Arc<manifests::Patch>,

    kind: TypeLookup,
    /// The objects that this agent's apply steps guard.
    guarded: Arc<BTreeSet<Key>>,
    /// It is set if the patch is folded into that step's manifest. The inventory is then that step's too.
    ///
    /// The apply step writes most of a folded patch. This step does what an apply cannot: it sets an ignored
    /// field, and removes one that another manager owns.
    applier: Option<ApplyStep>,
    inventory: StepInventory,
    standby: Standby,
    comparer: Comparer,
    restart: Restart,
}

pub enum Target {
    /// It was not read, as the record must be stored first or the apply step answers for the object.
    Unread,
    TypeNotServed,
    /// Another agent's version is in force. It has the object's name if that is missing.
    Standby(Option<String>),
    Absent(ObjectRef),
    Failed(Reason),
    Live(Box<LiveTarget>),
}

pub struct LiveTarget {
    pub comparison: Comparison,
    pub is_paused_node: bool,
    pub restart: ObservedRestart,
}

impl LiveTarget {
    fn may_be_written(&self) -> bool {
        self.comparison.dry_run.is_some() || self.restart.fresh_target.is_some()
    }
}

impl Step for Patch {
    type Observed = (Snapshot, Target);
    const WAKES_WHILE_FAILING: bool = true;
    const FIGHT_REMEDY: &'static str = "give that value to the other writer in its own settings";

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let mut snapshot = self.inventory.open(reader, false).await?;
        loop {
            let target = self.observe_target(reader, &mut snapshot).await.unwrap_or_else(Target::Failed);
            let may_write = matches!(&target, Target::Live(live) if live.may_be_written());
            // As for manifests, a write is safe only if the record is the same after the object was read.
            if !may_write || !self.inventory.reread(reader, &mut snapshot).await? {
                return Ok((snapshot, target));
            }
        }
    }

    fn assess(&mut self, (mut snapshot, target): Self::Observed, context: &Context) -> Assessment {
        let folded =
            self.applier.as_ref().map(|applier| format!("it is part of the manifest in {}", applier.name));
        let not_served = || type_not_served(&self.content.target.resource);
        let assessment = match (target, folded) {
            // Whether the object must exist is for the apply step to say. A Job may have been cleaned up.
            (Target::Unread | Target::Absent(_), Some(holds)) => Assessment::holds(holds),
            (Target::TypeNotServed, Some(holds)) => Assessment::holds(holds).with_delay(not_served(), None),
            (Target::Live(live), Some(holds)) => self.assess_live(*live, &snapshot, context).or_holds(holds),
            (Target::Failed(reason), _) => reason.into(),
            (Target::Unread, None) => Assessment::changing(self.store(&snapshot)),
            (Target::TypeNotServed, None) => not_served().into(),
            (Target::Absent(address), None) => Reason::object_absent(&address).into(),
            (Target::Standby(missing), _) => {
                self.standby.assess(&snapshot.record, missing.as_slice(), context)
            }
            (Target::Live(live), None) => {
                let mut holds = format!("{} has the patch", live.comparison.address);
                if let Some(why) = self.inventory.why_unstored(&snapshot) {
                    holds += &format!("; without a record it cannot stop a downgrade: {why}");
                }
                let mut assessment = self.assess_live(*live, &snapshot, context);
                if assessment.is_settled() {
                    snapshot.mark_complete();
                    assessment.changes.extend(self.store(&snapshot));
                }
                assessment.or_holds(holds)
            }
        };
        self.inventory.close(&snapshot, assessment, context.now)
    }

    fn on_written(&mut self, result: WriteResult, _: Instant) {
        self.inventory.on_written(&result);
    }
}

impl Patch {
    pub fn new(
        step: &str,
        table: &config::Patch,
        content: &manifests::Patch,
        guarded: &Arc<BTreeSet<Key>>,
        applier: Option<&ApplyStep>,
    ) -> Self {
        let content = Arc::new(content.clone());
        Self {
            kind: TypeLookup::new(&content.target.resource),
            guarded: guarded.clone(),
            inventory: StepInventory::new(applier.map_or(step, |applier| &applier.name)),
            applier: applier.cloned(),
            standby: Standby::new(table.revision),
            comparer: Comparer::new(&content, !table.restart.is_empty()),
            restart: Restart::new(&content, &table.restart),
            content,
        }
    }

    fn store(&self, snapshot: &Snapshot) -> Option<Change> {
        snapshot.store().filter(|_| self.inventory.write_refusal.is_none())
    }

    /// It also puts our version into the record.
    async fn observe_target(&mut self, reader: &Reader, snapshot: &mut Snapshot) -> Result<Target, Reason> {
        let agent = reader.own_name()?;
        let record = &mut snapshot.record;
        let mut stands_down = false;
        if let Some(applier) = &self.applier {
            if applier.stands_down(record, &agent) {
                return Ok(Target::Unread);
            }
        } else {
            let version = self.content.recipe.digest();
            let standing = self.inventory.bid_for(record, &agent, &version, self.standby.own_revision);
            stands_down = standing == Standing::StandsDown;
            if self.store(snapshot).is_some() {
                return Ok(Target::Unread);
            }
        }
        let Some(resource) = self.kind.find(reader).await? else { return Ok(Target::TypeNotServed) };
        let address = resource.object(&self.content.target.namespace, &self.content.target.name);
        let applier = self.applier.as_ref().filter(|_| reader.is_planned(&address));
        if applier.is_some_and(|applier| applier.writes_all_of(&self.content, &address)) {
            return Ok(Target::Unread);
        }
        let live = self.watch(reader, &address).await?;
        if stands_down {
            return Ok(Target::Standby(live.is_none().then(|| address.to_string())));
        }
        if self.applier.is_none() && self.guarded.iter().any(|key| key.is_at(&address)) {
            return Err(not_folded(&address));
        }
        let Some(comparison) = self.comparer.compare(reader, &address, live).await? else {
            return Ok(Target::Absent(address));
        };
        let may_patch_node = resource == ApiResource::nodes() && comparison.dry_run.is_some();
        let is_paused_node =
            may_patch_node && reader.node(&address.name).await?.is_some_and(|node| node.paused);
        let restart = self.restart.observe(reader, &comparison).await;
        Ok(Target::Live(Box::new(LiveTarget { comparison, is_paused_node, restart })))
    }

    async fn watch(&mut self, reader: &Reader, address: &ObjectRef) -> Result<Option<Rc<Object>>, Reason> {
        let live = match reader.watch::<Object>(&address.query()).await {
            // An apply step does without the right to watch, and so does a patch that is part of one.
            Err(error) if error.is_forbidden() && self.applier.is_some() => {
                reader.read(address).await?.map(Rc::new)
            }
            live => live.inspect_err(|error| self.kind.forget_if_gone(error))?.pop(),
        };
        Ok(live.filter(|live| !live.is_terminating()))
    }

    fn assess_live(&mut self, target: LiveTarget, snapshot: &Snapshot, context: &Context) -> Assessment {
        let LiveTarget { mut comparison, is_paused_node, restart } = target;
        let assessment = match self.comparer.decide(&mut comparison, context) {
            Err(reason) => return reason.into(),
            Ok(None) => self.restart.assess(&comparison, restart, context.now),
            Ok(Some(_)) if is_paused_node => return Reason::node_paused(&comparison.address.name).into(),
            Ok(Some(mut patching)) => {
                patching.deferred.extend(self.restart.rolls_after_patch(&restart));
                patching
            }
        };
        match snapshot.check_intact() {
            Err(reason) if assessment.would_write() => reason.into(),
            _ => assessment,
        }
    }
}

/// A step applies the object, and only the server could tell that from how the patch names it.
fn not_folded(object: &ObjectRef) -> Reason {
    let cause = format!("{object} is in one of our manifests, and the patch could not be made part of it");
    let resource = format!("{}/{}", object.resource.kind.to_lowercase(), object.name);
    let remedy = format!("write resource = \"{resource}\", with the namespace of the step that applies it");
    ReasonKind::Blocked.reason("patch-not-folded", cause, remedy).about([object])
}
