//! One node's verdict. The condition outlives a dead agent, so it is believed only if the heartbeat and the Node bear it out.

use std::time::SystemTime;

use serde::Serialize;

use crate::diagnosis::{self, Warnings};
use crate::scheduling::node::{Node, NodeCondition, UNTAINT};
use crate::scheduling::report::SiteReport;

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
pub struct NodeStatus {
    pub node: String,
    pub verdict: Verdict,
    pub step: Option<String>,
    pub cause: Option<String>,
    /// The version of its agent. 0.1.0 reports none.
    pub nodestrap: Option<String>,
    /// The seconds since its service's last heartbeat. It is `None` if the node has had no service.
    pub heartbeat_age: Option<u64>,
    pub site: Option<SiteReport>,
}

/// Why a node is not ready.
struct Trouble {
    verdict: Verdict,
    step: Option<String>,
    cause: String,
}

impl NodeStatus {
    /// `now` is by the site's own clock, so a site whose clock is wrong is not taken for dead.
    pub fn of(node: &Node, now: SystemTime) -> Self {
        let trouble = trouble(node, now);
        let has_service = node.agent.as_ref().is_some_and(|agent| agent.service);
        Self {
            node: node.name.clone(),
            verdict: trouble.as_ref().map_or(Verdict::Ready, |trouble| trouble.verdict),
            step: trouble.as_ref().and_then(|trouble| trouble.step.clone()),
            cause: trouble.map(|trouble| trouble.cause),
            nodestrap: node.agent.as_ref().map(|agent| agent.version.clone()),
            heartbeat_age: node.heartbeat_age(now).filter(|_| has_service).map(|age| age.as_secs()),
            site: node.site.as_deref().cloned(),
        }
    }
}

fn trouble(node: &Node, now: SystemTime) -> Option<Trouble> {
    let name = &node.name;
    let not_ready = |step: Option<&str>, cause| {
        Some(Trouble { verdict: Verdict::NotReady, step: step.map(str::to_owned), cause })
    };
    let ailment = || match diagnosis::of_node(node, &[], &Warnings::default(), now) {
        Some(cause) => format!("{}; {}", cause.text, cause.remedy),
        None => format!("{name} is not Ready"),
    };
    // The agent has probably gone with the kubelet, so its condition is old.
    if node.ailment.as_ref().is_some_and(|ailment| ailment.is_silent) {
        return not_ready(Some("node"), ailment());
    }
    let Some(condition) = &node.condition else {
        return not_ready(None, format!("nodestrap has not reported from {name}; start it there"));
    };
    let silence = diagnosis::silent_agent(node, now);
    match (silence, node.returned_taint()) {
        (Some(silence), _) => not_ready(None, format!("{}; {}", silence.cause, silence.remedy)),
        _ if !condition.ready => Some(stated_trouble(condition)),
        _ if !node.ready => not_ready(Some("node"), ailment()),
        (_, Some(taint)) => {
            not_ready(Some(UNTAINT), format!("{taint} is back on {name}; see whether nodestrap runs there"))
        }
        _ => None,
    }
}

fn stated_trouble(condition: &NodeCondition) -> Trouble {
    let verdict = if condition.is_blocked() { Verdict::Blocked } else { Verdict::Waiting };
    match condition.step_and_cause() {
        Some((step, cause)) => Trouble { verdict, step: Some(step.into()), cause: cause.into() },
        None => Trouble { verdict, step: None, cause: condition.message.clone() },
    }
}
