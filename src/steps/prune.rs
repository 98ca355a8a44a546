//! `prune`: takes back what this agent added under node rules that its configuration no longer has.

use std::rc::Rc;

use crate::api::Error;
use crate::change::Change;
use crate::graph::{Decision, Role, Step, View};
use crate::scheduling::owned::Claim;
use crate::scheduling::rules::{Rules, STEP_PREFIX};

pub struct Prune(pub Rc<Rules>);

impl Step for Prune {
    const ROLE: Role = Role::Chore;

    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let (Self(rules), agent, nodes) = (self, view.cluster.own_name()?, view.nodes().await?);
        let orphaned = |claim: &&Claim| {
            *claim.agent == *agent
                && claim.step.starts_with(STEP_PREFIX)
                && rules.rules.iter().all(|rule| rule.step != claim.step)
        };
        let changes = nodes.iter().filter_map(|node| {
            let claim = node.owned.claims.iter().find(orphaned)?;
            Change::node(node, rules.enforce(&claim.step, node, &agent))
        });
        Ok(Decision::changes_or(changes, || Decision::Satisfied(String::new())))
    }
}
