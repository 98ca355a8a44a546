//! A step graph, with what the loader must still wait for to make the next one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::sources::{Access, Sources, in_background, read_facts};
use crate::cache::Cluster;
use crate::config::{Flags, Texts};
use crate::graph::Graph;
use crate::input::InputError;
use crate::manifests::{Content, Overlay};
use crate::steps;
use crate::template::facts::Used;

pub struct Stage {
    pub graph: Graph,
    pub access: Access,
    pub metrics: Option<SocketAddr>,
    pub(super) awaits: Awaited,
}

pub(super) enum Awaited {
    Nothing,
    Files(AwaitedFiles),
    Overlays(Arc<Sources>, Vec<Arc<Overlay>>),
    /// Facts that differ from these. They are `None` if the graph was rendered with samples.
    Facts(Arc<Sources>, Option<Used>),
}

#[derive(Clone)]
pub(super) struct AwaitedFiles {
    pub paths: Vec<PathBuf>,
    pub flags: Flags,
    pub texts: Texts,
    pub kubeconfig: Option<PathBuf>,
}

impl Stage {
    pub fn new(sources: &Arc<Sources>, content: Content) -> Result<Self, InputError> {
        let fact_names = content.used_facts();
        let awaits = if !content.unbuilt.is_empty() {
            Awaited::Overlays(sources.clone(), content.unbuilt.clone())
        } else if !fact_names.is_empty() {
            Awaited::Facts(sources.clone(), content.facts_named(&fact_names))
        } else {
            Awaited::Nothing
        };
        let graph = steps::build(&sources.config, content)?;
        Ok(Self {
            graph,
            access: sources.access(),
            metrics: sources.config.settings.metrics.listen.0,
            awaits,
        })
    }

    /// For the start of `run`. It asks no cluster and runs no program, so that neither can hold up the untaint.
    pub(super) fn first(flags: Flags) -> Result<Self, InputError> {
        let texts = Texts::read(flags.config.as_deref());
        let early = texts.early_settings();
        let Some(paths) = early.wait_for_files.filter(|paths| !paths.is_empty()) else {
            let sources = Sources::read(&flags, || texts)?;
            return Self::new(&sources, sources.unbuilt_content(None)?);
        };
        let from_environment = std::env::var_os("NODESTRAP_KUBECONFIG").filter(|path| !path.is_empty());
        let kubeconfig =
            flags.kubeconfig.clone().or(from_environment.map(PathBuf::from)).or(early.kubeconfig);
        let access = Access { kubeconfig: kubeconfig.clone(), identity: None };
        let awaits = Awaited::Files(AwaitedFiles { paths, flags, texts, kubeconfig });
        Ok(Self { graph: steps::awaiting_files()?, access, metrics: None, awaits })
    }

    /// For a reload or a plan. It renders with the cluster's facts at once, so that a fault shows before it is taken up.
    pub async fn rendered(
        sources: Arc<Sources>,
        content: Content,
        cluster: &Cluster,
    ) -> Result<Self, InputError> {
        let facts = if content.used_facts().is_empty() { None } else { read_facts(cluster).await.ok() };
        in_background(move || match facts {
            Some(facts) => Self::new(&sources, sources.content(Some(&facts))?),
            None => {
                let doubt = content.recipes().find_map(|(_, recipe)| recipe.doubt.clone());
                doubt.map_or_else(|| Self::new(&sources, content), Err)
            }
        })
        .await
    }
}
