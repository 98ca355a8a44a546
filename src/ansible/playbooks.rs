//! What each known playbook would do to each host.

use serde_json::Value;

use super::inventory::Host;
use super::python;
use crate::scheduling::label::{LabelKey, LabelValue, Labels};
use crate::scheduling::node::NodeName;
use crate::scheduling::taint::Taint;

/// Variables with kubelet flags, which can set labels and taints in ways that we do not follow.
const KUBELET_FLAGS: [&str; 3] =
    ["kubelet_custom_flags", "kubernetes_kubelet_extra_args", "openshift_node_kubelet_args"];

/// Every variable that we read.
pub const VARIABLES: [&str; 17] = [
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
    KUBELET_FLAGS[0],
    KUBELET_FLAGS[1],
    KUBELET_FLAGS[2],
];

pub struct Machine {
    pub name: NodeName,
    pub control_plane: bool,
    /// For a control-plane host: the playbook would untaint it.
    pub schedulable: bool,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

pub struct Cluster {
    pub playbook: &'static str,
    pub machines: Vec<Machine>,
    /// The labels that mark an infra node, unless the usual role label does.
    pub infra_selector: Option<Labels>,
}

/// `None` if no known playbook would touch any host.
pub fn interpret(hosts: &[Host], notes: &mut Vec<String>) -> Option<Cluster> {
    type Playbook = (&'static str, fn(&Host) -> bool, fn(&mut Reader<'_>) -> Option<Machine>);
    let playbooks: [Playbook; 3] = [
        ("Kubespray", |host| is_in(host, &KUBE_CONTROL_PLANE) || is_in(host, &KUBE_NODE), kubespray),
        (
            "geerlingguy.kubernetes",
            |host| ALLOW_PODS.iter().chain(&["kubernetes_role"]).any(|name| host.vars.get(name).is_some()),
            geerlingguy,
        ),
        (OPENSHIFT, |host| is_in(host, &["nodes"]), openshift),
    ];
    let (playbook, covers, read) = playbooks.into_iter().find(|(_, covers, _)| hosts.iter().any(covers))?;
    let mut machines = Vec::new();
    for host in hosts.iter().filter(|host| covers(host)) {
        let mut reader = Reader { host, notes };
        for name in KUBELET_FLAGS {
            let flags = host.vars.get(name).map(Value::to_string).unwrap_or_default();
            if flags.contains("node-labels")
                || flags.contains("with-taints")
                || flags.contains("register-schedulable")
            {
                reader.skip::<()>(name, "sets labels or taints through kubelet flags");
            }
        }
        machines.extend(read(&mut reader));
    }
    let infra_selector =
        hosts.iter().find(|host| covers(host)).filter(|_| playbook == OPENSHIFT).and_then(|host| {
            let name = "openshift_hosted_infra_selector";
            match host.vars.get(name) {
                // One that cannot be read selects nothing, rather than the default.
                Some(_) => Some(Reader { host, notes }.labels(name)),
                None => "region=infra"
                    .parse()
                    .ok()
                    .filter(|region: &Labels| machines.iter().any(|machine| region.are_on(&machine.labels))),
            }
        });
    Some(Cluster { playbook, machines, infra_selector })
}

const OPENSHIFT: &str = "openshift-ansible";
const KUBE_CONTROL_PLANE: [&str; 3] = ["kube_control_plane", "kube-master", "kube_master"];
const KUBE_NODE: [&str; 2] = ["kube_node", "kube-node"];
const ALLOW_PODS: [&str; 2] = ["kubernetes_allow_pods_on_control_plane", "kubernetes_allow_pods_on_master"];

fn is_in(host: &Host, groups: &[&str]) -> bool {
    groups.iter().any(|&group| host.groups.contains(group))
}

