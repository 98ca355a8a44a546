//! Steps that show what the loader waits for, or that stand in for those of a generation.
//! They never hold, as the loader replaces the graph.

use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Role, Step};

#[derive(Clone)]
pub struct Placeholder;

/// The loader is about to replace the graph.
pub fn rendering() -> Reason {
    ReasonKind::Loading.reason("rendering", "rendering the manifests", "give it a moment")
}

impl Step for Placeholder {
    type Observed = ();
    const ROLE: Role = Role::Placeholder;

    async fn observe(&mut self, _: &Reader) -> Result<(), Reason> {
        Ok(())
    }

    fn assess(&mut self, (): (), context: &Context) -> Assessment {
        context.loader_reason.clone().unwrap_or_else(rendering).into()
    }
}
