//! The patches that we send to Nodes.

use serde_json::{Map, Value, json};

use crate::api::wire::node::CONDITION;
use crate::api::wire::object::merge;
use crate::clock;
use crate::scheduling::edit::Edit;
use crate::scheduling::node::{Node, NodeCondition};
use crate::scheduling::report::{AGENT_ANNOTATION, AgentReport, SITE_ANNOTATION, SiteReport};
use crate::scheduling::{owned, replaced};

/// A merge patch of just what differs. The taints are one list to the API, so they go whole.
pub fn patch(before: &Node, after: &Node) -> Value {
    let labels = Map::from_iter(Edit::between(before, after).into_iter().filter_map(|edit| match edit {
        Edit::AddLabel(key, value) => Some((key, value.into())),
        Edit::RemoveLabel(key, _) => Some((key, Value::Null)),
        Edit::AddTaint(_) | Edit::RemoveTaint(_) => None,
    }));
    let mut metadata = Map::new();
    if !labels.is_empty() {
        metadata.insert("labels".into(), labels.into());
    }
    let mut annotations = Map::new();
    if before.owned.claims != after.owned.claims {
        annotations.insert(owned::ANNOTATION.into(), after.owned.render().into());
    }
    if before.owned.replaced != after.owned.replaced {
        annotations.insert(replaced::ANNOTATION.into(), after.owned.replaced.render().into());
    }
    if !annotations.is_empty() {
        metadata.insert("annotations".into(), annotations.into());
    }
    if before.taints == after.taints {
        return json!({ "metadata": metadata });
    }
    json!({ "metadata": metadata, "spec": { "taints": after.taints } })
}

/// A strategic merge patch, which the server merges into the kubelet's conditions by type.
pub fn condition_patch(
    before: &Node,
    condition: &NodeCondition,
    site: Option<&SiteReport>,
    agent: &AgentReport,
) -> Value {
    let now = now();
    let mut fields = json!({
        "status": if condition.ready { "True" } else { "False" },
        "reason": condition.reason,
        "message": condition.message,
        "lastHeartbeatTime": now,
    });
    if before.condition.as_ref().is_none_or(|stored| stored.ready != condition.ready) {
        merge(&mut fields, &json!({ "lastTransitionTime": now }));
    }
    let mut patch = status_patch(fields, agent);
    if let Some(site) = site {
        merge(&mut patch, &annotation_patch(SITE_ANNOTATION, json!(site)));
    }
    patch
}

/// It leaves the condition's status and message as they are.
pub fn heartbeat_patch(agent: &AgentReport) -> Value {
    status_patch(json!({ "lastHeartbeatTime": now() }), agent)
}

fn status_patch(mut condition: Value, agent: &AgentReport) -> Value {
    merge(&mut condition, &json!({ "type": CONDITION }));
    let mut patch = json!({ "status": { "conditions": [condition] } });
    merge(&mut patch, &annotation_patch(AGENT_ANNOTATION, json!(agent)));
    patch
}

fn annotation_patch(name: &str, report: Value) -> Value {
    json!({ "metadata": { "annotations": { name: report.to_string() } } })
}

fn now() -> String {
    humantime::format_rfc3339_seconds(clock::wall()).to_string()
}
