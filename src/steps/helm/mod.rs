//! `helm.NAME`: the release is deployed with this chart and these values, unless another agent's version is in force.

pub(super) mod action;
pub(super) mod comparison;

use std::rc::Rc;
use std::sync::Arc;

use super::api::API;
use super::facts;
use super::inventory::{Snapshot, StepInventory};
use super::standby::Standby;
use crate::api::wire::object::Object;
use crate::change::apply_request::Preconditions;
use crate::change::lease::{self, LEASE_DURATION};
use crate::change::release::{Action, Operation, lease_of};
use crate::change::{Change, Write};
use crate::clock::Instant;
use crate::config::{self, Settings};
use crate::graph::{
    Assessment, Context, Note, Reader, Reason, ReasonKind, Step, StepSpec, Trigger, WriteResult,
};
use crate::helm::{History, Release, Revision, Status};
use crate::manifests::record::Adopted;
use crate::manifests::standing::Standing;
use crate::manifests::{self, Content};
use crate::template::facts::Used;
use action::{NeededAction, RetryPause, Revisions};
use comparison::{RevisionContent, release_changing};

pub fn steps(settings: &Settings, content: &Content) -> impl Iterator<Item = StepSpec> {
    settings.helm.iter().zip(content.releases.values()).map(|((name, table), release)| {
        let name = format!("helm.{name}");
        let step =
            Helm::new(&name, table, release, content.facts_named(&release.recipe.facts).unwrap_or_default());
        StepSpec::new(&name, &[API], step).placed(&table.after, table.optional)
    })
}

#[derive(Clone)]
pub struct Helm {
    release: Arc<Release>,
    version: String,

    is_once: bool,
    facts: Used,
    inventory: StepInventory,
    standby: Standby,
    retry_pause: RetryPause,
    /// The revisions that the last observation read in full. Each can be a megabyte.
    known_revisions: Vec<RevisionContent>,
    /// The Lease as someone holds it, and since when we have seen it so.
    held_lease: Option<(Preconditions, Instant)>,
}

pub enum ObservedRelease {
    /// The step has `once`, and has been deployed.
    Finished,
    /// The record must be stored first.
    Unread,
    /// Another agent's version is in force.
    Standby(History),
    InForce(Box<InForce>),
}

pub struct InForce {
    pub revisions: Revisions,
    /// These two are read only before a run of `helm`, or before the record calls the release complete.
    pub lease: Result<Option<Rc<Object>>, Reason>,
    /// It is set if a fresh read shows other facts or other revisions.
    pub outdated: Option<Reason>,
}

impl Step for Helm {
    type Observed = (Snapshot, Result<ObservedRelease, Reason>);
    const FIGHT_REMEDY: &'static str =
        "stop whatever else changes the release, or hand it over with once = true";

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let mut snapshot = self.inventory.open(reader, false).await?;
        let release = self.observe_release(reader, &mut snapshot).await;
        Ok((snapshot, release))
    }

    fn assess(&mut self, (mut snapshot, release): Self::Observed, context: &Context) -> Assessment {
        let assessment = match release {
            Err(reason) if reason.is_forbidden() => {
                Assessment::holds(format!("not checked: {}", reason.cause)).with_delay(reason, None)
            }
            Err(reason) => reason.into(),
            Ok(ObservedRelease::Finished) => {
                let holds = format!("deployed once by {}, and left alone since", snapshot.record.agent);
                Assessment::holds(holds).with_changes(store(&snapshot))
            }
            Ok(ObservedRelease::Unread) => Assessment::changing(store(&snapshot)),
            Ok(ObservedRelease::Standby(history)) => {
                let is_deployed = history.latest().is_some_and(|latest| latest.status == Status::Deployed);
                let missing = (!is_deployed).then(|| format!("a deployed {}", self.release.address()));
                self.standby.assess(&snapshot.record, missing.as_slice(), context)
            }
            Ok(ObservedRelease::InForce(observed)) => {
                let failure = observed.revisions.latest.as_ref().and_then(|latest| latest.failure.clone());
                let assessed = self.assess_in_force(*observed, &mut snapshot, context);
                let mut assessment = assessed.unwrap_or_else(Assessment::from);
                assessment.withheld.extend(failure.and_then(|failure| failure.withheld));
                assessment
            }
        };
        self.inventory.close(&snapshot, assessment, context.now)
    }

    fn on_written(&mut self, result: WriteResult, _: Instant) {
        if let Ok(Some(failure)) = result.output.map(|output| output.helm_failure) {
            self.retry_pause.own_failure = Some(failure);
        }
    }
}

