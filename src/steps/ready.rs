//! `ready`: everything holds on a fresh read, and the Node condition says so.

use std::rc::Rc;

use crate::change::Change;
use crate::config::Settings;
use crate::graph::{Decision, Reason, Role, STILL_CHANGING, State, Step, StepContext, StepStatus, Trigger};
use crate::input::text;
use crate::scheduling::label::Labels;
use crate::scheduling::node::{Node, PAUSED, Verdict};

#[derive(Clone)]
pub struct Ready {
    infra_labels: Option<Labels>,
}

impl Ready {
    pub fn new(settings: &Settings) -> Self {
        Self { infra_labels: settings.infra.enabled.then(|| settings.infra.labels.clone()) }
    }
}

impl Step for Ready {
    const ROLE: Role = Role::Goal;

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        if let Some(holdup) = &context.holdup {
            let node = context.node(&context.own_name()?).await?;
            let change = node.and_then(|node| withhold(&node, holdup));
            return Ok(
                change.map_or(Decision::Holds(String::new()), |change| Decision::Changes(vec![change]))
            );
        }
        let own = context.own_node().await?;
        if !own.is_bootstrapped() || matches!(context.trigger, Trigger::Start | Trigger::Retry) {
            let nodes = context.nodes().await?;
            // Other nodes matter if they hold the labels, and before the verdict also if a racing agent
            // may have labelled them.
            let concern = |labels: &&Labels| {
                nodes.iter().any(|node| {
                    node.name != own.name && (!own.is_bootstrapped() || labels.are_on(&node.labels))
                })
            };
            context.reread_nodes(self.infra_labels.as_ref().filter(concern)).await?;
        }
        let node = context.own_node().await?;
        if !node.is_bootstrapped() {
            let verdict = Verdict {
                ready: true,
                reason: "Verified".into(),
                message: "every step was read back from the API".into(),
            };
            return Ok(Decision::Changes(vec![Change::verdict(&node, verdict)]));
        }
        let nodes = context.nodes().await?;
        Ok(Decision::Holds(
            match text::some_of(nodes.iter().filter(|node| node.paused).map(|node| &node.name), ", ") {
                paused if paused.is_empty() => format!("{} is bootstrapped", node.name),
                paused => format!("{} is bootstrapped; paused by {PAUSED}: {paused}", node.name),
            },
        ))
    }
}

/// A verdict is which step holds ready back and how. New wording for the same one is not written.
fn withhold(node: &Rc<Node>, holdup: &StepStatus) -> Option<Change> {
    let reason = if holdup.state == State::Blocked { "Blocked" } else { "Waiting" };
    let step = format!("{}: ", holdup.name);
    let same = |stored: &Verdict| {
        !stored.ready
            && stored.reason == reason
            && stored.message.strip_prefix(&step).is_some_and(|why| !why.starts_with(STILL_CHANGING))
    };
    // Slow writes only withdraw a verdict. A new one could be what makes them conflict.
    if node.verdict.as_ref().is_some_and(same) || (holdup.state == State::Changing && !node.is_bootstrapped())
    {
        return None;
    }
    let message = text::clip(&format!("{step}{}", holdup.reason), 900);
    Some(Change::verdict(node, Verdict { ready: false, reason: reason.into(), message }))
}
