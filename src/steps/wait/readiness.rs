//! Whether the objects of a wait are done, judged as `kubectl wait` judges it. A rollout is judged by its health.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::api::resource::{ApiResource, ListParams};
use crate::api::wire::object::{Object, merge};
use crate::api::wire::outline::Outline;
use crate::api::wire::outline::release_of;
use crate::change::diff::is_confidential;
use crate::clock::Instant;
use crate::config::{self, Condition, JsonPath, Mismatch};
use crate::diagnosis;
use crate::graph::{Reason, ReasonKind, RootCause};
use crate::health::{self, Health, UNOBSERVED};
use crate::input::text;

#[derive(Debug, PartialEq)]
pub enum Lag {
    Behind(String),
    /// kubectl gives up at this.
    Unusable(String),
    ProgressDeadline,
}

/// When the wait began, and when its latest read did.
#[derive(Clone, Copy)]
pub struct WaitTimes {
    pub since: Instant,
    pub now: Instant,
}

const RUN_EXPLAIN: &str = "find out why with `nodestrap explain`";

/// What was reached, if every object is done. `root_cause` goes into the reason if one is not.
pub fn check_all(
    table: &config::Wait,
    query: &ListParams,
    objects: &[Rc<Outline>],
    root_cause: &RootCause,
    times: WaitTimes,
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
    let mut uncounted = Vec::new();
    let mut deadline = None;
    for live in objects.iter().map(|outline| outline.open()) {
        let object = live.address(&query.resource).to_string();
        // A Job's end still counts while the Job is being cleaned up.
        let is_terminating =
            live.is_terminating() && !(query.resource == ApiResource::jobs() && table.condition.is_some());
        if let Some(why) = why_never_ready(table, query, &live) {
            uncounted.push((object, why.into()));
            continue;
        }
        let job_failure = diagnosis::has_failed(&query.resource, &live);
        let result = match (&table.condition, &table.jsonpath) {
            (Some(wanted), _) => condition(&live, wanted),
            (_, Some(path)) => value(live, path, &query.resource),
            _ if table.is_rollout() => match health::of_rollout(&query.resource.kind, &live) {
                Health::Healthy => Ok(()),
                // The deadline may have passed before our change. So it counts only once the wait has lasted as long.
                Health::PastDeadline(_, limit) if times.now >= times.since + limit => {
                    Err(Lag::ProgressDeadline)
                }
                Health::PastDeadline(why, limit) => {
                    deadline = deadline.into_iter().chain([times.since + limit]).min();
                    Err(Lag::Behind(why))
                }
                Health::InProgress(why) | Health::Failed(why) => Err(Lag::Behind(why)),
            },
            _ => Ok(()),
        };
        match (result, job_failure) {
            (Ok(()), _) if is_terminating => uncounted.push((object, "it is being deleted".into())),
            (Ok(()), _) => done.push(object),
            (Err(Lag::Behind(why)), None) => lags.push((object, why)),
            (Err(lag), job_failure) => {
                return Err(blocked(&object, lag, job_failure, root_cause.clone()).about([object]));
            }
        }
    }
    // These do not meet the wait, but nor do they hold it up if others meet it.
    if done.is_empty() {
        lags.append(&mut uncounted);
    }
    if !lags.is_empty() {
        return Err(not_done(&lags, root_cause.clone()).until(deadline));
    }
    let reached = match (&table.condition, &table.jsonpath) {
        (Some(condition), _) => format!("{}={}", condition.kind, condition.status),
        (_, Some(path)) => format!("{} is {}", path.path, shown(path.value.as_deref(), &query.resource)),
        _ => if table.is_rollout() { "rolled out" } else { "exists" }.into(),
    };
    Ok(format!("{}: {reached}", text::some_of(done, ", ")))
}

/// A pod that has ended stays for the record. A failed one still counts if no controller replaces it.
fn why_never_ready(table: &config::Wait, query: &ListParams, pod: &Object) -> Option<&'static str> {
    let wanted = table.condition.as_ref().filter(|_| query.resource == ApiResource::pods())?;
    let is_readiness =
        ["Ready", "ContainersReady"].iter().any(|kind| kind.eq_ignore_ascii_case(&wanted.kind));
    match pod.text("/status/phase") {
        _ if !is_readiness || !wanted.status.eq_ignore_ascii_case("True") => None,
        "Succeeded" => Some("it has completed"),
        "Failed" if !pod.list("/metadata/ownerReferences").is_empty() => Some("it has failed"),
        _ => None,
    }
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

fn condition(object: &Object, Condition { kind, status }: &Condition) -> Result<(), Lag> {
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

fn value(object: Object, path: &JsonPath, resource: &ApiResource) -> Result<(), Lag> {
    // Any field that a chart sets may have one of its values.
    let may_be_secret = *resource == ApiResource::secrets()
        || is_confidential(&object.0)
        || (release_of(&object).is_some() && !path.path.trim_start_matches(['{', '.']).starts_with("status"));
    let Object(mut object) = object;
    // The items of a list lack these.
    merge(&mut object, &json!({ "apiVersion": resource.api_version, "kind": resource.kind }));
    let JsonPath { path: written, value, .. } = path;
    path.check(&object).map_err(|mismatch| match mismatch {
        Mismatch::Missing => Lag::Behind(format!("it has no {written} yet")),
        Mismatch::Other(_) if may_be_secret => Lag::Behind(format!("{written} has another value")),
        Mismatch::Other(found) => {
            let [found, wanted] = [Some(&*found), value.as_deref()].map(|text| shown(text, resource));
            Lag::Behind(format!("{written} is {found}, not {wanted}"))
        }
        Mismatch::Several(count) => Lag::Unusable(format!("{written} leads to {count} values")),
        Mismatch::NotPlain => Lag::Unusable(format!("{written} leads to a list or a map")),
    })
}
