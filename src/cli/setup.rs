//! From the flags to a step graph and a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::api::Identity;
use crate::api::machine::ThisMachine;
use crate::cache::Cluster;
use crate::clock::{self, Instant};
use crate::config::{Config, Flags, Texts};
use crate::graph::{Graph, Reason, explanation};
use crate::input::quiet::{QUIET_PERIOD, QuietFiles};
use crate::input::{InputError, Place};
use crate::manifests::Content;
use crate::steps::{self, Loaded, Renderer, aside};
use crate::template::Inputs;
use crate::template::facts::{self, Facts};

/// All input of one configuration. Reading it sends nothing to the cluster.
pub struct Site {
    flags: Flags,
    texts: Texts,
    pub config: Config,
    inputs: Arc<Inputs>,
    read_at: Instant,
}

/// How to reach the cluster, and as which node.
#[derive(Clone)]
pub struct Access {
    kubeconfig: Option<PathBuf>,
    identity: Option<Identity>,
}

/// A graph to run until it hands over: when the awaited files have come, the overlays or the cluster's facts.
pub struct Stage {
    pub graph: Graph,
    pub access: Access,
    pub metrics: Option<SocketAddr>,
    pub successors: UnboundedReceiver<Stage>,
}

impl Access {
    pub fn cluster(&self) -> Rc<Cluster> {
        Cluster::new(ThisMachine::new(self.kubeconfig.as_deref(), self.identity.clone()))
    }

    pub async fn read_facts(&self) -> Result<Facts, String> {
        let cluster = self.cluster();
        cluster.connect().await.map_err(|error| error.to_string())?;
        let configmap = cluster.read(&facts::address()).await.map_err(|error| error.to_string())?;
        let configmap =
            configmap.ok_or_else(|| explanation(&Reason::ObjectAbsent(facts::address().into())))?;
        facts::read(&configmap).map_err(|error| error.to_string())
    }
}

impl Site {
    pub fn read(flags: &Flags) -> Result<Arc<Self>, InputError> {
        Self::of(flags, || Texts::read(flags.config.as_deref()))
    }

    fn of(flags: &Flags, read: impl FnOnce() -> Texts) -> Result<Arc<Self>, InputError> {
        let read_at = clock::now();
        let texts = read();
        if let Some(absent) =
            texts.early_settings().wait_for_files.iter().flatten().find(|path| !path.exists())
        {
            return Err(Place::file(absent).error("it does not exist yet, and wait_for_files names it"));
        }
        let config = Config::load(&texts, flags)?;
        Ok(Arc::new(Self { flags: flags.clone(), texts, inputs: Inputs::load(&config)?, config, read_at }))
    }

    pub fn access(&self) -> Access {
        let Config { settings, origins, .. } = &self.config;
        let given =
            |name: &str| Identity { name: name.to_owned(), origin: origins.of(&["node_name"]).to_string() };
        Access { kubeconfig: settings.kubeconfig.clone(), identity: settings.node_name.as_deref().map(given) }
    }

    /// It blocks while Kustomize builds.
    pub fn content(&self, facts: Option<&Facts>) -> Result<Content, InputError> {
        let content = Content::load(&self.config, &self.inputs, facts)?;
        if content.unbuilt.is_empty() {
            return Ok(content);
        }
        content
            .unbuilt
            .iter()
            .try_for_each(|overlay| overlay.build_blocking().map_err(|failed| failed.error))?;
        Content::load(&self.config, &self.inputs, facts)
    }

    pub fn stage(self: &Arc<Self>, content: Content) -> Result<Stage, InputError> {
        // A file that was half written may show that only now, in a part that needs the facts.
        let rereads = content.facts.is_none() && !self.config.settings.wait_for_files.is_empty();
        let ((sender, successors), site) = (unbounded_channel(), self.clone());
        let quiet = Mutex::default();
        let render = Arc::new(move |facts: Option<&Facts>| {
            let site =
                if rereads { Self::of(&site.flags, || site.texts.read_again())? } else { site.clone() };
            let next = site.stage(site.content(facts)?)?;
            Ok(hand_over(next, site.growing_file(&quiet).filter(|_| rereads), &sender))
        });
        let graph = steps::build(&self.config, content, Renderer { render, rereads })?;
        Ok(Stage { graph, access: self.access(), metrics: self.config.settings.metrics.listen.0, successors })
    }

