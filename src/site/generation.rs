//! The writes that change generations. Each ends with one guarded write of the head, so a kill at any instant leaves the old
//! generation or the new one active, and whole.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::LocalBoxFuture;

use super::content::Site;
use super::head::{Generation, Head, LastSeen, Offer, Origin, Parts, RenderedWith};
use super::health_record::{Failure, HealthRecord, Rollback};
use super::migration::Migration;
use super::parts::PartSecret;
use super::store::{SiteSecrets, Stored, StoredHead, head_address};
use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::cache::Cluster;
use crate::change::{Outcome, Transaction, write};
use crate::clock;
use crate::scheduling::node::Node;
use crate::template::facts::{self, Facts};

/// Each agent may write the head once in between, to note its files.
const MAX_ATTEMPTS: usize = 8;

/// Applies `edit` to the head, and again after a conflict, for as long as `is_as_decided` says that the decision stands.
async fn edit_head(
    secrets: &SiteSecrets<'_>,
    is_as_decided: impl Fn(&Head) -> bool,
    edit: impl Fn(&mut Head),
) -> Result<Outcome, Error> {
    for _ in 0..MAX_ATTEMPTS {
        let stored = StoredHead::of(secrets.store()).ok().filter(|stored| is_as_decided(&stored.head));
        let Some(StoredHead { head: before, preconditions }) = stored else { return Ok(Outcome::Outdated) };
        let mut head = Head::clone(&before);
        edit(&mut head);
        // Another agent has made the same edit.
        if head == *before {
            return Ok(Outcome::Shown);
        }
        match secrets.put(&head_address(), &Stored::Head(head.into()), preconditions.as_ref()).await? {
            Outcome::Outdated => {}
            outcome => return Ok(outcome),
        }
    }
    Err(Error::keeps_changing(head_address()))
}

fn has_same_active(one: &Head, other: &Head) -> bool {
    one.active().map(Generation::identity) == other.active().map(Generation::identity)
}

fn is_on_trial(head: &Head) -> bool {
    head.active().is_some_and(Generation::is_on_trial)
}

/// A machine's entry in the head.
#[derive(Clone)]
pub struct MachineNote {
    pub machine: String,
    pub seen: LastSeen,
    /// What its files were rendered with, if they use facts.
    pub facts: Option<Facts>,
}

impl MachineNote {
    fn add_to(&self, head: &mut Head) {
        head.note_machine(&self.machine, self.seen.clone());
        self.facts.iter().for_each(|facts| head.note_fact_set(facts));
    }

    /// Whether another process on the machine has left its entry alone since `decided_on`.
    fn stands(&self, decided_on: &Head, now: &Head) -> bool {
        let serial = |head: &Head| head.machines.get(&self.machine).map(|seen| seen.serial);
        serial(decided_on) == serial(now)
    }
}

pub enum ProposedContent {
    New(Arc<Site>),
    /// That of an earlier generation, for a rollback.
    Kept(Parts),
}

/// Makes the next generation, unless someone else makes one first.
pub struct Proposal {
    pub decided_on: Arc<Head>,
    pub number: u64,
    pub content: ProposedContent,
    pub offer: Offer,
    pub origin: Origin,
    /// See [`Generation::rollout`].
    pub rollout: Option<String>,
    /// Whether an agent is ready on the generation that this one replaces.
    is_active_ready: bool,
    /// The steps that do not hold on that one.
    reported_unhealthy: BTreeSet<String>,
    /// It is set if the new generation also takes back what the active one has added.
    pub rollback: Option<Rollback>,
    /// It is set for an automatic rollback. The same write notes the failure, so a kill cannot part the two.
    pub failure: Option<Failure>,
    /// The site forgets the versions above this one's.
    pub resets_version: bool,
    /// The proposal stands only if no Node reports a generation, as a report shows that a head was deleted.
    pub needs_no_reports: bool,
    pub note: Option<MachineNote>,
    pub migration: Option<Migration>,
}

impl Proposal {
    /// `reporting_nodes` are those whose agents have said which generation they run.
    pub fn new(
        head: &Arc<Head>,
        reporting_nodes: &[Rc<Node>],
        content: ProposedContent,
        offer: Offer,
        origin: Origin,
    ) -> Self {
        // If the head was lost, the nodes still name its generations. None of those may pass for the new one.
        let reported =
            reporting_nodes.iter().filter_map(|node| node.site.as_ref()).map(|site| site.generation);
        Self {
            decided_on: head.clone(),
            number: reported.fold(head.latest_number(), u64::max).saturating_add(1),
            content,
            offer,
            origin,
            rollout: None,
            is_active_ready: reporting_nodes.iter().any(|node| node.is_ready_on(head.latest_number())),
            reported_unhealthy: head.unhealthy_by_reports(reporting_nodes),
            rollback: None,
            failure: None,
            resets_version: false,
            needs_no_reports: false,
            note: None,
            migration: None,
        }
    }

