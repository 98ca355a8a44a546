//! `nodes.NAME`: the nodes that a rule covers carry its labels and taints.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::node::NODE;
use crate::change::Change;
use crate::config::Settings;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step, StepSpec};
use crate::input::text;
use crate::scheduling::node::{Node, NodeName, lookalikes, short_name};
use crate::scheduling::owned::Owned;
use crate::scheduling::rules::{Clash, Rule, Rules, Target};

pub fn steps(settings: &Settings, rules: &Arc<Rules>) -> impl Iterator<Item = StepSpec> {
    settings.nodes.values().zip(&rules.rules).map(|(table, rule)| {
        let step = NodeRule { rule: rule.clone().into(), rules: rules.clone() };
        StepSpec::new(&rule.step, &[NODE], step).placed(&table.after, table.optional)
    })
}

/// The nodes that concern a rule. With a rule for each of many nodes, it matters that a change wakes only one.
pub struct ObservedNodes {
    pub agent: Rc<str>,
    pub nodes: Vec<Rc<Node>>,
    departed_agents: BTreeSet<String>,
}

impl ObservedNodes {
    /// `is_concerned` gets a node and our own name.
    pub async fn read(
        reader: &Reader,
        is_concerned: impl Fn(&Node, &str) -> bool + 'static,
    ) -> Result<Self, Reason> {
        let agent = reader.own_name()?;
        let nodes = reader.nodes_where(move |node| is_concerned(node, &agent)).await?;
        let departed_agents = nodes.iter().flat_map(|node| departed_agents(reader, &node.owned)).collect();
        Ok(Self { agent: reader.own_name()?, nodes, departed_agents })
    }

    pub fn enforce(&self, rules: &Rules, step: &str, node: &Rc<Node>) -> Option<Change> {
        let exists = |agent: &str| !self.departed_agents.contains(agent);
        Change::node(node, rules.enforce(step, node, &self.agent, &exists))
    }
}

/// The agents that have a claim here, and whose Node is gone.
pub fn departed_agents(reader: &Reader, owned: &Owned) -> impl Iterator<Item = String> {
    owned.claims.iter().filter(|claim| !reader.has_node(&claim.agent)).map(|claim| claim.agent.clone())
}

#[derive(Clone)]
struct NodeRule {
    rule: Arc<Rule>,
    rules: Arc<Rules>,
}

impl NodeRule {
    fn names(&self) -> Option<&BTreeSet<NodeName>> {
        if let Target::Names(names) = &self.rule.target { Some(names) } else { None }
    }
}

impl Step for NodeRule {
    type Observed = ObservedNodes;

    /// Reads the nodes that the rule covers, may be meant to cover, or has a claim on.
    async fn observe(&mut self, reader: &Reader) -> Result<ObservedNodes, Reason> {
        let rule = self.rule.clone();
        let alike =
            BTreeSet::from_iter(self.names().into_iter().flatten().map(|name| short_name(name).to_owned()));
        let is_concerned = move |node: &Node, agent: &str| {
            rule.covers(node, agent)
                || alike.contains(short_name(&node.name))
                || node.owned.get(&rule.step, agent).is_some()
        };
        ObservedNodes::read(reader, is_concerned).await
    }

    fn assess(&mut self, observed: ObservedNodes, _: &Context) -> Assessment {
        let Self { rule, rules } = &*self;
        let ObservedNodes { agent, nodes, .. } = &observed;
        let mut assessment = Assessment::default();
        let mut covered = Vec::new();
        let mut unschedulable = Vec::new();
        for node in nodes {
            if rule.covers(node, agent) {
                if let Some(clash) = rules.clash(rule, node, agent) {
                    assessment.fail(rules_clash(clash));
                    continue;
                }
                covered.push(node.name.as_str());
                unschedulable
                    .extend((rules.allowed_labels(rule, node, agent) != *rule.labels).then_some(&node.name));
            }
            assessment.changes.extend(observed.enforce(rules, &rule.step, node));
        }
        if !assessment.changes.is_empty() {
            return Assessment::changing(assessment.changes);
        }
        if assessment.is_unmet() {
            return assessment;
        }
        let absent =
            self.names().into_iter().flatten().filter(|&name| covered.binary_search(&&**name).is_err());
        let parts = [
            ("holds on", text::some_of(&covered, ", ")),
            ("not joined yet:", text::some_of(absent, ", ")),
            ("infra labels wait until schedulable:", text::some_of(unschedulable, ", ")),
        ];
        let parts = parts.iter().filter(|(_, names)| !names.is_empty());
        let parts = parts.map(|(what, names)| format!("{what} {names}"));
        let holds = text::non_empty(text::join(parts, "; ")).unwrap_or("no node matches yet".into());
        let meant = self.names().map(|names| lookalikes(names, nodes.iter().map(|node| node.name.as_str())));
        Assessment::holds(holds + &lookalike_note(meant.unwrap_or_default()))
    }
}

fn rules_clash(Clash { rule, other, node, what }: Clash) -> Reason {
    let cause = format!("{rule} and {other} both cover {node} and disagree about the {what}");
    ReasonKind::Blocked.reason("rules-clash", cause, "narrow one of the two").about_node(&node)
}

/// Each pair is a listed name that no node has, and a node with a name like it.
pub fn lookalike_note<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let note = |(listed, node)| format!("; no node is named {listed}: is {node} meant?");
    text::some_of(pairs.into_iter().map(note), "")
}
