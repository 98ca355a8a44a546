//! `nodes.NAME`: the nodes that a rule covers carry its labels and taints.

use std::rc::Rc;
use std::sync::Arc;

use crate::change::Change;
use crate::graph::{Decision, Reason, Step, StepContext};
use crate::input::text;
use crate::scheduling::node::Node;
use crate::scheduling::rules::{Rule, Rules, Target};

#[derive(Clone)]
pub struct NodeRule {
    pub rule: Arc<Rule>,
    pub rules: Arc<Rules>,
}

impl NodeRule {
    /// Those that it covers or has a claim on. With a rule for each of many nodes, it matters that
    /// a change wakes only one.
    async fn nodes(&self, context: &StepContext) -> Result<Vec<Rc<Node>>, Reason> {
        let (rule, agent) = (self.rule.clone(), context.own_name()?);
        let is_concerned =
            move |node: &Node| rule.covers(node, &agent) || node.owned.get(&rule.step, &agent).is_some();
        Ok(context.nodes_where(is_concerned).await?)
    }
}

impl Step for NodeRule {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let (Self { rule, rules }, agent, nodes) = (self, context.own_name()?, self.nodes(context).await?);
        let (mut changes, mut covered, mut withheld, mut clash) = (Vec::new(), Vec::new(), Vec::new(), None);
        for node in &nodes {
            if rule.covers(node, &agent) {
                if let Some(found) = rules.clash(rule, node, &agent) {
                    clash = clash.or(Some(found));
                    continue;
                }
                covered.push(node.name.as_str());
                withheld
                    .extend((rules.allowed_labels(rule, node, &agent) != *rule.labels).then_some(&node.name));
            }
            changes.extend(Change::node(
                node,
                rules.enforce(&rule.step, node, &agent, &|name| context.has_node(name)),
            ));
        }
        if !changes.is_empty() {
            return Ok(Decision::Changes(changes));
        }
        if let Some(clash) = clash {
            return Err(Reason::RulesClash(clash));
        }
        let named = if let Target::Names(names) = &rule.target { Some(names) } else { None };
        let absent = named.into_iter().flatten().filter(|&name| covered.binary_search(&&**name).is_err());
        let parts = [
            ("holds on", text::some_of(&covered, ", ")),
            ("not joined yet:", text::some_of(absent, ", ")),
            ("infra labels wait until schedulable:", text::some_of(withheld, ", ")),
        ];
        let said = text::join(
            parts
                .iter()
                .filter(|(_, names)| !names.is_empty())
                .map(|(what, names)| format!("{what} {names}")),
            "; ",
        );
        Ok(Decision::Holds(if said.is_empty() { "no node matches yet".into() } else { said }))
    }
}
