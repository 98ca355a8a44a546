//! What each known playbook would do to each host.

use serde_json::Value;

use super::inventory::Host;
use super::reader::Reader;
use super::vars::{KUBELET_SETTINGS, POD_SELECTORS, registers_node, unmarked};
use crate::input::text;
use crate::scheduling::infra;
use crate::scheduling::label::Labels;
use crate::scheduling::node::NodeName;
use crate::scheduling::taint::Taint;

const GEERLINGGUY: &str = "geerlingguy.kubernetes";
const KUBESPRAY: &str = "Kubespray";
const OPENSHIFT: &str = "openshift-ansible";
/// Variables with labels or taints, and the playbook that reads each.
const MARKINGS: [(&str, &str); 3] =
    [("node_labels", KUBESPRAY), ("node_taints", KUBESPRAY), ("openshift_node_labels", OPENSHIFT)];
const KUBE_CONTROL_PLANE: &str = "kube_control_plane";
const KUBE_NODE: &str = "kube_node";
const ROLE: &str = "kubernetes_role";
const ALLOW_PODS: [&str; 2] = ["kubernetes_allow_pods_on_control_plane", "kubernetes_allow_pods_on_master"];
const SCHEDULABLE: [&str; 2] = ["openshift_schedulable", "openshift_scheduleable"];

/// Kubespray puts the hosts of the first group into the second as it starts, so that the second's
/// `group_vars` apply though the inventory never names it.
pub const IMPLIED_GROUPS: [(&str, &str); 6] = [
    ("kube-master", KUBE_CONTROL_PLANE),
    ("kube_master", KUBE_CONTROL_PLANE),
    ("kube-node", KUBE_NODE),
    ("k8s-cluster", "k8s_cluster"),
    (KUBE_CONTROL_PLANE, "k8s_cluster"),
    (KUBE_NODE, "k8s_cluster"),
];

pub struct Machine {
    pub name: NodeName,
    /// It is a control-plane host, and the playbook would untaint it.
    pub untainted: bool,
    /// The inventory does not say otherwise.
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
    type Playbook<'a> = (&'static str, &'a dyn Fn(&Host) -> bool, fn(&mut Reader<'_>) -> Option<Machine>);
    let has_role = |host: &Host| ALLOW_PODS.iter().chain(&[ROLE]).any(|name| host.vars.get(name).is_some());
    let leads =
        |host: &Host| has_role(host) && host.vars.get(ROLE).is_none_or(|role| unmarked(role) != "node");
    let (is_led, is_sprayed) =
        (hosts.iter().any(leads), hosts.iter().any(|host| is_in(host, &[KUBE_CONTROL_PLANE])));
    // An inventory may mark only the workers, and leave the control plane to the role's defaults.
    let by_default = hosts.iter().any(has_role) && !is_led && !is_sprayed;
    // Variables that name a control plane say more than the names of groups, which people borrow.
    let playbooks: [Playbook<'_>; 3] = [
        (GEERLINGGUY, &|host| by_default || (is_led && has_role(host)), geerlingguy),
        (KUBESPRAY, &|host| is_in(host, &[KUBE_CONTROL_PLANE, KUBE_NODE]), kubespray),
        (OPENSHIFT, &|host| is_in(host, &["nodes", "new_nodes"]), openshift),
    ];
    let (playbook, covers, read) = playbooks.into_iter().find(|(_, covers, _)| hosts.iter().any(covers))?;
    let mut machines = Vec::new();
    for host in hosts.iter().filter(|host| covers(host)) {
        let mut reader = Reader { host, notes };
        for name in
            KUBELET_SETTINGS.iter().filter(|name| host.vars.get(name).is_some_and(|found| found == true))
        {
            reader.skip::<()>(name, "sets labels or taints through the kubelet's or kubeadm's settings");
        }
        for (name, _) in
            MARKINGS.iter().filter(|(name, owner)| *owner != playbook && host.vars.get(name).is_some())
        {
            reader.skip::<()>(name, &format!("means nothing to {playbook}"));
        }
        machines.extend(read(&mut reader));
    }
    let others = text::some_of(hosts.iter().filter(|host| !covers(host)).map(|host| &host.name), ", ");
    if playbook == GEERLINGGUY && !others.is_empty() {
        notes.push(format!("these hosts have no {ROLE}, and are left out: {others}"));
    }
    for name in POD_SELECTORS.iter().filter(|name| hosts.iter().any(|host| host.vars.get(name).is_some())) {
        notes.push(format!("{name} is not carried over; see that infra.labels matches it"));
    }
    let first = hosts.iter().find(|host| covers(host)).filter(|_| playbook == OPENSHIFT);
    let infra_selector = first.and_then(|host| infra_selector(Reader { host, notes }, &machines));
    Some(Cluster { playbook, machines, infra_selector })
}

fn is_in(host: &Host, groups: &[&str]) -> bool {
    groups.iter().any(|&group| host.groups.contains(group))
}

