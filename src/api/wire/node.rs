//! Nodes on the wire: the few fields that we read.

use std::time::SystemTime;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::resource::{Decoded, Item, Meta};
use crate::input::text;
use crate::scheduling::label::LabelMap;
use crate::scheduling::node::{Ailment, Node, NodeCondition};
use crate::scheduling::owned::Owned;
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
    #[serde(rename = "nodestrap/replaced")]
    replaced: Option<String>,
    #[serde(rename = "nodestrap/paused")]
    paused: Option<String>,
    #[serde(rename = "nodestrap/site")]
    site: Option<String>,
    #[serde(rename = "nodestrap/agent")]
    agent: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
struct NodeInfo {
    #[serde(default, rename = "machineID")]
    machine_id: String,
}

impl Status {
    pub(super) fn condition(&self, wanted: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == wanted)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: String,
    pub status: String,
    reason: String,
    pub message: String,
    last_heartbeat_time: Option<String>,
    last_transition_time: Option<String>,
}

impl Condition {
    pub fn since(&self) -> Option<SystemTime> {
        super::time(self.last_transition_time.as_deref())
    }
}

impl Item for Node {
    type Wire = Wire;

    const IS_CANONICAL: bool = true;

    fn unpack(Wire { kind, metadata, spec, status }: Wire) -> Option<Decoded<Self>> {
        let Metadata { name, uid, resource_version, deletion_timestamp, labels, annotations } = metadata;
        let ready = status.condition("Ready");
        let stored = status.condition(CONDITION);
        let item = Self {
            name: name.clone(),
            uid: uid.clone(),
            labels,
            taints: spec.taints,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ailment: ready.filter(|ready| ready.status != "True").map(|ready| {
                let message = text::clip(&ready.message, 1000);
                Ailment { message, is_silent: ready.status == "Unknown", since: ready.since() }.into()
            }),
            cordoned: spec.unschedulable,
            deleting: deletion_timestamp.is_some(),
            paused: annotations.paused.is_some_and(|value| !value.eq_ignore_ascii_case("false")),
            owned: Owned::parse(annotations.owned.as_deref()).with_replaced(annotations.replaced.as_deref()),
            site: annotations.site.and_then(|json| serde_json::from_str(&json).ok()),
            agent: annotations.agent.and_then(|json| serde_json::from_str(&json).ok()),
            machine_id: status.node_info.machine_id.as_str().into(),
            condition_time: stored.and_then(|stored| super::time(stored.last_heartbeat_time.as_deref())),
            condition: stored.map(|stored| NodeCondition {
                ready: stored.status == "True",
                reason: stored.reason.clone(),
                message: stored.message.clone(),
            }),
        };
        Some(Decoded { kind, meta: Meta { name, namespace: String::new(), uid, resource_version }, item })
    }
}
