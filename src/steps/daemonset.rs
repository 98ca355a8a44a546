//! What a DaemonSet's status does not tell. Waits and health checks share this.
//!
//! The status counts the nodes that its controller knows of. On a node that has just registered, or is still tainted,
//! "0 of 0 pods" says nothing. It also counts nodes that are down, and would then never be complete.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::json;

use super::root_cause;
use crate::api::Error;
use crate::api::resource::{ApiResource, ListParams};
use crate::api::wire::object::{Object, merge};
use crate::api::wire::outline::Outline;
use crate::api::wire::pod::Spec;
use crate::api::wire::pod_health::PodHealth;
use crate::api::wire::revision::{self, ControllerRevision};
use crate::config::Untaint;
use crate::graph::Reader;
use crate::health::{self, Health};
use crate::input::text;
use crate::scheduling::fit::{Demands, Misfit};
use crate::scheduling::node::Node;
use crate::scheduling::taint::Taint;
use crate::scheduling::toleration;
use crate::steps::openshift::read_scheduler;

/// Where a DaemonSet's controller wants pods.
#[derive(Clone)]
pub struct Placement {
    demands: Demands,
    node_name: String,
    /// On how many nodes, by its status.
    counted: usize,
}

/// How one node stands to a DaemonSet.
#[derive(Debug, PartialEq)]
pub enum NodeFit<'a> {
    Fits,
    /// Only a taint that is on its way out keeps the pod off.
    FitsSoon(&'a Taint),
    DoesNotFit,
}

impl Placement {
    pub fn of(daemonset: &Object) -> Option<Self> {
        let spec = Spec::of(daemonset)?;
        let host_network = spec.host_network;
        let mut demands = spec.into_demands();
        demands.tolerations = toleration::of_daemon(&demands.tolerations, host_network);
        let counted = daemonset
            .0
            .pointer("/status/desiredNumberScheduled")
            .and_then(|number| number.as_u64()?.try_into().ok());
        Some(Self {
            demands,
            node_name: daemonset.text("/spec/template/spec/nodeName").into(),
            counted: counted.unwrap_or(0),
        })
    }

    fn admits_name(&self, node: &Node) -> bool {
        self.node_name.is_empty() || self.node_name == node.name
    }

    pub fn fit<'a>(&'a self, own: &'a Node, untaint: &Untaint) -> NodeFit<'a> {
        let is_passing = |taint: &Taint| {
            taint.follows_node_state() || (untaint.covers(&own.name) && untaint.removes(&taint.key))
        };
        let mut fit = if self.admits_name(own) { NodeFit::Fits } else { return NodeFit::DoesNotFit };
        for misfit in self.demands.misfits(own) {
            match misfit {
                Misfit::Taint(taint) if is_passing(taint) => fit = NodeFit::FitsSoon(taint),
                _ => return NodeFit::DoesNotFit,
            }
        }
        fit
    }

    fn fits(&self, node: &Node) -> bool {
        self.admits_name(node) && self.demands.misfits(node).next().is_none()
    }

    /// Whether the status has counted every node that the DaemonSet fits.
    fn check_count(&self, nodes: &[Rc<Node>]) -> Result<(), String> {
        match nodes.iter().filter(|node| self.fits(node)).count() {
            wanted if self.counted >= wanted => Ok(()),
            wanted => Err(format!(
                "its controller counts {} of the {} that it fits",
                self.counted,
                text::count(wanted, "node")
            )),
        }
    }
}

