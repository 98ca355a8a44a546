//! `nodes.NAME`: the nodes that a rule covers carry its labels and taints.

use std::rc::Rc;

use crate::api::Error;
use crate::change::Change;
use crate::graph::{Decision, Step, View};
use crate::input::text;
use crate::scheduling::rules::{Rule, Rules, Target};

pub struct NodeRule {
    pub rule: Rule,
    pub rules: Rc<Rules>,
}

impl Step for NodeRule {
    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let (Self { rule, rules }, agent, nodes) = (self, view.cluster.own_name()?, view.nodes().await?);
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
            } else if node.owned.get(&rule.step, &agent).is_none() {
                continue;
            }
            changes.extend(Change::node(node, rules.enforce(&rule.step, node, &agent)));
        }
        Ok(Decision::changes_or(changes, || {
            if let Some(reason) = clash {
                return Decision::Blocked { reason, remedy: "narrow one of the two".into() };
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
            Decision::Satisfied(if said.is_empty() { "no node matches yet".into() } else { said })
        }))
    }
}