fn kubespray(reader: &mut Reader<'_>) -> Option<Machine> {
    Some(Machine {
        name: reader.node_name(&["kube_override_hostname"])?,
        control_plane: is_in(reader.host, &KUBE_CONTROL_PLANE),
        schedulable: is_in(reader.host, &KUBE_NODE),
        labels: reader.labels("node_labels"),
        taints: reader.taints("node_taints"),
    })
}

/// The role's own defaults are a control plane that allows pods.
fn geerlingguy(reader: &mut Reader<'_>) -> Option<Machine> {
    let role = if reader.host.vars.get("kubernetes_role").is_some() {
        reader.text("kubernetes_role")?
    } else {
        "control_plane".into()
    };
    let control_plane = role == "control_plane" || role == "master";
    let schedulable = !control_plane || reader.flag(&ALLOW_PODS).unwrap_or(true);
    Some(Machine {
        name: reader.node_name(&[])?,
        control_plane,
        schedulable,
        labels: Labels::default(),
        taints: Vec::new(),
    })
}

fn openshift(reader: &mut Reader<'_>) -> Option<Machine> {
    let name = reader.node_name(&["openshift_kubelet_name_override", "openshift_hostname"])?;
    let control_plane = is_in(reader.host, &["masters"]);
    // Node groups came with 3.10, and masters have been schedulable by default since 3.9.
    let grouped = reader.host.vars.get("openshift_node_group_name").is_some();
    let schedulable = reader.flag(&["openshift_schedulable", "openshift_scheduleable"]);
    match schedulable {
        Some(false) => reader.note("is not marked schedulable, so it is neither untainted nor made an infra node; nodestrap does not cordon it"),
        None if control_plane && !grouped => reader.note("is a master without openshift_schedulable, whose default depends on the release; it is not untainted"),
        _ => {}
    }
    let mut labels = reader.labels("openshift_node_labels");
    if grouped {
        let from_group = reader.node_group().unwrap_or_default();
        reader.add_labels("openshift_node_groups", &from_group, &mut labels);
    }
    Some(Machine {
        name,
        control_plane,
        schedulable: schedulable.unwrap_or(!control_plane || grouped),
        labels,
        taints: Vec::new(),
    })
}

/// `ansible-inventory --list` wraps text that must not be templated.
pub fn unmarked(value: &Value) -> &Value {
    value.get("__ansible_unsafe").unwrap_or(value)
}

/// A scalar as a template would print it.
fn plain(value: &Value) -> Result<String, &'static str> {
    match unmarked(value) {
        Value::String(text) if text.contains("{{") || text.contains("{%") => Err("is a Jinja template"),
        Value::String(text) => Ok(text.clone()),
        Value::Bool(flag) => Ok(if *flag { "True" } else { "False" }.into()),
        Value::Number(number) => Ok(number.to_string()),
        vault if vault.get("__ansible_vault").is_some() => Err("is encrypted"),
        _ => Err("is not a plain value"),
    }
}

/// Reads one host's variables, and notes each that cannot be carried over.
struct Reader<'a> {
    host: &'a Host,
    notes: &'a mut Vec<String>,
}

