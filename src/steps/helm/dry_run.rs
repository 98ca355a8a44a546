//! Renders the next revision, and asks the server what it would do to each object. Nothing is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::action::Revisions;
use super::deletions::{DeletionReader, Deletions};
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::api::wire::outline::release_of;
use crate::change::diff;
use crate::change::fields::{self, Manager};
use crate::change::summary::Summary;
use crate::config::field::{FieldPath, Part};
use crate::graph::{MAX_CONCURRENT_READS, Reader, Reason, ReasonKind};
use crate::helm::{Failure, Release, Status, Version};
use crate::input::Place;
use crate::manifests::{ChartObjects, ChartReader, Desired, Entry, FinalNewlines, Key, rendering};
use crate::program::Program;
use crate::steps::apply::comparison::{Comparison, Subject};
use crate::steps::apply::observe::{self, MAX_DRY_RUNS, ObjectState};
use crate::steps::apply::prune::why_never_deleted;
use crate::steps::served_types::ServedTypes;
use crate::steps::site_steps::SiteSteps;
use crate::thread::large_in_background;

/// What Helm has handed to its post-renderer.
#[derive(Clone)]
pub struct Rendering {
    pub version: Version,
    stream: Arc<str>,
    newlines: FinalNewlines,
}

pub enum DryRunError {
    Helm(Failure),
    /// A machine that only pushes needs none, so a plan goes on without a rendering.
    NoHelm(Reason),
    Other(Reason),
}

impl From<Failure> for DryRunError {
    fn from(failure: Failure) -> Self {
        Self::Helm(failure)
    }
}

impl From<Error> for DryRunError {
    fn from(error: Error) -> Self {
        Self::Other(error.into())
    }
}

#[derive(Default)]
pub struct DryRun {
    pub version: Version,
    pub manager: Manager,
    pub rendered: ChartObjects,
    pub newlines: FinalNewlines,
    pub objects: BTreeMap<Key, CheckedObject>,
    /// The objects whose type the server lacks.
    pub untyped: Vec<(Key, ObjectState)>,
    /// A Namespace that is being deleted, or that is missing and is not Helm's to create.
    pub awaited_namespace: Option<Reason>,
    pub lacks_own_namespace: bool,
    pub deletions: Deletions,
    /// This very release was deployed. Its objects are still there, and only Helm's record of it has gone.
    pub is_record_lost: bool,
}

pub struct CheckedObject {
    pub address: ObjectRef,
    /// Of a large one with no ignored field, only the metadata is kept.
    pub live: Option<Object>,
    /// The fields that differ at every rendering. They are looked for only where that matters.
    pub volatile: Vec<FieldPath>,
    /// It is `None` if the object is missing, or if nothing depends on the answer.
    pub comparison: Option<Result<Box<Comparison>, Error>>,
}

pub struct DryRunner<'a> {
    pub reader: &'a Reader,
    pub release: &'a Arc<Release>,
    pub key: &'a Key,
    pub chart: &'a Arc<ChartReader>,
    pub revisions: &'a Revisions,
    pub shared: &'a SiteSteps,
    /// The release's entry in the inventory.
    pub entry: &'a Entry,
}

