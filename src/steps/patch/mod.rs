//! `patch.NAME`: an object that someone else owns has these fields, unless another agent's version is in force.

mod restart;
mod verdict;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::apply_step::ApplyStep;
use super::inventory::{InventorySnapshot, StepInventory};
use super::lookup::TypeLookup;
use super::standby::Standby;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::Change;
use crate::config;
use crate::graph::{Decision, Obstacle, Reason, Step, StepContext};
use crate::manifests::standing::Standing;
use crate::manifests::{self, Bundle, Key};
use restart::Restart;
use verdict::Judge;

#[derive(Clone)]
pub struct Patch {
    content: Arc<manifests::Patch>,
    version: String,
    revision: u64,
    kind: TypeLookup,
    /// The objects that this agent's apply steps keep.
    kept: Arc<BTreeSet<Key>>,
    /// Set if the patch is part of that step's manifest. The ledger is then that step's too.
    applier: Option<ApplyStep>,
    inventory: StepInventory,
    standby: Standby,
    judge: Judge,
    restart: Restart,
}

impl Step for Patch {
    const REPAIRS_WHILE_FAILING: bool = true;
    const FIGHT_REMEDY: &'static str = "give that value to the other writer in its own settings";

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let ended = self.inventory.begin(context).await?;
        let mut snapshot = self.inventory.open(context, false).await?;
        let decision = loop {
            let decision = match &self.applier {
                Some(applier) => self.follow_manifest(context, &snapshot, applier).await,
                None => self.weigh(context, &snapshot).await,
            };
            // As for manifests, the record vouches for the object only if it is read after it.
            let needs_proof = matches!(&decision, Ok(Decision::Changes(changes)) if !changes.iter().all(Change::is_bookkeeping));
            match needs_proof {
                true if let Some(newer) = self.inventory.newer_than(context, &snapshot).await? => {
                    snapshot = newer
                }
                _ => break decision,
            }
        };
        self.inventory.time_refusals(context, ended, false);
        decision
    }

    fn works_around(&self, change: &Change, refusal: &str) -> bool {
        self.inventory.works_around(change, refusal)
    }
}

impl Patch {
    pub fn new(
        step: &str,
        table: &config::Patch,
        content: manifests::Patch,
        kept: &Arc<BTreeSet<Key>>,
        applier: Option<ApplyStep>,
    ) -> Self {
        Self {
            version: content.recipe.digest(),
            revision: table.revision,
            kind: TypeLookup::new(&content.target.resource),
            kept: kept.clone(),
            inventory: StepInventory::new(applier.as_ref().map_or(step, |applier| &applier.name)),
            applier,
            standby: Standby::default(),
            judge: Judge::default(),
            restart: Restart::new(&content, &table.restart),
            content: content.into(),
        }
    }

    async fn find(&self, context: &StepContext) -> Result<(ObjectRef, Option<Rc<Object>>), Reason> {
        let target = &self.content.target;
        let address = self.kind.resource(context).await?.object(&target.namespace, &target.name);
        let live = match context.watch::<Object>(&address.query()).await {
            // An apply step does without the right to watch, and so does a patch that is part of one.
            Err(error) if error.is_forbidden() && self.applier.is_some() => {
                context.read(&address).await?.map(Rc::new)
            }
            live => live.map_err(|error| self.kind.explain(error))?.pop(),
        };
        Ok((address, live.filter(|live| !live.is_terminating())))
    }

    /// The apply step writes most of a folded patch. This checks the live object, and does what an apply cannot:
    /// it sets an ignored field, and removes one that another manager owns.
    async fn follow_manifest(
        &self,
        context: &StepContext,
        snapshot: &InventorySnapshot,
        applier: &ApplyStep,
    ) -> Result<Decision, Reason> {
        let what = format!("it is part of the manifest in {}", applier.name);
        let record = snapshot.shared.clone().unwrap_or_default();
        if applier.stands_down(&record, &context.own_name()?) {
            return Ok(Decision::Holds(what));
        }
        let (address, live) = match self.find(context).await {
            Err(Reason::TypeNotServed { .. }) if context.planning => return Ok(Decision::Holds(what)),
            found => found?,
        };
        // Whether the object must exist is for the apply step to say. A Job may have been cleaned up.
        if live.is_none() || (context.planning && applier.will_write(&record, &self.content, &address)) {
            return Ok(Decision::Holds(what));
        }
        Ok(Decision::changes_or_holds(self.changes(context, snapshot, &address, live).await?, what))
    }

    async fn weigh(&self, context: &StepContext, snapshot: &InventorySnapshot) -> Result<Decision, Reason> {
        let (agent, mut record) =
            (context.own_name()?, snapshot.shared.as_deref().cloned().unwrap_or_default());
        let bid = self.inventory.bid(&agent, &self.version, self.revision, &record);
        let standing = record.standing(&bid);
        match standing {
            Standing::Wins => record.put_in_force(&bid, &Bundle::default(), 0),
            Standing::InForce if self.inventory.was_shown.get() => {}
            _ => record.note_carried(&bid),
        }
        let unstored = snapshot.unreadable.clone().or(self.inventory.write_refusal());
        let store = |record: &_| {
            self.inventory.change(snapshot, record).filter(|_| unstored.is_none() && !context.planning)
        };
        if let Some(change) = store(&record) {
            return Ok(Decision::Changes(vec![change]));
        }
        let (address, live) = self.find(context).await?;
        if standing == Standing::StandsDown {
            let missing = Vec::from_iter(live.is_none().then(|| address.to_string()));
            return self.standby.judge(context, &record, self.revision, &missing).map(Decision::Holds);
        }
        let changes = self.changes(context, snapshot, &address, live).await?;
        let note =
            unstored.as_ref().map(|why| format!("; without a record it cannot stop a downgrade: {why}"));
        let what = format!("{address} has the patch{}", note.unwrap_or_default());
        (record.complete, record.ever_complete) = (true, true);
        Ok(Decision::changes_or_holds(
            if changes.is_empty() { Vec::from_iter(store(&record)) } else { changes },
            what,
        ))
    }

    /// In a plan they go to the context, and none is returned.
    async fn changes(
        &self,
        context: &StepContext,
        snapshot: &InventorySnapshot,
        address: &ObjectRef,
        live: Option<Rc<Object>>,
    ) -> Result<Vec<Change>, Reason> {
        if self.applier.is_none() && self.kept.iter().any(|key| key.is_at(address)) {
            return Err(Obstacle::PatchNotFolded(address.clone()).into());
        }
        let cache_precondition = self.inventory.cache_precondition(snapshot);
        let restarts = self.restart.has_workloads();
        let changes = match self
            .judge
            .ask(context, &self.content, address, live, (restarts, cache_precondition))
            .await?
        {
            (_, Some(change)) if context.planning => {
                [vec![change], self.restart.foresee(context).await].concat()
            }
            (_, Some(change)) => vec![change],
            (live, None) => self.restart.pursue(context, address, &live).await?,
        };
        if let Some(cause) =
            snapshot.unreadable.as_ref().filter(|_| snapshot.is_damaged() && !changes.is_empty())
        {
            return Err(self.inventory.unreadable(cause));
        }
        if context.planning {
            context.foresee(changes, Vec::new());
            return Ok(Vec::new());
        }
        Ok(changes)
    }
}
