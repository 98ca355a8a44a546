//! Why a node is not Ready.

use std::time::{Duration, SystemTime};

use super::cause::Cause;
use super::evidence::{STARTUP_GRACE_PERIOD, Warnings, is_within};
use super::pod::{of_pod, of_pods};
use super::quote;
use crate::api::wire::pod_health::PodHealth;
use crate::scheduling::node::Node;

/// Long enough to pull a network plugin's images over a slow link.
const PLUGIN_STARTUP_TIME: Duration = Duration::from_secs(600);

/// The pods that can bring a node up, as a network plugin or a cloud's controller does. They need no pod network.
fn helpers<'a>(node: &Node, pods: &[&'a PodHealth]) -> Vec<&'a PodHealth> {
    let is_stock = |(kind, name): &(String, String)| kind == "node" || name == "kube-proxy";
    let helps = |pod: &&PodHealth| {
        pod.node == node.name
            && pod.host_network
            && !pod.is_over
            && !pod.workload.as_ref().is_some_and(is_stock)
    };
    pods.iter().copied().filter(helps).collect()
}

/// Whether such a pod is on its way up, and none is in trouble.
pub fn is_starting(node: &Node, pods: &[&PodHealth], warnings: &Warnings<'_>, now: SystemTime) -> bool {
    let helpers = helpers(node, pods);
    let is_new = |pod: &&PodHealth| {
        let span = if pod.is_ready { STARTUP_GRACE_PERIOD } else { PLUGIN_STARTUP_TIME };
        is_within(span, pod.ready_since.or(pod.since.max(pod.last_exit)), now)
    };
    node.ailment.as_ref().is_none_or(|ailment| ailment.lacks_network())
        && helpers.iter().any(is_new)
        && helpers.iter().all(|pod| of_pod(pod, warnings, now).is_none_or(|cause| cause.is_tentative))
}

/// `pods` need hold only those on the host's network.
pub fn of_node(node: &Node, pods: &[&PodHealth], warnings: &Warnings<'_>, now: SystemTime) -> Option<Cause> {
    let ailment = node.ailment.as_deref()?;
    let said = match quote::message(&ailment.message) {
        none if none.is_empty() => none,
        words => format!(" ({words})"),
    };
    let name = &node.name;
    let mut is_tentative = false;
    let mut cause = Cause::new("node-not-ready", format!("{name} is not Ready{said}"), "")
        .shown_by(&["describe", "node", name]);
    cause.objects.push(format!("node/{name}"));
    let says = |words| ailment.message.contains(words);
    cause.remedy = if ailment.is_silent {
        format!("start the kubelet on {name}, or fix its connection to the API server")
    } else if ailment.lacks_network() {
        let helpers = helpers(node, pods);
        is_tentative = is_starting(node, pods, warnings, now);
        match (of_pods(helpers.iter().copied(), warnings, now).into_iter().next(), helpers.first()) {
            (Some(root), _) => {
                cause.text = format!("{}, and {}", cause.text, root.text);
                cause.command = root.command;
                root.remedy
            }
            (None, Some(pod)) if is_tentative => format!("wait for the pod {}, which is starting", pod.name),
            (None, _) => "install a network plugin, or fix the one that is there".into(),
        }
    } else if says("may not have completed yet") || says("CSINode is not yet initialized") {
        is_tentative = is_within(STARTUP_GRACE_PERIOD, ailment.since, now);
        format!("wait for the kubelet to start, or read `journalctl -u kubelet` on {name}")
    } else if says("container runtime") || says("PLEG") {
        format!("restart the container runtime on {name}")
    } else {
        format!("read `journalctl -u kubelet` on {name}")
    };
    Some(cause.tentative_if(is_tentative))
}
