//! `node`: we know which node we are, and it has registered.

use std::time::Duration;

use crate::api::{Error, Identity};
use crate::graph::{Decision, Step, View};
use crate::input::text;
use crate::scheduling::node::PAUSED;

/// The name can still change while we wait: the kubelet's certificate or a new host name may arrive.
const NAME_CHECK: Duration = Duration::from_millis(250);

pub struct OwnNode;

impl Step for OwnNode {
    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let Identity { name, origin } = view.cluster.identify()?;
        if let Some(node) = view.node(&name).await? {
            let paused = if node.paused { format!(", paused by {PAUSED}") } else { String::new() };
            return Ok(Decision::Satisfied(format!("{name} (from {origin}){paused}")));
        }
        view.recheck_in(NAME_CHECK);
        let nodes = view.nodes().await?;
        let others = match nodes.as_slice() {
            [] => "there are no nodes yet".into(),
            _ => format!("the nodes are {}", text::some_of(nodes.iter().map(|node| &node.name), ", ")),
        };
        Ok(Decision::Waiting(format!("no node is named {name} (from {origin}); {others}")))
    }
}
