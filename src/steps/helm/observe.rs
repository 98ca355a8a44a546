//! What the step `helm.NAME` reads.

use std::sync::Arc;
use std::time::Duration;

use super::action::{NeededAction, Revisions};
use super::comparison::{RevisionContent, read_details, release_changing};
use super::deployment::{DeployPlan, DeployPlanner};
use super::dry_run::{DryRunError, DryRunner};
use super::keeper::ReleaseKeeper;
use super::lease::{LeaseWatch, ObservedLease};
use super::objects::{ObservedObjects, WantedObjects};
use crate::change::fields::Manager;
use crate::change::summary::Summary;
use crate::config;
use crate::graph::{Reader, Reason, ReasonKind, Trigger};
use crate::helm::{History, Revision, Status};
use crate::manifests::{Bundle, Entry};
use crate::site::inventory::Inventory;
use crate::steps::inventory::Snapshot;
use crate::thread;

/// How long a deployment that is held up is judged by the same rendering. A chart's lookups may give another by then.
const RENDERING_TTL: Duration = Duration::from_secs(50);

pub struct Observed {
    pub snapshot: Snapshot,
    /// It is `None` if the step has `once`, and the release has been deployed.
    pub release: Option<ObservedRelease>,
}

pub struct ObservedRelease {
    pub revisions: Revisions,
    pub objects: ObservedObjects,
    /// It is read only before a run of `helm`, or before the inventory calls the release deployed.
    pub lease: ObservedLease,
    /// It is set if a fresh read shows other revisions.
    pub history_change: Option<Reason>,
    /// The chart is rendered only if it is to be deployed, and may be now.
    pub deployment: Option<Result<DeployPlan, DryRunError>>,
}

impl ReleaseKeeper {
    pub(super) async fn read(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        if !self.has_checkpoint {
            reader.checkpoint().await?;
            self.has_checkpoint = true;
        }
        let snapshot = self.shared.inventory.read(reader).await?;
        snapshot.wake_on_charts(reader);
        let stored = self.known_entry(&snapshot.inventory);
        if self.table.once && stored.as_ref().is_some_and(|entry| !entry.completed_in.is_empty()) {
            return Ok(Observed { snapshot, release: None });
        }
        let release = self.read_release(reader, &snapshot.inventory, stored.as_ref()).await?;
        Ok(Observed { snapshot, release: Some(release) })
    }