    /// The generation, as it will be once it has these parts.
    pub fn generation(&self, parts: Parts) -> Generation {
        Generation {
            number: self.number,
            digest: self.offer.digest.clone(),
            version: self.offer.version.clone(),
            origin: self.origin.clone(),
            time: humantime::format_rfc3339_seconds(clock::wall()).to_string(),
            facts: self.offer.facts.clone(),
            was_ready: false,
            health: HealthRecord { rollback: self.rollback.clone(), ..HealthRecord::default() },
            parts,
            rollout: self.rollout.clone(),
            is_rollback: matches!(self.content, ProposedContent::Kept(_)),
        }
    }

    /// Whether its content was rendered with facts that the cluster no longer has. That does not matter to a rollback.
    pub async fn has_old_facts(&self, cluster: &Cluster) -> Result<bool, Error> {
        let facts = self.offer.facts.as_ref().filter(|_| matches!(self.content, ProposedContent::New(_)));
        Ok(!are_facts_current(cluster, facts).await?)
    }

    fn is_as_decided(&self, head: &Head) -> bool {
        has_same_active(&self.decided_on, head)
            && (self.failure.is_none() || is_on_trial(head))
            // Once the trial has passed, the agents drop the notes that the rollback needs.
            && (self.rollback.is_none() || head.healthy_before_trial().is_some())
            && self.note.as_ref().is_none_or(|note| note.stands(&self.decided_on, head))
    }

    fn add_to(&self, head: &mut Head, parts: &Parts) {
        if let Some(replaced) = head.generations.last_mut() {
            // Agents that check no health note none.
            replaced.was_ready |= self.is_active_ready && replaced.health.trial.is_none();
        }
        let mut health = head.health_record_for(&self.offer, &self.reported_unhealthy);
        self.failure.iter().for_each(|failure| head.note_failure(failure));
        if let Some(rollback) = &self.rollback {
            health.trial = None;
            health.rollback = Some(rollback.clone());
        }
        if let Some(replaced) = self.decided_on.active().filter(|replaced| self.offer.gives(&replaced.digest))
        {
            head.note_rendered_again(&replaced.digest, &self.offer.digest);
        }
        if let Some(migration) = &self.migration {
            head.note_revisions(&migration.revisions());
        }
        head.highest_version.take_if(|_| self.resets_version);
        head.activate(Generation { health, ..self.generation(parts.clone()) }, &self.offer.revisions);
        self.note.iter().for_each(|note| note.add_to(head));
    }

    async fn make(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        let secrets = SiteSecrets::open(cluster).await?;
        let parts = match &self.content {
            ProposedContent::Kept(parts) => parts.clone(),
            ProposedContent::New(site) => {
                if self.has_old_facts(cluster).await? {
                    return Ok(Outcome::Outdated);
                }
                if let Some(migration) = &self.migration {
                    match migration.carry_out(cluster).await? {
                        Outcome::Shown => {}
                        outcome => return Ok(outcome),
                    }
                }
                Parts::write(cluster, site, &self.decided_on, self.number).await?
            }
        };
        if self.needs_no_reports && has_reports(cluster).await? {
            return Ok(Outcome::Outdated);
        }
        let outcome =
            edit_head(&secrets, |head| self.is_as_decided(head), |head| self.add_to(head, &parts)).await;
        // The reply may have been lost, and another agent may have noted its files since.
        let is_ours = |kept: &Generation| {
            kept.number == self.number && kept.parts == parts && kept.origin == self.origin
        };
        match outcome {
            _ if StoredHead::of(secrets.store())
                .is_ok_and(|now| now.head.generations.iter().any(is_ours)) =>
            {
                Ok(Outcome::Shown)
            }
            Ok(Outcome::Shown | Outcome::Undone) => Ok(Outcome::Outdated),
            outcome => outcome,
        }
    }
}

impl Transaction for Proposal {
    fn carry_out<'a>(&'a self, cluster: &'a Cluster) -> LocalBoxFuture<'a, Result<Outcome, Error>> {
        Box::pin(self.make(cluster))
    }
}

/// The watch on the nodes may be behind, so they are listed.
async fn has_reports(cluster: &Cluster) -> Result<bool, Error> {
    let nodes = cluster.nodes();
    nodes.relist().await?;
    Ok(!nodes.store.items(|node| node.site.is_some()).is_empty())
}

