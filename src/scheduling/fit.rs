//! Whether a pod fits a node, by the scheduler's rules for cordons, taints, node selectors and
//! required node affinity.

use std::fmt;

use super::label::LabelValue;
use super::node::Node;
use super::selector::{Operator, Requirement};
use super::taint::{Effect, Taint};
use super::toleration::Toleration;

const CORDON: &str = "node.kubernetes.io/unschedulable";

/// What a pod asks of a node.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demands {
    pub selector: Vec<Requirement>,
    /// If given, one of the terms must hold.
    pub affinity: Option<Vec<Term>>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(default)]
pub struct Term {
    #[serde(rename = "matchExpressions")]
    labels: Vec<Requirement>,
    /// The only field that can be matched is the node's name.
    #[serde(rename = "matchFields")]
    names: Vec<Requirement>,
}

impl Term {
    /// The scheduler skips a term that is empty or that it cannot parse.
    fn is_usable(&self) -> bool {
        let mut values = self.labels.iter().flat_map(|requirement| &requirement.values);
        !(self.labels.is_empty() && self.names.is_empty())
            && values.all(|value| value.parse::<LabelValue>().is_ok())
    }

    fn misfits<'a>(&'a self, node: &Node) -> impl Iterator<Item = Misfit<'a>> {
        let names = self.names.iter().filter(|requirement| !requirement.admits(Some(&node.name)));
        unmet(&self.labels, node).chain(names.map(Misfit::Name))
    }
}

fn unmet<'a>(requirements: &'a [Requirement], node: &Node) -> impl Iterator<Item = Misfit<'a>> {
    requirements.iter().filter(|requirement| !requirement.matches(&node.labels)).map(Misfit::Label)
}

/// One reason why a node rejects a pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit<'a> {
    Cordon,
    Taint(&'a Taint),
    Label(&'a Requirement),
    Name(&'a Requirement),
    NoTerm,
}

impl<'a> Misfit<'a> {
    pub fn taint(self) -> Option<&'a Taint> {
        if let Self::Taint(taint) = self { Some(taint) } else { None }
    }

    /// How much it takes to clear it. A node that a pod selects is probably the one that was
    /// meant, so a taint is cheaper than a label; a cordon is someone's decision.
    pub fn cost(self, node: &Node) -> usize {
        match self {
            Self::Taint(taint) if taint.follows_node_state() => 6,
            Self::Taint(_) => 2,
            Self::Label(requirement) if !requirement.is_about_machine() => {
                if node.labels.contains_key(&requirement.key) { 5 } else { 3 }
            }
            Self::Cordon => 4,
            Self::Label(_) | Self::Name(_) | Self::NoTerm => 100,
        }
    }
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordon => f.write_str("cordoned"),
            Self::Taint(taint) => write!(f, "untolerated taint {}", taint.with_prospect()),
            Self::Label(requirement) | Self::Name(requirement) => write!(f, "no match for {requirement}"),
            Self::NoTerm => f.write_str("a node affinity that no node can match"),
        }
    }
}

impl Demands {
    /// What keeps the pod off the node, apart from taints. Of several terms, the nearest counts.
    pub fn mismatches<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = Misfit<'a>> {
        let cost = |term: &&Term| term.misfits(node).map(|misfit| misfit.cost(node)).sum::<usize>();
        let nearest = self.affinity.iter().flatten().filter(|term| term.is_usable()).min_by_key(cost);
        let hopeless = (self.affinity.is_some() && nearest.is_none()).then_some(Misfit::NoTerm);
        unmet(&self.selector, node)
            .chain(nearest.into_iter().flat_map(|term| term.misfits(node)))
            .chain(hopeless)
    }

    /// Everything that keeps the pod off the node.
    pub fn misfits<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = Misfit<'a>> {
        let repels = |taint: &Taint| {
            taint.repels() && !self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
        };
        let cordoned = node.cordoned && repels(&Taint::new(CORDON, "", Effect::NoSchedule));
        // A controller restates the cordon as a taint.
        let taints =
            node.taints.iter().filter(move |taint| repels(taint) && !(cordoned && taint.key == CORDON));
        let cordon = cordoned.then_some(Misfit::Cordon);
        cordon.into_iter().chain(taints.map(Misfit::Taint)).chain(self.mismatches(node))
    }

    /// The one node that the pod is for, as a DaemonSet's pod is.
    pub fn pinned_to(&self) -> Option<&str> {
        let [term] = self.affinity.as_deref()? else { return None };
        let pin = term.names.iter().find(|name| name.operator == Operator::In && name.values.len() == 1)?;
        pin.values.first().map(String::as_str)
    }
}
