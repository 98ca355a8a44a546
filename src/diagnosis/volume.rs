//! What must be there before a pod's containers: volumes and a sandbox. Only Events tell of them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::cause::Cause;
use super::container::missing_reference;
use super::evidence::{STARTUP_GRACE_PERIOD, Warnings, is_within};
use super::quote;
use crate::api::wire::event::Warning;
use crate::api::wire::pod_health::PodHealth;
use crate::scheduling::pending::Pod;

/// While a cause lasts, the kubelet repeats its Event at least every five minutes.
const REPEATED_WITHIN: Duration = Duration::from_secs(360);
/// A controller publishes the root certificate, and a storage driver registers, a moment after the start.
const PASSING: [&str; 4] =
    ["kube-root-ca.crt", "failed to sync", "not registered", "not found in the list of registered"];

pub fn before_containers(pod: &PodHealth, events: &[&Warning], now: SystemTime) -> Option<Cause> {
    let is_new = is_within(STARTUP_GRACE_PERIOD, pod.since, now);
    // That one only repeats that the others have gone on for two minutes.
    let is_summary = |event: &Warning| {
        event.message.starts_with("Unable to attach or mount") && event.message.contains("timed out")
    };
    let is_current =
        |event: &Warning| !pod.has_sandbox && (event.last.is_none() || event.last >= pod.last_exit);
    let mut current = Vec::from_iter(events.iter().filter(|event| is_current(event)));
    current.sort_by_key(|event| is_summary(event));
    current.into_iter().find_map(|event| {
        let cause = match event.reason.as_str() {
            "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => {
                let text = quote::message(&event.message);
                let may_pass = is_new && PASSING.iter().any(|words| text.contains(words));
                let remedy = "provide that volume, or start its storage driver";
                let other = || Cause::new("volume-unavailable", &text, remedy);
                missing_reference(&text).unwrap_or_else(other).tentative_if(may_pass)
            }
            "FailedCreatePodSandBox" => {
                // Each attempt has an id of its own.
                let is_id =
                    |part: &str| part.len() == 64 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
                let parts = event.message.split('"').map(|part| if is_id(part) { "..." } else { part });
                let error = quote::runtime_error(&Vec::from_iter(parts).join("\""));
                let text = format!("its sandbox cannot be created: {error}");
                let remedy = "fix the network plugin or the container runtime on its node";
                Cause::new("sandbox-failed", text, remedy).tentative_if(is_new)
            }
            _ => return None,
        };
        (event.last.is_none() || is_within(REPEATED_WITHIN, event.last, now)).then_some(cause)
    })
}

/// The scheduler says at most that a pod's claim is not bound. The claim's Events say why.
pub fn of_claims<'a>(
    pods: impl IntoIterator<Item = &'a Pod>,
    events: &Warnings<'_>,
    now: SystemTime,
) -> Vec<Cause> {
    let mut causes = BTreeMap::new();
    let may_lack_volume =
        |pod: &&Pod| pod.refusal.as_ref().is_none_or(|why| why.to_lowercase().contains("volume"));
    let pods = pods.into_iter().filter(may_lack_volume);
    for (pod, claim) in pods.flat_map(|pod| pod.claims.iter().map(move |claim| (pod, claim))) {
        let is_new = is_within(STARTUP_GRACE_PERIOD, pod.created, now);
        causes.extend(
            of_claim(&pod.namespace, claim, is_new, events).map(|cause| ((&pod.namespace, claim), cause)),
        );
    }
    causes.into_values().collect()
}

/// For a claim that is not bound. While it `is_new`, its provisioner may just not have got to it.
pub fn of_claim(namespace: &str, claim: &str, is_new: bool, events: &Warnings<'_>) -> Option<Cause> {
    let events = events.about("PersistentVolumeClaim", [namespace, claim, ""]);
    let find = |reason: &&str| events.iter().find(|event| event.reason == *reason);
    let reasons = ["ProvisioningSucceeded", "ProvisioningFailed", "ExternalProvisioning", "FailedBinding"];
    let event = reasons.iter().find_map(find).filter(|event| event.reason != "ProvisioningSucceeded")?;
    let text = format!("the claim {claim} has no volume: {}", quote::message(&event.message));
    let remedy = "provide its storage class, or start its storage driver";
    let cause = Cause::new("volume-unavailable", text, remedy)
        .shown_by(&["describe", "-n", namespace, &format!("pvc/{claim}")])
        .tentative_if(event.reason == "ExternalProvisioning" && is_new);
    Some(Cause { objects: vec![format!("persistentvolumeclaim/{namespace}/{claim}")], ..cause })
}
