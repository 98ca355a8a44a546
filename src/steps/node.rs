//! `node`: we know which node we are, and it has registered.

use std::rc::Rc;
use std::time::Duration;

use crate::api::Identity;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step};
use crate::input::text;
use crate::scheduling::node::{Node, PAUSED};

pub const NODE: &str = "node";
/// The name can still change while we wait: the kubelet's certificate or a new host name may arrive.
const NAME_CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct OwnNode;

impl Step for OwnNode {
    /// Our Node or, if there is none, all the others.
    type Observed = (Identity, Result<Rc<Node>, Vec<Rc<Node>>>);

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let identity = reader.identify().await?;
        match reader.node(&identity.name).await? {
            Some(node) => Ok((identity, Ok(node))),
            None => Ok((identity, Err(reader.nodes().await?))),
        }
    }

    fn assess(&mut self, (identity, found): Self::Observed, context: &Context) -> Assessment {
        let Identity { name, origin } = identity;
        let others = match found {
            Ok(node) if node.paused => {
                return Assessment::holds(format!("{name} (from {origin}), paused by {PAUSED}"));
            }
            Ok(_) => return Assessment::holds(format!("{name} (from {origin})")),
            Err(others) if others.is_empty() => "there are no nodes yet".into(),
            Err(all) => format!("the nodes are {}", text::some_of(all.iter().map(|node| &node.name), ", ")),
        };
        let cause = format!("no node is named {name} (from {origin}); {others}");
        let reason = ReasonKind::Waiting.reason("node-absent", cause, "start the kubelet, or set node_name");
        reason.about_node(&name).until(context.now + NAME_CHECK_INTERVAL).into()
    }
}
