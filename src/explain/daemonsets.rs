//! Node-critical DaemonSets that a taint evicts or keeps off a node.

use std::collections::BTreeMap;

use serde_json::json;

use super::finding::{Finding, kubectl};
use super::snapshot::Snapshot;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::api::wire::pod::Spec;
use crate::input::text;
use crate::scheduling::node::Node;
use crate::scheduling::taint::Taint;
use crate::scheduling::toleration::{self, Harm, Toleration};

fn is_critical(namespace: &str, spec: &Spec) -> bool {
    let is_system = namespace.starts_with("kube-")
        || namespace.starts_with("openshift-")
        || namespace.ends_with("-system");
    ["system-node-critical", "system-cluster-critical"].contains(&spec.priority_class_name.as_str())
        || (spec.host_network && is_system)
}

/// Staying off the control plane, or off a node that is coming or going, is usually meant. It is
/// not for a network plugin, without which the node never turns Ready.
fn is_meant(taint: &Taint, node: &Node, host_network: bool) -> bool {
    (taint.marks_control_plane() || taint.follows_node_state()) && (node.ready || !host_network)
}

fn tell(taint: &Taint, harm: Harm, would: bool) -> String {
    let verb = |plain: &str| if would { format!("would {plain}") } else { format!("{plain}s") };
    match harm {
        Harm::Evicts => format!("{taint} {} it from", verb("evict")),
        Harm::EvictsAfter(seconds) => format!("{taint} {} it after {seconds}s from", verb("evict")),
        Harm::KeepsOff => format!("{taint} {} it off", verb("keep")),
    }
}

pub fn findings(snapshot: &Snapshot, imagined: &[Taint]) -> Vec<Finding> {
    let daemonsets = snapshot.daemonsets.iter();
    daemonsets.filter_map(|daemonset| examine(snapshot, daemonset, imagined)).flatten().collect()
}

fn examine(snapshot: &Snapshot, daemonset: &Object, imagined: &[Taint]) -> Option<Vec<Finding>> {
    let address = daemonset.address(&ApiResource::workload("DaemonSet"));
    let spec = Spec::of(daemonset).filter(|spec| is_critical(&address.namespace, spec))?;
    let host_network = spec.host_network;
    let demands = spec.into_demands();
    let tolerations = toleration::of_daemon(&demands.tolerations, host_network);
    let nodes: Vec<_> =
        snapshot.nodes.iter().filter(|node| demands.mismatches(node).next().is_none()).collect();
    let mut harmed = BTreeMap::<_, Vec<_>>::new();
    for node in &nodes {
        for taint in node.taints.iter().filter(|taint| !is_meant(taint, node, host_network)) {
            if let Some(harm) = toleration::harm(&tolerations, taint) {
                harmed.entry((harm, taint)).or_default().push(&node.name);
            }
        }
    }
    let present = harmed.iter().map(|(&(harm, taint), names)| {
        format!("{} {}", tell(taint, harm, false), text::some_of(names, ", "))
    });
    // If the nodes could not be read, it may run anywhere.
    let imagined = imagined.iter().filter(|_| !nodes.is_empty() || snapshot.nodes.is_empty());
    let imagined = imagined.filter_map(|taint| {
        Some(format!("{} any node that gets it", tell(taint, toleration::harm(&tolerations, taint)?, true)))
    });
    let causes = [
        ("daemonset-intolerant", text::some_of(present, "; ")),
        ("daemonset-at-risk", text::some_of(imagined, "; ")),
    ];
    let describe = |(code, cause)| {
        guard(code, &address, format!("it is node-critical, and {cause}"), &demands.tolerations)
    };
    Some(causes.into_iter().filter(|(_, cause)| !cause.is_empty()).map(describe).collect())
}

fn guard(code: &'static str, daemonset: &ObjectRef, cause: String, own: &[Toleration]) -> Finding {
    let ObjectRef { namespace, name, .. } = daemonset;
    let path = "/spec/template/spec/tolerations";
    let all = Toleration::of_all();
    let (path, value) =
        if own.is_empty() { (path.into(), json!([all])) } else { (format!("{path}/0"), json!(all)) };
    let patch = json!([{ "op": "add", "path": path, "value": value }]).to_string();
    let command =
        kubectl(&["patch", "-n", namespace, &format!("daemonset/{name}"), "--type=json", "-p", &patch]);
    let step: String =
        name.chars().take(63).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let [namespace, name] = [namespace, name].map(|text| toml::Value::from(text.as_str()));
    Finding::new(code, vec![daemonset.to_string()], cause, vec![command])
        .or_configure(Some(format!("[tolerate.{step}]\nnamespace = {namespace}\ndaemonset = {name}")))
}
