//! `nodes.NAME`: the nodes that a rule covers carry its labels and taints.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use crate::change::Change;
use crate::graph::{Decision, Reason, Step, StepContext, lookalike_note};
use crate::input::text;
use crate::scheduling::node::{Node, NodeName, lookalikes, short_name};
use crate::scheduling::rules::{Rule, Rules, Target};

#[derive(Clone)]
pub struct NodeRule {
    pub rule: Arc<Rule>,
    pub rules: Arc<Rules>,
}

impl NodeRule {
    fn names(&self) -> Option<&BTreeSet<NodeName>> {
        if let Target::Names(names) = &self.rule.target { Some(names) } else { None }
    }

    /// Those that it covers, may be meant to, or has a claim on. With a rule for each of many nodes, it matters that
    /// a change wakes only one.
    async fn nodes(&self, context: &StepContext) -> Result<Vec<Rc<Node>>, Reason> {
        let (rule, agent) = (self.rule.clone(), context.own_name()?);
        let alike =
            BTreeSet::from_iter(self.names().into_iter().flatten().map(|name| short_name(name).to_owned()));
        let is_concerned = move |node: &Node| {
            rule.covers(node, &agent)
                || alike.contains(short_name(&node.name))
                || node.owned.get(&rule.step, &agent).is_some()
        };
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
        let meant = self.names().map(|names| lookalikes(names, nodes.iter().map(|node| node.name.as_str())));
        let absent =
            self.names().into_iter().flatten().filter(|&name| covered.binary_search(&&**name).is_err());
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
        let said = if said.is_empty() { "no node matches yet".into() } else { said };
        Ok(Decision::Holds(said + &lookalike_note(meant.unwrap_or_default())))
    }
}
