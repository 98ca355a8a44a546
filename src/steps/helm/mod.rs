//! `helm.NAME`: the release is deployed with this chart and these values, unless another agent's version is in force.

pub(super) mod action;
pub(super) mod comparison;

use std::rc::Rc;
use std::sync::Arc;

use super::facts;
use super::inventory::{InventorySnapshot, StepInventory};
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
use crate::manifests::record::{Adopted, Record};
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
        StepSpec::new(&name, &[super::API], step).placed(&table.after, table.optional)
    })
}

#[derive(Clone)]
pub struct Helm {
    release: Arc<Release>,
    version: String,
    revision: u64,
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

pub struct Observed {
    pub snapshot: InventorySnapshot,
    /// The record as it should be stored, with our version.
    pub record: Record,
    pub release: Result<ObservedRelease, Reason>,
}

pub enum ObservedRelease {
    /// The step has `once`, and has been deployed.
    Finished,
    /// The record must be stored first.
    Unread,
    /// Another agent's version is in force.
    Standby(History),
    InForce(Box<Revisions>, Clearance),
}

/// What is read only before a run of `helm`, or before the record calls the release complete.
pub struct Clearance {
    pub lease: Result<Option<Rc<Object>>, Reason>,
    /// It is set if a fresh read shows other facts or other revisions.
    pub is_outdated: Option<Reason>,
}

impl Step for Helm {
    type Observed = Observed;
    const FIGHT_REMEDY: &'static str =
        "stop whatever else changes the release, or hand it over with once = true";

    async fn observe(&mut self, reader: &Reader, context: &Context) -> Result<Observed, Reason> {
        self.inventory.begin(reader, context).await?;
        let snapshot = self.inventory.open(reader, context, false).await?;
        let mut record = snapshot.record();
        let release = self.observe_release(reader, context, &snapshot, &mut record).await;
        Ok(Observed { snapshot, record, release })
    }

    fn assess(&mut self, Observed { snapshot, record, release }: Observed, context: &Context) -> Assessment {
        let assessment = match release {
            Err(reason) if reason.is_forbidden() => {
                Assessment::holds(format!("not checked: {}", reason.cause)).with_delay(reason, None)
            }
            Err(reason) => reason.into(),
            Ok(ObservedRelease::Finished) => {
                let holds = format!("deployed once by {}, and left alone since", record.agent);
                Assessment::holds(holds).with_changes(self.store(&snapshot, &record))
            }
            Ok(ObservedRelease::Unread) => Assessment::changing(self.store(&snapshot, &record)),
            Ok(ObservedRelease::Standby(history)) => {
                let is_deployed = history.latest().is_some_and(|latest| latest.status == Status::Deployed);
                let missing =
                    Vec::from_iter((!is_deployed).then(|| format!("a deployed {}", self.release.address())));
                self.standby.assess(&record, self.revision, &missing, context)
            }
            Ok(ObservedRelease::InForce(revisions, clearance)) => {
                let withheld =
                    revisions.latest.as_ref().and_then(|latest| latest.failure.as_ref()?.withheld.clone());
                let mut assessment = self
                    .assess_in_force(*revisions, clearance, &snapshot, record, context)
                    .unwrap_or_else(Assessment::from);
                assessment.withheld.extend(withheld);
                assessment
            }
        };
        assessment.with_recheck(self.inventory.retry_refusals_at(context.now, false))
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
            revision: table.revision,
            is_once: table.once,
            facts,
            inventory: StepInventory::new(step),
            standby: Standby::default(),
            retry_pause: RetryPause::default(),
            known_revisions: Vec::new(),
            held_lease: None,
        }
    }

    /// Unlike manifests, a release is never deployed without its record.
    fn store(&self, snapshot: &InventorySnapshot, record: &Record) -> Option<Change> {
        let change = self.inventory.store(snapshot, record).filter(|_| snapshot.unreadable.is_none())?;
        Some(Change { is_optional: false, ..change })
    }

