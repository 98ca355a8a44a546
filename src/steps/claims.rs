//! `claims`: notes on each node what our rules want and another agent has added, so that it stays when
//! that agent drops it. Ready does not wait for this, as it changes no label and no taint.

use std::sync::Arc;

use crate::change::Change;
use crate::graph::{Decision, Reason, Role, Step, StepContext};
use crate::scheduling::rules::{Rules, STEP_PREFIX};

#[derive(Clone)]
pub struct Claims(pub Arc<Rules>);

impl Step for Claims {
    const ROLE: Role = Role::Chore;

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let (Self(rules), agent) = (self, context.own_name()?);
        let us = agent.clone();
        let nodes = context.nodes_where(move |node| {
            let is_shared = node
                .owned
                .claims
                .iter()
                .any(|claim| *claim.agent != *us && claim.step.starts_with(STEP_PREFIX));
            is_shared && !node.is_frozen()
        });
        let changes =
            nodes.await?.iter().filter_map(|node| Change::node(node, rules.share(node, &agent))).collect();
        Ok(Decision::changes_or_holds(changes, String::new()))
    }
}
