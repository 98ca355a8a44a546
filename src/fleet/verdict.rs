//! A site's verdict, from its nodes. The condition outlives a dead agent, so it is believed only if the node bears
//! it out.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::clock;
use crate::diagnosis::{self, Warnings};
use crate::scheduling::node::{Node, UNTAINT};

/// From worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Verdict {
    Unreachable,
    Blocked,
    /// No agent says what is wrong, so none may be running.
    NotReady,
    Waiting,
    Ready,
}

impl From<Verdict> for &str {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Unreachable => "unreachable",
            Verdict::Blocked => "blocked",
            Verdict::NotReady => "not-ready",
            Verdict::Waiting => "waiting",
            Verdict::Ready => "ready",
        }
    }
}

#[derive(Serialize)]
pub struct SiteStatus {
    pub verdict: Verdict,
    /// The worst of the control-plane nodes.
    pub node: Option<String>,
    pub step: Option<String>,
    pub cause: Option<String>,
    /// The latest generation that an agent runs, and its version.
    pub generation: Option<u64>,
    pub version: Option<String>,
    /// The nodes whose files differ from the generation that they run.
    pub outdated: Vec<OutdatedNode>,
}

#[derive(Serialize)]
pub struct OutdatedNode {
    pub node: String,
    /// The steps in which they differ.
    pub steps: Vec<String>,
}

impl SiteStatus {
    fn new(verdict: Verdict, step: Option<&str>, cause: impl Into<String>) -> Self {
        Self { verdict, step: step.map(str::to_owned), cause: Some(cause.into()), ..Self::ready() }
    }

    fn ready() -> Self {
        Self {
            verdict: Verdict::Ready,
            node: None,
            step: None,
            cause: None,
            generation: None,
            version: None,
            outdated: Vec::new(),
        }
    }

    pub fn unreachable(cause: String) -> Self {
        Self::new(Verdict::Unreachable, Some("api"), cause)
    }

    pub fn of(nodes: &[Node]) -> Self {
        let agents = nodes.iter().filter(|node| node.is_control_plane() || node.condition.is_some());
        let worst = agents.map(Self::of_node).min_by_key(|status| status.verdict);
        let worst = worst
            .unwrap_or_else(|| Self::new(Verdict::NotReady, Some("node"), "it has no control-plane node"));
        let latest = nodes.iter().filter_map(|node| node.site.as_ref()).max_by_key(|site| site.generation);
        let outdated = nodes
            .iter()
            .filter_map(|node| Some((&node.name, node.site.as_ref().filter(|site| site.is_outdated())?)));
        let outdated = BTreeMap::from_iter(outdated)
            .into_iter()
            .map(|(name, site)| OutdatedNode { node: name.clone(), steps: site.outdated.clone() });
        Self {
            generation: latest.map(|site| site.generation),
            version: latest.and_then(|site| site.version.clone()),
            outdated: outdated.collect(),
            ..worst
        }
    }

    fn of_node(node: &Node) -> Self {
        let name = &node.name;
        let ailment = || match diagnosis::of_node(node, &[], &Warnings::default(), clock::wall()) {
            Some(cause) => format!("{}; {}", cause.text, cause.remedy),
            None => format!("{name} is not Ready"),
        };
        let is_silent = node.ailment.as_ref().is_some_and(|ailment| ailment.is_silent);
        let status = match (&node.condition, node.returned_taint()) {
            // The agent has probably gone with the kubelet, and its last words are old.
            _ if is_silent => Self::new(Verdict::NotReady, Some("node"), ailment()),
            (None, _) => {
                Self::new(Verdict::NotReady, None, format!("{name} has no verdict; start nodestrap there"))
            }
            (Some(stored), _) if !stored.ready => {
                let verdict = if stored.reason == "Blocked" { Verdict::Blocked } else { Verdict::Waiting };
                let parts = stored.message.split_once(": ");
                match parts.filter(|(step, _)| step.len() < 80 && !step.contains(' ')) {
                    Some((step, cause)) => Self::new(verdict, Some(step), cause),
                    None => Self::new(verdict, None, &stored.message),
                }
            }
            _ if !node.ready => Self::new(Verdict::NotReady, Some("node"), ailment()),
            (_, Some(taint)) => {
                let cause = format!("{taint} is back on {name}; see whether nodestrap runs there");
                Self::new(Verdict::NotReady, Some(UNTAINT), cause)
            }
            _ => return Self::ready(),
        };
        Self { node: Some(name.clone()), ..status }
    }
}
