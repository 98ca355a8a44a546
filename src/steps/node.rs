//! `node`: we know which node we are, and it has registered.

use std::time::Duration;

use crate::graph::{Decision, Reason, Step, StepContext};
use crate::scheduling::node::PAUSED;

/// The name can still change while we wait: the kubelet's certificate or a new host name may arrive.
const NAME_CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct OwnNode;

impl Step for OwnNode {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let identity = context.identify().await?;
        if let Some(node) = context.node(&identity.name).await? {
            let paused = if node.paused { format!(", paused by {PAUSED}") } else { String::new() };
            return Ok(Decision::Holds(format!("{} (from {}){paused}", identity.name, identity.origin)));
        }
        context.recheck_in(NAME_CHECK_INTERVAL);
        let others = context.nodes().await?.iter().map(|node| node.name.clone()).collect();
        Err(Reason::NodeAbsent { identity, others })
    }
}
