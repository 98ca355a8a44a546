//! `ready`: everything holds on a fresh read, and the Node condition says so.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use crate::change::Change;
use crate::clock::{self, Instant};
use crate::config::{Settings, Untaint};
use crate::graph::{Decision, Reason, Role, STILL_CHANGING, State, Step, StepContext, StepStatus, Trigger};
use crate::input::text;
use crate::scheduling::label::Labels;
use crate::scheduling::node::{Node, NodeCondition, PAUSED};
use crate::scheduling::taint::Taint;

/// A cause that keeps changing is written to the Node at most this often, after the first few times.
const REWORD: Duration = Duration::from_secs(60);
const PROMPT_REWORDINGS: u32 = 5;

#[derive(Clone)]
pub struct Ready {
    /// The root cause that the condition was last seen to have.
    told: RefCell<String>,
    /// How many there have been, and when the last was.
    rewordings: Cell<Option<(u32, Instant)>>,
    infra_labels: Option<Labels>,
    rules_reach_others: bool,
    untaint: Untaint,
}

impl Ready {
    pub fn new(settings: &Settings) -> Self {
        Self {
            untaint: settings.untaint.clone(),
            told: RefCell::default(),
            rewordings: Cell::default(),
            infra_labels: settings.infra.enabled.then(|| settings.infra.labels.clone()),
            rules_reach_others: settings
                .nodes
                .values()
                .any(|rule| rule.names.is_some() || rule.selector.is_some()),
        }
    }

    /// A condition is which step holds ready back, how, and the root cause. Other new wording is not written.
    fn withhold(&self, context: &StepContext, node: &Rc<Node>, holdup: &StepStatus) -> Option<Change> {
        let reason = if holdup.state == State::Blocked { "Blocked" } else { "Waiting" };
        let step = format!("{}: ", holdup.name);
        let message = text::clip(&format!("{step}{}", holdup.reason), 900);
        let same = |stored: &&NodeCondition| {
            !stored.ready
                && stored.reason == reason
                && stored.message.strip_prefix(&step).is_some_and(|why| !why.starts_with(STILL_CHANGING))
        };
        // Slow writes only withdraw a condition. A new one could be what makes them conflict.
        if holdup.state == State::Changing && !node.is_bootstrapped() {
            return None;
        }
        if let Some(stored) = node.condition.as_ref().filter(same) {
            let (root, told) = (holdup.root(), self.told.borrow().clone());
            let is_current = if root.is_empty() { told.is_empty() } else { stored.message.contains(root) };
            if is_current || stored.message == message {
                self.told.replace(root.into());
                return None;
            }
            if !self.may_reword(context) {
                return None;
            }
        }
        Some(Change::condition(node, NodeCondition { ready: false, reason: reason.into(), message }))
    }

    /// A control plane that has been made a dedicated one must say so, or `fleet` would take its taint for a fault.
    fn needs_condition(&self, node: &Node) -> bool {
        let is_meant = |taint: &Taint| !(self.untaint.covers(&node.name) && self.untaint.removes(&taint.key));
        !node.is_bootstrapped() || (!node.paused && node.returned_taint().is_some_and(is_meant))
    }

    fn may_reword(&self, context: &StepContext) -> bool {
        let (count, last) = self.rewordings.get().unwrap_or((0, clock::now()));
        let pause = REWORD.saturating_sub(clock::since(last));
        if count >= PROMPT_REWORDINGS && !pause.is_zero() {
            context.recheck_in(pause);
            return false;
        }
        self.rewordings.set(Some((count.saturating_add(1), clock::now())));
        true
    }

    /// Reads what the other steps know only from a watch. Those that were misled decide again.
    async fn read_back(&self, context: &StepContext, own: &Node) -> Result<(), Reason> {
        // After a repair that left the condition standing, nothing new is claimed. Otherwise each node that
        // joins under a rule would cost a list of all.
        let is_new_claim = !(context.has_held && own.is_bootstrapped());
        if is_new_claim {
            context.distrust_watches();
        }
        let has_others = context.node_count() > 1;
        if is_new_claim && self.rules_reach_others {
            context.relist_nodes().await?;
            return Ok(context.reread_nodes(None).await?);
        }
        let Some(labels) = self.infra_labels.clone().filter(|_| has_others) else {
            return Ok(context.reread_nodes(None).await?);
        };
        // Other nodes matter if they hold the labels, and before the condition also if a racing agent
        // may have labelled them.
        let holders = context.nodes_where(move |node| labels.are_on(&node.labels)).await?;
        let others_matter = !own.is_bootstrapped() || holders.iter().any(|node| node.name != own.name);
        Ok(context.reread_nodes(self.infra_labels.as_ref().filter(|_| others_matter)).await?)
    }
}

impl Step for Ready {
    const ROLE: Role = Role::Goal;

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        if let Some(holdup) = &context.holdup {
            let change = self.withhold(context, &context.own_node().await?, holdup);
            return Ok(Decision::changes_or_holds(Vec::from_iter(change), String::new()));
        }
        let own = context.own_node().await?;
        let needs_reads = if !self.needs_condition(&own) {
            matches!(context.trigger, Trigger::Start | Trigger::Retry)
        } else {
            !own.paused
        };
        if needs_reads {
            self.read_back(context, &own).await?;
            // If that read shows the condition withdrawn, the claim is a new one after all.
            let read = context.own_node().await?;
            if own.is_bootstrapped() && !read.is_bootstrapped() {
                self.read_back(context, &read).await?;
            }
        }
        let node = context.own_node().await?;
        if self.needs_condition(&node) {
            let condition = node.verified(self.untaint.covers(&node.name));
            return Ok(Decision::Changes(vec![Change::condition(&node, condition)]));
        }
        let paused = context.nodes_where(|node| node.paused).await?;
        Ok(Decision::Holds(match text::some_of(paused.iter().map(|node| &node.name), ", ") {
            paused if paused.is_empty() => format!("{} is bootstrapped", node.name),
            paused => format!("{} is bootstrapped; paused by {PAUSED}: {paused}", node.name),
        }))
    }
}