impl DryRunner<'_> {
    pub async fn render(&self) -> Result<Rendering, DryRunError> {
        if let Err(cause) = Program::find("helm") {
            let reason = ReasonKind::Rejected.reason("release-failed", cause, "install Helm on this machine");
            return Err(DryRunError::NoHelm(reason.about([self.release.address()])));
        }
        let version = self.release.target.helm_version().await?;
        let stream = self.release.render(&self.revisions.history, version).await?;
        let mut newlines = FinalNewlines::default();
        if version == Version::Four && FinalNewlines::may_be_lost(&stream) {
            let plain = self.plain_rendering().await?;
            let namespace = self.key.namespace.clone();
            newlines =
                large_in_background(move || FinalNewlines::of(&plain, &namespace)).await.unwrap_or_default();
        }
        Ok(Rendering { version, stream: stream.into(), newlines })
    }

    /// With no post-renderer and no cluster. It is empty for a chart that cannot be rendered so.
    async fn plain_rendering(&self) -> Result<String, Failure> {
        self.release
            .render_offline(None, false)
            .await
            .or_else(|failure| if failure.may_pass { Err(failure) } else { Ok(String::new()) })
    }

    pub async fn check(&self, rendering: &Rendering) -> Result<DryRun, DryRunError> {
        let manager = self.manager(rendering.version);
        let mut rendered = self.read(rendering.stream.clone(), &rendering.newlines, manager).await?;
        if self.shared.rollback().is_some() {
            // An older schema would drop fields from the custom resources, so each definition keeps its live one.
            for definition in
                rendered.bundle.objects.values_mut().filter(|desired| desired.key.is_definition())
            {
                definition.ignored.push(FieldPath(vec![Part::Key("spec".into())]));
            }
        }
        let mut run = DryRun {
            version: rendering.version,
            manager,
            rendered,
            newlines: rendering.newlines.clone(),
            ..DryRun::default()
        };
        self.read_objects(&mut run).await?;
        self.read_namespaces(&mut run).await?;
        run.deletions = self.read_deletions(&run.rendered).await?;

        let has_live = run.objects.values().any(|object| object.live.is_some());
        run.is_record_lost =
            self.entry.applied && !self.revisions.history.has_deployed() && self.has_survivor(&run);
        if run.is_record_lost || (has_live && self.reader.context.shows_changes) {
            self.find_volatile_fields(&mut run).await?;
        }
        let DryRun { rendered, objects, .. } = &mut run;
        let pairs =
            objects.iter_mut().filter_map(|(key, object)| Some((rendered.bundle.objects.get(key)?, object)));
        let comparisons = stream::iter(pairs).map(|(desired, object)| self.compare(desired, object));
        comparisons.buffered(MAX_CONCURRENT_READS).try_collect::<()>().await?;
        Ok(run)
    }

    /// Helm 4 installs server-side, and upgrades as the revision before was applied.
    fn manager(&self, version: Version) -> Manager {
        let before = self.revisions.latest.as_ref().filter(|_| self.revisions.history.last_good().is_some());
        match version {
            Version::Three => Manager::HelmClientSide,
            Version::Four => before.map_or(Manager::Helm, |before| before.manager),
        }
    }

    async fn read(
        &self,
        stream: Arc<str>,
        newlines: &FinalNewlines,
        manager: Manager,
    ) -> Result<ChartObjects, Failure> {
        let release = self.release.clone();
        let chart = self.chart.clone();
        let newlines = newlines.clone();
        let read = move || {
            let stream = newlines.restore(&stream, &chart.namespace);
            chart.read(&stream, &Place::named("the chart"), &release.public_words(), manager)
        };
        large_in_background(read)
            .await
            .ok_or_else(|| Failure::interrupted("the chart's rendering could not be read"))
    }

    async fn read_objects(&self, run: &mut DryRun) -> Result<(), Error> {
        let desired = &run.rendered.bundle.objects;
        let types = ServedTypes::of(self.reader, &run.rendered.bundle.api_versions()).await?;
        let mut typed = Vec::new();
        for (key, desired) in desired {
            match types.address(&desired.api_version, key) {
                Some(address) => typed.push((desired, address)),
                None => run.untyped.push((key.clone(), observe::without_type(self.reader, desired).await?)),
            }
        }
        let reads = stream::iter(typed).map(async |(desired, address)| {
            let _turn = desired.turn().await;
            let live = self.reader.read(&address).await?.map(|live| trimmed(desired, live));
            Ok::<_, Error>((
                desired.key.clone(),
                CheckedObject { address, live, volatile: Vec::new(), comparison: None },
            ))
        });
        run.objects = reads.buffered(MAX_CONCURRENT_READS).try_collect().await?;
        Ok(())
    }

    async fn read_namespaces(&self, run: &mut DryRun) -> Result<(), Error> {
        let own = &self.key.namespace;
        let used =
            run.objects.values().map(|object| &object.address.namespace).filter(|name| !name.is_empty());
        for name in BTreeSet::from_iter(used.chain([own]).cloned()) {
            let address = ApiResource::global("v1", "Namespace", "namespaces").object("", &name);
            let live = match self.reader.read(&address).await {
                Err(error) if error.is_forbidden() => continue,
                live => live?,
            };
            let is_in_chart = run.objects.values().any(|object| object.address == address);
            run.lacks_own_namespace |= live.is_none() && name == *own;
            let reason = match &live {
                Some(live) if live.is_terminating() => namespace_terminating(&address),
                None if name != *own && !is_in_chart && !self.is_made_by_a_hook(&address).await => {
                    Reason::object_absent(&address)
                }
                _ => continue,
            };
            // The list makes a change wake the step. It shows one that has come since the read.
            let listed = self.reader.list::<Summary>(&address.query(), true).await?;
            let has_changed = listed.is_empty() != live.is_none();
            run.awaited_namespace = Some(reason.until(has_changed.then_some(self.reader.context.now)));
        }
        Ok(())
    }

    /// Helm 3 shows its post-renderer no hooks, so this asks `helm template`.
    async fn is_made_by_a_hook(&self, namespace: &ObjectRef) -> bool {
        let stream = self.release.render_offline(None, false).await.unwrap_or_default();
        let namespace = namespace.clone();
        let find = move || {
            let place = Place::named("the chart");
            rendering::all_objects(&stream, "default", &place)
                .any(|object| object.is_hook() && object.key().is_at(&namespace))
        };
        large_in_background(find).await.unwrap_or_default()
    }

    async fn read_deletions(&self, rendered: &ChartObjects) -> Result<Deletions, Error> {
        let reader =
            DeletionReader { reader: self.reader, release: self.key, shared: self.shared, entry: self.entry };
        let mut deletions = match self.revisions.current() {
            Some(current) => reader.read_objects(&current.objects.bundle, &rendered.bundle).await?,
            None => Deletions::default(),
        };
        if let Some(failed) =
            self.revisions.latest.as_ref().filter(|latest| latest.revision.status == Status::Failed)
        {
            reader.read_hooks(&failed.hooks, &rendered.hooks, &mut deletions).await?;
        }
        Ok(deletions)
    }

    /// Whether the release has an object that `helm uninstall` would have deleted.
    fn has_survivor(&self, run: &DryRun) -> bool {
        let id = Some(self.key.release_id());
        let mut live = run.objects.iter().filter_map(|(key, object)| Some((key, object.live.as_ref()?)));
        live.any(|(key, live)| {
            release_of(live) == id && !live.is_terminating() && why_never_deleted(key, live).is_none()
        })
    }

    /// If only Helm's record was lost, those fields keep their live values. They may be a generated password.
    async fn find_volatile_fields(&self, run: &mut DryRun) -> Result<(), Failure> {
        let stream = self.release.render(&self.revisions.history, run.version).await?;
        let again = self.read(stream.into(), &run.newlines, run.manager).await?.bundle.objects;
        for (key, desired) in &mut run.rendered.bundle.objects {
            let other = again.get(key).filter(|other| other.digest != desired.digest);
            let Some((other, object)) = other.zip(run.objects.get_mut(key)) else { continue };
            let differences = diff::between(&Object(desired.manifest()), &Object(other.manifest()));
            object.volatile = differences.into_iter().map(|difference| difference.path).collect();
            if run.is_record_lost {
                desired.ignored.extend(object.volatile.iter().cloned());
            }
        }
        Ok(())
    }

    /// An object that changes between the read and the dry run is read again.
    async fn compare(&self, desired: &Desired, object: &mut CheckedObject) -> Result<(), Error> {
        let matters =
            self.reader.context.shows_changes || !desired.restarts.is_empty() || !desired.ignored.is_empty();
        if !object.live.as_ref().is_some_and(|live| matters || fields::has_other_writers(live)) {
            return Ok(());
        }
        let _turn = desired.turn().await;
        for attempt in 0..MAX_DRY_RUNS {
            if attempt > 0 || desired.is_large() {
                object.live = self.reader.read(&object.address).await?;
            }
            let Some(live) = object.live.take() else { return Ok(()) };
            let compared =
                Subject { desired, address: &object.address, live: &live }.compare(self.reader, true).await;
            object.live = Some(trimmed(desired, live));
            object.comparison = compared.transpose().map(|compared| compared.map(Comparison::without_result));
            if object.comparison.is_some() {
                return Ok(());
            }
        }
        Err(Error::keeps_changing(&object.address))
    }
}

fn trimmed(desired: &Desired, mut live: Object) -> Object {
    if let Some(fields) = live.0.as_object_mut().filter(|_| desired.is_large() && desired.ignored.is_empty())
    {
        fields.retain(|key, _| key == "metadata");
    }
    live
}

fn namespace_terminating(namespace: &ObjectRef) -> Reason {
    let cause = format!("{namespace} is being deleted, and the release is deployed once it has gone");
    ReasonKind::Waiting.reason("object-terminating", cause, "look at its finalizers").about([namespace])
}
