//! Which known playbook an inventory is for, and what that would do to each host.

mod geerlingguy;
mod kubespray;
mod machine;
mod openshift;

use super::inventory::Host;
use super::notes::Notes;
use super::reader::Reader;
use super::vars::{KUBELET_SETTINGS, POD_SELECTORS};
use crate::input::text;
use crate::scheduling::label::Labels;
pub use kubespray::IMPLIED_GROUPS;
pub use machine::Machine;

/// Variables with labels or taints, and the playbook that reads each.
const MARKINGS: [(&str, &str); 3] = [
    ("node_labels", kubespray::NAME),
    ("node_taints", kubespray::NAME),
    ("openshift_node_labels", openshift::NAME),
];

pub struct Cluster {
    pub playbook: &'static str,
    pub machines: Vec<Machine>,
    /// The playbook untaints each control-plane node, whatever its name.
    pub untaints_all: bool,
    /// The labels that mark an infra node, unless the usual role label does.
    pub infra_selector: Option<Labels>,
}

/// `None` if no known playbook would touch any host.
pub fn interpret(hosts: &[Host], notes: &mut Notes) -> Option<Cluster> {
    type Playbook<'a> =
        (&'static str, &'a dyn Fn(&Host) -> bool, &'a dyn Fn(&mut Reader<'_>) -> Option<Machine>);
    let is_led = hosts.iter().any(geerlingguy::leads);
    let is_sprayed = hosts.iter().any(|host| host.is_in(&[kubespray::CONTROL_PLANE]));
    // An inventory may mark only the workers, and leave the control plane to the role's defaults.
    let by_default = hosts.iter().any(geerlingguy::has_role) && !is_led && !is_sprayed;
    let gets_role = |host: &Host| by_default || (is_led && geerlingguy::has_role(host));
    let is_alone =
        hosts.iter().filter(|host| openshift::covers(host) || host.is_in(&["masters"])).count() == 1;
    // Variables that name a control plane say more than the names of groups, which people borrow.
    let playbooks: [Playbook<'_>; 3] = [
        (geerlingguy::NAME, &gets_role, &geerlingguy::machine),
        (kubespray::NAME, &kubespray::covers, &kubespray::machine),
        (openshift::NAME, &openshift::covers, &|reader| openshift::machine(reader, is_alone)),
    ];
    let (playbook, covers, read) = playbooks.into_iter().find(|(_, covers, _)| hosts.iter().any(covers))?;
    let (covered, others): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| covers(host));
    let mut machines = Vec::new();
    for host in &covered {
        let mut reader = Reader { host, notes };
        note_foreign_settings(&mut reader, playbook);
        machines.extend(read(&mut reader));
    }
    if playbook == geerlingguy::NAME && !others.is_empty() {
        let names = text::some_of(others.iter().map(|host| &host.name), ", ");
        notes.add(format!("these hosts have no {}, and are left out: {names}", geerlingguy::ROLE));
    }
    let idle = others.iter().filter(|host| playbook == kubespray::NAME && host.is_in(&[kubespray::CLUSTER]));
    for host in idle {
        notes.about(&host.name, "left out, as it is in neither kube_control_plane nor kube_node");
    }
    for name in POD_SELECTORS.iter().filter(|name| hosts.iter().any(|host| host.vars.get(name).is_some())) {
        notes.add(format!("{name} is not carried over; see that infra.labels matches it"));
    }
    // A host that is left out, or could not be read, may be a control plane that keeps its taint.
    let untaints_all = playbook == geerlingguy::NAME
        && machines.len() == hosts.len()
        && machines.iter().all(|machine| machine.untainted == machine.is_control_plane);
    let first = covered.first().filter(|_| playbook == openshift::NAME);
    let infra_selector = first.and_then(|host| openshift::infra_selector(Reader { host, notes }, &machines));
    Some(Cluster { playbook, machines, untaints_all, infra_selector })
}

fn note_foreign_settings(reader: &mut Reader<'_>, playbook: &str) {
    let vars = &reader.host.vars;
    for name in KUBELET_SETTINGS.iter().filter(|name| vars.get(name).is_some_and(|found| found == true)) {
        reader.skip::<()>(name, "sets labels or taints through the kubelet's or kubeadm's settings");
    }
    for (name, _) in MARKINGS.iter().filter(|(name, owner)| *owner != playbook && vars.get(name).is_some()) {
        reader.skip::<()>(name, &format!("means nothing to {playbook}"));
    }
}
