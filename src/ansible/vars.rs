//! The variables that we use. Others are dropped as they are read, so they cannot be printed.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;

const CARRIED: [&str; 22] = [
    "node_labels",
    "node_taints",
    "kube_override_hostname",
    "kube_network_plugin",
    "calico_group_id",
    "nvidia_accelerator_enabled",
    GPU_NODES,
    "openshift_release",
    "openshift_image_tag",
    "openshift_pkg_version",
    "openshift_crio_docker_gc_node_selector",
    "openshift_node_labels",
    "openshift_schedulable",
    "openshift_scheduleable",
    "openshift_node_group_name",
    "openshift_node_groups",
    "openshift_hosted_infra_selector",
    "openshift_hostname",
    "openshift_kubelet_name_override",
    "kubernetes_role",
    "kubernetes_allow_pods_on_control_plane",
    "kubernetes_allow_pods_on_master",
];

/// These can set labels and taints in ways that we do not follow. They can also hold tokens, so all
/// that is kept of one is whether it [`registers_node`].
pub const KUBELET_SETTINGS: [&str; 8] = [
    "kubelet_custom_flags",
    "kubelet_node_custom_flags",
    "kubelet_config_extra_args",
    "kubelet_node_config_extra_args",
    "kubernetes_kubelet_extra_args",
    "kubernetes_config_init_configuration",
    "kubernetes_config_kubelet_configuration",
    "openshift_node_kubelet_args",
];

/// These send single infra workloads to nodes of their own.
pub const POD_SELECTORS: [&str; 4] = [
    "openshift_router_selector",
    "openshift_registry_selector",
    "openshift_hosted_router_selector",
    "openshift_hosted_registry_selector",
];

/// A list of hosts. All that a host keeps of it is whether it is in it.
pub const GPU_NODES: &str = "nvidia_gpu_nodes";

const PRIORITY: &str = "ansible_group_priority";

pub fn registers_node(settings: &Value) -> bool {
    let text = settings.to_string().to_lowercase();
    ["node-labels", "taints", "register-schedulable"].iter().any(|word| text.contains(word))
}

/// `ansible-inventory --list` wraps text that must not be templated.
pub fn unmarked(value: &Value) -> &Value {
    value.get(crate::input::yaml::UNSAFE).unwrap_or(value)
}

/// The hosts of a group share it.
#[derive(Serialize)]
#[serde(transparent)]
struct Variable {
    value: Value,
    #[serde(skip)]
    bytes: usize,
    /// The names in it, if it is [`GPU_NODES`] and a list of plain names.
    #[serde(skip)]
    members: Option<HashSet<String>>,
}

#[derive(Default, Clone, Serialize)]
pub struct Vars(BTreeMap<String, Rc<Variable>>);

impl Vars {
    pub fn set(&mut self, name: &str, value: &Value) {
        if KUBELET_SETTINGS.contains(&name) {
            self.keep(name, registers_node(value).into());
        } else if CARRIED.contains(&name) || POD_SELECTORS.contains(&name) || name == PRIORITY {
            self.keep(name, value.clone());
        }
    }

    fn keep(&mut self, name: &str, value: Value) {
        let plain =
            |item: &Value| unmarked(item).as_str().filter(|host| !host.contains("{{")).map(str::to_owned);
        let hosts = value.as_array().filter(|_| name == GPU_NODES);
        let members = hosts.and_then(|items| items.iter().map(plain).collect());
        self.0.insert(name.into(), Variable { bytes: value.to_string().len(), value, members }.into());
    }

    /// What it takes to read them.
    pub fn bytes(&self) -> usize {
        self.0.values().map(|variable| variable.bytes).sum()
    }

    /// The entries of a map. Anything else holds none.
    pub fn of(map: &Value) -> Self {
        let mut vars = Self::default();
        map.as_object().into_iter().flatten().for_each(|(name, value)| vars.set(name, value));
        vars
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).map(|variable| &variable.value)
    }

    /// A later value replaces an earlier one whole, even a map.
    pub fn overlay(&mut self, later: &Self) {
        self.0.extend(later.0.clone());
    }

    /// A group's rank among those of the same depth.
    pub fn priority(&self) -> i64 {
        let Some(value) = self.get(PRIORITY) else { return 1 };
        value.as_i64().or_else(|| value.as_str()?.parse().ok()).unwrap_or(1)
    }

    /// As they count for one host.
    pub fn for_host(mut self, host: &str) -> Self {
        let members = self.0.get(GPU_NODES).and_then(|variable| variable.members.as_ref());
        if let Some(is_listed) = members.map(|members| members.contains(host)) {
            self.keep(GPU_NODES, is_listed.into());
        }
        self.0.remove(PRIORITY);
        self
    }
}
