//! Nodes that are not Ready, workloads that are refused or have failed, and pods that do not run.

use std::collections::BTreeMap;

use super::finding::Finding;
use super::snapshot::Snapshot;
use crate::api::resource::ApiResource;
use crate::api::wire::object::Object;
use crate::diagnosis::{self, Cause, Warnings};

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let warnings = Warnings::new(&snapshot.warnings);
    let now = snapshot.taken;
    // A cordon is someone's word that the node is being worked on.
    let nodes = snapshot.nodes.iter().filter(|node| !node.cordoned && !node.deleting && !node.ready);
    let mut causes: Vec<_> =
        nodes.filter_map(|node| diagnosis::of_node(node, &snapshot.pods_on(node), &warnings, now)).collect();

    let of_pods = diagnosis::of_pods(snapshot.placed.values().flatten(), &warnings, now);
    let daemonset = ApiResource::workload("DaemonSet");
    let daemonsets = snapshot.daemonsets.iter().map(|object| (&daemonset, object.clone()));
    let others = snapshot.workloads.iter().map(|(resource, outline)| (resource, outline.open()));
    let workloads: Vec<_> = daemonsets.chain(others).collect();
    let successes = last_successes(&workloads);
    for (resource, workload) in &workloads {
        if successes.get(owner(workload)).is_some_and(|&success| success > created(workload)) {
            continue;
        }
        let Some(mut cause) = diagnosis::of_workload(resource, workload, &warnings, now) else { continue };
        // The pods of a failed Job have no finding of their own.
        let is_its_own = |pods: &&Cause| pods.objects.first() == cause.objects.first();
        if let Some(pods) = of_pods.iter().find(is_its_own).filter(|_| cause.code == "job-failed") {
            cause.text = format!("{}; {}", cause.text, pods.text);
            cause.command.clone_from(&pods.command);
        }
        causes.push(cause);
    }
    causes.extend(of_pods);
    causes.extend(diagnosis::of_claims(&snapshot.pods, &warnings, now));
    causes.into_iter().filter(|cause| !cause.is_tentative).map(Finding::from).collect()
}

/// The uid of its CronJob, or "".
fn owner(workload: &Object) -> &str {
    let is_scheduled = workload.text("/metadata/ownerReferences/0/kind") == "CronJob";
    if is_scheduled { workload.text("/metadata/ownerReferences/0/uid") } else { "" }
}

fn created(workload: &Object) -> &str {
    workload.text("/metadata/creationTimestamp")
}

/// For each CronJob, when its last good run began. It keeps a failed one long after that.
fn last_successes<'a>(workloads: &'a [(&ApiResource, Object)]) -> BTreeMap<&'a str, &'a str> {
    let mut last = BTreeMap::new();
    let has_succeeded = |job: &Object| !job.text("/status/completionTime").is_empty();
    for (_, job) in workloads.iter().filter(|(_, job)| !owner(job).is_empty() && has_succeeded(job)) {
        let known = last.entry(owner(job)).or_default();
        *known = created(job).max(*known);
    }
    last
}
