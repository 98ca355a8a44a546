//! `helm.NAME`: the release is deployed with this chart and these values.

pub(super) mod action;
pub(super) mod comparison;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::api::API;
use super::inventory::{InventoryAccess, Snapshot};
use super::site_steps::SiteSteps;
use crate::api::machine;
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
use crate::manifests::{self, Adopted, Entries, Entry, Key, Stamp};
use crate::site::SiteStep;
use crate::site::store::{self, StoredHead};
use action::{NeededAction, RetryPause, Revisions};
use comparison::{RevisionContent, release_changing};

/// For each hook. It is Helm's own default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub fn steps(shared: &SiteSteps, settings: &Settings) -> impl Iterator<Item = StepSpec> {
    shared.site.helm.iter().map(|(name, step)| {
        let name = format!("helm.{name}");
        let kubeconfig = machine::single_kubeconfig(settings.kubeconfig.as_deref());
        let helm = Helm::new(&name, step, kubeconfig, &shared.inventory);
        shared.fenced(&name, &[API], helm).placed(&step.table.after, step.table.optional)
    })
}

#[derive(Clone)]
pub struct Helm {
    name: String,
    release: Arc<Release>,
    /// The release's key and digest in the inventory.
    key: Key,
    digest: String,
    revision: u64,
    is_once: bool,
    inventory: InventoryAccess,
    has_checkpoint: bool,
    retry_pause: RetryPause,
    /// The revisions that the last observation read in full. Each can be a megabyte.
    known_revisions: Vec<RevisionContent>,
    /// The Lease as someone holds it, and since when we have seen it so.
    held_lease: Option<(Preconditions, Instant)>,
}

pub struct Observed {
    pub snapshot: Snapshot,
    /// It is `None` if the step has `once`, and the release has been deployed.
    pub release: Option<ObservedRelease>,
}

pub struct ObservedRelease {
    pub revisions: Revisions,
    /// These two are read only before a run of `helm`, or before the inventory calls the release deployed.
    pub lease: Result<Option<Rc<Object>>, Reason>,
    /// It is set if a fresh read shows other revisions.
    pub outdated: Option<Reason>,
}

impl Step for Helm {
    type Observed = Observed;

    const FIGHT_REMEDY: &'static str =
        "stop whatever else changes the release, or hand it over with once = true";

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        if !self.has_checkpoint {
            reader.checkpoint().await?;
            self.has_checkpoint = true;
        }
        let snapshot = self.inventory.read(reader).await?;
        let known = self.known_entry(&snapshot);
        let stored = known.as_ref();
        let steps = [self.name.clone(), stored.map(|entry| entry.step.clone()).unwrap_or_default()];
        snapshot.wake_on_steps(reader, move |step| steps.iter().any(|ours| ours == step));
        let is_finished = self.is_once && stored.is_some_and(|entry| !entry.completed_in.is_empty());
        let release = if is_finished { None } else { Some(self.observe_release(reader, stored).await?) };
        Ok(Observed { snapshot, release })
    }

    fn assess(&mut self, Observed { snapshot, release }: Observed, context: &Context) -> Assessment {
        let known = self.known_entry(&snapshot);
        let (entry, mut assessment) = match release {
            None => {
                let entry =
                    Entry { step: self.name.clone(), once: true, gone: None, ..known.unwrap_or_default() };
                (entry, Assessment::holds("deployed once, and left alone since"))
            }
            Some(observed) => {
                let mut entry = self.draft(known.as_ref(), &observed.revisions.history);
                let failure = observed.revisions.latest.as_ref().and_then(|latest| latest.failure.clone());
                let assessed = self.assess_release(observed, &mut entry, &snapshot, context);
                let mut assessment = assessed.unwrap_or_else(Assessment::from);
                assessment.withheld.extend(failure.and_then(|failure| failure.withheld));
                (entry, assessment)
            }
        };
        for change in &mut assessment.changes {
            let draft = entry.clone();
            snapshot.require_entry(change, &self.key, move |now| *now == draft);
        }
        let read = Entries::from_iter(
            snapshot.inventory.get(&self.key).map(|stored| (self.key.clone(), stored.clone())),
        );
        let store = self.inventory.store(&read, [(self.key.clone(), entry)].into(), context.unix_seconds());
        assessment.changes.splice(..0, store);
        assessment
    }

    fn on_written(&mut self, result: WriteResult, _: Instant) {
        if let Ok(Some(failure)) = result.output.map(|output| output.helm_failure) {
            self.retry_pause.own_failure = Some(failure);
        }
    }
}

impl Helm {
    pub fn new(
        name: &str,
        SiteStep { table, content }: &SiteStep<config::Helm, manifests::Release>,
        kubeconfig: Option<PathBuf>,
        inventory: &InventoryAccess,
    ) -> Self {
        let key = Key::of_release(table);
        let release = Release {
            name: key.name.clone(),
            namespace: key.namespace.clone(),
            chart: content.chart.clone(),
            values: content.values.clone(),
            values_as_yaml: content.values_as_yaml.clone(),
            timeout: table.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
            kubeconfig,
        };
        Self {
            name: name.into(),
            release: release.into(),
            key,
            digest: content.digest(),
            revision: table.revision,
            is_once: table.once,
            inventory: inventory.clone(),
            has_checkpoint: false,
            retry_pause: RetryPause::default(),
            known_revisions: Vec::new(),
            held_lease: None,
        }
    }

