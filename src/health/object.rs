//! The rules for any object, in kstatus's order.

use serde_json::Value;

use super::status::{Health, UNOBSERVED, condition, field, number};
use super::workload::of_rollout;
use crate::api::resource::ApiResource;
use crate::api::wire::object::Object;
use crate::diagnosis;
use crate::input::text;

/// The built-in kinds whose status can make them unhealthy. An object of any other is healthy once it exists.
pub const KINDS_WITH_HEALTH: [&str; 14] = [
    "CustomResourceDefinition",
    "DaemonSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "Job",
    "Node",
    "PersistentVolumeClaim",
    "Pod",
    "PodDisruptionBudget",
    "ReplicaSet",
    "ReplicationController",
    "ServiceCIDR",
    "StatefulSet",
    "ValidatingAdmissionPolicy",
];

const MAX_REASON_LENGTH: usize = 100;

pub fn of_object(resource: &ApiResource, object: &Object) -> Health {
    if object.is_terminating() {
        return Health::InProgress("it is being deleted".into());
    }
    let generations =
        number(object, "/metadata/generation").zip(number(object, "/status/observedGeneration"));
    if generations.is_some_and(|(latest, observed)| latest != observed) {
        return Health::InProgress(UNOBSERVED.into());
    }
    for found in object.list("/status/conditions") {
        match (field(found, "type"), field(found, "status")) {
            ("Reconciling", "True") => return Health::InProgress(describe(found)),
            ("Stalled", "True") => return Health::Failed(describe(found)),
            _ => {}
        }
    }
    match (resource.group(), resource.kind.as_str()) {
        ("apps", kind @ ("Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")) => {
            of_rollout(kind, object)
        }
        ("batch", "Job") => of_job(resource, object),
        ("", "Pod") => of_pod(object),
        ("", "PersistentVolumeClaim") => of_claim(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => of_definition(object),
        _ => condition(object, "Ready")
            .filter(|ready| ["False", "Unknown"].contains(&field(ready, "status")))
            .map_or(Health::Healthy, |ready| Health::InProgress(describe(ready))),
    }
}

/// Such as `Ready is False (IssuerNotFound)`. The condition's message is left out, as it may quote a secret.
fn describe(condition: &Value) -> String {
    let reason = text::non_empty(text::clip(field(condition, "reason"), MAX_REASON_LENGTH));
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("{} is {}{reason}", field(condition, "type"), field(condition, "status"))
}

fn of_job(resource: &ApiResource, job: &Object) -> Health {
    match diagnosis::has_failed(resource, job) {
        Some(why) => Health::Failed(why),
        None if job.condition("Complete", "True").is_some() => Health::Healthy,
        None if job.condition("Suspended", "True").is_some() => Health::InProgress("it is suspended".into()),
        None => Health::InProgress("it has not completed".into()),
    }
}

/// A pod that crashes or has no node is only in progress. At a first boot, that is often for want of a network plugin.
fn of_pod(pod: &Object) -> Health {
    match pod.text("/status/phase") {
        "Succeeded" => Health::Healthy,
        "Failed" => Health::Failed("it has failed".into()),
        "Running" if pod.condition("Ready", "True").is_some() => Health::Healthy,
        "Running" => Health::InProgress("it is not Ready".into()),
        _ => Health::InProgress("it is not running".into()),
    }
}

fn of_claim(claim: &Object) -> Health {
    match claim.text("/status/phase") {
        "Bound" => Health::Healthy,
        "Lost" => Health::InProgress("it has lost its volume".into()),
        _ => Health::InProgress("it is not bound".into()),
    }
}

fn of_definition(definition: &Object) -> Health {
    let not_established = definition.condition("Established", "False");
    let refusal = not_established.filter(|found| field(found, "reason") != "Installing");
    match definition.condition("NamesAccepted", "False").or(refusal) {
        Some(refusal) => Health::Failed(describe(refusal)),
        None if definition.condition("Established", "True").is_some() => Health::Healthy,
        None => Health::InProgress("it is not established".into()),
    }
}
