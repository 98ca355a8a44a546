//! Why a pod that has a node does not run, or is not Ready.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::cause::Cause;
use super::container::of_container;
use super::evidence::{Warnings, is_within};
use super::quote;
use super::volume::before_containers;
use crate::api::wire::event::Warning;
use crate::api::wire::pod_health::PodHealth;

/// After this long, a pod that is not Ready is a finding, whether or not its cause is known.
pub const STUCK_AFTER: Duration = Duration::from_secs(600);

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
        // A static pod's owner is its Node.
        let workload = first.workload.iter().map(|(kind, name)| match kind.as_str() {
            "node" => format!("node/{name}"),
            _ => format!("{kind}/{}/{name}", first.namespace),
        });
        let names = pods.iter().map(|pod| format!("pod/{}/{}", pod.namespace, pod.name));
        let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
        let text = format!("pod {}{others}: {}", first.name, cause.text);
        Some(Cause { objects: workload.chain(names).collect(), text, ..cause })
    };
    groups.into_values().filter_map(describe).collect()
}

pub(super) fn of_pod(pod: &PodHealth, warnings: &Warnings<'_>, now: SystemTime) -> Option<Cause> {
    let events = warnings.about("Pod", [&pod.namespace, &pod.name, &pod.uid]);
    let cause = match known_cause(pod, &events, now) {
        // A pod that has failed stays for the record. Its controller replaces it, or fails itself.
        Some(cause) if pod.has_failed => cause.tentative_if(true),
        Some(cause) if is_stuck(pod, now) => cause.tentative_if(false),
        Some(cause) => cause,
        None => unknown_cause(pod, &events, now)?,
    };
    let describe = ["describe", "-n", &pod.namespace, &format!("pod/{}", pod.name)];
    Some(if cause.command.is_empty() { cause.shown_by(&describe) } else { cause })
}

fn known_cause(pod: &PodHealth, events: &[&Warning], now: SystemTime) -> Option<Cause> {
    if pod.is_ready || pod.is_over {
        return None;
    }
    // A lasting cause comes before the last exit of a container that now waits for something else.
    let of_containers =
        pod.containers.iter().filter_map(|container| of_container(pod, container, events, now));
    let causes = of_containers.chain(before_containers(pod, events, now));
    causes.min_by_key(|cause| cause.is_tentative).or_else(|| {
        let text = format!("the kubelet has ended it: {}", quote::message(pod.failure.as_ref()?));
        Some(Cause::new("pod-failed", text, "give it the resources that it needs, or free them on the node"))
    })
}

fn is_stuck(pod: &PodHealth, now: SystemTime) -> bool {
    // A Job's pod is not Ready once one of its containers is done, while the others work on.
    let is_finishing = pod.containers.is_empty() && pod.last_exit.is_some() && pod.has_sandbox;
    let since =
        pod.deletion_due.or(pod.unready_since.filter(|_| !pod.is_over && !pod.has_failed && !is_finishing));
    since.is_some() && !is_within(STUCK_AFTER, since, now)
}

/// It names the reasons of the kubelet, and none of its messages. An unknown message may quote a secret.
fn unknown_cause(pod: &PodHealth, events: &[&Warning], now: SystemTime) -> Option<Cause> {
    if !is_stuck(pod, now) {
        return None;
    }
    let minutes = STUCK_AFTER.as_secs() / 60;
    let state = match pod.containers.iter().find(|container| !container.waiting.reason.is_empty()) {
        _ if pod.deletion_due.is_some() => "Terminating",
        Some(container) => &container.waiting.reason,
        None => "not Ready",
    };
    let event =
        events.first().map(|event| format!(", and its last warning is {}", quote::reason(&event.reason)));
    let text = format!(
        "it has been {} for over {minutes} minutes{}",
        quote::reason(state),
        event.unwrap_or_default()
    );
    Some(Cause::new(
        "pod-stuck",
        text,
        format!("read its Events, and `journalctl -u kubelet` on {}", pod.node),
    ))
}