    async fn read_release(
        &mut self,
        reader: &Reader,
        inventory: &Inventory,
        stored: Option<&Entry>,
    ) -> Result<ObservedRelease, Reason> {
        let query = Revision::query(&self.key.namespace, &self.key.name);
        let is_fresh = reader.context.trigger == Trigger::Written;
        let history = History::new(reader.list(&query, is_fresh).await?);
        let entry = self.draft(stored, &history);
        let revisions = self.read_revisions(reader, history).await?;
        let action = revisions.needed_action(&self.release, &self.table, &entry, &reader.context).ok();
        let keeps_revision = matches!(action, Some(NeededAction::None | NeededAction::LeaveDrift(_)));
        // An older schema would drop fields from the custom resources, and may lack the version in which they are stored.
        let is_downgrade = revisions.current().is_some_and(|current| current.is_newer);
        let wanted = WantedObjects {
            manifest: revisions.deployed().map(|deployed| deployed.objects.clone()),
            definitions: self.read_definitions().await?,
            digest: self.digest.clone(),
            updates_definitions: !keeps_revision && !is_downgrade,
            table: config::Apply {
                force: self.is_forced(&entry),
                once: self.table.once,
                ..Default::default()
            },
        };
        let runs_helm = matches!(action, Some(NeededAction::Deploy(_) | NeededAction::Recover));
        // The `helm` of the generation before may be running, and not have stored its revision yet.
        let is_confirmed = entry.applied && entry.generation == self.shared.generation_number();
        let is_unconfirmed = keeps_revision && !is_confirmed;
        let objects = self.objects.observe(reader, inventory, wanted).await;

        let mut observed =
            ObservedRelease { revisions, objects, lease: Ok(None), history_change: None, deployment: None };
        if runs_helm || is_unconfirmed {
            observed.lease = LeaseWatch::read(reader, &self.release.target, is_fresh || is_unconfirmed).await;
        }
        // An object may be gone because a `helm` that our watch has not shown yet has deleted it.
        if is_unconfirmed || observed.objects.may_differ() {
            let has_moved = History::new(reader.list(&query, true).await?) != observed.revisions.history;
            observed.history_change = has_moved.then(|| release_changing(&self.release.address()));
        }
        if matches!(action, Some(NeededAction::Deploy(_))) && self.may_deploy(&observed, &entry, reader) {
            observed.deployment = Some(self.dry_run(reader, &observed.revisions, &entry).await);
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
                None => self.read_revision(reader, revision).await?,
            });
        }
        self.known_revisions.clone_from(&contents);
        let mut contents = contents.into_iter();
        Ok(Revisions { latest: contents.next(), last_good: contents.next(), history })
    }

    async fn read_revision(&self, reader: &Reader, revision: &Revision) -> Result<RevisionContent, Reason> {
        let own = revision.clone();
        let release = self.release.clone();
        let chart = self.chart.clone();
        let keep = move |details| RevisionContent::of(own, details, &release, &chart);
        read_details(reader, &self.release.address(), revision, keep).await
    }

    async fn read_definitions(&mut self) -> Result<Arc<Bundle>, Reason> {
        if let Some(definitions) = &self.definitions {
            return Ok(definitions.clone());
        }
        let release = self.release.clone();
        let chart = self.chart.clone();
        let read = move || {
            chart
                .definitions(&release)
                .map(|manifests| Bundle::of_chart(manifests, &chart.ignores, Manager::Helm))
        };
        let read =
            thread::large_in_background(read).await.ok_or_else(|| "files that could not be read".to_owned());
        let definitions = read.and_then(|read| read.map_err(|error| error.to_string())).map_err(|cause| {
            let release = self.release.address();
            ReasonKind::Blocked
                .reason("release-failed", format!("the chart of {release} has {cause}"), "correct that file")
                .about([release])
        })?;
        Ok(self.definitions.insert(definitions.into()).clone())
    }

    /// `decide` repeats these checks. They are made here to avoid a rendering that it would discard.
    fn may_deploy(&self, observed: &ObservedRelease, entry: &Entry, reader: &Reader) -> bool {
        let now = reader.context.now;
        let mut pause = self.retry_pause.clone();
        pause.note_failures(&observed.revisions, &self.release, entry, now);
        let lease = self.lease.clone().judge(&observed.lease, &self.release.target, now);
        pause.reason(&self.release.address(), now).is_none()
            && lease.err().is_none_or(|reason| reason.is_forbidden())
            && observed.history_change.is_none()
    }

    async fn dry_run(
        &mut self,
        reader: &Reader,
        revisions: &Revisions,
        entry: &Entry,
    ) -> Result<DeployPlan, DryRunError> {
        let context = &reader.context;
        let runner = DryRunner {
            reader,
            release: &self.release,
            key: &self.key,
            chart: &self.chart,
            revisions,
            shared: &self.shared,
            entry,
        };
        let planner =
            DeployPlanner { chart: &self.chart, revisions, is_forced: self.is_forced(entry), context };
        let number = revisions.history.next_number();
        let held = self
            .cached_rendering
            .as_ref()
            .filter(|(_, rendered_as, at)| *rendered_as == number && context.now < *at + RENDERING_TTL);
        let mut deployment = match held {
            Some((rendering, ..)) => planner.plan(runner.check(rendering).await?),
            None => DeployPlan::default(),
        };
        // The chart is rendered again unless the cached rendering is still held up. So Helm never runs on a cached one.
        if deployment.assessment.is_settled() {
            let rendering = runner.render().await?;
            deployment = planner.plan(runner.check(&rendering).await?);
            let is_held_up = !deployment.assessment.is_settled();
            self.cached_rendering = is_held_up.then_some((rendering, number, context.now));
        }
        for obstacle in &deployment.obstacles {
            // Without this watch, the step is still tried again after a minute.
            let _ = reader.watch::<Summary>(&obstacle.query()).await;
        }
        Ok(deployment)
    }
}
