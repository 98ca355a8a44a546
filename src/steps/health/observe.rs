//! What a companion reads. It reads more than an object's own status only while that is not healthy.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt, stream};

use super::boot::StalePods;
use super::subjects::{ListedSubjects, Subject, Subjects};
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::api::wire::outline::{LACKS_PROBE, Outline, SELECTED_NODE, StatusOnly};
use crate::clock::Instant;
use crate::config::Untaint;
use crate::graph::{Reader, Reason, RootCause, Trigger};
use crate::health::{self, Health};
use crate::manifests::Key;
use crate::scheduling::node::Node;
use crate::steps::daemonset::{self, ObservedNode};
use crate::steps::root_cause;
use crate::steps::site_steps::SiteSteps;
use crate::steps::watcher::Watcher;

/// Each costs watches on its pods.
const OBJECTS_DIAGNOSED: usize = 4;
/// A definition can be a megabyte.
const CONCURRENT_DEFINITION_READS: usize = 3;

#[derive(Default)]
pub struct Observed {
    /// The gravest come first.
    pub objects: Vec<CheckedObject>,
    pub unmatched_exceptions: Vec<String>,
    /// For a plan: the objects that a run would write first.
    pub unwritten: Vec<String>,
    /// When time alone may change the observation.
    pub recheck_at: Option<Instant>,
    /// Our Node's condition says ready on this generation. It is read only if an object is not healthy, or lacks a probe.
    pub is_condition_true: bool,
    /// This process has been ready on it too.
    pub has_been_ready: bool,
}

pub struct CheckedObject {
    pub address: ObjectRef,
    pub health: Health,
    /// Why it counts as healthy although its status is not.
    pub exemption: Option<&'static str>,
    pub rollout: RolloutProgress,
    pub root_cause: RootCause,
    /// No watch tells of a change to it.
    pub is_polled: bool,
    /// It has running pods, and one of their containers is Ready as soon as it starts.
    pub lacks_probe: bool,
    /// It is set if its status is healthy but cannot be trusted yet, and holds the remedy. That lasts for a limited time.
    pub settling: Option<&'static str>,
    live: Option<Rc<Outline>>,
}

/// How many of a workload's pods have the template of this generation.
#[derive(Clone, Copy, Default)]
pub struct RolloutProgress {
    pub generation: u64,
    pub updated_pods: u64,
}

impl CheckedObject {
    pub fn new(address: ObjectRef, health: Health) -> Self {
        Self {
            address,
            health,
            exemption: None,
            rollout: RolloutProgress::default(),
            root_cause: RootCause::default(),
            is_polled: false,
            lacks_probe: false,
            settling: None,
            live: None,
        }
    }
}

#[derive(Clone)]
pub struct HealthObserver {
    subjects: Subjects,
    shared: SiteSteps,
    untaint: Untaint,
    watcher: Watcher,
    /// The definitions that were found established, each with its uid. One stays so, and is not read again.
    established: BTreeMap<Key, String>,
    /// All objects have been healthy, with no status from before the boot.
    has_passed_boot_check: bool,
}

impl HealthObserver {
    pub(super) fn new(subjects: Subjects, shared: &SiteSteps, untaint: &Untaint) -> Self {
        Self {
            subjects,
            shared: shared.clone(),
            untaint: untaint.clone(),
            watcher: Watcher::new(&shared.keys),
            established: BTreeMap::new(),
            has_passed_boot_check: false,
        }
    }

