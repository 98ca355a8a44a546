//! `facts`: the templates have been rendered with what kubeadm's ConfigMap says now.
//!
//! A graph's content never changes. For other facts a new graph is made, which takes this one's place.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::api::wire::object::Object;
use crate::graph::{Decision, Reason, Step, StepContext};
use crate::input::quiet::QUIET_PERIOD;
use crate::input::{InputError, Place, text};
use crate::template::facts::{self, Facts, Used};

/// What came of reading a valid configuration.
pub enum Loaded {
    HandedOver,
    /// This file may have been only half written, so what was read has been dropped.
    Growing(PathBuf),
}

impl Loaded {
    pub fn check(self, context: &StepContext) -> Result<(), Reason> {
        let Self::Growing(path) = self else { return Ok(()) };
        context.recheck_in(QUIET_PERIOD);
        Err(Reason::FileAwaited { file: Place::file(&path), exists: true })
    }
}

/// Makes the graph for these facts, and hands it to whoever runs this one.
pub type Render = Arc<dyn Fn(Option<&Facts>) -> Result<Loaded, InputError> + Send + Sync>;

#[derive(Clone)]
pub struct Renderer {
    pub render: Render,
    /// It reads the files again each time, so a failure may pass.
    pub rereads: bool,
}

impl Renderer {
    /// Returns what the step says until the new graph has taken over.
    pub async fn hand_over(&self, context: &StepContext, facts: Option<Facts>) -> Reason {
        let render = self.render.clone();
        aside(move || render(facts.as_ref())).await.map_or_else(
            |error| self.blame(error),
            |loaded| loaded.check(context).err().unwrap_or(Reason::Rendering),
        )
    }

    pub fn blame(&self, error: InputError) -> Reason {
        if self.rereads { Reason::LoadFailed(error.into()) } else { Reason::RenderFailed(error.into()) }
    }
}

#[derive(Clone)]
pub struct ClusterFacts {
    /// `None` until they have been read.
    pub used: Option<Used>,
    pub renderer: Renderer,
}

/// Runs `work` on another thread, as files may be large or be pipes.
///
/// Every command reads the configuration through this, so that all have the same stack for its templates.
pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, InputError> + Send + 'static,
) -> Result<T, InputError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Place::named("the configuration").error(error))?
}

fn describe(Used(used): &Used) -> String {
    text::join(
        used.iter().map(|(name, value)| format!("{name} is {}", value.as_deref().unwrap_or("not set"))),
        ", ",
    )
}

impl Step for ClusterFacts {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let Some(configmap) = context.watch::<Object>(&facts::address().query()).await?.pop() else {
            // It is still the same cluster, and what was rendered for it must stay guarded.
            let known = self.used.as_ref().filter(|_| context.has_held).map(describe);
            return known.map(Decision::Holds).ok_or_else(|| Reason::ObjectAbsent(facts::address().into()));
        };
        let facts = facts::read(&configmap).map_err(|error| Reason::RenderFailed(error.into()))?;
        if let Some(used) = self.used.as_ref().filter(|used| used.are_among(&facts)) {
            return Ok(Decision::Holds(describe(used)));
        }
        Err(self.renderer.hand_over(context, Some(facts)).await)
    }
}

/// Stands in for a step until its content is final, so that nothing made from samples can be sent.
#[derive(Clone)]
pub struct Unrendered;

impl Step for Unrendered {
    async fn decide(&self, _: &StepContext) -> Result<Decision, Reason> {
        Err(Reason::Rendering)
    }
}

/// Fails if a direct read shows other facts.
pub async fn confirm(context: &StepContext, used: &Used) -> Result<(), Reason> {
    if used.0.is_empty() {
        return Ok(());
    }
    let configmap = context.read(&facts::address()).await?;
    if configmap.is_none_or(|configmap| facts::read(&configmap).is_ok_and(|facts| used.are_among(&facts))) {
        return Ok(());
    }
    context.recheck_in(Duration::from_secs(5));
    Err(Reason::Rendering)
}
