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
    Node {
        uid: String,
        verdict_time: Option<SystemTime>,
    },
}

#[derive(Debug, PartialEq)]
pub enum Break {
    NewNode,
    /// Only we write the verdict, each time with a later stamp. This shows a restore even when
    /// etcd's revision has caught up.
    OlderVerdict,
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
        match std::mem::replace(self, Self::Node { uid: node.uid.clone(), verdict_time: node.verdict_time }) {
            Self::Unknown => None,
            Self::Node { uid, verdict_time } if uid == node.uid => {
                // With a clock that has been set back, our own next verdict looks older.
                let is_clock_behind = node.verdict_time.is_some() && verdict_time > Some(now);
                (node.verdict_time < verdict_time && !is_clock_behind).then_some(Break::OlderVerdict)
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
            let verdict_time = second.map(at);
            Some(Node { uid: uid.into(), verdict_time, ..Node::default() })
        };
        for (history, expected) in [
            (vec![node("a", None), node("a", Some(1)), node("a", Some(2))], None),
            (vec![node("a", Some(1)), None, node("a", Some(1))], None),
            (vec![node("a", Some(9)), node("a", Some(5))], None),
            (vec![None, node("a", None)], Some(Break::NewNode)),
            (vec![node("a", Some(1)), None, node("b", None)], Some(Break::NewNode)),
            (vec![node("a", Some(2)), node("a", Some(1))], Some(Break::OlderVerdict)),
            (vec![node("a", Some(2)), node("a", None)], Some(Break::OlderVerdict)),
        ] {
            let mut binding = Binding::default();
            let breaks: Vec<_> =
                history.iter().filter_map(|node| binding.update(node.as_ref(), at(5))).collect();
            assert_eq!(breaks, Vec::from_iter(expected), "{history:?}");
        }
    }
}
