//! A table with `enabled = false`. It keeps its place, so that other steps may still come after it.

use crate::graph::{Decision, Reason, Step, StepContext};

#[derive(Clone)]
pub struct Disabled;

impl Step for Disabled {
    async fn decide(&self, _: &StepContext) -> Result<Decision, Reason> {
        Ok(Decision::Holds("disabled".into()))
    }
}