/// Another agent may have rendered the same files with newer facts than our watch has shown.
async fn are_facts_current(cluster: &Cluster, rendered_with: Option<&RenderedWith>) -> Result<bool, Error> {
    let Some(RenderedWith { used, .. }) = rendered_with else { return Ok(true) };
    let configmap = cluster.reread(&facts::address()).await?;
    Ok(configmap.is_some_and(|configmap| facts::read(&configmap).is_ok_and(|facts| used.are_among(&facts))))
}

/// A change that makes no generation.
pub enum Upkeep {
    /// Notes what a machine's files give. With `facts`, they give the active generation with those too.
    Note { note: Option<MachineNote>, facts: Option<RenderedWith> },
    /// Stores the active generation's content again, as a part is missing or damaged.
    StoreAgain(Arc<Site>),
    /// Forgets the versions above the active one.
    ResetVersion,
    /// These steps have been seen healthy. With `has_passed`, so has the active generation.
    NoteHealthy { steps: BTreeSet<String>, has_passed: bool },
    /// Its trial has lasted this many seconds.
    NoteTrialTime(u64),
    /// It has failed its trial, and stays active.
    NoteFailure(Failure),
    /// Deletes parts that no generation needs.
    Collect(Vec<PartSecret>),
    /// Creates the head or a page of the inventory again, as it was when someone deleted it.
    PutBack(ObjectRef, Stored),
}

pub struct UpkeepOf(pub Arc<Head>, pub Upkeep);

impl UpkeepOf {
    async fn make(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        let Self(decided_on, upkeep) = self;
        let secrets = SiteSecrets::open(cluster).await?;
        let is_same = |head: &Head| has_same_active(decided_on, head);
        match upkeep {
            Upkeep::Note { note, facts } => {
                if !are_facts_current(cluster, facts.as_ref()).await? {
                    return Ok(Outcome::Outdated);
                }
                let stands =
                    |head: &Head| is_same(head) && note.iter().all(|note| note.stands(decided_on, head));
                let edit = |head: &mut Head| {
                    facts.iter().for_each(|facts| head.note_facts(facts));
                    note.iter().for_each(|note| note.add_to(head));
                };
                edit_head(&secrets, stands, edit).await
            }
            Upkeep::StoreAgain(site) => {
                // With the next number, no other agent takes them for garbage before the head has them.
                let parts =
                    Parts::write(cluster, site, decided_on, decided_on.latest_number().saturating_add(1))
                        .await?;
                let old_parts = |head: &Head| head.active().map(|active| active.parts.clone());
                let edit = |head: &mut Head| {
                    let sharing = head
                        .generations
                        .iter_mut()
                        .filter(|kept| Some(&kept.parts) == old_parts(decided_on).as_ref());
                    sharing.for_each(|kept| kept.parts = parts.clone());
                };
                edit_head(&secrets, |head| is_same(head) && old_parts(head) == old_parts(decided_on), edit)
                    .await
            }
            Upkeep::ResetVersion => {
                let edit = |head: &mut Head| {
                    head.highest_version = head.active().and_then(|active| active.version.clone())
                };
                edit_head(&secrets, is_same, edit).await
            }
            Upkeep::NoteHealthy { steps, has_passed } => {
                edit_head(&secrets, is_same, |head| head.note_healthy(steps, *has_passed)).await
            }
            Upkeep::NoteTrialTime(seconds) => {
                edit_head(&secrets, is_same, |head| head.note_trial_time(*seconds)).await
            }
            Upkeep::NoteFailure(failure) => {
                edit_head(
                    &secrets,
                    |head| is_same(head) && is_on_trial(head),
                    |head| head.note_failure(failure),
                )
                .await
            }
            Upkeep::Collect(garbage) => collect(cluster, &secrets, garbage).await,
            Upkeep::PutBack(address, content) => secrets.put(address, content, None).await,
        }
    }
}

impl Transaction for UpkeepOf {
    fn carry_out<'a>(&'a self, cluster: &'a Cluster) -> LocalBoxFuture<'a, Result<Outcome, Error>> {
        // What another agent has built on was stored.
        Box::pin(async { Ok(self.make(cluster).await?.unless_undone()) })
    }
}

async fn collect(
    cluster: &Cluster,
    secrets: &SiteSecrets<'_>,
    garbage: &[PartSecret],
) -> Result<Outcome, Error> {
    // After a restore of etcd, the watch may still have a later head than the cluster does.
    secrets.reread_head().await?;
    let Ok(StoredHead { head, .. }) = StoredHead::of(secrets.store()) else { return Ok(Outcome::Outdated) };
    let mut outcome = Outcome::Outdated;
    for part in garbage.iter().filter(|part| part.is_garbage(&head)) {
        outcome = write::delete(cluster, &part.address, &part.preconditions).await?;
    }
    cluster.reflector::<PartSecret>(&super::parts::query()).relist().await?;
    Ok(outcome)
}
