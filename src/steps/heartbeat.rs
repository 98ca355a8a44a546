//! The heartbeat: a service renews the time of its Node's condition every five minutes, so that a reader can tell it from a dead one.
//!
//! `ready.rs` sends it while the condition is True, and `condition.rs` while it is False. So it confirms a condition that the agent has just checked.

use std::rc::Rc;
use std::time::Duration;

use crate::change::{Change, Outcome, Write};
use crate::clock::Instant;
use crate::graph::{Assessment, Context, WriteResult};
use crate::scheduling::node::Node;
use crate::scheduling::report::{AgentReport, HEARTBEAT_INTERVAL};
use crate::site::store::FORMAT;

/// No two heartbeats are closer than this, whatever becomes of the first.
const MIN_INTERVAL: Duration = Duration::from_secs(30);
/// The clock can jump, as when it is first set after a boot. Looking at it costs no request.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// What this process says of itself. A run by hand leaves the service's report as it is.
pub fn agent_report(node: &Node, context: &Context) -> AgentReport {
    match node.agent.as_deref() {
        Some(stored) if stored.service && !context.is_service => stored.clone(),
        _ => AgentReport {
            version: env!("CARGO_PKG_VERSION").into(),
            format: FORMAT,
            service: context.is_service,
        },
    }
}

#[derive(Clone, Default)]
pub struct Heartbeat {
    next_try: Option<Instant>,
    /// Why the last one was not stored.
    pub failure: Option<String>,
}

impl Heartbeat {
    /// Adds the heartbeat if it is due, and otherwise the time at which to look again.
    pub fn add_to(&self, assessment: Assessment, node: &Rc<Node>, context: &Context) -> Assessment {
        if node.paused || node.condition.is_none() {
            return assessment;
        }
        if let Some(next_try) = self.next_try.filter(|at| *at > context.now) {
            return assessment.with_recheck(next_try);
        }
        let agent = agent_report(node, context);
        let age = node.heartbeat_age(context.wall_time).unwrap_or(HEARTBEAT_INTERVAL);
        let is_due = context.is_service && age >= HEARTBEAT_INTERVAL;
        if is_due || node.agent.as_deref() != Some(&agent) {
            return assessment.with_changes([Change::heartbeat(node, agent)]);
        }
        let pause = HEARTBEAT_INTERVAL.saturating_sub(age).min(CLOCK_CHECK_INTERVAL);
        assessment.with_recheck(context.is_service.then(|| context.now + pause))
    }

    /// It ignores other writes. After a conflict with a newer Node, the heartbeat is tried again at once.
    pub fn on_written(&mut self, result: &WriteResult, now: Instant) {
        let is_conflict = result.output.as_ref().is_ok_and(|output| output.outcome == Outcome::Outdated);
        if matches!(result.change.write, Write::Heartbeat { .. }) && !is_conflict {
            self.next_try = Some(now + MIN_INTERVAL);
            self.failure = result.skipped_because();
        }
    }
}