fn kubespray(reader: &mut Reader<'_>) -> Option<Machine> {
    Some(Machine {
        name: reader.node_name(&["kube_override_hostname"])?,
        untainted: is_in(reader.host, &[KUBE_CONTROL_PLANE]) && is_in(reader.host, &[KUBE_NODE]),
        schedulable: is_in(reader.host, &[KUBE_NODE]),
        labels: reader.labels("node_labels"),
        taints: reader.taints("node_taints"),
    })
}

/// The role's own defaults are a control plane that allows pods.
fn geerlingguy(reader: &mut Reader<'_>) -> Option<Machine> {
    let role = if reader.has_any(&[ROLE]) { reader.text(ROLE)? } else { "control_plane".into() };
    let control_plane = role == "control_plane" || role == "master";
    let untainted = control_plane && (!reader.has_any(&ALLOW_PODS) || reader.flag(&ALLOW_PODS) == Some(true));
    if !reader.has_any(&[ROLE]) && !reader.has_any(&ALLOW_PODS) {
        reader.note(
            "has no kubernetes_role, and is taken for a control plane that allows pods, as the role takes it",
        );
    }
    if untainted && reader.host.name.parse::<std::net::IpAddr>().is_ok() {
        reader.note("is an address, and kubeadm names a node after its host name; put that in untaint.names");
    }
    let (name, schedulable) = (reader.node_name(&[])?, untainted || !control_plane);
    Some(Machine { name, untainted, schedulable, labels: Labels::default(), taints: Vec::new() })
}

fn openshift(reader: &mut Reader<'_>) -> Option<Machine> {
    let name = reader.node_name(&["openshift_kubelet_name_override", "openshift_hostname"])?;
    let control_plane = is_in(reader.host, &["masters", "new_masters"]);
    // Node groups came with 3.10, and masters have been schedulable by default since 3.9.
    let grouped = reader.host.vars.get("openshift_node_group_name").is_some();
    let (stated, flag) = (reader.has_any(&SCHEDULABLE), reader.flag(&SCHEDULABLE));
    match flag {
        Some(false) => reader.note("is not marked schedulable, so it is neither untainted nor made an infra node; nodestrap does not cordon it"),
        None if control_plane && !grouped && !stated => reader.note("is a master without openshift_schedulable, whose default depends on the release; it is not untainted"),
        _ => {}
    }
    let mut labels = reader.labels("openshift_node_labels");
    if grouped {
        let from_group = node_group(reader).unwrap_or_default();
        reader.add_labels("openshift_node_groups", &from_group, &mut labels);
    }
    Some(Machine {
        name,
        // A value that cannot be read neither grants the untaint nor moves the infra labels.
        untainted: control_plane && flag.unwrap_or(grouped && !stated),
        schedulable: flag.unwrap_or(!control_plane || grouped || stated),
        labels,
        taints: Vec::new(),
    })
}

fn infra_selector(mut reader: Reader<'_>, machines: &[Machine]) -> Option<Labels> {
    let name = "openshift_hosted_infra_selector";
    if reader.has_any(&[name]) {
        // One that cannot be read selects nothing, rather than the default.
        return Some(reader.labels(name));
    }
    // With node groups, the role label took the place of this default.
    let by_role = reader.has_any(&["openshift_node_group_name"])
        && machines.iter().any(|machine| machine.labels.contains_key(infra::ROLE));
    let region: Labels = "region=infra".parse().ok()?;
    (!by_role && machines.iter().any(|machine| region.are_on(&machine.labels))).then_some(region)
}

/// The labels of the host's node group: the inventory's own, else the installer's.
fn node_group(reader: &mut Reader<'_>) -> Option<Value> {
    let name = reader.text("openshift_node_group_name")?;
    let labels = match reader.collection("openshift_node_groups") {
        Value::Null => {
            let roles: &[&str] = match name.strip_suffix("-crio").unwrap_or(&name) {
                "node-config-master" => &["master"],
                "node-config-infra" => &["infra"],
                "node-config-compute" => &["compute"],
                "node-config-master-infra" => &["master", "infra"],
                "node-config-all-in-one" => &["master", "infra", "compute"],
                _ => &[],
            };
            (!roles.is_empty())
                .then(|| roles.iter().map(|role| format!("node-role.kubernetes.io/{role}=true")).collect())
        }
        Value::Array(groups) => {
            let group = groups
                .into_iter()
                .find(|group| group.get("name").map(unmarked).is_some_and(|found| *found == name));
            if group.as_ref().and_then(|group| group.get("edits")).is_some_and(registers_node) {
                reader.skip::<()>("openshift_node_groups", "sets labels or taints through edits");
            }
            group.map(|group| group.get("labels").cloned().unwrap_or_default())
        }
        _ => return reader.skip("openshift_node_groups", "is not a plain list"),
    };
    labels.or_else(|| reader.skip("openshift_node_group_name", "names no known node group"))
}