/// The DaemonSet with the status that it would have without the other nodes that are not Ready.
/// It is `None` if those make no difference, or if its pods may not be read.
pub async fn without_unready_nodes(reader: &Reader, daemonset: &Object) -> Result<Option<Object>, Error> {
    let is_behind = health::of_rollout("DaemonSet", daemonset) != Health::Healthy;
    let placement = Placement::of(daemonset).filter(|_| is_behind);
    let Some((placement, pods)) = placement.zip(root_cause::pods_of(daemonset)) else { return Ok(None) };
    let own = reader.identify().await?.name;
    let unready = reader.nodes_where(move |node| !node.ready && node.name != own).await?;
    let uncounted = unready.iter().filter(|node| placement.fits(node)).count();
    if uncounted == 0 {
        return Ok(None);
    }
    // A watch on the revisions could be behind the DaemonSet's, and old pods would then pass for new ones.
    let revisions = ListParams { resource: revision::resource(), ..pods.clone() };
    let lists = futures::future::try_join(
        reader.watch::<PodHealth>(&pods),
        reader.list::<ControllerRevision>(&revisions, true),
    );
    let (mut pods, revisions) = match lists.await {
        Err(error) if error.is_forbidden() => return Ok(None),
        lists => lists?,
    };
    let unready = BTreeSet::from_iter(unready.iter().map(|node| &node.name));
    pods.retain(|pod| !pod.is_over && !pod.node.is_empty() && !unready.contains(&pod.node));
    let newest = revisions.iter().max_by_key(|revision| revision.number).map(|revision| &revision.hash);
    let is_updated = |pod: &PodHealth| Some(&pod.revision_hash) == newest;
    // With `maxSurge`, a node can have an old pod that is Ready beside a new one that is not.
    let has_unready_pod = BTreeSet::from_iter(pods.iter().filter(|pod| !pod.is_ready).map(|pod| &pod.node));
    let nodes_with = |is_counted: &dyn Fn(&PodHealth) -> bool| {
        BTreeSet::from_iter(pods.iter().filter(|pod| is_counted(pod)).map(|pod| &pod.node)).len()
    };
    let status = json!({
        "desiredNumberScheduled": placement.counted.saturating_sub(uncounted),
        "updatedNumberScheduled": nodes_with(&is_updated),
        "numberAvailable": nodes_with(&|pod| !has_unready_pod.contains(&pod.node)),
    });
    let mut adjusted = daemonset.clone();
    merge(&mut adjusted.0, &json!({ "status": status }));
    Ok(Some(adjusted))
}

/// This node, and how DaemonSets stand on it that have rolled out by their own status.
pub struct ObservedNode {
    pub own: Option<Rc<Node>>,
    pub daemonsets: Vec<(Object, Placement, ObservedPods)>,
}

/// Each field is read only if those before it do not settle the matter.
#[derive(Default)]
pub struct ObservedPods {
    pub has_ready_pod_here: bool,
    pub nodes: Vec<Rc<Node>>,
    pub has_any_pod: bool,
    pub is_openshift: bool,
}

impl ObservedNode {
    pub async fn read(reader: &Reader, outlines: &[Rc<Outline>], untaint: &Untaint) -> Result<Self, Error> {
        let own = reader.node(&reader.identify().await?.name).await?;
        let mut daemonsets = Vec::new();
        for live in outlines.iter().map(|outline| outline.open()) {
            let Some(placement) = Placement::of(&live) else { continue };
            let pods = match own.as_ref().filter(|own| placement.fit(own, untaint) == NodeFit::Fits) {
                Some(own) => ObservedPods::read(reader, &own.name, &live, &placement).await?,
                None => ObservedPods::default(),
            };
            daemonsets.push((live, placement, pods));
        }
        Ok(Self { own, daemonsets })
    }

