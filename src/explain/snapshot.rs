//! Everything that `explain` reads. A part that cannot be read is noted and left empty.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use crate::api::client::Client;
use crate::api::resource::{ApiResource, Decoded, Item, ListParams};
use crate::api::validity::Lapse;
use crate::api::wire::event::{self, Warning};
use crate::api::wire::object::Object;
use crate::api::wire::outline::Outline;
use crate::api::wire::pod_health::{self, PodHealth};
use crate::api::wire::{machineset, openshift, pod};
use crate::api::{Error, discovery};
use crate::diagnosis::{self, Warnings};
use crate::scheduling::node::Node;
use crate::scheduling::pending::Pod;
use crate::scheduling::taint::Taint;

const NODES_EXAMINED: usize = 20;

pub struct Snapshot {
    /// By the server's clock, as this machine may be far from the site.
    pub taken: SystemTime,
    /// Of the client certificate.
    pub lapse: Option<Lapse>,
    /// In name order.
    pub nodes: Vec<Rc<Node>>,
    /// The nodes with a control-plane taint once more, whole, for their `managedFields`.
    pub tainted: Vec<Object>,
    /// Those that have no node.
    pub pods: Vec<Pod>,
    /// By node: those that are not Ready, are being deleted, or use the host's network.
    pub placed: BTreeMap<String, Vec<PodHealth>>,
    /// By node: the pods of every namespace, where only one was asked for and the network plugin's matters.
    elsewhere: BTreeMap<String, Vec<PodHealth>>,
    pub warnings: Vec<Warning>,
    /// Deployments, StatefulSets and Jobs.
    pub workloads: Vec<(ApiResource, Outline)>,
    pub daemonsets: Vec<Object>,
    pub machinesets: Vec<(ApiResource, Object)>,
    /// OpenShift's Scheduler has `mastersSchedulable: false`.
    pub openshift_enforces: bool,
    pub unread: Vec<Error>,
    /// Nodes, pods or DaemonSets could be listed.
    pub has_core: bool,
}

async fn list<T: Item>(client: &Client, query: ListParams) -> Result<Vec<T>, Error> {
    Ok(query.list::<T>(client).await?.0.into_iter().map(|read| read.item).collect())
}

async fn placed(client: &Client, namespace: &str) -> Result<BTreeMap<String, Vec<PodHealth>>, Error> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    let keep = |page: Vec<Decoded<PodHealth>>, _: &str| {
        let matters = |pod: &PodHealth| !pod.is_ready || pod.is_over || pod.host_network;
        for pod in page.into_iter().map(|read| read.item).filter(matters) {
            by_node.entry(pod.node.clone()).or_default().push(pod);
        }
        Ok(())
    };
    pod_health::placed(namespace).for_each_page(client, keep).await?;
    Ok(by_node)
}

fn in_namespace(resource: &ApiResource, namespace: &str) -> ListParams {
    ListParams { namespace: namespace.into(), ..resource.all() }
}

/// Objects, each with its type.
type Typed<T> = Vec<(ApiResource, T)>;

async fn typed<T: Item>(client: &Client, resource: ApiResource, namespace: &str) -> Result<Typed<T>, Error> {
    let items = list(client, in_namespace(&resource, namespace)).await?;
    Ok(items.into_iter().map(|item| (resource.clone(), item)).collect())
}

async fn openshift_enforces(client: &Client) -> Result<bool, Error> {
    // Asked first, as narrow rights would get 403 for a type that the cluster does not even have.
    if discovery::served(client, &openshift::scheduler().resource.api_version).await?.is_empty() {
        return Ok(false);
    }
    let scheduler = openshift::scheduler().read::<Object>(client).await?;
    Ok(scheduler.is_some_and(|read| openshift::enforces_taint(&read.item)))
}

async fn machinesets(client: &Client, name: &str, namespace: &str) -> Result<Typed<Object>, Error> {
    let Some(resource) = discovery::find(client, name).await? else { return Ok(Vec::new()) };
    typed(client, resource, namespace).await
}

impl Snapshot {
    /// An empty namespace stands for all of them.
    pub async fn read(client: &Client, namespace: &str) -> Self {
        let kinds =
            [ApiResource::workload("Deployment"), ApiResource::workload("StatefulSet"), ApiResource::jobs()];
        let (nodes, pods, placed, warnings, daemonsets, others, enforces, sets) = tokio::join!(
            list::<Node>(client, ApiResource::nodes().all()),
            list(client, pod::unscheduled(namespace)),
            placed(client, namespace),
            list(client, event::warnings(namespace)),
            list(client, in_namespace(&ApiResource::workload("DaemonSet"), namespace)),
            futures::future::join_all(kinds.map(|resource| typed(client, resource, namespace))),
            openshift_enforces(client),
            futures::future::join_all(machineset::TYPES.map(|name| machinesets(client, name, namespace))),
        );
        let has_core = nodes.is_ok() || pods.is_ok() || daemonsets.is_ok();
        let mut unread = Vec::new();
        let mut nodes: Vec<_> = keep(nodes, &mut unread).into_iter().map(Rc::new).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let mut tainted = Vec::new();
        for node in nodes.iter().filter(|node| node.taints.iter().any(Taint::marks_control_plane)) {
            let query = ApiResource::nodes().object("", &node.name).query();
            tainted.extend(keep(list(client, query).await, &mut unread));
        }
        let pods = keep::<Vec<Pod>>(pods, &mut unread);
        let mut warnings = keep(warnings, &mut unread);
        if pods.iter().any(|pod| !pod.claims.is_empty()) {
            warnings.extend(keep(list(client, event::of_claims(namespace)).await, &mut unread));
        }
        let mut elsewhere = BTreeMap::new();
        let lacks_network =
            |node: &&Rc<Node>| node.ailment.as_ref().is_some_and(|ailment| ailment.lacks_network());
        let limit = if namespace.is_empty() { 0 } else { NODES_EXAMINED };
        for node in nodes.iter().filter(lacks_network).take(limit) {
            let pods = list(client, pod_health::on_node(&node.name)).await;
            elsewhere.insert(node.name.clone(), keep(pods, &mut unread));
        }
        Self {
            elsewhere,
            taken: client.server_time(),
            lapse: client.lapse(),
            nodes,
            tainted,
            pods,
            placed: keep(placed, &mut unread),
            warnings,
            daemonsets: keep(daemonsets, &mut unread),
            workloads: others.into_iter().flat_map(|part| keep(part, &mut unread)).collect(),
            openshift_enforces: keep(enforces, &mut unread),
            machinesets: sets.into_iter().flat_map(|part| keep(part, &mut unread)).collect(),
            unread,
            has_core,
        }
    }

    pub fn pods_on(&self, node: &Node) -> Vec<&PodHealth> {
        self.elsewhere.get(&node.name).or(self.placed.get(&node.name)).into_iter().flatten().collect()
    }

    /// Whether only its start, which is going well, keeps the node from taking pods.
    pub fn is_starting(&self, node: &Node) -> bool {
        let is_up = node.ready && !node.taints.iter().any(Taint::follows_node_state);
        !is_up
            && !node.cordoned
            && diagnosis::is_starting(node, &self.pods_on(node), &Warnings::new(&self.warnings), self.taken)
    }
}

fn keep<T: Default>(part: Result<T, Error>, unread: &mut Vec<Error>) -> T {
    let note = |error| {
        if !unread.contains(&error) {
            unread.push(error);
        }
    };
    part.map_err(note).unwrap_or_default()
}
