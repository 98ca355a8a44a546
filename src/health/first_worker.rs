//! A dedicated control plane comes up before its first worker. Pods that only a worker can take are no fault until then.

use std::rc::Rc;

use crate::api::wire::pod_health::PodHealth;
use crate::scheduling::fit::Misfit;
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::Node;
use crate::scheduling::pending::Pod;
use crate::scheduling::taint::Taint;

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Whether the node keeps pods off with a control-plane taint. `is_untainted` says whether an agent removes that.
pub fn is_dedicated_control_plane(node: &Node, is_untainted: bool) -> bool {
    !is_untainted && node.taints.iter().any(Taint::marks_control_plane)
}

/// `pods` are those of one workload, and `unscheduled` those among them that have no node.
/// `nodes` are all of the cluster's, and each is a dedicated control plane.
pub fn waits_only_for_a_worker(pods: &[Rc<PodHealth>], unscheduled: &[Rc<Pod>], nodes: &[Rc<Node>]) -> bool {
    let waiting = Vec::from_iter(pods.iter().filter(|pod| !pod.is_ready && !pod.is_over));
    let needs_worker = |name: &str| {
        let pod = unscheduled.iter().find(|pod| pod.name == name && pod.refusal.is_some());
        pod.is_some_and(|pod| nodes.iter().all(|node| is_for_a_worker(pod, node)))
    };
    !waiting.is_empty() && waiting.iter().all(|pod| needs_worker(&pod.name))
}

fn is_for_a_worker(pod: &Pod, control_plane: &Node) -> bool {
    let misfits = Vec::from_iter(pod.demands.misfits(control_plane));
    // Such a pod waits for this node, as CoreDNS does until there is a network plugin.
    let is_passing = |misfit: &Misfit| misfit.taint().is_some_and(Taint::follows_node_state);
    if !misfits.is_empty() && misfits.iter().all(is_passing) {
        return false;
    }
    // A pod that asks for this node's role or name can never run on a worker.
    let mut worker = Node { labels: control_plane.labels.clone(), ..Node::default() };
    worker.labels.retain(|key, _| key != HOSTNAME && !ROLE_KEYS.contains(&key.as_str()));
    pod.demands.mismatches(&worker).all(|misfit| misfits.contains(&misfit))
}
