//! A step with nothing to do, such as a table with `enabled = false`. It keeps its place, so that other
//! steps may still come after it.

use crate::graph::{Assessment, Context, Reader, Reason, Step};

/// The text says why there is nothing to do.
#[derive(Clone)]
pub struct Idle(pub &'static str);

pub const EMPTY_TEMPLATE: Idle = Idle("its template renders no object here");

impl Step for Idle {
    type Observed = ();

    async fn observe(&mut self, _: &Reader) -> Result<(), Reason> {
        Ok(())
    }

    fn assess(&mut self, (): (), _: &Context) -> Assessment {
        Assessment::holds(self.0)
    }
}
