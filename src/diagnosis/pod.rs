//! Why a pod that has a node does not run, or is not Ready.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::cause::Cause;
use super::container::of_container;
use super::evidence::Warnings;
use super::quote;
use super::volume::before_containers;
use crate::api::wire::pod_health::PodHealth;

/// Pods of one workload with the same cause are told together.
pub fn of_pods<'a>(
    pods: impl IntoIterator<Item = &'a PodHealth>,
    warnings: &Warnings<'_>,
    now: SystemTime,
) -> Vec<Cause> {
    let mut groups = BTreeMap::<_, (Cause, Vec<&PodHealth>)>::new();
    for pod in pods {
        let Some(cause) = of_pod(pod, warnings, now) else { continue };
        let key = (cause.is_tentative, &pod.namespace, &pod.workload, cause.text.clone());
        groups.entry(key).or_insert((cause, Vec::new())).1.push(pod);
    }
    let describe = |(cause, pods): (Cause, Vec<&PodHealth>)| {
        let first = pods.first()?;
        let workload = first.workload.iter().map(|(kind, name)| format!("{kind}/{}/{name}", first.namespace));
        let names = pods.iter().map(|pod| format!("pod/{}/{}", pod.namespace, pod.name));
        let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
        let text = format!("pod {}{others}: {}", first.name, cause.text);
        Some(Cause { objects: workload.chain(names).collect(), text, ..cause })
    };
    groups.into_values().filter_map(describe).collect()
}

pub(super) fn of_pod(pod: &PodHealth, warnings: &Warnings<'_>, now: SystemTime) -> Option<Cause> {
    if pod.is_ready || pod.is_over {
        return None;
    }
    let events = warnings.about("Pod", [&pod.namespace, &pod.name, &pod.uid]);
    // A lasting cause comes before the last exit of a container that now waits for something else.
    let of_containers =
        pod.containers.iter().filter_map(|container| of_container(pod, container, &events, now));
    let causes = of_containers.chain(before_containers(pod, &events, now));
    let cause = causes.min_by_key(|cause| cause.is_tentative).or_else(|| {
        let text = format!("the kubelet has ended it: {}", quote::message(pod.failure.as_ref()?));
        Some(Cause::new("pod-failed", text, "give it the resources that it needs, or free them on the node"))
    })?;
    // A pod that has failed stays for the record. Its controller replaces it, or fails itself.
    let is_tentative = cause.is_tentative || pod.has_failed;
    let cause = cause.tentative_if(is_tentative);
    let describe = ["describe", "-n", &pod.namespace, &format!("pod/{}", pod.name)];
    Some(if cause.command.is_empty() { cause.shown_by(&describe) } else { cause })
}
