//! `apply.NAME`: the cluster carries these manifests, unless another agent's are in force.

mod bystander;
mod keeper;
mod leftover;
mod object;
mod round;
mod survey;
mod trace;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::facts;
use super::inventory::{InventorySnapshot, StepInventory};
use super::standby::Standby;
use crate::change::Change;
use crate::graph::{Decision, Reason, Step, StepContext};
use crate::input::text;
use crate::manifests::record::{self, Record};
use crate::manifests::standing::Standing;
use crate::manifests::{Bundle, Key};
use crate::template::facts::Used;
use crate::{clock, config};
use keeper::Keeper;
use leftover::Pruning;
use round::{Findings, Outcome, Round};
use survey::{Sightings, Survey};

#[derive(Clone)]
pub struct Apply {
    table: config::Apply,
    bundle: Arc<Bundle>,
    configured: Arc<BTreeSet<Key>>,
    inventory: StepInventory,
    survey: Survey,
    keeper: Keeper,
    standby: Standby,
    /// The facts that its objects were rendered with.
    facts: Used,
}

fn seconds_now() -> u64 {
    clock::wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Step for Apply {
    const REPAIRS_WHILE_FAILING: bool = true;

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let ended = self.inventory.begin(context).await?;
        if ended.is_some() {
            self.survey.forget_refusals();
        }
        let mut snapshot = self.inventory.open(context, self.table.prune).await?;
        let Outcome { findings, text, is_final } = loop {
            let outcome = self.weigh(context, &snapshot).await?;
            // Read after the objects, the record vouches for them: an agent with a newer version would
            // have changed it before them, and from here on each write has its guard.
            let needs_proof =
                !context.planning && !outcome.findings.changes.iter().all(Change::is_bookkeeping);
            match needs_proof {
                true if let Some(newer) = self.inventory.newer_than(context, &snapshot).await? => {
                    snapshot = newer
                }
                _ => break outcome,
            }
        };
        self.inventory.time_refusals(context, ended, self.survey.has_refusals());
        let text = findings.text(text);
        let Findings { mut changes, notes, failure, .. } = findings;
        context.report_drift(notes.iter().filter(|note| note.is_drift).count());
        if context.planning {
            changes.retain(|change| !change.diff.is_empty() || change.warning.is_some());
            context.foresee(std::mem::take(&mut changes), notes);
        }
        match failure {
            _ if !changes.is_empty() => Ok(Decision::Changes(changes)),
            Some(reason) => Err(reason),
            None if is_final => Ok(Decision::Done(text)),
            None => Ok(Decision::Holds(text)),
        }
    }

    fn works_around(&self, change: &Change, refusal: &str) -> bool {
        self.inventory.works_around(change, refusal)
    }
}

impl Apply {
    pub fn new(
        step: &str,
        table: &config::Apply,
        bundle: Arc<Bundle>,
        configured: &Arc<BTreeSet<Key>>,
        facts: Used,
    ) -> Self {
        Self {
            table: table.clone(),
            bundle,
            configured: configured.clone(),
            inventory: StepInventory::new(step),
            survey: Survey::default(),
            keeper: Keeper::default(),
            standby: Standby::default(),
            facts,
        }
    }