impl Helm {
    pub fn new(step: &str, table: &config::Helm, content: &manifests::Release, facts: Used) -> Self {
        Self {
            release: content.wanted.clone(),
            version: content.recipe.digest(),

            is_once: table.once,
            facts,
            inventory: StepInventory::new(step),
            standby: Standby::new(table.revision),
            retry_pause: RetryPause::default(),
            known_revisions: Vec::new(),
            held_lease: None,
        }
    }

    /// It also puts our version into the record.
    async fn observe_release(
        &mut self,
        reader: &Reader,
        snapshot: &mut Snapshot,
    ) -> Result<ObservedRelease, Reason> {
        let record = &mut snapshot.record;
        if self.is_once && record.ever_complete {
            return Ok(ObservedRelease::Finished);
        }
        let revision = self.standby.own_revision;
        let standing = self.inventory.bid_for(record, &reader.own_name()?, &self.version, revision);
        // So a higher revision also takes the release back from whoever has changed it.
        record.complete &= standing != Standing::Wins;
        if snapshot.store().is_some() {
            return Ok(ObservedRelease::Unread);
        }
        let query = Revision::query(&self.release.namespace, &self.release.name);
        let is_fresh = reader.context.trigger == Trigger::Written;
        let history = History::new(reader.list(&query, is_fresh).await?);
        if standing == Standing::StandsDown {
            return Ok(ObservedRelease::Standby(history));
        }
        let revisions = self.read_revisions(reader, history).await?;
        let read_lease =
            async |is_fresh| Ok(reader.list(&lease_of(&self.release).query(), is_fresh).await?.pop());
        let mut observed = InForce { revisions, lease: Ok(None), outdated: None };
        let record = &snapshot.record;
        match observed.revisions.needed_action(&self.release, self.is_once, record, &reader.context) {
            Ok(NeededAction::Run(..)) => {
                observed.lease = read_lease(is_fresh).await;
                observed.outdated = facts::confirm(reader, &self.facts).await.err();
            }
            // The `helm` of the version before ours may be running, and not have stored its revision yet.
            Ok(_) if !snapshot.record.complete => {
                observed.lease = read_lease(true).await;
                let has_moved = History::new(reader.list(&query, true).await?) != observed.revisions.history;
                observed.outdated = has_moved.then(|| release_changing(&self.release));
            }
            _ => {}
        }
        Ok(ObservedRelease::InForce(observed.into()))
    }

    async fn read_revisions(&mut self, reader: &Reader, history: History) -> Result<Revisions, Reason> {
        let latest =
            history.latest().filter(|latest| !matches!(latest.status, Status::Pending | Status::Uninstalled));
        let last_good =
            history.last_good().filter(|_| latest.is_some_and(|latest| latest.status != Status::Deployed));
        let mut contents = Vec::new();
        for revision in latest.into_iter().chain(last_good) {
            contents.push(match self.known_revisions.iter().find(|known| known.revision == *revision) {
                Some(known) => known.clone(),
                None => RevisionContent::read(reader, revision, &self.release).await?,
            });
        }
        self.known_revisions.clone_from(&contents);
        let mut contents = contents.into_iter();
        Ok(Revisions { latest: contents.next(), last_good: contents.next(), history })
    }

