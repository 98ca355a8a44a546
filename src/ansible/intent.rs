//! From what the playbook would do to what nodestrap should: no more than the inventory asked for.

use std::collections::{BTreeMap, BTreeSet};

use super::notes::Notes;
use super::playbooks::{Cluster, Machine};
use crate::input::text;
use crate::scheduling::infra::ROLE as INFRA_ROLE;
use crate::scheduling::label::{LabelMap, ROLE_KEYS};
use crate::scheduling::taint::Taint;

pub struct Intent {
    pub playbook: &'static str,
    pub untaint: Vec<String>,
    /// Whatever their names are.
    pub untaints_all: bool,
    pub infra: Option<Infra>,
    pub rules: Vec<Rule>,
}

pub struct Infra {
    pub labels: LabelMap,
    pub names: Vec<String>,
    /// The inventory's own taints on these nodes, which would otherwise keep the labels off them.
    pub tolerate: BTreeSet<String>,
}

/// Nodes that get the same labels and taints.
pub struct Rule {
    pub names: Vec<String>,
    pub labels: LabelMap,
    pub taints: Vec<String>,
}

pub fn decide(cluster: Cluster, notes: &mut Notes) -> Intent {
    let Cluster { playbook, machines, untaints_all, infra_selector } = cluster;
    let role = machines.iter().find_map(|machine| machine.labels.get(INFRA_ROLE));
    let role = role.map(|value| LabelMap::from_iter([(INFRA_ROLE.into(), value.clone())]));
    let marker: LabelMap = infra_selector.map(|labels| (*labels).clone()).or(role).unwrap_or_default();
    let is_marked = |machine: &Machine| {
        !marker.is_empty() && marker.iter().all(|(key, value)| machine.labels.get(key) == Some(value))
    };
    let chosen = infra_nodes(&machines, is_marked, notes);
    let infra_names: BTreeSet<_> = chosen.iter().map(|machine| &machine.name).collect();

    let mut rules = Vec::<Rule>::new();
    let mut positions = BTreeMap::new();
    for machine in &machines {
        let name = machine.name.to_string();
        let mut labels = (*machine.labels).clone();
        let is_infra = infra_names.contains(&machine.name);
        labels.retain(|key, value| {
            let replaced = is_infra && marker.get(key).is_some_and(|infra| infra != value);
            if replaced || ROLE_KEYS.contains(&key.as_str()) {
                let why = if replaced { "the infra label takes its place" } else { "kubeadm sets the role" };
                notes.about(&name, format!("the label {key}={value} is not carried over, because {why}"));
                return false;
            }
            !((is_marked(machine) || is_infra) && marker.contains_key(key))
        });
        let taints: Vec<_> = machine.taints.iter().map(Taint::to_string).collect();
        if labels.is_empty() && taints.is_empty() {
            continue;
        }
        let at = *positions.entry((labels.clone(), taints.clone())).or_insert(rules.len());
        match rules.get_mut(at) {
            Some(rule) => rule.names.push(name),
            None => rules.push(Rule { names: vec![name], labels, taints }),
        }
    }
    let keeps_taint = |machine: &Machine| machine.taints.iter().any(Taint::marks_control_plane);
    let untaint = machines.iter().filter(|machine| machine.untainted && !keeps_taint(machine));
    let taints = chosen.iter().flat_map(|machine| &machine.taints);
    let infra = (!chosen.is_empty()).then(|| Infra {
        labels: marker.clone(),
        names: chosen.iter().map(|machine| machine.name.to_string()).collect(),
        tolerate: taints.filter(|taint| taint.repels()).map(Taint::to_string).collect(),
    });
    let untaint = untaint.map(|machine| machine.name.to_string()).collect();
    Intent { playbook, untaint, untaints_all, infra, rules }
}

fn infra_nodes<'a>(
    machines: &'a [Machine],
    is_marked: impl Fn(&Machine) -> bool,
    notes: &mut Notes,
) -> Vec<&'a Machine> {
    let names = |machines: &[&Machine]| text::some_of(machines.iter().map(|machine| &machine.name), ", ");
    let (usable, stranded): (Vec<_>, Vec<_>) =
        machines.iter().filter(|machine| is_marked(machine)).partition(|machine| machine.schedulable);
    if stranded.is_empty() {
        return usable;
    }
    let reason = "infra pods would stay Pending on nodes that are not schedulable";
    notes.add(format!("the infra labels are left off {}: {reason}", names(&stranded)));
    if !usable.is_empty() {
        return usable;
    }
    let takes_pods = |machine: &&Machine| machine.schedulable && !machine.taints.iter().any(Taint::repels);
    let first: Vec<_> = machines.iter().filter(takes_pods).take(2).collect();
    notes.add(match first.as_slice() {
        [] => "that leaves no infra host, and no other host is schedulable, so infra is disabled".into(),
        first => format!(
            "that leaves no infra host, so the first schedulable ones take their place: {}",
            names(first)
        ),
    });
    first
}
