//! Whether the objects of a wait are done, judged as `kubectl rollout status` and `kubectl wait` judge it.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::api::resource::{ApiResource, ListParams};
use crate::api::wire::object::{Object, merge};
use crate::api::wire::outline::Outline;
use crate::config::{self, Condition, JsonPath, Mismatch};
use crate::diagnosis;
use crate::graph::{Reason, ReasonKind, RootCause};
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
const RUN_EXPLAIN: &str = "find out why with `nodestrap explain`";

/// What was reached, if every object is done. `root_cause` goes into the reason if one is not.
pub fn check_all(
    table: &config::Wait,
    query: &ListParams,
    objects: &[Rc<Outline>],
    root_cause: &RootCause,
) -> Result<String, Reason> {
    if objects.is_empty() {
        let name =
            table.resource.as_ref().and_then(|target| target.name.as_ref()).filter(|_| !table.this_node);
        return Err(name.map_or_else(
            || no_match(query),
            |name| Reason::object_absent(&query.resource.object(&query.namespace, name)),
        ));
    }
    let mut done = Vec::new();
    let mut lags = Vec::new();
    let mut terminating = Vec::new();
    for live in objects.iter().map(|outline| outline.open()) {
        let object = live.address(&query.resource).to_string();
        // A Job's end still counts while the Job is being cleaned up.
        let is_terminating =
            live.is_terminating() && !(query.resource == ApiResource::jobs() && table.condition.is_some());
        let job_failure = diagnosis::has_failed(&query.resource, &live);
        let result = match (&table.condition, &table.jsonpath) {
            (Some(wanted), _) => condition(&live, wanted),
            (_, Some(path)) => value(live, path, &query.resource),
            _ if table.is_rollout() => rollout(&live, &query.resource.kind),
            _ => Ok(()),
        };
        match (result, job_failure) {
            (Ok(()), _) if is_terminating => terminating.push((object, "it is being deleted".into())),
            (Ok(()), _) => done.push(object),
            (Err(Lag::Behind(why)), None) => lags.push((object, why)),
            (Err(lag), job_failure) => {
                return Err(blocked(&object, lag, job_failure, root_cause.clone()).about([object]));
            }
        }
    }
    // An object that is being deleted does not count, but it does not hold up a wait that others meet.
    if done.is_empty() {
        lags.append(&mut terminating);
    }
    if !lags.is_empty() {
        return Err(not_done(&lags, root_cause.clone()));
    }
    let reached = match (&table.condition, &table.jsonpath) {
        (Some(condition), _) => format!("{}={}", condition.kind, condition.status),
        (_, Some(path)) => format!("{} is {}", path.path, shown(path.value.as_deref(), &query.resource)),
        _ => if table.is_rollout() { "rolled out" } else { "exists" }.into(),
    };
    Ok(format!("{}: {reached}", text::some_of(done, ", ")))
}

/// Whether the reason is about objects that exist, and whose pods may say more.
pub fn has_root_cause(reason: &Reason) -> bool {
    !["object-absent", "no-match", "jsonpath-unusable"].contains(&reason.code)
}

/// `lags` has each object with how it lags.
pub fn not_done(lags: &[(String, String)], root_cause: RootCause) -> Reason {
    let cause = text::some_of(lags.iter().map(|(object, lag)| format!("{object}: {lag}")), ", ");
    ReasonKind::Waiting
        .reason("not-done", cause, RUN_EXPLAIN)
        .because_of(root_cause)
        .about(lags.iter().map(|(object, _)| object))
}

fn no_match(ListParams { resource, labels, fields, .. }: &ListParams) -> Reason {
    let plural = &resource.plural;
    let cause = match text::join([labels, fields].into_iter().filter(|selector| !selector.is_empty()), ",") {
        none if none.is_empty() => format!("there are no {plural} yet"),
        selector => format!("no {plural} match {selector:?} yet"),
    };
    ReasonKind::Waiting.reason("no-match", cause, "create them, or correct the selector or namespace")
}

/// For an object that will never be done by itself.
fn blocked(object: &str, lag: Lag, job_failure: Option<String>, root_cause: RootCause) -> Reason {
    let about = |why: &str| format!("{object}: {why}");
    match lag {
        Lag::Behind(why) => {
            let mut reason = ReasonKind::Blocked
                .reason("job-failed", about(&job_failure.unwrap_or(why)), "mend that")
                .because_of(root_cause);
            reason.remedy += ", then change the Job, or delete it and create it again";
            reason
        }
        Lag::Unusable(why) => {
            ReasonKind::Blocked.reason("jsonpath-unusable", about(&why), "narrow the path to one plain value")
        }
        Lag::NoRollout => {
            let cause = about("only the RollingUpdate strategy has a rollout");
            let remedy = "wait for its pods with condition = \"Ready\"";
            let reason = ReasonKind::Blocked.reason("no-rollout", cause, remedy);
            reason.because_of(RootCause { remedy: String::new(), ..root_cause })
        }
        Lag::ProgressDeadline => ReasonKind::Blocked
            .reason("progress-deadline", about("it exceeded its progress deadline"), RUN_EXPLAIN)
            .because_of(root_cause),
    }
}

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

fn shown(value: Option<&str>, resource: &ApiResource) -> String {
    match value {
        None => "set".into(),
        Some(_) if *resource == ApiResource::secrets() => "(hidden)".into(),
        Some(value) => format!("{:?}", text::clip(value, 80)),
    }
}

fn value(Object(mut object): Object, path: &JsonPath, resource: &ApiResource) -> Result<(), Lag> {
    // The items of a list lack these.
    merge(&mut object, &json!({ "apiVersion": resource.api_version, "kind": resource.kind }));
    let JsonPath { path: written, value, .. } = path;
    path.check(&object).map_err(|mismatch| match mismatch {
        Mismatch::Missing => Lag::Behind(format!("it has no {written} yet")),
        Mismatch::Other(_) if *resource == ApiResource::secrets() => {
            Lag::Behind(format!("{written} has another value"))
        }
        Mismatch::Other(found) => {
            let [found, wanted] = [Some(&*found), value.as_deref()].map(|text| shown(text, resource));
            Lag::Behind(format!("{written} is {found}, not {wanted}"))
        }
        Mismatch::Several(count) => Lag::Unusable(format!("{written} leads to {count} values")),
        Mismatch::NotPlain => Lag::Unusable(format!("{written} leads to a list or a map")),
    })
}

fn rollout(object: &Object, kind: &str) -> Result<(), Lag> {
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
    let replicas = number(object, "/spec/replicas").unwrap_or(0);
    let updated = status("updatedReplicas");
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