impl Reader<'_> {
    fn note(&mut self, text: &str) {
        self.notes.push(format!("{} {text}", self.host.name));
    }

    fn skip<T>(&mut self, what: &str, why: &str) -> Option<T> {
        self.notes.push(format!("{}: {what} {why}, and is not carried over", self.host.name));
        None
    }

    fn text(&mut self, name: &str) -> Option<String> {
        plain(self.host.vars.get(name)?).map_or_else(|why| self.skip(name, why), Some)
    }

    /// Like Ansible's `bool` filter. A value that cannot be read grants nothing.
    fn flag(&mut self, names: &[&str]) -> Option<bool> {
        let name = names.iter().find(|name| self.host.vars.get(name).is_some())?;
        let flag = self.text(name).and_then(|text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => self.skip(name, "is neither true nor false"),
        });
        Some(flag.unwrap_or(false))
    }

    fn node_name(&mut self, overrides: &[&str]) -> Option<NodeName> {
        let given = overrides
            .iter()
            .find(|name| self.host.vars.get(name).is_some_and(|value| !value.is_null() && value != ""));
        let name = given
            .map_or(Some(self.host.name.clone()), |name| self.text(name))
            .and_then(|name| name.to_lowercase().parse().ok());
        name.or_else(|| self.skip("the host", "has no usable node name"))
    }

    /// A map or list, which may have been written as a string.
    fn collection(&self, name: &str) -> Value {
        match self.host.vars.get(name).map(unmarked) {
            Some(Value::String(text)) => serde_json::from_str(text).unwrap_or_else(|_| python::literal(text)),
            other => other.cloned().unwrap_or_default(),
        }
    }

    /// The items of a list, or of a text with commas.
    fn items(&mut self, name: &str, value: &Value) -> Vec<String> {
        let values = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .filter(|value| !value.is_null());
        let texts: Vec<_> =
            values.filter_map(|value| plain(value).map_or_else(|why| self.skip(name, why), Some)).collect();
        texts
            .iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    fn labels(&mut self, name: &str) -> Labels {
        let (value, mut labels) = (self.collection(name), Labels::default());
        self.add_labels(name, &value, &mut labels);
        labels
    }

    fn add_labels(&mut self, name: &str, value: &Value, labels: &mut Labels) {
        let pairs: Vec<_> = match value.as_object().filter(|map| !map.contains_key("__ansible_vault")) {
            Some(map) => map.iter().map(|(key, value)| (key.clone(), plain(value))).collect(),
            None => {
                let pair = |item: String| {
                    item.split_once('=').map_or((item.clone(), Err("has no '='")), |(key, value)| {
                        (key.into(), Ok(value.into()))
                    })
                };
                self.items(name, value).into_iter().map(pair).collect()
            }
        };
        for (key, value) in pairs {
            let added = value.map_err(str::to_owned).and_then(|value| {
                let pair = key.parse::<LabelKey>().and_then(|key| Ok((key, value.parse::<LabelValue>()?)));
                pair.and_then(|(key, value)| labels.insert(&key, &value))
                    .map_err(|cause| format!("is not valid ({cause})"))
            });
            added.map_or_else(|why| self.skip(&format!("{key} in {name}"), &why), Some);
        }
    }

    fn taints(&mut self, name: &str) -> Vec<Taint> {
        let items = self.items(name, &self.collection(name));
        items
            .iter()
            .filter_map(|item| {
                item.parse().map_or_else(|cause| self.skip(name, &format!("is not valid ({cause})")), Some)
            })
            .collect()
    }

    /// The labels of the host's node group: the inventory's own, else the installer's.
    fn node_group(&mut self) -> Option<Value> {
        let name = self.text("openshift_node_group_name")?;
        let labels = match self.collection("openshift_node_groups") {
            Value::Null => {
                let roles: &[&str] = match name.strip_suffix("-crio").unwrap_or(&name) {
                    "node-config-master" => &["master"],
                    "node-config-infra" => &["infra"],
                    "node-config-compute" => &["compute"],
                    "node-config-master-infra" => &["master", "infra"],
                    "node-config-all-in-one" => &["master", "infra", "compute"],
                    _ => &[],
                };
                (!roles.is_empty()).then(|| {
                    roles.iter().map(|role| format!("node-role.kubernetes.io/{role}=true")).collect()
                })
            }
            Value::Array(groups) => {
                let group = groups
                    .into_iter()
                    .find(|group| group.get("name").map(unmarked).is_some_and(|found| *found == name));
                group.map(|group| group.get("labels").cloned().unwrap_or_default())
            }
            _ => return self.skip("openshift_node_groups", "is not a plain list"),
        };
        labels.or_else(|| self.skip("openshift_node_group_name", "names no known node group"))
    }
}
