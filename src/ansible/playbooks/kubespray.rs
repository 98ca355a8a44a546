//! Kubespray. It names each Node after its inventory name.

use serde_json::Value;

use super::machine::Machine;
use crate::ansible::inventory::Host;
use crate::ansible::reader::Reader;
use crate::ansible::vars::{GPU_NODES, unmarked};
use crate::input::yaml::VAULT;
use crate::scheduling::taint::{Effect, Taint};

pub const NAME: &str = "Kubespray";
pub const CONTROL_PLANE: &str = "kube_control_plane";
pub const CLUSTER: &str = "k8s_cluster";
const NODE: &str = "kube_node";
const REFLECTOR: &str = "calico_rr";
const GPU: &str = "nvidia.com/gpu";

/// Kubespray puts the hosts of the first group into the second as it starts, so that the second's
/// `group_vars` apply though the inventory never names it.
pub const IMPLIED_GROUPS: [(&str, &str); 8] = [
    ("kube-master", CONTROL_PLANE),
    ("kube_master", CONTROL_PLANE),
    ("kube-node", NODE),
    ("calico-rr", REFLECTOR),
    ("k8s-cluster", CLUSTER),
    (CONTROL_PLANE, CLUSTER),
    (NODE, CLUSTER),
    (REFLECTOR, CLUSTER),
];

pub fn covers(host: &Host) -> bool {
    host.is_in(&[CONTROL_PLANE, NODE, REFLECTOR])
}

pub fn machine(reader: &mut Reader<'_>) -> Option<Machine> {
    let name = reader.node_name(&["kube_override_hostname"])?;
    let [is_control_plane, is_node, is_reflector] =
        [CONTROL_PLANE, NODE, REFLECTOR].map(|group| reader.host.is_in(&[group]));
    let mut labels = reader.labels("node_labels");
    let mut taints = node_taints(reader);
    if !labels.is_empty() && reader.host.vars.get("node_labels").is_some_and(|labels| !is_map(labels)) {
        reader.note("node_labels is no map, which today's Kubespray needs; it is carried over all the same");
    }
    if has_gpu(reader) {
        // The inventory's own are applied later, and win.
        if !labels.contains_key(GPU) {
            reader.add_labels(GPU_NODES, &format!("{GPU}=true").into(), &mut labels);
        }
        let taint = Taint::new(GPU, "", Effect::NoSchedule);
        taints.extend((!taints.iter().any(|own| own.slot() == taint.slot())).then_some(taint));
    }
    if is_reflector {
        reader.skip::<()>("the label i-am-a-route-reflector", "is set with calicoctl");
        if !is_node && !is_control_plane {
            taints.push(Taint::new("node-role.kubernetes.io/calico-rr", "", Effect::NoSchedule));
        }
    }
    if reader.has_any(&["calico_group_id"]) {
        reader.skip::<()>("the label calico-group-id", "is set with calicoctl");
    }
    if reader.host.vars.get("kube_network_plugin").is_some_and(|plugin| unmarked(plugin) == "kube-ovn") {
        reader.notes.add("kube-ovn's label kube-ovn/role=master, on its central hosts, is not carried over");
    }
    let untainted = is_control_plane && is_node;
    Some(Machine { name, is_control_plane, untainted, schedulable: is_node, labels, taints })
}

fn is_map(value: &Value) -> bool {
    unmarked(value).is_object()
}

fn node_taints(reader: &mut Reader<'_>) -> Vec<Taint> {
    const NAME: &str = "node_taints";
    let is_hidden =
        |value: &Value| value.get(VAULT).is_some() || value.as_str().is_some_and(|text| text.contains("{{"));
    match reader.host.vars.get(NAME).map(unmarked) {
        Some(value) if value.is_array() || value.is_null() || value == "" || is_hidden(value) => {
            reader.taints(NAME)
        }
        Some(_) => reader.skip(NAME, "is no list, so Kubespray ignores it").unwrap_or_default(),
        None => Vec::new(),
    }
}

fn has_gpu(reader: &mut Reader<'_>) -> bool {
    let is_listed = match reader.host.vars.get(GPU_NODES) {
        None | Some(Value::Null | Value::Bool(false)) => return false,
        Some(listed) => listed == true,
    };
    let is_enabled = reader.flag(&["nvidia_accelerator_enabled"]) == Some(true);
    if is_enabled && !is_listed {
        reader.notes.add(format!(
            "{GPU_NODES} is no plain list of names, so the label and the taint {GPU} are not carried over"
        ));
    }
    is_enabled && is_listed
}