    /// The release's entry or, without one, what a migration has kept under this step's name.
    fn known_entry(&self, Snapshot { inventory, .. }: &Snapshot) -> Option<Entry> {
        let migrated = inventory.get(&Key::of_unnamed_release(&self.name));
        inventory
            .get(&self.key)
            .cloned()
            .or_else(|| Some(Entry { digest: self.digest.clone(), ..migrated?.clone() }))
    }

    /// The entry for what this generation wants.
    fn draft(&self, stored: Option<&Entry>, history: &History) -> Entry {
        let mut entry = stored.cloned().unwrap_or_default();
        entry.set_digest(&self.digest);
        if stored.is_some_and(|stored| stored.revision < self.revision) {
            entry.applied = false;
            entry.reclaim = true;
            entry.stamp = history.latest().map(|latest| Stamp(String::new(), latest.number));
        }
        Entry { step: self.name.clone(), revision: self.revision, once: self.is_once, gone: None, ..entry }
    }

    async fn observe_release(
        &mut self,
        reader: &Reader,
        stored: Option<&Entry>,
    ) -> Result<ObservedRelease, Reason> {
        let query = Revision::query(&self.release.namespace, &self.release.name);
        let is_fresh = reader.context.trigger == Trigger::Written;
        let history = History::new(reader.list(&query, is_fresh).await?);
        let entry = self.draft(stored, &history);
        let revisions = self.read_revisions(reader, history).await?;
        let read_lease =
            async |is_fresh| Ok(reader.list(&lease_of(&self.release).query(), is_fresh).await?.pop());
        let mut observed = ObservedRelease { revisions, lease: Ok(None), outdated: None };
        match observed.revisions.needed_action(&self.release, self.is_once, &entry, &reader.context) {
            Ok(NeededAction::Run(..)) => observed.lease = read_lease(is_fresh).await,
            // The `helm` of the generation before may be running, and not have stored its revision yet.
            Ok(_) if !entry.applied => {
                observed.lease = read_lease(true).await;
                let has_moved = History::new(reader.list(&query, true).await?) != observed.revisions.history;
                observed.outdated = has_moved.then(|| release_changing(&self.release));
            }
            _ => {}
        }
        Ok(observed)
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

    /// It also brings the entry up to date.
    fn assess_release(
        &mut self,
        observed: ObservedRelease,
        entry: &mut Entry,
        snapshot: &Snapshot,
        context: &Context,
    ) -> Result<Assessment, Reason> {
        let ObservedRelease { revisions, lease, outdated } = observed;
        self.retry_pause.note_failures(&revisions, &self.release, entry, context.now);
        let lease =
            lease.and_then(|lease| lease.map(|lease| self.free_lease(&lease, context.now)).transpose());
        let release = self.release.address();
        let latest = revisions.history.latest();
        let number = latest.map_or(0, |latest| latest.number);
        let assessment = match revisions.needed_action(&self.release, self.is_once, entry, context)? {
            NeededAction::Run(action, lines) => {
                let pause = self.retry_pause.reason(&self.release, context.now);
                pause.filter(|_| action == Action::Deploy).map_or(Ok(()), Err)?;

                // A plan with read-only rights may not read the Lease.
                let (lease, missing_right) = match lease {
                    Err(reason) if reason.is_forbidden() => (None, Some(reason)),
                    lease => (lease?, None),
                };
                outdated.map_or(Ok(()), Err)?;
                let stored_head =
                    snapshot.secrets.as_ref().and_then(|secrets| StoredHead::of(secrets.store()).ok());
                let head = (store::head_address(), stored_head.and_then(|stored| stored.preconditions));
                let history = revisions.history;
                let operation = Operation { action, release: self.release.clone(), history, head, lease };
                let deployed = Assessment::holds(format!("{release} is deployed"));
                return Ok(match missing_right {
                    Some(reason) => deployed.with_delay(reason, [change(operation, lines)]),
                    None => deployed.with_changes([change(operation, lines)]),
                });
            }
            NeededAction::None => {
                let chart = self.release.chart.digest.clone();
                entry.adopted = latest
                    .filter(|latest| !latest.is_ours())
                    .map(|latest| Adopted { uid: latest.uid.clone(), chart });
                let title = self.release.chart.outline.title();
                let holds =
                    format!("{release} is deployed at revision {number}, with {title} and these values");
                Assessment::holds(holds)
            }
            NeededAction::LeaveDrift(diff) => {
                let next = entry.revision.saturating_add(1);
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
        entry.applied = true;
        entry.reclaim = false;
        entry.stamp = None;
        entry.completed_in.clone_from(&self.name);
        Ok(assessment)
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
