//! `claims`: notes on each node what our rules want and another agent has added, so that it stays when
//! that agent drops it. Ready does not wait for this, as it changes no label and no taint.

use std::rc::Rc;
use std::sync::Arc;

use crate::change::Change;
use crate::graph::{Assessment, Context, Reader, Reason, Role, Step};
use crate::scheduling::node::Node;
use crate::scheduling::owned::Claim;
use crate::scheduling::rules::{Rules, STEP_PREFIX};

#[derive(Clone)]
pub struct Claims(pub Arc<Rules>);

impl Step for Claims {
    /// Our name, and the nodes on which another agent's rule has a claim.
    type Observed = (Rc<str>, Vec<Rc<Node>>);
    const ROLE: Role = Role::Chore;

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let agent = reader.own_name()?;
        let is_others = move |claim: &Claim| *claim.agent != *agent && claim.step.starts_with(STEP_PREFIX);
        let nodes =
            reader.nodes_where(move |node| node.owned.claims.iter().any(&is_others) && !node.is_frozen());
        Ok((reader.own_name()?, nodes.await?))
    }

    fn assess(&mut self, (agent, nodes): Self::Observed, _: &Context) -> Assessment {
        Assessment::holds("")
            .with_changes(nodes.iter().filter_map(|node| Change::node(node, self.0.share(node, &agent))))
    }
}
