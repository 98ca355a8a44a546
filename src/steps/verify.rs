//! `verify`: the taint has stayed away for the settle window, and a fresh read still shows that.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::time::Instant;

use crate::api::Error;
use crate::config::{self, Settings};
use crate::graph::{Decision, Step, View};

/// Since when one Node object has been seen without the taint.
struct Window {
    uid: String,
    since: Instant,
    passed: bool,
}

pub struct Verify {
    settings: config::Untaint,
    taint_seen: Rc<Cell<bool>>,
    window: RefCell<Option<Window>>,
}

impl Verify {
    pub fn new(settings: &Settings, taint_seen: &Rc<Cell<bool>>) -> Self {
        Self {
            settings: settings.untaint.clone(),
            taint_seen: taint_seen.clone(),
            window: RefCell::default(),
        }
    }
}

impl Step for Verify {
    /// A taint that returns unsatisfies `untaint`, and so this step is asked afresh afterwards.
    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let node = view.own_node().await?;
        if !self.settings.covers(&node.name) {
            return Ok(Decision::Satisfied("nothing to verify".into()));
        }
        let earlier = self.window.take().filter(|window| !view.first && window.uid == node.uid);
        let mut window =
            earlier.unwrap_or_else(|| Window { uid: node.uid.clone(), since: Instant::now(), passed: false });
        let settle = self.settings.settle;
        let trusted = node.is_bootstrapped() && !self.taint_seen.get();
        let left = settle.0.saturating_sub(window.since.elapsed());
        if !window.passed && !trusted && !left.is_zero() {
            self.window.replace(Some(window));
            view.recheck_in(left);
            return Ok(Decision::Settling(format!("the taint must stay away for {settle}")));
        }
        if !window.passed {
            view.refresh(None).await?;
            let now = view.own_node().await?;
            if let Some(taint) = now.taints.iter().find(|taint| self.settings.removes(&taint.key)) {
                return Ok(Decision::Settling(format!("a fresh read shows {taint}")));
            }
            window.passed = true;
            self.taint_seen.set(false);
        }
        self.window.replace(Some(window));
        Ok(Decision::Satisfied(format!("a fresh read shows {} untainted", node.name)))
    }
}
