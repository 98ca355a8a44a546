//! A control-plane taint that someone enforces.

use std::collections::BTreeMap;

use super::finding::{Finding, kubectl};
use super::snapshot::Snapshot;
use crate::api::wire::object::Object;
use crate::config::Untaint;
use crate::input::text;
use crate::scheduling::fit::Misfit;
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::{Node, UNTAINT};
use crate::scheduling::pending::Pod;
use crate::scheduling::taint::Taint;

/// The taints are one field, so whoever last changed any of them owns all. These writers do that
/// in the ordinary course of things.
const ORDINARY: [&str; 8] = [
    "kubeadm",
    "kubelet",
    "kubectl",
    "kube-controller-manager",
    "cloud-controller-manager",
    "cluster-autoscaler",
    "cilium",
    "nodestrap",
];

/// The command that takes a taint off a node for good, as far as we know how.
pub fn removal(snapshot: &Snapshot, node: &str, taint: &Taint) -> String {
    if snapshot.openshift_enforces && taint.key == ROLE_KEYS[0] {
        let patch = r#"{"spec":{"mastersSchedulable":true}}"#;
        return kubectl(&["patch", "schedulers.config.openshift.io/cluster", "--type=merge", "-p", patch]);
    }
    kubectl(&["taint", "node", node, &format!("{}:{}-", taint.key, taint.effect)])
}

fn writers<'a>(whole: &'a Object, field: &[&str]) -> Vec<&'a str> {
    whole.writers(&field.iter().map(ToString::to_string).collect::<Vec<_>>())
}

/// Who enforces `taint`, and how we know.
fn evidence(snapshot: &Snapshot, node: &Node, whole: &Object, taint: &Taint) -> Option<String> {
    if snapshot.openshift_enforces && taint.key == ROLE_KEYS[0] {
        return Some("OpenShift's machine-config controller puts it back while the Scheduler has mastersSchedulable: false".into());
    }
    let blocked = node.condition.as_ref().filter(|condition| condition.reason == "Blocked");
    let fight = blocked.and_then(|condition| condition.message.strip_prefix(&format!("{UNTAINT}: ")));
    // An installer sets the role label too, and a writer of other taints has its own business.
    let installers = writers(whole, &["metadata", "labels", &taint.key]);
    let alone = node.taints.iter().all(|taint| taint.marks_control_plane() || taint.follows_node_state());
    // Any writer may merely have lifted a taint of its own, so there must be a sign that this one is unwanted.
    let is_unwanted = || {
        let is_kept_off = |pod: &Pod| pod.demands.misfits(node).eq([Misfit::Taint(taint)]);
        fight.is_some() || node.was_untainted() || snapshot.pods.iter().any(is_kept_off)
    };
    let is_suspect = |writer: &&str| {
        alone
            && !installers.contains(writer)
            && !ORDINARY.iter().any(|name| writer.contains(name))
            && (writer.contains("machine-config") || is_unwanted())
    };
    match (fight, writers(whole, &["spec", "taints"]).into_iter().find(is_suspect)) {
        (_, Some(writer)) => Some(format!(
            "it was last written by {writer}, which did not set up the node; if it comes back, stop that writer"
        )),
        (Some(account), None) => Some(format!("nodestrap reports that {account}")),
        (None, None) => None,
    }
}

pub fn findings(snapshot: &Snapshot, untaint: &Untaint) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for whole in &snapshot.tainted {
        let node = snapshot.nodes.iter().find(|node| node.name == whole.text("/metadata/name"));
        let Some(node) = node.filter(|node| untaint.covers(&node.name)) else { continue };
        for taint in node.taints.iter().filter(|taint| taint.marks_control_plane()) {
            if let Some(why) = evidence(snapshot, node, whole, taint) {
                groups.entry((taint, why)).or_default().push(node.name.as_str());
            }
        }
    }
    let describe = |((taint, why), nodes): ((&Taint, String), Vec<&str>)| {
        let mut commands: Vec<_> = nodes.iter().map(|node| removal(snapshot, node, taint)).collect();
        commands.dedup();
        let cause = format!("{taint} is enforced on {}: {why}", text::some_of(&nodes, ", "));
        let objects = nodes.iter().map(|name| format!("node/{name}")).collect();
        let config = snapshot.openshift_enforces.then(|| "[openshift]\nmasters_schedulable = true".into());
        Finding::new("taint-enforced", objects, cause, commands).or_configure(config)
    };
    groups.into_iter().map(describe).collect()
}
