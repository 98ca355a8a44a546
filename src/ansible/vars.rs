//! The variables that we use. Others are dropped as they are read, so they cannot be printed.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;

const CARRIED: [&str; 14] = [
    "node_labels",
    "node_taints",
    "kube_override_hostname",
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

const PRIORITY: &str = "ansible_group_priority";

pub fn registers_node(settings: &Value) -> bool {
    let text = settings.to_string().to_lowercase();
    ["node-labels", "taints", "register-schedulable"].iter().any(|word| text.contains(word))
}

/// `ansible-inventory --list` wraps text that must not be templated.
pub fn unmarked(value: &Value) -> &Value {
    value.get(crate::input::yaml::UNSAFE).unwrap_or(value)
}

#[derive(Default, Clone, Serialize)]
pub struct Vars(BTreeMap<String, Rc<Value>>);

impl Vars {
    pub fn set(&mut self, name: &str, value: &Value) {
        if KUBELET_SETTINGS.contains(&name) {
            self.0.insert(name.to_owned(), Rc::new(registers_node(value).into()));
        } else if CARRIED.contains(&name) || POD_SELECTORS.contains(&name) || name == PRIORITY {
            self.0.insert(name.to_owned(), Rc::new(value.clone()));
        }
    }

    /// The entries of a map. Anything else holds none.
    pub fn of(map: &Value) -> Self {
        let mut vars = Self::default();
        map.as_object().into_iter().flatten().for_each(|(name, value)| vars.set(name, value));
        vars
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).map(|value| &**value)
    }

    /// A later value replaces an earlier one whole, even a map.
    pub fn overlay(&mut self, later: &Self) {
        self.0.extend(later.0.clone());
    }

    /// A group's rank among those of the same depth.
    pub fn priority(&self) -> i64 {
        self.get(PRIORITY)
            .and_then(|value| value.as_i64().or_else(|| value.as_str()?.parse().ok()))
            .unwrap_or(1)
    }

    pub fn without_priority(mut self) -> Self {
        self.0.remove(PRIORITY);
        self
    }
}
