//! Everything that `explain` reads. A part that cannot be read is noted and left empty.

use std::rc::Rc;

use crate::api::client::Client;
use crate::api::resource::{Item, Query, Resource};
use crate::api::wire::object::Object;
use crate::api::wire::{machineset, openshift, pod};
use crate::api::{Error, discovery};
use crate::scheduling::node::Node;
use crate::scheduling::pending::Pod;
use crate::scheduling::taint::Taint;

#[derive(Default)]
pub struct Snapshot {
    /// In name order.
    pub nodes: Vec<Rc<Node>>,
    /// The nodes with a control-plane taint once more, whole, for their `managedFields`.
    pub tainted: Vec<Object>,
    pub pods: Vec<Pod>,
    pub daemonsets: Vec<Object>,
    pub machinesets: Vec<(Resource, Object)>,
    /// OpenShift's Scheduler has `mastersSchedulable: false`.
    pub openshift_enforces: bool,
    pub unread: Vec<Error>,
    /// Nodes, pods or DaemonSets could be listed.
    pub has_core: bool,
}

async fn list<T: Item>(client: &Client, query: Query) -> Result<Vec<T>, Error> {
    Ok(query.list::<T>(client).await?.0.into_iter().map(|read| read.item).collect())
}

async fn openshift_enforces(client: &Client) -> Result<bool, Error> {
    // Asked first, as narrow rights would get 403 for a type that the cluster does not even have.
    if discovery::served(client, &openshift::scheduler().resource.api_version).await?.is_empty() {
        return Ok(false);
    }
    Ok(openshift::scheduler()
        .read::<Object>(client)
        .await?
        .is_some_and(|read| openshift::enforces_taint(&read.item)))
}

async fn machinesets(client: &Client, name: &str, namespace: &str) -> Result<Vec<(Resource, Object)>, Error> {
    let Some(resource) = discovery::find(client, name).await? else { return Ok(Vec::new()) };
    let objects = list(client, Query { namespace: namespace.into(), ..resource.all() }).await?;
    Ok(objects.into_iter().map(|object| (resource.clone(), object)).collect())
}

impl Snapshot {
    /// An empty namespace stands for all of them.
    pub async fn read(client: &Client, namespace: &str) -> Self {
        let (nodes, pods, daemonsets, enforces, sets) = tokio::join!(
            list::<Node>(client, Resource::nodes().all()),
            list(client, pod::unscheduled(namespace)),
            list(client, Query { namespace: namespace.into(), ..Resource::workload("DaemonSet").all() }),
            openshift_enforces(client),
            futures::future::join_all(machineset::TYPES.map(|name| machinesets(client, name, namespace))),
        );
        let mut this =
            Self { has_core: nodes.is_ok() || pods.is_ok() || daemonsets.is_ok(), ..Self::default() };
        this.nodes = this.keep(nodes).into_iter().map(Rc::new).collect();
        this.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        (this.pods, this.daemonsets, this.openshift_enforces) =
            (this.keep(pods), this.keep(daemonsets), this.keep(enforces));
        this.machinesets = sets.into_iter().flat_map(|sets| this.keep(sets)).collect();
        for node in
            this.nodes.clone().iter().filter(|node| node.taints.iter().any(Taint::marks_control_plane))
        {
            let whole = list(client, Resource::nodes().object("", &node.name).query()).await;
            let whole = this.keep(whole);
            this.tainted.extend(whole);
        }
        this
    }

    fn keep<T: Default>(&mut self, part: Result<T, Error>) -> T {
        part.map_err(|error| self.unread.push(error)).unwrap_or_default()
    }
}
