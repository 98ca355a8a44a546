//! A step graph, with what the loader must still wait for to make the next one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::blueprint::Blueprint;
use super::shortcut::{self, EarlyStores};
use super::sources::{Access, Sources, in_background, read_facts};
use crate::api::Identity;
use crate::cache::Cluster;
use crate::config::{Flags, Texts};
use crate::graph::Graph;
use crate::input::InputError;
use crate::manifests::{Content, Overlay};
use crate::site::{Files, LoaderRequest, Readiness};
use crate::steps;
use crate::template::facts::Used;

pub struct Stage {
    pub graph: Graph,
    /// It is `None` while files are awaited.
    pub blueprint: Option<Blueprint>,
    pub access: Access,
    pub metrics: Option<SocketAddr>,
    pub(super) awaits: Awaited,
}

pub(super) enum Awaited {
    Nothing,
    Files(Box<AwaitedFiles>),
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

enum First {
    Stage(Box<Stage>),
    /// Its manifests have not been parsed. The text is their digest.
    Large(Arc<Sources>, String),
}

impl Stage {
    pub fn new(sources: &Arc<Sources>, content: Content) -> Result<Self, InputError> {
        let unbuilt = content.unbuilt.clone();
        let blueprint = Blueprint::new(sources, content);
        let files = &blueprint.files;
        let awaits = match files.readiness {
            Readiness::AwaitsOverlays => Awaited::Overlays(sources.clone(), unbuilt),
            _ if files.fact_names.is_empty() => Awaited::Nothing,
            _ => Awaited::Facts(sources.clone(), files.offer.facts.as_ref().map(|facts| facts.used.clone())),
        };
        Self::of_blueprint(sources, blueprint, awaits)
    }

    fn of_blueprint(sources: &Sources, blueprint: Blueprint, awaits: Awaited) -> Result<Self, InputError> {
        sources.check_helm()?;
        let metrics = sources.config.settings.metrics.listen.0;
        Ok(Self {
            graph: blueprint.graph()?,
            blueprint: Some(blueprint),
            access: sources.access(),
            metrics,
            awaits,
        })
    }

    /// For the start of `run`. It runs no program and hardly waits for the cluster, so that neither can hold up the untaint.
    pub(super) async fn first(
        flags: Flags,
        early: &mut EarlyStores,
    ) -> Result<(Self, Rc<Cluster>), InputError> {
        let (sources, text_digest) = match in_background(move || Self::first_unless_large(flags)).await? {
            First::Stage(stage) => {
                let cluster = stage.access.cluster();
                return Ok((*stage, cluster));
            }
            First::Large(sources, text_digest) => (sources, text_digest),
        };
        let cluster = sources.access().cluster();
        let Some(active) = shortcut::known_generation(&cluster, &text_digest, early).await else {
            let stage = in_background(move || Self::new(&sources, sources.unbuilt_content(None)?)).await?;
            return Ok((stage, cluster));
        };
        let blueprint = Blueprint::of_files(&sources, Files::of_site(active.site.clone()));
        let mut stage = Self::of_blueprint(&sources, blueprint.clone(), Awaited::Nothing)?;
        if let Ok((blueprint, graph)) = blueprint.fulfil(LoaderRequest::Run(Some(active.into()))).await {
            stage.blueprint = Some(blueprint);
            stage.graph = graph;
        }
        Ok((stage, cluster))
    }

    fn first_unless_large(flags: Flags) -> Result<First, InputError> {
        let texts = Texts::read(&flags);
        let early = texts.early_settings();
        let Some(paths) = early.wait_for_files.filter(|paths| !paths.is_empty()) else {
            let sources = Sources::read(&flags, || texts)?;
            return Ok(match sources.text_digest() {
                Some(text_digest) => First::Large(sources, text_digest),
                None => First::Stage(Self::new(&sources, sources.unbuilt_content(None)?)?.into()),
            });
        };
        let kubeconfig = texts.early_kubeconfig(&flags);
        let identity =
            texts.early_node_name(&flags).map(|name| Identity { name, origin: "node_name".into() });
        let access = Access { kubeconfig: kubeconfig.clone(), identity };
        let awaits = Awaited::Files(AwaitedFiles { paths, flags, texts, kubeconfig }.into());
        Ok(First::Stage(
            Self { graph: steps::awaiting_files()?, blueprint: None, access, metrics: None, awaits }.into(),
        ))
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
