//! `verify`: the taint has stayed away for the settle window, and a fresh read still shows that.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::clock::{self, Instant};
use crate::config::{self, Settings};
use crate::graph::{Decision, Reason, Step, StepContext, Trigger};

#[derive(Clone)]
pub struct Verify {
    settings: config::Untaint,
    taint_seen: Arc<AtomicBool>,
    untainted_since: Cell<Option<Instant>>,
}

impl Verify {
    pub fn new(settings: &Settings, taint_seen: &Arc<AtomicBool>) -> Self {
        Self {
            settings: settings.untaint.clone(),
            taint_seen: taint_seen.clone(),
            untainted_since: Cell::default(),
        }
    }
}

impl Step for Verify {
    /// A taint that returns stops `untaint` from holding, and so this step starts again afterwards.
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let node = context.own_node().await?;
        if !self.settings.covers(&node.name) {
            return Ok(Decision::Holds("nothing to verify".into()));
        }
        let verified = Decision::Holds(format!("a fresh read shows {} untainted", node.name));
        if context.trigger == Trigger::Recheck {
            return Ok(verified);
        }
        let since = self
            .untainted_since
            .take()
            .filter(|_| context.trigger != Trigger::Start)
            .unwrap_or_else(clock::now);
        let window = self.settings.settle;
        let left = window.0.saturating_sub(clock::since(since));
        let settled_before = node.is_bootstrapped() && !self.taint_seen.load(Relaxed);
        if !settled_before && !left.is_zero() {
            self.untainted_since.set(Some(since));
            context.recheck_in(left);
            return Err(Reason::Settling { node: node.name.clone(), window });
        }
        context.reread_nodes(None).await?;
        let node = context.own_node().await?;
        if let Some(taint) = node.taints.iter().find(|taint| self.settings.removes(&taint.key)) {
            return Err(Reason::TaintReturned { node: node.name.clone(), taint: taint.clone() });
        }
        self.taint_seen.store(false, Relaxed);
        Ok(verified)
    }
}