    pub async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        if let Some(release) = self.subjects.planned_release(reader) {
            return Ok(Observed { unwritten: vec![release.to_string()], ..Observed::default() });
        }
        let ListedSubjects { subjects, unmatched_exceptions } =
            self.subjects.list(reader, &self.shared.inventory).await?;
        let mut observed = Observed { unmatched_exceptions, ..Observed::default() };
        let (definitions, others): (Vec<_>, Vec<_>) =
            subjects.iter().partition(|subject| subject.key.is_definition());
        self.check_watched(reader, &others, &mut observed).await?;
        self.check_definitions(reader, &definitions, &mut observed).await?;
        self.check_since_boot(reader, &mut observed).await?;
        if observed.objects.iter().all(|object| object.health == Health::Healthy && !object.lacks_probe) {
            return Ok(observed);
        }
        observed.objects.sort_by_key(|object| match object.health {
            Health::Failed(_) => 0,
            Health::PastDeadline(..) => 1,
            Health::InProgress(_) => 2,
            Health::Healthy => 3,
        });
        diagnose(reader, &mut observed.objects).await;
        observed.is_condition_true = reader.own_node().await?.is_ready_on(self.shared.generation_number());
        observed.has_been_ready = reader.has_been_ready();
        Ok(observed)
    }

    async fn check_since_boot(&mut self, reader: &Reader, observed: &mut Observed) -> Result<(), Reason> {
        let has_pods = |object: &CheckedObject| {
            object.live.as_ref().is_some_and(|live| runs_pods(&object.address, &live.open()))
        };
        if !self.has_passed_boot_check && observed.objects.iter().any(has_pods) {
            let stale = StalePods::read(reader, self.shared.site.health.grace.0).await?;
            for object in observed
                .objects
                .iter_mut()
                .filter(|object| object.health == Health::Healthy && has_pods(object))
            {
                if let Some(lag) = stale.why_stale(&object.address) {
                    object.health = Health::InProgress(lag);
                    object.settling = Some("give the kubelet a moment");
                    observed.recheck_at = stale.until;
                }
            }
        }
        self.has_passed_boot_check |= observed.objects.iter().all(|object| object.health == Health::Healthy);
        Ok(())
    }

    async fn check_watched(
        &mut self,
        reader: &Reader,
        subjects: &[&Subject],
        observed: &mut Observed,
    ) -> Result<(), Error> {
        // The step has just come to hold. A watch may still have its objects as they were before it wrote them.
        let is_fresh = reader.context.trigger == Trigger::Start;
        let objects = subjects.iter().map(|subject| (&subject.key, subject.api_version.clone())).collect();
        let mut views = self.watcher.views::<Outline>(reader, objects, is_fresh).await;
        for subject in subjects {
            // Whether the type must be served is for the step itself to say.
            let Some((address, view)) = views.remove(&subject.key).transpose()?.flatten() else { continue };
            let live =
                view.get(&address).filter(|live| subject.job_end.is_none() || !live.open().is_terminating());
            match live {
                _ if reader.is_planned(&address) => observed.unwritten.push(address.to_string()),
                Some(live) => observed.objects.push(self.check_live(reader, address, live).await?),
                None => observed
                    .objects
                    .extend(of_missing(subject).map(|health| CheckedObject::new(address, health))),
            }
        }
        Ok(())
    }

    async fn check_definitions(
        &mut self,
        reader: &Reader,
        subjects: &[&Subject],
        observed: &mut Observed,
    ) -> Result<(), Error> {
        let check = async |subject: &&Subject| {
            let resource =
                ApiResource::global(&subject.api_version, &subject.key.kind, "customresourcedefinitions");
            let address = subject.key.address(&resource);
            let health =
                if reader.is_planned(&address) || self.established.get(&subject.key) == Some(&subject.uid) {
                    Some(Health::Healthy)
                } else {
                    let live = reader.read_as::<StatusOnly>(&address).await?;
                    live.map(|live| health::of_object(&resource, &live.0))
                };
            Ok::<_, Error>(
                health.map(|health| CheckedObject { is_polled: true, ..CheckedObject::new(address, health) }),
            )
        };
        let checks = stream::iter(subjects).map(check).buffered(CONCURRENT_DEFINITION_READS);
        for (subject, object) in subjects.iter().zip(checks.try_collect::<Vec<_>>().await?) {
            if object.as_ref().is_some_and(|object| object.health == Health::Healthy) {
                self.established.insert(subject.key.clone(), subject.uid.clone());
            }
            observed.objects.extend(object);
        }
        Ok(())
    }

    async fn check_live(
        &self,
        reader: &Reader,
        address: ObjectRef,
        outline: Rc<Outline>,
    ) -> Result<CheckedObject, Error> {
        let live = outline.open();
        let mut object = CheckedObject::new(address, Health::Healthy);
        let resource = &object.address.resource;
        object.health = health::of_object(resource, &live);
        if *resource == ApiResource::workload("DaemonSet") {
            self.check_daemonset(reader, &live, &mut object).await?;
        } else if matches!(object.health, Health::InProgress(_) | Health::PastDeadline(..))
            && !live.is_terminating()
        {
            object.exemption = self.exemption(reader, &object.address, &live).await?;
            if object.exemption.is_some() {
                object.health = Health::Healthy;
            }
        }
        let count = |field| live.0.pointer(field).and_then(serde_json::Value::as_u64);
        object.rollout = RolloutProgress {
            generation: count("/status/observedGeneration").unwrap_or(0),
            updated_pods: count("/status/updatedReplicas")
                .or(count("/status/updatedNumberScheduled"))
                .unwrap_or(0),
        };
        let lacks_probe = live.0.get("spec").and_then(|spec| spec.get(LACKS_PROBE)).is_some();
        object.lacks_probe = lacks_probe && runs_pods(&object.address, &live);
        object.live = Some(outline);
        Ok(object)
    }

    async fn check_daemonset(
        &self,
        reader: &Reader,
        live: &Object,
        object: &mut CheckedObject,
    ) -> Result<(), Error> {
        let resource = &object.address.resource;
        let adjusted = daemonset::without_unready_nodes(reader, live).await?;
        let live = adjusted.as_ref().unwrap_or(live);
        object.health = health::of_object(resource, live);
        if object.health != Health::Healthy {
            return Ok(());
        }
        let own_node = ObservedNode::read(reader, &[Outline::of(live).into()], &self.untaint).await?;
        match own_node.check(resource, &self.untaint).err().and_then(|mut lags| lags.pop()) {
            Some((_, lag)) => object.health = Health::InProgress(lag),
            None => object.exemption = adjusted.map(|_| "leaving out nodes that are not Ready"),
        }
        Ok(())
    }

    async fn exemption(
        &self,
        reader: &Reader,
        address: &ObjectRef,
        live: &Object,
    ) -> Result<Option<&'static str>, Error> {
        Ok(if address.resource == ApiResource::claims() {
            waits_for_consumer(reader, live).await?.then_some("waiting for its first consumer")
        } else {
            self.waits_for_worker(reader, address, live)
                .await?
                .then_some("waiting for the first worker to join")
        })
    }

    async fn waits_for_worker(
        &self,
        reader: &Reader,
        address: &ObjectRef,
        live: &Object,
    ) -> Result<bool, Error> {
        let is_other =
            |node: &Node| !health::is_dedicated_control_plane(node, self.untaint.covers(&node.name));
        let is_pod = address.resource == ApiResource::pods();
        let pods = if is_pod { Some(address.query()) } else { root_cause::pods_of(live) };
        let is_refused = live.condition("ReplicaFailure", "True").is_some();
        let is_observed =
            health::of_object(&address.resource, live) != Health::InProgress(health::UNOBSERVED.into());
        let may_wait = is_observed && !is_refused && reader.peek_at_nodes(is_other).is_empty();
        let Some(pods) = pods.filter(|_| may_wait) else { return Ok(false) };
        let nodes = reader.nodes().await?;
        let unscheduled = reader.watch(&root_cause::unscheduled_among(&pods)).await?;
        let pods = reader.watch(&pods).await?;
        Ok(!nodes.iter().any(|node| is_other(node))
            && health::waits_only_for_a_worker(&pods, &unscheduled, &nodes))
    }
}