    /// With `wait_for_files`: a file or folder that has been read, and may have been only half written then.
    fn growing_file(&self, quiet: &Mutex<QuietFiles>) -> Option<PathBuf> {
        let settings = Some(&self.config.settings).filter(|settings| !settings.wait_for_files.is_empty())?;
        let mut quiet = quiet.lock().unwrap_or_else(PoisonError::into_inner);
        let mut paths = [self.texts.paths(), settings.vars_files.clone(), self.inputs.files.paths()].concat();
        paths.retain(|path| (path.is_file() || path.is_dir()) && !quiet.was_quiet(path, self.read_at));
        paths.into_iter().min_by_key(|path| path.is_dir())
    }

    /// Without asking the cluster, or running a program.
    fn first_stage(self: &Arc<Self>) -> Result<Stage, InputError> {
        self.stage(Content::load(&self.config, &self.inputs, None)?)
    }
}

fn hand_over(next: Stage, growing: Option<PathBuf>, sender: &UnboundedSender<Stage>) -> Loaded {
    growing.map(Loaded::Growing).unwrap_or_else(|| {
        // It fails only if a reload has replaced the graph that would get it.
        let _ = sender.send(next);
        Loaded::HandedOver
    })
}

/// For the start of `run`.
pub fn start(flags: &Flags) -> Result<Stage, InputError> {
    let texts = Texts::read(flags.config.as_deref());
    let early_settings = texts.early_settings();
    let Some(paths) = early_settings.wait_for_files.filter(|paths| !paths.is_empty()) else {
        return Site::of(flags, || texts)?.first_stage();
    };
    let from_environment = std::env::var_os("NODESTRAP_KUBECONFIG").filter(|path| !path.is_empty());
    let kubeconfig =
        flags.kubeconfig.clone().or(from_environment.map(PathBuf::from)).or(early_settings.kubeconfig);
    let ((sender, successors), flags) = (unbounded_channel(), flags.clone());
    let quiet = Mutex::default();
    let load = move || {
        let site = Site::of(&flags, || texts.read_again())?;
        let next = site.first_stage()?;
        Ok(hand_over(next, site.growing_file(&quiet), &sender))
    };
    let graph = steps::awaiting(paths, kubeconfig.clone(), Arc::new(load))?;
    Ok(Stage { graph, access: Access { kubeconfig, identity: None }, metrics: None, successors })
}

/// Reads the configuration, and renders it with samples of the cluster's facts.
pub async fn read(flags: Flags) -> Result<(Arc<Site>, Content), InputError> {
    aside(move || Site::read(&flags).and_then(|site| Ok((site.clone(), site.content(None)?)))).await
}

/// With `wait_for_files`, a reload waits for files that are being written, as a start does.
pub async fn reload(flags: Flags) -> Result<Stage, InputError> {
    let quiet = Mutex::default();
    loop {
        let (site, content) = read(flags.clone()).await?;
        let stage = with_facts(site.clone(), content).await?;
        if site.growing_file(&quiet).is_none() {
            return Ok(stage);
        }
        tokio::time::sleep(QUIET_PERIOD).await;
    }
}

/// For a reload or a plan: rendered with the cluster's facts at once, so that a fault shows before it is taken up.
pub async fn with_facts(site: Arc<Site>, content: Content) -> Result<Stage, InputError> {
    let facts = if content.used_facts().is_empty() { None } else { site.access().read_facts().await.ok() };
    aside(move || match facts {
        Some(facts) => site.stage(site.content(Some(&facts))?),
        None => {
            let doubt = content.recipes().find_map(|(_, recipe)| recipe.doubt.clone());
            doubt.map_or_else(|| site.stage(content), Err)
        }
    })
    .await
}
