//! Whether an object is there yet, judged as `kubectl rollout status` and `kubectl wait` judge it.

use serde_json::{Value, json};

use crate::api::resource::ApiResource;
use crate::api::wire::object::{Object, merge};
use crate::config::{Condition, JsonPath, Mismatch};
use crate::input::text;

#[derive(Debug, PartialEq)]
pub enum Lag {
    Behind(String),
    /// kubectl gives up at this, and at those that follow.
    Unusable(String),
    NoRollout,
    ProgressDeadline,
}

const UNOBSERVED: &str = "its controller has not seen the latest change";

fn number(object: &Object, pointer: &str) -> Option<i64> {
    object.0.pointer(pointer)?.as_i64()
}

fn find_condition<'a>(object: &'a Object, kind: &str) -> Option<&'a Value> {
    let is_named = |condition: &&Value| {
        condition.get("type").and_then(Value::as_str).is_some_and(|found| found.eq_ignore_ascii_case(kind))
    };
    object.list("/status/conditions").iter().find(is_named)
}

pub fn condition(object: &Object, Condition { kind, status }: &Condition) -> Result<(), Lag> {
    let found =
        find_condition(object, kind).ok_or_else(|| Lag::Behind(format!("it has no condition {kind} yet")))?;
    let observed = found
        .get("observedGeneration")
        .and_then(Value::as_i64)
        .or(number(object, "/status/observedGeneration"));
    if observed
        .zip(number(object, "/metadata/generation"))
        .is_some_and(|(observed, generation)| observed < generation)
    {
        return Err(Lag::Behind(UNOBSERVED.into()));
    }
    match found.get("status").and_then(Value::as_str).unwrap_or_default() {
        actual if actual.eq_ignore_ascii_case(status) => Ok(()),
        actual => Err(Lag::Behind(format!("{kind} is {actual}, not {status}"))),
    }
}

pub fn shown(value: Option<&str>, resource: &ApiResource) -> String {
    match value {
        None => "set".into(),
        Some(_) if *resource == ApiResource::secrets() => "(hidden)".into(),
        Some(value) => format!("{:?}", text::clip(value, 80)),
    }
}

pub fn value(Object(mut object): Object, path: &JsonPath, resource: &ApiResource) -> Result<(), Lag> {
    // The items of a list lack these.
    merge(&mut object, &json!({ "apiVersion": resource.api_version, "kind": resource.kind }));
    let JsonPath { path: written, value, .. } = path;
    path.check(&object).map_err(|mismatch| match mismatch {
        Mismatch::Missing => Lag::Behind(format!("it has no {written} yet")),
        Mismatch::Other(_) if *resource == ApiResource::secrets() => {
            Lag::Behind(format!("{written} has another value"))
        }
        Mismatch::Other(found) => Lag::Behind(format!(
            "{written} is {}, not {}",
            shown(Some(&found), resource),
            shown(value.as_deref(), resource)
        )),
        Mismatch::Several(count) => Lag::Unusable(format!("{written} leads to {count} values")),
        Mismatch::NotPlain => Lag::Unusable(format!("{written} leads to a list or a map")),
    })
}

pub fn rollout(object: &Object, kind: &str) -> Result<(), Lag> {
    let status = |field: &str| number(object, &format!("/status/{field}")).unwrap_or(0);
    let reach = |have: i64, want: i64, what: &str| {
        if have < want { Err(Lag::Behind(format!("{have} of {want} pods are {what}"))) } else { Ok(()) }
    };
    if kind != "Deployment" && object.text("/spec/updateStrategy/type") != "RollingUpdate" {
        return Err(Lag::NoRollout);
    }
    if status("observedGeneration") < number(object, "/metadata/generation").unwrap_or(1) {
        return Err(Lag::Behind(UNOBSERVED.into()));
    }
    let (replicas, updated) = (number(object, "/spec/replicas").unwrap_or(0), status("updatedReplicas"));
    match kind {
        "Deployment" => {
            if find_condition(object, "Progressing")
                .and_then(|found| found.get("reason"))
                .is_some_and(|reason| reason == "ProgressDeadlineExceeded")
            {
                return Err(Lag::ProgressDeadline);
            }
            reach(updated, replicas, "updated")?;
            reach(updated, status("replicas"), "of the new revision")?;
            reach(status("availableReplicas"), updated, "available")
        }
        "DaemonSet" => {
            reach(status("updatedNumberScheduled"), status("desiredNumberScheduled"), "updated")?;
            reach(status("numberAvailable"), status("desiredNumberScheduled"), "available")
        }
        _ => {
            reach(status("readyReplicas"), replicas, "ready")?;
            if object.0.pointer("/spec/updateStrategy/rollingUpdate").is_some() {
                let held = number(object, "/spec/updateStrategy/rollingUpdate/partition").unwrap_or(replicas);
                return reach(updated, replicas - held, "updated");
            }
            let revisions =
                ["/status/updateRevision", "/status/currentRevision"].map(|pointer| object.text(pointer));
            if matches!(revisions, [new, old] if new == old) {
                Ok(())
            } else {
                Err(Lag::Behind("its update has not finished".into()))
            }
        }
    }
}
