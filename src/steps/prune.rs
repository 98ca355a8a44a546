//! `prune`: takes back what this agent added under node rules that its configuration no longer has.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::rule::ObservedNodes;
use crate::graph::{Assessment, Context, Reader, Reason, Role, Step};
use crate::scheduling::node::Node;
use crate::scheduling::rules::{Rules, STEP_PREFIX};

#[derive(Clone)]
pub struct Prune {
    rules: Arc<Rules>,
    steps: Arc<BTreeSet<String>>,
}

impl Prune {
    pub fn new(rules: &Arc<Rules>) -> Self {
        let steps = BTreeSet::from_iter(rules.rules.iter().map(|rule| rule.step.clone()));
        Self { rules: rules.clone(), steps: steps.into() }
    }

    /// A deleted rule that still has a claim on the node.
    fn orphan<'a>(&self, node: &'a Node, agent: &str) -> Option<&'a String> {
        let mut ours = node.owned.claims.iter().filter(|claim| claim.agent == agent).map(|claim| &claim.step);
        ours.find(|step| step.starts_with(STEP_PREFIX) && !self.steps.contains(*step))
    }
}

impl Step for Prune {
    type Observed = ObservedNodes;
    const ROLE: Role = Role::Chore;

    async fn observe(&mut self, reader: &Reader) -> Result<ObservedNodes, Reason> {
        let step = self.clone();
        ObservedNodes::read(reader, move |node, agent| step.orphan(node, agent).is_some()).await
    }

    fn assess(&mut self, observed: ObservedNodes, _: &Context) -> Assessment {
        let prune =
            |node: &Rc<Node>| observed.enforce(&self.rules, self.orphan(node, &observed.agent)?, node);
        let changes = Vec::from_iter(observed.nodes.iter().filter_map(prune));
        // A node may have the claims of several deleted rules, and loses one at a time.
        if changes.is_empty() { Assessment::holds("") } else { Assessment::changing(changes) }
    }
}
