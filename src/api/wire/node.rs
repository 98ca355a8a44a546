//! Nodes on the wire: the few fields that we read, and the patches that we send.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::api::resource::{Decoded, Item, Meta};
use crate::scheduling::edit::Edit;
use crate::scheduling::label::LabelMap;
use crate::scheduling::node::{Node, Verdict};
use crate::scheduling::owned::{self, Owned};
use crate::scheduling::taint::Taint;

pub const CONDITION: &str = "Bootstrapped";

#[derive(Deserialize)]
pub struct Wire {
    kind: Option<String>,
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(default)]
    labels: LabelMap,
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "nodestrap/owned")]
    owned: Option<String>,
    #[serde(rename = "nodestrap/paused")]
    paused: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    conditions: Vec<Condition>,
}

impl Status {
    pub fn condition(&self, wanted: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == wanted)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    r#type: String,
    status: String,
    reason: String,
    pub message: String,
}

impl Item for Node {
    type Wire = Wire;

    fn unpack(Wire { kind, metadata, spec, status }: Wire) -> Option<Decoded<Self>> {
        let Metadata { name, uid, resource_version, deletion_timestamp, labels, annotations } = metadata;

        let item = Self {
            name: name.clone(),
            uid: uid.clone(),
            labels,
            taints: spec.taints,
            ready: status.condition("Ready").is_some_and(|ready| ready.status == "True"),
            cordoned: spec.unschedulable,
            deleting: deletion_timestamp.is_some(),
            paused: annotations.paused.is_some_and(|value| !value.eq_ignore_ascii_case("false")),
            owned: Owned::parse(annotations.owned.as_deref()),
            verdict: status.condition(CONDITION).map(|stored| Verdict {
                ready: stored.status == "True",
                reason: stored.reason.clone(),
                message: stored.message.clone(),
            }),
        };
        Some(Decoded { kind, meta: Meta { name, namespace: String::new(), uid, resource_version }, item })
    }
}

/// A merge patch of just what differs. The taints are one list to the API, so they go whole.
pub fn patch(before: &Node, after: &Node) -> Value {
    let labels: Map<_, _> = Edit::between(before, after)
        .into_iter()
        .filter_map(|edit| match edit {
            Edit::AddLabel(key, value) => Some((key, value.into())),
            Edit::RemoveLabel(key, _) => Some((key, Value::Null)),
            Edit::AddTaint(_) | Edit::RemoveTaint(_) => None,
        })
        .collect();
    let mut metadata = Map::new();
    if !labels.is_empty() {
        metadata.insert("labels".into(), labels.into());
    }
    if before.owned != after.owned {
        metadata.insert("annotations".into(), json!({ owned::ANNOTATION: after.owned.render() }));
    }
    if before.taints == after.taints {
        return json!({ "metadata": metadata });
    }
    json!({ "metadata": metadata, "spec": { "taints": after.taints } })
}

/// A strategic merge patch, which the server merges into the kubelet's conditions by type.
pub fn verdict_patch(before: &Node, verdict: &Verdict) -> Value {
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let mut condition = json!({
        "type": CONDITION,
        "status": if verdict.ready { "True" } else { "False" },
        "reason": verdict.reason,
        "message": verdict.message,
        "lastHeartbeatTime": now,
    });
    if before.verdict.as_ref().is_none_or(|stored| stored.ready != verdict.ready) {
        super::object::merge(&mut condition, &json!({ "lastTransitionTime": now }));
    }
    json!({ "status": { "conditions": [condition] } })
}
