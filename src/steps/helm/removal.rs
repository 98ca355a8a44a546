//! `helm.NAME` with `remove`: a release that the site has held is uninstalled.

use std::sync::Arc;

use super::action::{RetryPause, Revisions};
use super::comparison::read_details;
use super::deletions::{DeletionReader, Deletions};
use super::lease::{LeaseWatch, ObservedLease, RunPreconditions};
use super::objects::{ObservedObjects, ReleaseObjects, WantedObjects};
use crate::change::fields::Manager;
use crate::change::release::Action;
use crate::change::{Change, Write};
use crate::clock::Instant;
use crate::graph::{Assessment, Context, Reader, Reason, Step, Trigger, WriteResult};
use crate::helm::{History, Revision, Status, Target};
use crate::input::{Place, PublicWords, text};
use crate::manifests::{Bundle, ChartReader, Entries, Entry, Key};
use crate::steps::apply::findings::Findings;
use crate::steps::inventory::Snapshot;
use crate::steps::site_steps::SiteSteps;

#[derive(Clone)]
pub struct Removal {
    name: String,
    target: Target,
    key: Key,
    shared: SiteSteps,
    has_checkpoint: bool,
    retry_pause: RetryPause,
    lease: LeaseWatch,
    objects: ReleaseObjects,
}

pub struct Observed {
    snapshot: Snapshot,
    /// It is read only while the inventory has the release.
    lease: ObservedLease,
    history: History,
    state: ReleaseState,
}

enum ReleaseState {
    /// The inventory has it, and it is installed.
    Held(Deletions),
    /// It is uninstalled, or is someone else's. These are the objects that it has left.
    NotHeld(Box<ObservedObjects>),
}

impl Step for Removal {
    type Observed = Observed;

    const WAKES_WHILE_FAILING: bool = true;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        if !self.has_checkpoint {
            reader.checkpoint().await?;
            self.has_checkpoint = true;
        }
        let snapshot = self.shared.inventory.read(reader).await?;
        snapshot.wake_on_charts(reader);
        let is_held = !self.release_entries(&snapshot).is_empty();
        // The `helm` of the generation before may be running, and not have stored its revision yet.
        let lease = if is_held { LeaseWatch::read(reader, &self.target, true).await } else { Ok(None) };
        let is_fresh = is_held || reader.context.trigger == Trigger::Written;
        let history =
            History::new(reader.list(&Revision::query(&self.key.namespace, &self.key.name), is_fresh).await?);
        let state = match history.latest().filter(|_| is_held && history.is_installed()) {
            Some(latest) => ReleaseState::Held(self.read_deletions(reader, latest, &snapshot).await?),
            None => {
                let wanted = WantedObjects { manifest: Some(Arc::default()), ..WantedObjects::default() };
                ReleaseState::NotHeld(self.objects.observe(reader, &snapshot.inventory, wanted).await.into())
            }
        };
        Ok(Observed { snapshot, lease, history, state })
    }

    fn assess(
        &mut self,
        Observed { snapshot, lease, history, state }: Observed,
        context: &Context,
    ) -> Assessment {
        let mut objects = match state {
            ReleaseState::NotHeld(objects) => *objects,
            ReleaseState::Held(deletions) => {
                return self
                    .uninstall(&snapshot, history, &lease, deletions, context)
                    .unwrap_or_else(Assessment::from);
            }
        };
        let mut findings = Findings::default();
        self.objects.decide_manifest(&mut objects, &snapshot, context, &mut findings);
        let (mut stored, draft) = self.objects.finish(objects, &snapshot.inventory);
        stored.extend(self.release_entries(&snapshot));
        let release = self.target.address();
        let assessment = findings.conclude(match history.is_installed() {
            true => format!("the site does not manage {release}, so it is not uninstalled"),
            false => format!("{release} is uninstalled"),
        });
        let busy = self.lease.judge(&lease, &self.target, context.now).err();
        assessment
            .with_changes(self.shared.inventory.store(&stored, draft, context.unix_seconds()))
            .delayed_by(busy)
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        if let Ok(Some(failure)) = result.output.map(|output| output.helm_failure) {
            self.retry_pause.begin(failure, now);
        }
    }
}

