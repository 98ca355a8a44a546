//! `prune`: takes back what this agent added under node rules that its configuration no longer has.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::change::Change;
use crate::graph::{Decision, Reason, Role, Step, StepContext};
use crate::scheduling::node::Node;
use crate::scheduling::rules::{Rules, STEP_PREFIX};

#[derive(Clone)]
pub struct Prune {
    rules: Arc<Rules>,
    steps: Arc<BTreeSet<String>>,
}

impl Prune {
    pub fn new(rules: &Arc<Rules>) -> Self {
        let mut steps = BTreeSet::new();
        steps.extend(rules.rules.iter().map(|rule| rule.step.clone()));
        Self { rules: rules.clone(), steps: steps.into() }
    }

    /// A deleted rule that still has a claim on the node.
    fn orphan<'a>(&self, node: &'a Node, agent: &str) -> Option<&'a String> {
        let mut ours = node.owned.claims.iter().filter(|claim| claim.agent == agent).map(|claim| &claim.step);
        ours.find(|step| step.starts_with(STEP_PREFIX) && !self.steps.contains(*step))
    }
}

impl Step for Prune {
    const ROLE: Role = Role::Chore;

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let agent = context.own_name()?;
        let (step, us) = (self.clone(), agent.clone());
        let nodes = context.nodes_where(move |node| step.orphan(node, &us).is_some()).await?;
        let changes = nodes.iter().filter_map(|node| {
            let orphan = self.orphan(node, &agent)?;
            Change::node(node, self.rules.enforce(orphan, node, &agent, &|name| context.has_node(name)))
        });
        Ok(Decision::changes_or_holds(changes.collect(), String::new()))
    }
}