    /// It also puts our version into the record.
    async fn observe_release(
        &mut self,
        reader: &Reader,
        context: &Context,
        snapshot: &InventorySnapshot,
        record: &mut Record,
    ) -> Result<ObservedRelease, Reason> {
        if self.is_once && record.ever_complete {
            return Ok(ObservedRelease::Finished);
        }
        let standing =
            self.inventory.enter_version(&reader.own_name()?, &self.version, self.revision, record);
        // So a higher revision also takes the release back from whoever has changed it.
        record.complete &= standing != Standing::Wins;
        if self.store(snapshot, record).is_some() {
            return Ok(ObservedRelease::Unread);
        }
        let query = Revision::query(&self.release.namespace, &self.release.name);
        let is_fresh = context.trigger == Trigger::Written;
        let history = History::new(reader.list(&query, is_fresh).await?);
        if standing == Standing::StandsDown {
            return Ok(ObservedRelease::Standby(history));
        }
        let revisions = self.read_revisions(reader, history).await?;
        let read_lease =
            async |is_fresh| Ok(reader.list(&lease_of(&self.release).query(), is_fresh).await?.pop());
        let mut clearance = Clearance { lease: Ok(None), is_outdated: None };
        match revisions.needed_action(&self.release, self.is_once, record, context) {
            Ok(NeededAction::Deploy(_) | NeededAction::Recover) => {
                clearance.lease = read_lease(is_fresh).await;
                clearance.is_outdated = facts::confirm(reader, &self.facts).await.err();
            }
            // The `helm` of the version before ours may be running, and not have stored its revision yet.
            Ok(_) if !record.complete => {
                clearance.lease = read_lease(true).await;
                let has_moved = History::new(reader.list(&query, true).await?) != revisions.history;
                clearance.is_outdated = has_moved.then(|| release_changing(&self.release));
            }
            _ => {}
        }
        Ok(ObservedRelease::InForce(revisions.into(), clearance))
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
        revisions: Revisions,
        clearance: Clearance,
        snapshot: &InventorySnapshot,
        mut record: Record,
        context: &Context,
    ) -> Result<Assessment, Reason> {
        self.retry_pause.note_failures(&revisions, &self.release, &record, context.now);
        let release = self.release.address();
        let latest = revisions.history.latest();
        let number = latest.map_or(0, |latest| latest.number);
        let mut assessment = match revisions.needed_action(&self.release, self.is_once, &record, context)? {
            NeededAction::Deploy(lines) => {
                self.retry_pause.reason(&self.release, context.now).map_or(Ok(()), Err)?;
                return self.run_helm(
                    Action::Deploy,
                    lines,
                    revisions.history,
                    clearance,
                    snapshot,
                    context.now,
                );
            }
            NeededAction::Recover => {
                return self.run_helm(
                    Action::Recover,
                    Vec::new(),
                    revisions.history,
                    clearance,
                    snapshot,
                    context.now,
                );
            }
            NeededAction::None => {
                let chart = self.release.chart.digest.clone();
                record.adopted = latest
                    .filter(|latest| !latest.is_ours())
                    .map(|latest| Adopted { uid: latest.uid.clone(), chart });
                let title = self.release.chart.outline.title();
                Assessment::holds(format!(
                    "{release} is deployed at revision {number}, with {title} and these values"
                ))
            }
            NeededAction::LeaveDrift(diff) => {
                let remedy = match self.is_once {
                    true => "once = true leaves it".into(),
                    false => {
                        format!("set revision = {} to deploy this version", record.revision.saturating_add(1))
                    }
                };
                let warning = format!("revision {number} has another chart or other values; {remedy}");
                let holds = Assessment::holds(format!("{release} is deployed; drift: {warning}"));
                Assessment {
                    notes: vec![Note { object: release.to_string(), diff, warning, is_drift: true }],
                    ..holds
                }
            }
        };
        self.retry_pause.end();
        if let Some(reason) = self.free_lease(clearance.lease, context.now).err().or(clearance.is_outdated) {
            assessment.defer(reason, None);
            return Ok(assessment);
        }
        record.complete = true;
        record.ever_complete = true;
        Ok(assessment.with_changes(self.store(snapshot, &record)))
    }

    /// The preconditions with which to take the Lease, if it exists. It fails while a live agent holds it.
    fn free_lease(
        &mut self,
        lease: Result<Option<Rc<Object>>, Reason>,
        now: Instant,
    ) -> Result<Option<Preconditions>, Reason> {
        let Some(lease) = lease? else { return Ok(None) };
        let state = Preconditions::of(&lease);
        if let Some(holder) = lease::holder(&lease) {
            self.held_lease.take_if(|(seen, _)| *seen != state);
            let expiry = self.held_lease.get_or_insert((state.clone(), now)).1 + LEASE_DURATION;
            if now < expiry {
                let release = self.release.address();
                let cause = format!("the agent on {holder} holds the Lease of {release}");
                return Err(ReasonKind::Waiting
                    .reason("release-busy", cause, "give it a moment")
                    .about([release])
                    .until(expiry));
            }
        }
        Ok(Some(state))
    }

    /// `lines` say why it is deployed.
    fn run_helm(
        &mut self,
        action: Action,
        lines: Vec<String>,
        history: History,
        clearance: Clearance,
        snapshot: &InventorySnapshot,
        now: Instant,
    ) -> Result<Assessment, Reason> {
        let unreadable = self.inventory.unreadable(snapshot);
        unreadable.clone().filter(|_| snapshot.is_damaged()).map_or(Ok(()), Err)?;
        // A plan with read-only rights may read neither the record nor the Lease.
        let (lease, missing_right) = match self.free_lease(clearance.lease, now) {
            Err(reason) if reason.is_forbidden() => (None, unreadable.or(Some(reason))),
            lease => (lease?, unreadable),
        };
        clearance.is_outdated.map_or(Ok(()), Err)?;
        let (event_reason, diff, summary) = self.describe(action, lines, &history);
        let record = (
            self.inventory.address.clone(),
            snapshot.stored.as_ref().map(|stored| stored.preconditions.clone()),
        );
        let write = Write::Release(Box::new(Operation {
            action,
            release: self.release.clone(),
            history,
            record,
            lease,
        }));
        let change = Change::new(self.release.address(), event_reason, diff, summary, write);
        let deployed = Assessment::holds(format!("{} is deployed", self.release.address()));
        Ok(match missing_right {
            Some(reason) => deployed.with_delay(reason, [change]),
            None => deployed.with_changes([change]),
        })
    }

    /// The reason of the Event, the lines for a plan, and the summary.
    fn describe(
        &self,
        action: Action,
        lines: Vec<String>,
        history: &History,
    ) -> (&'static str, Vec<String>, String) {
        let title = self.release.chart.outline.title();
        let number = history.next_number();
        let (event_reason, first_line, done) = match history.last_good() {
            Some(_) => ("Upgraded", format!("~ upgrade, as revision {number}"), "upgraded to"),
            None => ("Installed", format!("+ install {title}, as revision {number}"), "installed"),
        };
        match action {
            Action::Deploy => (
                event_reason,
                [vec![first_line], lines].concat(),
                format!("{done} {title}, as revision {number}"),
            ),
            Action::Recover => {
                let what = format!("revision {} failed, as its helm has ended", number.saturating_sub(1));
                ("Recovered", vec![format!("~ mark {what}"), first_line], format!("marked {what}"))
            }
        }
    }
}