    async fn weigh(&self, context: &StepContext, snapshot: &InventorySnapshot) -> Result<Outcome, Reason> {
        if let Some(cause) = snapshot.unreadable.as_ref().filter(|_| self.table.once) {
            return Err(self.inventory.unreadable(cause));
        }
        let (agent, shared) = (context.own_name()?, snapshot.shared.as_deref().cloned().unwrap_or_default());
        let bid = self.inventory.bid(&agent, &self.bundle.version, self.table.revision, &shared);
        let standing = shared.standing(&bid);
        let fits = record::has_room_for(
            self.bundle
                .objects
                .keys()
                .chain(shared.objects.keys().filter(|key| !self.bundle.objects.contains_key(key))),
        );
        let too_large = (!fits).then(|| "the step has too many objects".to_owned());
        let unstored = snapshot.unreadable.clone().or(too_large).or(self.inventory.write_refusal());
        let is_private = context.planning || unstored.is_some();
        let is_over = self.table.once && shared.ever_complete;
        let is_bystander = is_over || standing == Standing::StandsDown;

        // Another agent may have rendered this version with newer facts than our watch has shown.
        let has_other_facts = standing == Standing::InForce && !is_bystander && !shared.lists(&self.bundle);
        if has_other_facts {
            facts::confirm(context, &self.facts).await?;
        }
        let (mut record, must_win) =
            (shared, has_other_facts || (!is_bystander && standing == Standing::Wins));
        if must_win {
            record.put_in_force(&bid, &self.bundle, seconds_now());
        } else if !is_over && (is_bystander || !self.inventory.was_shown.get()) {
            record.note_carried(&bid);
        }
        let private = self.inventory.private().filter(|_| !is_bystander);
        if let Some(private) = &private {
            record.objects.clone_from(&private.objects);
        }
        if is_bystander {
            self.keeper.forget();
        }
        let sightings = self.survey.of_record(context, &record, is_over, seconds_now()).await;
        let mut outcome = match is_bystander {
            true if is_over => bystander::after_once(context, &mut record, &sightings),
            true => {
                bystander::stand_down(&self.standby, context, &mut record, &sightings, self.table.revision)
            }
            false => {
                let has_marked = keeper::note_marks(&self.bundle, &mut record, &sightings);
                // New objects are noted before they are created, so that a kill leaves no orphan.
                if (must_win || has_marked) && !is_private {
                    Outcome::default()
                } else {
                    self.keep(context, snapshot, &mut record, &sightings, unstored.as_deref()).await?
                }
            }
        };
        let change = if is_private { None } else { self.inventory.change(snapshot, &record) };
        // When a refused write is tried again, it may well be refused again.
        let stays_private = !is_bystander && (is_private || (private.is_some() && change.is_some()));
        self.inventory.keep_privately(stays_private.then_some(record));
        outcome.is_final &= change.is_none();
        outcome.findings.changes.extend(change);
        Ok(outcome)
    }

    async fn keep(
        &self,
        context: &StepContext,
        snapshot: &InventorySnapshot,
        record: &mut Record,
        sightings: &Sightings,
        unstored: Option<&str>,
    ) -> Result<Outcome, Reason> {
        let cache_precondition = self.inventory.cache_precondition(snapshot);
        let mut round = Round {
            context,
            table: &self.table,
            configured: &self.configured,
            cache_precondition,
            redefines: false,
        };
        let mut findings = self.keeper.keep(&mut round, &self.bundle, sightings, record).await;
        if let Some(cause) =
            snapshot.unreadable.as_ref().filter(|_| snapshot.is_damaged() && !findings.changes.is_empty())
        {
            return Err(self.inventory.unreadable(cause));
        }
        let is_applied = findings.is_clear() || (context.planning && findings.failure.is_none());
        record.complete |= is_applied;
        record.ever_complete |= is_applied;
        if is_applied && !self.table.once {
            let mut others = snapshot.all.as_ref().map(|all| all.items()).unwrap_or_default();
            others.retain(|other| other.name != self.inventory.address.name);
            let bar = match () {
                () if !self.table.prune => Some("prune is off"),
                () if unstored.is_some() => Some("there is no record"),
                () if snapshot.all.is_none() => Some("the other steps' records may not be listed"),
                () => None,
            };
            let pruning = Pruning::new(&round, record, &self.inventory.address.name, &others, bar)?;
            *record = keeper::prune(&pruning, sightings, seconds_now(), &mut findings).await;
        }
        for line in &self.bundle.idle_ignores {
            findings.note("ignore names no object of this step", line.clone());
        }
        if let Some(why) = unstored {
            findings
                .note("without a record it cannot prune, stop a downgrade or remember finished Jobs", why);
        }
        let objects = text::count(self.bundle.objects.len(), "object");
        let text = match self.table.once {
            true => format!("applied {objects} once"),
            false => format!("the cluster carries {objects}"),
        };
        let is_final = self.table.once && unstored.is_some() && self.inventory.write_refusal().is_none();
        Ok(Outcome { findings, text, is_final })
    }
}
