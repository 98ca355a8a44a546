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
    pending::diagnose(&snapshot.pods, &snapshot.nodes)
        .into_iter()
        .filter_map(|found| describe(snapshot, untaint, found))
        .collect()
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
        None => (
            "pod-unscheduled",
            vec![kubectl(&["describe", "-n", &first.namespace, &format!("pod/{}", first.name)])],
        ),
    };
    let mut finding = Finding::new(code, objects, found.cause(), commands);
    let misfits = found.nearest.into_iter().flat_map(|node| first.demands.misfits(node));
    finding.remedy.advice = misfits
        .filter_map(|misfit| if let Misfit::Taint(taint) = misfit { taint.lifter() } else { None })
        .map(|[_, remedy]| remedy.to_owned())
        .next();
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
    let (mut commands, mut tolerations) = (Vec::new(), Vec::new());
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
                kubectl(&[
                    "label",
                    "--overwrite",
                    "node",
                    &node.name,
                    &format!("{}{change}", requirement.key),
                ])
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
    ["deployment", "daemonset", "statefulset"]
        .contains(&kind.as_str())
        .then(|| (kind.as_str(), format!("{kind}/{name}")))
}

fn rewrite(pod: &Pod) -> Vec<String> {
    let (itself, run) =
        (format!("pod/{}", pod.name), |verb, target: &str| kubectl(&[verb, "-n", &pod.namespace, target]));
    match editable(pod) {
        Some(("statefulset", target)) => vec![run("edit", &target), run("delete", &itself)],
        Some((_, target)) => vec![run("edit", &target)],
        None => vec![run("describe", &itself)],
    }
}

/// A Job's template cannot change, and a StatefulSet does not replace a pod that is Pending. A pod
/// itself can always gain tolerations.
fn tolerate(pod: &Pod, group: &[&Pod], added: &[Toleration]) -> Vec<String> {
    let patch = |target: String, patch: serde_json::Value| {
        kubectl(&["patch", "-n", &pod.namespace, &target, "--type=merge", "-p", &patch.to_string()])
    };
    let (workload, mut commands) = (editable(pod), Vec::new());
    if let Some((_, target)) = &workload {
        let all: Vec<_> =
            pod.demands.tolerations.iter().filter(|own| !own.is_default()).chain(added).collect();
        commands.push(patch(
            target.clone(),
            json!({ "spec": { "template": { "spec": { "tolerations": all } } } }),
        ));
    }
    for pod in
        group.iter().take(if matches!(workload, Some(("deployment", _))) { 0 } else { PODS_WITH_COMMANDS })
    {
        let all: Vec<_> = pod.demands.tolerations.iter().chain(added).collect();
        commands.push(patch(format!("pod/{}", pod.name), json!({ "spec": { "tolerations": all } })));
    }
    commands
}
