//! A DaemonSet's status counts the nodes that its controller knows of. On a node that has just
//! registered, or is still tainted, "0 of 0 pods" says nothing.

use std::rc::Rc;

use crate::api::wire::object::Object;
use crate::api::wire::pod::Spec;
use crate::config::Untaint;
use crate::input::text;
use crate::scheduling::fit::{Demands, Misfit};
use crate::scheduling::node::Node;
use crate::scheduling::taint::Taint;
use crate::scheduling::toleration;

/// Where a DaemonSet's controller wants pods.
#[derive(Clone)]
pub struct Placement {
    demands: Demands,
    node_name: String,
    /// On how many nodes, by its status.
    counted: usize,
}

/// How one node stands to a DaemonSet.
#[derive(Debug, PartialEq)]
pub enum Standing<'a> {
    Wanted,
    /// Only a taint that is on its way out keeps the pod off.
    WantedSoon(&'a Taint),
    Unwanted,
}

impl Placement {
    pub fn of(daemonset: &Object) -> Option<Self> {
        let spec = Spec::of(daemonset)?;
        let host_network = spec.host_network;
        let mut demands = spec.into_demands();
        demands.tolerations = toleration::of_daemon(&demands.tolerations, host_network);
        let counted = daemonset
            .0
            .pointer("/status/desiredNumberScheduled")
            .and_then(|number| number.as_u64()?.try_into().ok());
        Some(Self {
            demands,
            node_name: daemonset.text("/spec/template/spec/nodeName").into(),
            counted: counted.unwrap_or(0),
        })
    }

    fn admits_name(&self, node: &Node) -> bool {
        self.node_name.is_empty() || self.node_name == node.name
    }

    pub fn standing<'a>(&'a self, own: &'a Node, untaint: &Untaint) -> Standing<'a> {
        let is_passing = |taint: &Taint| {
            taint.follows_node_state() || (untaint.covers(&own.name) && untaint.removes(&taint.key))
        };
        let mut standing = if self.admits_name(own) { Standing::Wanted } else { return Standing::Unwanted };
        for misfit in self.demands.misfits(own) {
            match misfit {
                Misfit::Taint(taint) if is_passing(taint) => standing = Standing::WantedSoon(taint),
                _ => return Standing::Unwanted,
            }
        }
        standing
    }

    /// Whether the status speaks for this node, or else why it cannot be believed yet.
    pub fn counts(&self, own: Option<&Node>, nodes: &[Rc<Node>], untaint: &Untaint) -> Result<bool, String> {
        let Some(own) = own else {
            return if self.counted == 0 {
                Err("this node has not registered yet".into())
            } else {
                Ok(false)
            };
        };
        match self.standing(own, untaint) {
            Standing::Unwanted => Ok(false),
            Standing::WantedSoon(taint) => {
                Err(format!("{} does not count yet, as it has the taint {taint}", own.name))
            }
            Standing::Wanted => {
                let wanted = nodes
                    .iter()
                    .filter(|node| self.admits_name(node) && self.demands.misfits(node).next().is_none())
                    .count();
                if self.counted >= wanted {
                    return Ok(true);
                }
                Err(format!(
                    "its controller counts {} of the {} that it fits",
                    self.counted,
                    text::count(wanted, "node")
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_status_counts_once_it_has_every_node_that_fits() {
        let master = "node-role.kubernetes.io/master:NoSchedule";
        for (pod, counted, own, expected) in [
            (json!({}), 2, "n", Some(true)),
            (json!({}), 1, "n", None),
            (json!({}), 1, "n cordoned", None),
            (json!({}), 1, &format!("n {master}"), None),
            (json!({}), 1, "n node.kubernetes.io/not-ready:NoSchedule", None),
            (json!({}), 1, &format!("n {master} dedicated:NoSchedule"), Some(false)),
            (json!({ "tolerations": [{ "operator": "Exists" }] }), 2, &format!("n {master}"), Some(true)),
            (json!({ "nodeSelector": { "a": "b" } }), 0, "n", Some(false)),
            (json!({ "nodeName": "other" }), 1, "n", Some(false)),
            (json!({ "nodeName": "n" }), 1, "n", Some(true)),
        ] {
            let daemonset = json!({ "spec": { "template": { "spec": pod } }, "status": { "desiredNumberScheduled": counted } });
            let nodes = [own, "other"].map(|words| Rc::new(Node::sketch(words)));
            let counts = Placement::of(&Object(daemonset)).unwrap().counts(
                Some(&nodes[0]),
                &nodes,
                &Untaint::default(),
            );
            assert_eq!(counts.ok(), expected, "{pod} counting {counted}, on {own}");
        }
    }
}