/// Whether, by its status, it has pods that are meant to keep running.
fn runs_pods(address: &ObjectRef, live: &Object) -> bool {
    let count = |field| live.0.pointer(field).and_then(serde_json::Value::as_u64).unwrap_or(0);
    match address.resource.api_version.as_str() {
        "apps/v1" => count("/status/readyReplicas") + count("/status/numberReady") > 0,
        _ => address.resource == ApiResource::pods() && live.text("/status/phase") == "Running",
    }
}

/// It is `None` if the object does not count.
fn of_missing(subject: &Subject) -> Option<Health> {
    match subject.job_end.as_deref() {
        Some("Failed") => Some(Health::Failed("it has failed, and has been deleted since".into())),
        Some(_) => Some(Health::Healthy),
        None => subject.must_exist.then(|| Health::InProgress("it does not exist".into())),
    }
}

async fn waits_for_consumer(reader: &Reader, claim: &Object) -> Result<bool, Error> {
    let class = claim.text("/spec/storageClassName");
    if class.is_empty()
        || claim.text("/status/phase") != "Pending"
        || claim.annotation(SELECTED_NODE).is_some()
    {
        return Ok(false);
    }
    let classes = ApiResource::global("storage.k8s.io/v1", "StorageClass", "storageclasses");
    let class = reader.watch::<Object>(&classes.object("", class).query()).await?.pop();
    Ok(class.is_some_and(|class| class.text("/volumeBindingMode") == "WaitForFirstConsumer"))
}

/// It stops at the first object whose root cause is found.
async fn diagnose(reader: &Reader, objects: &mut [CheckedObject]) {
    for object in objects.iter_mut().filter(|object| object.health != Health::Healthy).take(OBJECTS_DIAGNOSED)
    {
        let Some(live) = object.live.clone() else { continue };
        let named = [object.address.to_string()];
        object.root_cause = root_cause::root(reader, &object.address.query(), &[live], &named).await;
        if !object.root_cause.cause.is_empty() {
            return;
        }
    }
}
