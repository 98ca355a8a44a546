//! What every graph of one configuration is made from. The step `site` asks for each next one.

use std::sync::Arc;

use super::sources::Sources;
use crate::graph::{Graph, Reason, ReasonKind};
use crate::input::InputError;
use crate::manifests::Content;
use crate::site::{Active, Files, LoaderRequest, Site};
use crate::template::facts::Facts;
use crate::{steps, thread};

#[derive(Clone)]
pub struct Blueprint {
    sources: Arc<Sources>,
    pub files: Files,
    running: Option<Active>,
}

impl Blueprint {
    pub fn new(sources: &Arc<Sources>, content: Content) -> Self {
        Self::of_files(sources, Files::new(&sources.config, content))
    }

    pub(super) fn of_files(sources: &Arc<Sources>, files: Files) -> Self {
        let files = Files { source: sources.text_digest(), noted_at: sources.noted_at.clone(), ..files };
        Self { sources: sources.clone(), files, running: None }
    }

    pub fn graph(&self) -> Result<Graph, InputError> {
        steps::build(&self.sources.config, &self.files, self.running.as_ref())
    }

    /// The blueprint and the graph that the request asks for. Only `Render` takes time.
    pub async fn fulfil(mut self, request: LoaderRequest) -> Result<(Self, Graph), Reason> {
        match request {
            LoaderRequest::Run(active) => self.running = active.map(|active| *active),
            LoaderRequest::Render(fact_sets) => {
                let sources = self.sources.clone();
                let render =
                    move || Vec::from_iter(fact_sets.into_iter().map(|facts| rendering(&sources, facts)));
                self.files
                    .offer
                    .other_renderings
                    .extend(thread::in_background(render).await.unwrap_or_default());
            }
        }
        let graph = self.graph().map_err(|error| {
            let cause =
                format!("the active generation does not fit this machine's node rules: {}", error.cause);
            ReasonKind::Blocked.reason("generation-unfit", cause, "change after in one of those tables")
        })?;
        Ok((self, graph))
    }
}

fn rendering(sources: &Sources, facts: Facts) -> (Facts, Option<String>) {
    let digest =
        sources.content(Some(&facts)).ok().map(|content| Site::new(&sources.config, content).0.digest());
    (facts, digest)
}