    fn assess_in_force(
        &mut self,
        observed: InForce,
        snapshot: &mut Snapshot,
        context: &Context,
    ) -> Result<Assessment, Reason> {
        let InForce { revisions, lease, outdated } = observed;
        let record = &mut snapshot.record;
        self.retry_pause.note_failures(&revisions, &self.release, record, context.now);
        let lease =
            lease.and_then(|lease| lease.map(|lease| self.free_lease(&lease, context.now)).transpose());
        let release = self.release.address();
        let latest = revisions.history.latest();
        let number = latest.map_or(0, |latest| latest.number);
        let assessment = match revisions.needed_action(&self.release, self.is_once, record, context)? {
            NeededAction::Run(action, lines) => {
                let pause = self.retry_pause.reason(&self.release, context.now);
                pause.filter(|_| action == Action::Deploy).map_or(Ok(()), Err)?;
                snapshot.check_intact()?;
                // A plan with read-only rights may read neither the record nor the Lease.
                let (lease, missing_right) = match lease {
                    Err(reason) if reason.is_forbidden() => (None, Some(reason)),
                    lease => (lease?, None),
                };
                outdated.map_or(Ok(()), Err)?;
                let record = (snapshot.address.clone(), snapshot.preconditions().cloned());
                let history = revisions.history;
                let operation = Operation { action, release: self.release.clone(), history, record, lease };
                let deployed = Assessment::holds(format!("{release} is deployed"));
                return Ok(match snapshot.unreadable_reason().or(missing_right) {
                    Some(reason) => deployed.with_delay(reason, [change(operation, lines)]),
                    None => deployed.with_changes([change(operation, lines)]),
                });
            }
            NeededAction::None => {
                let chart = self.release.chart.digest.clone();
                record.adopted = latest
                    .filter(|latest| !latest.is_ours())
                    .map(|latest| Adopted { uid: latest.uid.clone(), chart });
                let title = self.release.chart.outline.title();
                let holds =
                    format!("{release} is deployed at revision {number}, with {title} and these values");
                Assessment::holds(holds)
            }
            NeededAction::LeaveDrift(diff) => {
                let next = record.revision.saturating_add(1);
                let remedy = match self.is_once {
                    true => "once = true leaves it".into(),
                    false => format!("set revision = {next} to deploy this version"),
                };
                let warning = format!("revision {number} has another chart or other values; {remedy}");
                let holds = Assessment::holds(format!("{release} is deployed; drift: {warning}"));
                let note = Note { object: release.to_string(), diff, warning, is_drift: true };
                Assessment { notes: vec![note], ..holds }
            }
        };
        self.retry_pause.end();
        if let Some(reason) = lease.err().or(outdated) {
            return Ok(assessment.with_delay(reason, None));
        }
        snapshot.mark_complete();
        Ok(assessment.with_changes(store(snapshot)))
    }

    /// The preconditions with which to take the Lease. It fails while a live agent holds it.
    fn free_lease(&mut self, lease: &Object, now: Instant) -> Result<Preconditions, Reason> {
        let state = Preconditions::of(lease);
        let Some(holder) = lease::holder(lease) else { return Ok(state) };
        self.held_lease.take_if(|(seen, _)| *seen != state);
        let (_, since) = self.held_lease.get_or_insert((state.clone(), now));
        let expiry = *since + LEASE_DURATION;
        if expiry <= now {
            return Ok(state);
        }
        let release = self.release.address();
        let cause = format!("the agent on {holder} holds the Lease of {release}");
        let reason = ReasonKind::Waiting.reason("release-busy", cause, "give it a moment");
        Err(reason.about([release]).until(expiry))
    }
}

/// Unlike manifests, a release is never deployed without its record.
fn store(snapshot: &Snapshot) -> Option<Change> {
    Some(Change { is_optional: false, ..snapshot.store()? })
}

/// `lines` say why the release is deployed.
fn change(operation: Operation, lines: Vec<String>) -> Change {
    let title = operation.release.chart.outline.title();
    let number = operation.history.next_number();
    let (mut event_reason, what, done) = match operation.history.last_good() {
        Some(_) => ("Upgraded", "~ upgrade".into(), "upgraded to"),
        None => ("Installed", format!("+ install {title}"), "installed"),
    };
    let mut diff = [vec![format!("{what}, as revision {number}")], lines].concat();
    let mut summary = format!("{done} {title}, as revision {number}");
    if operation.action == Action::Recover {
        let failed = format!("revision {} failed, as its helm has ended", number.saturating_sub(1));
        event_reason = "Recovered";
        diff.insert(0, format!("~ mark {failed}"));
        summary = format!("marked {failed}");
    }
    Change::new(operation.release.address(), event_reason, diff, &summary, Write::Release(operation.into()))
}