impl Removal {
    pub fn new(name: &str, target: Target, key: Key, shared: &SiteSteps) -> Self {
        Self {
            name: name.into(),
            target,
            objects: ReleaseObjects::new(name, &key, shared),
            key,
            shared: shared.clone(),
            has_checkpoint: false,
            retry_pause: RetryPause::default(),
            lease: LeaseWatch::default(),
        }
    }

    fn is_for_rollback(&self) -> bool {
        !self.shared.site.has_release(&self.key.release_id())
    }

    /// The release's entry, and what a migration has kept under this step's name.
    fn release_entries(&self, Snapshot { inventory, .. }: &Snapshot) -> Entries {
        let keys = [self.key.clone(), Key::of_unnamed_release(&self.name)];
        let with_entry = |key: Key| inventory.get(&key).map(|entry: &Entry| (key, entry.clone()));
        keys.into_iter().filter_map(with_entry).collect()
    }

    async fn read_deletions(
        &self,
        reader: &Reader,
        latest: &Revision,
        snapshot: &Snapshot,
    ) -> Result<Deletions, Reason> {
        let chart = ChartReader { namespace: self.key.namespace.clone(), ..ChartReader::default() };
        let (objects, hooks) = read_details(reader, &self.target.address(), latest, move |details| {
            let place = Place::named("the release");
            (chart.read(&details.manifest, &place, &PublicWords::All, Manager::Helm), details.hooks)
        })
        .await?;
        let entry = snapshot.inventory.get(&self.key).cloned().unwrap_or_default();
        let reader = DeletionReader { reader, release: &self.key, shared: &self.shared, entry: &entry };
        let mut deletions = reader.read_objects(&objects.bundle, &Bundle::default()).await?;
        if latest.status != Status::Deployed {
            reader.read_hooks(&hooks, &[], &mut deletions).await?;
        }
        Ok(deletions)
    }

    fn uninstall(
        &mut self,
        snapshot: &Snapshot,
        history: History,
        lease: &ObservedLease,
        deletions: Deletions,
        context: &Context,
    ) -> Result<Assessment, Reason> {
        let release = self.target.address();
        let revisions = Revisions { history, ..Revisions::default() };
        let latest = revisions.history.latest();
        // Helm takes up an uninstall that was killed.
        let is_retry = latest.is_some_and(|latest| latest.status_word == "uninstalling");
        if latest.is_some() && !is_retry {
            revisions.without_content(&release, context)?;
        }
        self.retry_pause.reason(&release, context.now).map_or(Ok(()), Err)?;
        let lease = self.lease.judge(lease, &self.target, context.now);
        let preconditions = RunPreconditions::new(&self.target, &revisions.history, snapshot, lease)?;
        // A delete hook often has the same fault that failed the generation, and must not keep the rollback from ending.
        let action = Action::Uninstall { skips_hooks: is_retry && self.is_for_rollback() };
        // The revision is rewritten even if nothing is spared. That tells our uninstall from a person's, should it be killed.
        let write = Write::Release(preconditions.operation(action, deletions.preparation(latest)));
        let summary = text::join(["uninstalled".to_owned()].into_iter().chain(deletions.warning()), "; ");
        let change = Change::new(release.clone(), "Uninstalled", vec!["- uninstall".into()], &summary, write);
        let uninstalled = Assessment::holds(format!("{release} is uninstalled"));
        let mut assessment = uninstalled
            .with_changes([change.with_warning(deletions.warning())])
            .delayed_by(preconditions.missing_right);
        assessment.deferred.extend(deletions.changes);
        Ok(assessment)
    }
}
