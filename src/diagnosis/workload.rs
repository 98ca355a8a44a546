//! Why a workload has too few pods, or has given up.

use std::time::SystemTime;

use serde_json::Value;

use super::cause::Cause;
use super::evidence::{STARTUP_GRACE_PERIOD, Warnings, is_within};
use super::quote;
use crate::api::Refusal;
use crate::api::resource::ApiResource;
use crate::api::wire::object::Object;
use crate::input::PublicWords;

fn words<'a>(condition: &'a Value, field: &str) -> &'a str {
    condition.get(field).and_then(Value::as_str).unwrap_or_default()
}

/// Why, if it is a Job that has failed for good.
pub fn has_failed(resource: &ApiResource, workload: &Object) -> Option<String> {
    let failed = workload.condition("Failed", "True").filter(|_| *resource == ApiResource::jobs())?;
    Some(match [words(failed, "reason"), words(failed, "message")] {
        ["", ""] => "it has failed".into(),
        [only, ""] | ["", only] => format!("it has failed: {}", quote::message(only)),
        [reason, message] => format!("it has failed: {} ({reason})", quote::message(message)),
    })
}

/// The refusal of its pods, or else its failure.
pub fn of_workload(
    resource: &ApiResource,
    workload: &Object,
    warnings: &Warnings<'_>,
    now: SystemTime,
) -> Option<Cause> {
    let address = workload.address(resource);
    let has_stalled = workload
        .condition("Progressing", "False")
        .is_some_and(|progress| words(progress, "reason") == "ProgressDeadlineExceeded");
    let cause = match has_failed(resource, workload) {
        Some(why) => Cause::new(
            "job-failed",
            why,
            "fix the cause, then change the Job or delete it and create it again",
        ),
        None => refusal(resource, workload, warnings, now).or_else(|| {
            let remedy = "fix its pods, or undo the rollout";
            has_stalled.then(|| Cause::new("progress-deadline", "it exceeded its progress deadline", remedy))
        })?,
    };
    let target = format!("{}/{}", resource.kind.to_lowercase(), address.name);
    let cause = cause.shown_by(&["describe", "-n", &address.namespace, &target]);
    Some(Cause { objects: vec![address.to_string()], ..cause })
}

/// An Event stays for an hour after its cause has gone.
fn lacks_pods(kind: &str, workload: &Object) -> bool {
    let number = |pointer| workload.0.pointer(pointer).and_then(Value::as_i64);
    let status = |pointer| number(pointer).unwrap_or(0);
    let is_unobserved = status("/status/observedGeneration") < status("/metadata/generation");
    match kind {
        "DaemonSet" => {
            is_unobserved
                || status("/status/currentNumberScheduled") < status("/status/desiredNumberScheduled")
        }
        // It creates a pod only once the one before is Ready.
        "StatefulSet" => {
            is_unobserved
                || (status("/status/readyReplicas") == status("/status/replicas")
                    && status("/status/replicas") < status("/spec/replicas"))
        }
        "Job" => {
            let left = number("/spec/completions").unwrap_or(1) - status("/status/succeeded");
            let is_resting =
                ["Complete", "Suspended"].iter().any(|kind| workload.condition(kind, "True").is_some());
            !is_resting
                && status("/status/failed") == 0
                && status("/status/active") < left.min(number("/spec/parallelism").unwrap_or(1))
        }
        _ => false,
    }
}

/// Why its controller cannot create its pods.
pub fn refusal(
    resource: &ApiResource,
    workload: &Object,
    warnings: &Warnings<'_>,
    now: SystemTime,
) -> Option<Cause> {
    let identity =
        ["/metadata/namespace", "/metadata/name", "/metadata/uid"].map(|pointer| workload.text(pointer));
    let message = match workload.condition("ReplicaFailure", "True") {
        Some(failure) => words(failure, "message"),
        None if lacks_pods(&resource.kind, workload) => {
            let events = warnings.about(&resource.kind, identity);
            &events.into_iter().find(|event| event.reason == "FailedCreate")?.message
        }
        None => return None,
    };
    let why = match Refusal::of_message(message, &PublicWords::Among([].into())) {
        // These can quote the pod, and so any secret in its template.
        refusal @ (Refusal::Denied { .. } | Refusal::Invalid(_) | Refusal::Malformed(_)) => {
            refusal.to_string()
        }
        // Each attempt has a pod of another name.
        _ => quote::message(message.split_once(" is forbidden: ").map_or(message, |(_, why)| why)),
    };
    let why = why.strip_prefix("Error creating: ").unwrap_or(&why);
    let text = format!("its pods are refused: {why}");
    // Controllers write these two a moment after the namespace or the quota is made.
    let may_pass =
        why.contains("serviceaccount \"default\" not found") || why.contains("status unknown for quota");
    let created = humantime::parse_rfc3339(workload.text("/metadata/creationTimestamp")).ok();
    let cause = if why.contains("error looking up service account") {
        Cause::new("reference-missing", text, "create that ServiceAccount")
    } else if why.contains("quota") {
        Cause::new("pods-refused", text, "raise the quota, or fit the pods' requests and limits to it")
    } else {
        Cause::new("pods-refused", text, "change the pod template, or the policy that refuses it")
    };
    Some(cause.tentative_if(may_pass && is_within(STARTUP_GRACE_PERIOD, created, now)))
}
