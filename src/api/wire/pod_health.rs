//! Pods on the wire: the few fields that tell how one that has a node is doing.

use std::time::SystemTime;

use serde::{Deserialize, Deserializer};

use super::node::Condition;
use super::pod::Wire;
use super::time;
use crate::api::resource::{ApiResource, Decoded, Item, ListParams};

/// The pods that have a node and have not succeeded. An empty namespace stands for all of them.
pub fn placed(namespace: &str) -> ListParams {
    ApiResource::pods().select(namespace, "spec.nodeName!=,status.phase!=Succeeded")
}

pub fn on_node(name: &str) -> ListParams {
    ApiResource::pods().select("", &format!("spec.nodeName={name}"))
}

#[derive(PartialEq)]
pub struct PodHealth {
    pub namespace: String,
    pub name: String,
    /// The one that the kubelet's Events carry.
    pub uid: String,
    /// The kind in lower case, and the name.
    pub workload: Option<(String, String)>,
    /// For a DaemonSet's pod: which version of the template it has.
    pub revision_hash: String,
    pub node: String,
    pub host_network: bool,
    /// When it got its node.
    pub since: Option<SystemTime>,
    pub is_ready: bool,
    pub ready_since: Option<SystemTime>,
    pub unready_since: Option<SystemTime>,
    /// For a pod that is being deleted: when its grace period ends.
    pub deletion_due: Option<SystemTime>,
    /// It has succeeded, or is being deleted.
    pub is_over: bool,
    pub has_failed: bool,
    /// The kubelet's words for an eviction or a rejection.
    pub failure: Option<String>,
    /// It has its volumes and its network.
    pub has_sandbox: bool,
    pub last_exit: Option<SystemTime>,
    /// Those that are neither ready nor done, init containers first.
    pub containers: Vec<Container>,
}

#[derive(PartialEq)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub is_init: bool,
    pub restarts: u32,
    pub waiting: Waiting,
    pub running_since: Option<SystemTime>,
    /// The latest.
    pub exit: Option<Exit>,
    /// The runtime did not see its last run end, as at a reboot.
    pub has_lost_exit: bool,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

/// Its `message` is left out on purpose: it can be the end of the container's log.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Exit {
    #[serde(rename = "exitCode")]
    pub code: i32,
    pub reason: String,
    #[serde(rename = "startedAt", deserialize_with = "timestamp")]
    pub started: Option<SystemTime>,
    #[serde(rename = "finishedAt", deserialize_with = "timestamp")]
    pub ended: Option<SystemTime>,
}

fn timestamp<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SystemTime>, D::Error> {
    Ok(time(Option::<String>::deserialize(input)?.as_deref()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node_name: String,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: String,
    message: Option<String>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    image: String,
    ready: bool,
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Waiting,
    running: Option<Running>,
    terminated: Option<Exit>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<String>,
}

impl ContainerStatus {
    fn exit(&self) -> Option<&Exit> {
        self.state.terminated.as_ref().or(self.last_state.terminated.as_ref())
    }

    fn unless_well(self, is_init: bool) -> Option<Container> {
        let is_done = self.state.terminated.as_ref().is_some_and(|exit| exit.code == 0);
        let since = |running: Running| time(running.started_at.as_deref()).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut exit = self.exit().cloned();
        let has_lost_exit = exit.take_if(|exit| exit.reason.ends_with("Unknown")).is_some();
        (!self.ready && !is_done).then(|| Container {
            name: self.name,
            image: self.image,
            is_init,
            restarts: self.restart_count,
            waiting: self.state.waiting,
            running_since: self.state.running.map(since),
            exit,
            has_lost_exit,
        })
    }
}

impl Item for PodHealth {
    type Wire = Wire<Spec, Status>;

    fn unpack(Wire { kind, metadata, spec, status }: Self::Wire) -> Option<Decoded<Self>> {
        let inits = status.init_container_statuses;
        let mains = status.container_statuses;
        let holds =
            |kind| status.conditions.iter().find(|found| found.r#type == kind && found.status == "True");
        let is_running = inits.iter().chain(&mains).any(|one| one.state.running.is_some());
        let has_sandbox = is_running || holds("PodReadyToStartContainers").is_some();
        let last_exit = inits.iter().chain(&mains).filter_map(|one| one.exit()?.ended).max();
        let inits = inits.into_iter().filter_map(|one| one.unless_well(true));
        let ready = holds("Ready");
        let has_failed = status.phase == "Failed";
        let created = time(metadata.creation_timestamp.as_deref());
        let since = holds("PodScheduled").and_then(Condition::since).or(created);
        let lost_ready =
            status.conditions.iter().find(|found| found.r#type == "Ready").and_then(Condition::since);
        let item = Self {
            namespace: metadata.meta.namespace.clone(),
            name: metadata.meta.name.clone(),
            uid: metadata.annotations.mirror.clone().unwrap_or_else(|| metadata.meta.uid.clone()),
            workload: metadata.workload(),
            revision_hash: metadata.revision_hash(),
            node: spec.node_name,
            host_network: spec.host_network,
            since,
            is_ready: ready.is_some(),
            ready_since: ready.and_then(Condition::since),
            unready_since: lost_ready.or(since).filter(|_| ready.is_none()),
            deletion_due: time(metadata.deletion_timestamp.as_deref()),
            is_over: status.phase == "Succeeded" || metadata.deletion_timestamp.is_some(),
            has_failed,
            failure: status.message.filter(|_| has_failed),
            has_sandbox,
            last_exit,
            containers: inits.chain(mains.into_iter().filter_map(|one| one.unless_well(false))).collect(),
        };
        Some(Decoded { kind, meta: metadata.meta, item })
    }
}