    /// Returns the DaemonSets that rolled out without this node. If any is not done on it, it returns how each lags.
    pub fn check(
        &self,
        resource: &ApiResource,
        untaint: &Untaint,
    ) -> Result<Vec<Placement>, Vec<(String, String)>> {
        let mut lags = Vec::new();
        let mut elsewhere = Vec::new();
        for (live, placement, pods) in &self.daemonsets {
            let lag = match self.own.as_ref().map(|own| (&own.name, placement.fit(own, untaint))) {
                None if placement.counted == 0 => Some("this node has not registered yet".into()),
                None | Some((_, NodeFit::DoesNotFit)) => {
                    elsewhere.push(placement.clone());
                    None
                }
                Some((name, NodeFit::FitsSoon(taint))) => Some(format!(
                    "{name} does not count yet, because it has the taint {}",
                    taint.with_prospect()
                )),
                Some((name, NodeFit::Fits)) => pods.lag(name, placement),
            };
            lags.extend(lag.map(|why| (live.address(resource).to_string(), why)));
        }
        if lags.is_empty() { Ok(elsewhere) } else { Err(lags) }
    }
}

impl ObservedPods {
    async fn read(reader: &Reader, node: &str, live: &Object, placement: &Placement) -> Result<Self, Error> {
        let pods_where = async |fields: String| {
            let Some(all) = root_cause::pods_of(live) else { return Ok(Vec::new()) };
            match reader.watch::<Outline>(&ListParams { fields, ..all }).await {
                Err(error) if error.is_forbidden() => Ok(Vec::new()),
                pods => pods,
            }
        };
        let here = pods_where(format!("spec.nodeName={node}")).await?;
        if here.iter().any(|pod| pod.open().condition("Ready", "True").is_some()) {
            return Ok(Self { has_ready_pod_here: true, ..Self::default() });
        }
        let nodes = reader.nodes().await?.into_iter().filter(|other| other.ready || other.name == node);
        let mut pods = Self { nodes: nodes.collect(), ..Self::default() };
        pods.has_any_pod =
            placement.check_count(&pods.nodes).is_ok() && !pods_where(String::new()).await?.is_empty();
        pods.is_openshift = pods.lag(node, placement).is_some() && read_scheduler(reader).await?.is_some();
        Ok(pods)
    }

    /// A Ready pod on the node settles it. The count alone can be that of a node which has since gone, so
    /// it is believed only if no pod at all can be seen.
    fn lag(&self, node: &str, placement: &Placement) -> Option<String> {
        // OpenShift's controller also applies the namespace's node selector, which we do not know.
        if self.has_ready_pod_here || (self.is_openshift && placement.counted > 0) {
            return None;
        }
        placement
            .check_count(&self.nodes)
            .err()
            .or(self.has_any_pod.then(|| format!("it has no Ready pod on {node} yet")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_counts_once_it_has_every_node_that_fits() {
        let master = "node-role.kubernetes.io/master:NoSchedule";
        for (pod, counted, own, expected) in [
            (json!({}), 2, "n", Some(true)),
            (json!({}), 1, "n", None),
            (json!({}), 1, "n cordoned", None),
            (json!({}), 1, &format!("n {master}"), None),
            (json!({}), 1, "n node.kubernetes.io/not-ready:NoSchedule", None),
            (json!({}), 1, &format!("n {master} dedicated:NoSchedule"), Some(false)),
            (json!({ "tolerations": [{ "operator": "Exists" }] }), 2, &format!("n {master}"), Some(true)),
            (json!({ "nodeSelector": { "a": "b" } }), 0, "n", Some(false)),
            (json!({ "nodeName": "other" }), 1, "n", Some(false)),
            (json!({ "nodeName": "n" }), 1, "n", Some(true)),
        ] {
            let daemonset = json!({ "spec": { "template": { "spec": pod } }, "status": { "desiredNumberScheduled": counted } });
            let nodes = [own, "other"].map(|words| Rc::new(Node::sketch(words)));
            let placement = Placement::of(&Object(daemonset)).unwrap();
            let counts = match placement.fit(&nodes[0], &Untaint::default()) {
                NodeFit::Fits => placement.check_count(&nodes).ok().map(|()| true),
                NodeFit::FitsSoon(_) => None,
                NodeFit::DoesNotFit => Some(false),
            };
            assert_eq!(counts, expected, "{pod} counting {counted}, on {own}");
        }
    }
}
