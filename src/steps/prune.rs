//! `prune`: takes back what this agent added under node rules that its configuration no longer has.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::change::Change;
use crate::graph::{Decision, Reason, Role, Step, StepContext};
use crate::scheduling::owned::Claim;
use crate::scheduling::rules::{Rules, STEP_PREFIX};

#[derive(Clone)]
pub struct Prune(pub Arc<Rules>);

impl Step for Prune {
    const ROLE: Role = Role::Chore;

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let (Self(rules), agent) = (self, context.own_name()?);
        let steps: BTreeSet<_> = rules.rules.iter().map(|rule| &rule.step).collect();
        let is_orphaned = |claim: &&Claim| {
            *claim.agent == *agent && claim.step.starts_with(STEP_PREFIX) && !steps.contains(&claim.step)
        };
        let nodes = context
            .nodes_where(|node| node.owned.claims.iter().any(|claim| claim.step.starts_with(STEP_PREFIX)))
            .await?;
        let changes = nodes.iter().filter_map(|node| {
            let claim = node.owned.claims.iter().find(is_orphaned)?;
            Change::node(node, rules.enforce(&claim.step, node, &agent, &|name| context.has_node(name)))
        });
        Ok(Decision::changes_or_holds(changes.collect(), String::new()))
    }
}
