//! What the step `site` is given, and what it remembers.

use crate::change::apply_request::Preconditions;
use crate::clock::Instant;
use crate::site::{Active, Files, Generation};

#[derive(Clone)]
pub struct SiteKeeper {
    pub files: Files,
    /// The generation whose steps are in this graph.
    pub running: Option<Active>,
    /// The Secrets of its parts, as they were when they were last found to be whole.
    pub verified: Vec<Preconditions>,
    pub has_checkpoint: bool,
    pub files_pending_since: Option<Instant>,
    pub has_failed_to_propose: bool,
    /// The generation that the loader was last asked to run.
    pub requested: Option<Generation>,
}

impl SiteKeeper {
    /// The machine's files have none of the site's tables, and it runs no generation.
    pub fn is_plain(&self) -> bool {
        self.files.site.is_empty() && self.running.is_none()
    }

    pub fn runs(&self, generation: &Generation) -> bool {
        self.running.as_ref().is_some_and(|running| running.generation.is(generation))
    }
}
