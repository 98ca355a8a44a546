//! A step with nothing to do, such as a table with `enabled = false`. It keeps its place, so that other
//! steps may still come after it.

use crate::graph::{Decision, Reason, Step, StepContext};

/// With the reason.
#[derive(Clone)]
pub struct Idle(pub &'static str);

impl Step for Idle {
    async fn decide(&self, _: &StepContext) -> Result<Decision, Reason> {
        Ok(Decision::Holds(self.0.into()))
    }
}
