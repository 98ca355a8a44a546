//! The Node to which the steps' results belong.

use std::time::SystemTime;

use crate::scheduling::node::Node;

#[derive(Debug, Default, PartialEq)]
pub enum Binding {
    /// The nodes have not been listed yet, so there are no results.
    #[default]
    Unknown,
    /// The results are from before this node registered.
    NoNode,
    /// The results are for this Node.
    Node { uid: String, condition_time: Option<SystemTime> },
}

#[derive(Debug, PartialEq)]
pub enum Break {
    NewNode,
    /// Only we write the condition, each time with a later stamp. This shows a restore even when
    /// etcd's revision has caught up.
    OlderCondition,
}

impl Binding {
    /// Follows this node as it is now. A node that goes breaks nothing until another takes its place.
    pub fn update(&mut self, node: Option<&Node>, now: SystemTime) -> Option<Break> {
        let Some(node) = node else {
            if *self == Self::Unknown {
                *self = Self::NoNode;
            }
            return None;
        };
        let current = Self::Node { uid: node.uid.clone(), condition_time: node.condition_time };
        match std::mem::replace(self, current) {
            Self::Unknown => None,
            Self::Node { uid, condition_time } if uid == node.uid => {
                // With a clock that has been set back, our own next condition looks older.
                let is_clock_behind = node.condition_time.is_some() && condition_time > Some(now);
                (node.condition_time < condition_time && !is_clock_behind).then_some(Break::OlderCondition)
            }
            Self::Node { .. } | Self::NoNode => Some(Break::NewNode),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_node_or_an_older_verdict_breaks_it() {
        let at = |second| SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(second);
        let node = |uid: &str, second: Option<u64>| {
            let condition_time = second.map(at);
            Some(Node { uid: uid.into(), condition_time, ..Node::default() })
        };
        for (history, expected) in [
            (vec![node("a", None), node("a", Some(1)), node("a", Some(2))], None),
            (vec![node("a", Some(1)), None, node("a", Some(1))], None),
            (vec![node("a", Some(9)), node("a", Some(5))], None),
            (vec![None, node("a", None)], Some(Break::NewNode)),
            (vec![node("a", Some(1)), None, node("b", None)], Some(Break::NewNode)),
            (vec![node("a", Some(2)), node("a", Some(1))], Some(Break::OlderCondition)),
            (vec![node("a", Some(2)), node("a", None)], Some(Break::OlderCondition)),
        ] {
            let mut binding = Binding::default();
            let breaks: Vec<_> =
                history.iter().filter_map(|node| binding.update(node.as_ref(), at(5))).collect();
            assert_eq!(breaks, Vec::from_iter(expected), "{history:?}");
        }
    }
}
