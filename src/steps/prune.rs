//! `prune`: takes back what this agent added under node rules that its configuration no longer has.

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
        let (Self(rules), agent, nodes) = (self, context.own_name()?, context.nodes().await?);
        let orphaned = |claim: &&Claim| {
            *claim.agent == *agent
                && claim.step.starts_with(STEP_PREFIX)
                && rules.rules.iter().all(|rule| rule.step != claim.step)
        };
        let changes = nodes.iter().filter_map(|node| {
            let claim = node.owned.claims.iter().find(orphaned)?;
            Change::node(node, rules.enforce(&claim.step, node, &agent))
        });
        Ok(Decision::changes_or_holds(changes.collect(), String::new()))
    }
}
