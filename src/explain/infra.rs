//! Infra labels that sit only on nodes that cannot take pods.

use std::collections::BTreeMap;

use super::enforced;
use super::finding::{Finding, kubectl};
use super::snapshot::Snapshot;
use crate::config;
use crate::input::text;
use crate::scheduling::infra::ROLE;
use crate::scheduling::label::Labels;
use crate::scheduling::node::{Node, Obstacle};

pub fn findings(snapshot: &Snapshot, settings: &config::Infra) -> Vec<Finding> {
    // This may run far from the cluster's configuration, so the usual labels are tried too.
    let roles =
        snapshot.nodes.iter().filter_map(|node| Some(format!("{ROLE}={}", node.labels.get(ROLE)?))).take(1);
    let usual = roles.chain(["region=infra".into()]).filter_map(|text| text.parse().ok());
    let markers: BTreeMap<_, Labels> =
        usual.chain([settings.labels.clone()]).map(|labels| (labels.to_string(), labels)).collect();
    let markers = markers.values().filter(|labels| !labels.is_empty());
    markers.filter_map(|labels| examine(snapshot, settings, labels)).collect()
}

fn examine(snapshot: &Snapshot, settings: &config::Infra, labels: &Labels) -> Option<Finding> {
    // A taint with the role's own key reserves the node for infra workloads.
    let tolerate: Vec<_> = settings.tolerate.iter().cloned().chain(ROLE.parse()).collect();
    let holders = snapshot.nodes.iter().filter(|node| labels.are_on(&node.labels));
    let stuck: Vec<_> = holders.map(|node| Some((node, node.obstacle(&tolerate)?))).collect::<Option<_>>()?;
    let (first, obstacle) =
        stuck.first().filter(|_| !stuck.iter().any(|(node, _)| snapshot.is_starting(node)))?;
    let free = snapshot.nodes.iter().filter(|node| node.obstacle(&tolerate).is_none());
    let table = format!("[infra]\nlabels = {}", toml::Value::from(labels.to_map()));
    let (command, config) = match (free.min_by_key(|node| node.is_control_plane()), obstacle) {
        (Some(node), _) => (label(node, labels), Some(table)),
        (None, Obstacle::Cordoned) => (kubectl(&["uncordon", &first.name]), None),
        (None, Obstacle::Taint(taint)) if !taint.follows_node_state() => {
            let tolerated = format!("{table}\ntolerate = {}", toml::Value::from(vec![taint.to_string()]));
            let removal = enforced::removal(snapshot, &first.name, taint);
            (removal, (!taint.marks_control_plane()).then_some(tolerated))
        }
        (None, _) => (kubectl(&["describe", "node", &first.name]), None),
    };
    let reasons =
        text::some_of(stuck.iter().map(|(node, obstacle)| format!("{} {obstacle}", node.name)), ", ");
    let objects = stuck.iter().map(|(node, _)| format!("node/{}", node.name)).collect();
    let cause = format!("{labels} is only on nodes that cannot take pods: {reasons}");
    Some(Finding::new("infra-unschedulable", objects, cause, vec![command]).or_configure(config))
}

fn label(node: &Node, labels: &Labels) -> String {
    let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let mut arguments = vec!["label", "--overwrite", "node", &node.name];
    arguments.extend(pairs.iter().map(String::as_str));
    kubectl(&arguments)
}
