//! `verify`: the taint has stayed away for the settle window, and a fresh read still shows that.
//!
//! A taint that returns stops `untaint` from holding, and so this step starts again afterwards.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::clock::Instant;
use crate::config::{self, Settings};
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step, Trigger};
use crate::scheduling::node::Node;

#[derive(Clone)]
pub struct Verify {
    settings: config::Untaint,
    /// `untaint` sets this. The settle window then applies even to a node whose condition is True.
    has_seen_taint: Arc<AtomicBool>,
    window_end: Option<Instant>,
}

pub enum Observed {
    NotCovered,
    /// The settle window ends at this time.
    Settling(Rc<Node>, Instant),
    /// It is from a fresh read, unless the step has held since one.
    Settled(Rc<Node>),
}

impl Verify {
    pub fn new(settings: &Settings, has_seen_taint: &Arc<AtomicBool>) -> Self {
        Self { settings: settings.untaint.clone(), has_seen_taint: has_seen_taint.clone(), window_end: None }
    }
}

impl Step for Verify {
    type Observed = Observed;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let node = reader.own_node().await?;
        if !self.settings.covers(&node.name) {
            return Ok(Observed::NotCovered);
        }
        if reader.context.trigger == Trigger::Recheck {
            return Ok(Observed::Settled(node));
        }
        let running = self.window_end.take().filter(|_| reader.context.trigger != Trigger::Start);
        let window_end = running.unwrap_or(reader.context.now + self.settings.settle.0);
        let has_settled_before = node.is_bootstrapped() && !self.has_seen_taint.load(Relaxed);
        if !has_settled_before && reader.context.now < window_end {
            return Ok(Observed::Settling(node, window_end));
        }
        reader.reread_nodes(None).await?;
        Ok(Observed::Settled(reader.own_node().await?))
    }

    fn assess(&mut self, observed: Observed, _: &Context) -> Assessment {
        match observed {
            Observed::NotCovered => Assessment::holds("nothing to verify"),
            Observed::Settling(node, window_end) => {
                self.window_end = Some(window_end);
                let cause = format!("the taint must stay away for {}", self.settings.settle);
                let reason =
                    ReasonKind::Settling.reason("settling", cause, "wait, or shorten untaint.settle");
                reason.about_node(&node.name).until(window_end).into()
            }
            Observed::Settled(node) => {
                let Some(taint) = node.taints.iter().find(|taint| self.settings.removes(&taint.key)) else {
                    self.has_seen_taint.store(false, Relaxed);
                    return Assessment::holds(format!("a fresh read shows {} untainted", node.name));
                };
                let cause = format!("a fresh read shows {taint}");
                let remedy = "wait until nodestrap has removed it again";
                ReasonKind::Settling.reason("taint-returned", cause, remedy).about_node(&node.name).into()
            }
        }
    }
}
