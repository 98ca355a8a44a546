//! `overlays`: Kustomize has built them. It is a step so that a slow `kubectl` cannot hold up the untaint.
//!
//! The graph that is made of the result takes this one's place, and has no such step.

use std::sync::Arc;

use super::facts::Renderer;
use crate::graph::{Decision, Reason, Step, StepContext, Trigger};
use crate::input::Place;
use crate::manifests::{BuildError, Overlay};

#[derive(Clone)]
pub struct Overlays {
    pub unbuilt: Vec<Arc<Overlay>>,
    pub renderer: Renderer,
}

impl Step for Overlays {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        for overlay in &self.unbuilt {
            // At a retry, the last failure says more.
            if context.trigger == Trigger::Start {
                context.report_failure(&Reason::Building(Place::file(&overlay.folder)));
            }
            overlay.build().await.map_err(|BuildError { error, may_pass }| {
                if may_pass { Reason::LoadFailed(error.into()) } else { self.renderer.blame(error) }
            })?;
        }
        Err(self.renderer.hand_over(context, None).await)
    }
}
