//! Pods that have no node, and the smallest change that would admit them.

use serde_json::json;

use super::enforced;
use super::finding::{Finding, kubectl};
use super::snapshot::Snapshot;
use crate::config::Untaint;
use crate::diagnosis::{STARTUP_GRACE_PERIOD, is_within};
use crate::scheduling::fit::Misfit;
use crate::scheduling::node::Node;
use crate::scheduling::pending::{self, Diagnosis, Pod};
use crate::scheduling::toleration::Toleration;

/// Commands are given for this many pods of a group.
const PODS_WITH_COMMANDS: usize = 8;

pub fn findings(snapshot: &Snapshot, untaint: &Untaint) -> Vec<Finding> {
    let diagnoses = pending::diagnose(&snapshot.pods, &snapshot.nodes);
    diagnoses.into_iter().filter_map(|found| describe(snapshot, untaint, found)).collect()
}

fn describe(snapshot: &Snapshot, untaint: &Untaint, found: Diagnosis<'_>) -> Option<Finding> {
    let first = *found.pods.first()?;
    if is_merely_starting(snapshot, &found) {
        return None;
    }
    let workload = first.workload.iter().map(|(kind, name)| format!("{kind}/{}/{name}", first.namespace));
    let objects =
        workload.chain(found.pods.iter().map(|pod| format!("pod/{}/{}", pod.namespace, pod.name))).collect();
    let (code, commands) = match found.nearest {
        Some(node) => ("pod-rejected", admit(snapshot, untaint, first, &found.pods, node)),
        None => ("pod-unscheduled", vec![run("describe", first, &format!("pod/{}", first.name))]),
    };
    let mut finding = Finding::new(code, objects, found.cause(), commands);
    let mut misfits = found.nearest.into_iter().flat_map(|node| first.demands.misfits(node));
    let lifter = misfits.find_map(|misfit| misfit.taint()?.lifter());
    finding.remedy.advice = lifter.map(|[_, remedy]| remedy.to_owned());
    Some(Finding { rejections: found.rejections, ..finding })
}

fn is_merely_starting(snapshot: &Snapshot, found: &Diagnosis<'_>) -> bool {
    let is_new =
        |pod: &&Pod| pod.refusal.is_none() && is_within(STARTUP_GRACE_PERIOD, pod.created, snapshot.taken);
    match found.nearest {
        Some(node) => !found.passing_taints().is_empty() && snapshot.is_starting(node),
        None => found.pods.iter().all(is_new),
    }
}

fn admit(snapshot: &Snapshot, untaint: &Untaint, pod: &Pod, group: &[&Pod], node: &Node) -> Vec<String> {
    let mut commands = Vec::new();
    let mut tolerations = Vec::new();
    for misfit in pod.demands.misfits(node) {
        let command = match misfit {
            Misfit::Cordon => kubectl(&["uncordon", &node.name]),
            Misfit::Taint(taint) if taint.marks_control_plane() && untaint.covers(&node.name) => {
                enforced::removal(snapshot, &node.name, taint)
            }
            Misfit::Taint(taint) if taint.follows_node_state() => kubectl(&["describe", "node", &node.name]),
            // Removing it would open the node to every pod.
            Misfit::Taint(taint) => {
                tolerations.push(Toleration::of(&taint.key, Some(&taint.value), Some(taint.effect)));
                continue;
            }
            Misfit::Label(requirement) if !requirement.is_about_machine() => {
                let change = requirement.example().map_or("-".into(), |value| format!("={value}"));
                let label = format!("{}{change}", requirement.key);
                kubectl(&["label", "--overwrite", "node", &node.name, &label])
            }
            // No change to a node would be true. The pod asks for a machine that is not there.
            Misfit::Label(_) | Misfit::Name(_) | Misfit::NoTerm => return rewrite(pod),
        };
        commands.extend((!commands.contains(&command)).then_some(command));
    }
    if !tolerations.is_empty() {
        commands.extend(tolerate(pod, group, &tolerations));
    }
    commands
}

/// The pod's workload, if its template can be changed.
fn editable(pod: &Pod) -> Option<(&str, String)> {
    let (kind, name) = pod.workload.as_ref()?;
    let has_template = ["deployment", "daemonset", "statefulset"].contains(&kind.as_str());
    has_template.then(|| (kind.as_str(), format!("{kind}/{name}")))
}

/// A command for an object in the pod's namespace.
fn run(verb: &str, pod: &Pod, target: &str) -> String {
    kubectl(&[verb, "-n", &pod.namespace, target])
}

fn rewrite(pod: &Pod) -> Vec<String> {
    let itself = format!("pod/{}", pod.name);
    match editable(pod) {
        Some(("statefulset", target)) => vec![run("edit", pod, &target), run("delete", pod, &itself)],
        Some((_, target)) => vec![run("edit", pod, &target)],
        None => vec![run("describe", pod, &itself)],
    }
}

/// A Job's template cannot change, and a StatefulSet does not replace a pod that is Pending. A pod
/// itself can always gain tolerations.
fn tolerate(pod: &Pod, group: &[&Pod], added: &[Toleration]) -> Vec<String> {
    let patch = |target: &str, patch: serde_json::Value| {
        kubectl(&["patch", "-n", &pod.namespace, target, "--type=merge", "-p", &patch.to_string()])
    };
    let workload = editable(pod);
    let mut commands = Vec::new();
    if let Some((_, target)) = &workload {
        let all: Vec<_> =
            pod.demands.tolerations.iter().filter(|own| !own.is_default()).chain(added).collect();
        commands.push(patch(target, json!({ "spec": { "template": { "spec": { "tolerations": all } } } })));
    }
    let limit = if matches!(workload, Some(("deployment", _))) { 0 } else { PODS_WITH_COMMANDS };
    for pod in group.iter().take(limit) {
        let all: Vec<_> = pod.demands.tolerations.iter().chain(added).collect();
        commands.push(patch(&format!("pod/{}", pod.name), json!({ "spec": { "tolerations": all } })));
    }
    commands
}
