//! All input of one configuration. Reading it sends nothing to the cluster.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use super::shortcut;
use crate::api::Identity;
use crate::api::machine::ThisMachine;
use crate::cache::Cluster;
use crate::clock::{self, Instant};
use crate::config::{Config, Draft, Flags, Origins, Settings, Texts};
use crate::graph::Reason;
use crate::input::quiet::QuietFiles;
use crate::input::{InputError, Place, file};
use crate::manifests::Content;
use crate::program::Program;
use crate::report::journal::{self, Kind};
use crate::template::facts::{self, Facts};
use crate::template::{self, Inputs};
use crate::thread;

/// How to reach the cluster, and as which node.
#[derive(Clone, PartialEq)]
pub struct Access {
    pub(super) kubeconfig: Option<PathBuf>,
    pub(super) identity: Option<Identity>,
}

impl Access {
    pub fn cluster(&self) -> Rc<Cluster> {
        Cluster::new(ThisMachine::new(self.kubeconfig.as_deref(), self.identity.clone()))
    }

    /// For a person who may be away from the nodes.
    pub fn cluster_of_reader(&self) -> Rc<Cluster> {
        Cluster::new(ThisMachine::of_reader(self.kubeconfig.as_deref(), self.identity.clone()))
    }

    pub fn of(settings: &Settings, origins: &Origins) -> Self {
        let given =
            |name: &str| Identity { name: name.to_owned(), origin: origins.of(&["node_name"]).to_string() };
        Self { kubeconfig: settings.kubeconfig.clone(), identity: settings.node_name.as_deref().map(given) }
    }
}

pub async fn read_facts(cluster: &Cluster) -> Result<Facts, String> {
    cluster.connect().await.map_err(|error| error.to_string())?;
    let configmap = cluster.reread(&facts::address()).await.map_err(|error| error.to_string())?;
    let configmap = configmap.ok_or_else(|| Reason::object_absent(&facts::address()).text())?;
    facts::read(&configmap).map_err(|error| error.to_string())
}

/// Renders the files again with the cluster's facts, if they use any. The inner error says why those cannot be read.
pub async fn with_cluster_facts(
    sources: &Arc<Sources>,
    content: Content,
    cluster: &Cluster,
) -> Result<Result<Content, String>, InputError> {
    if content.used_facts().is_empty() {
        return Ok(Ok(content));
    }
    let sources = sources.clone();
    match read_facts(cluster).await {
        Ok(facts) => in_background(move || sources.content(Some(&facts)).map(Ok)).await,
        Err(cause) => Ok(Err(format!("a template needs the cluster's facts: {cause}"))),
    }
}

/// How many sites to render side by side. More would take more memory than time.
pub fn renderings_at_once() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(8)
}

/// Runs `work` on another thread, as files may be large or be pipes.
///
/// Every command reads the configuration through this, so that all have the same stack for its templates.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, InputError> + Send + 'static,
) -> Result<T, InputError> {
    thread::spawn(work).await.map_err(|error| Place::named("the configuration").error(error))?
}

/// For `explain`, which must also work while a site's variables are missing or wrong. It then leaves out the keys that need them.
pub async fn settings_for_diagnosis(flags: &Flags) -> Result<Settings, InputError> {
    let flags = flags.clone();
    in_background(move || {
        let texts = Texts::read(&flags);
        let draft = Draft::load(&texts, &flags)?;
        if !draft.needs_variables() {
            return Ok(draft.settings);
        }
        match template::configure(draft, &flags) {
            Ok((config, _)) => Ok(config.settings),
            Err(error) => {
                journal::note(Kind::BadInput, &format!("warning: when and Jinja are left out: {error}"));
                Ok(Draft::load(&texts, &flags)?.settings)
            }
        }
    })
    .await
}

pub struct Sources {
    flags: Flags,
    texts: Texts,
    pub config: Config,
    inputs: Arc<Inputs>,
    read_at: Instant,
    text_digest: OnceLock<Option<String>>,
    /// See [`crate::site::Files::noted_at`]. It outlives a rendering with other facts.
    pub(super) noted_at: Arc<OnceLock<u64>>,
}

impl Sources {
    /// Reads the configuration, builds its overlays, and renders it with the facts of `--facts`, or else with samples.
    pub async fn load(flags: Flags) -> Result<(Arc<Self>, Content), InputError> {
        in_background(move || {
            let sources = Self::open(&flags)?;
            Ok((sources.clone(), sources.content(sources.given_facts()?.as_ref())?))
        })
        .await
    }

    /// Reads the configuration and its variables. Call it in [`in_background`].
    pub fn open(flags: &Flags) -> Result<Arc<Self>, InputError> {
        if let Some(site) = flags.site.as_ref().filter(|site| !site.is_dir()) {
            return Err(Place::file(site)
                .error("it is no folder; a site is a folder with the files that differ there"));
        }
        Self::read(flags, || Texts::read(flags))
    }

    pub(super) fn read(flags: &Flags, read_texts: impl FnOnce() -> Texts) -> Result<Arc<Self>, InputError> {
        let read_at = clock::now();
        let texts = read_texts();
        let awaited = texts.early_settings().wait_for_files.unwrap_or_default();
        let tree = flags.tree();
        if let Some(absent) =
            awaited.iter().find(|path| !tree.is_outside(path) && !tree.resolve(path).exists())
        {
            let cause =
                format!("it does not exist yet{}, and wait_for_files names it", tree.also_missing(absent));
            return Err(Place::file(absent).error(cause));
        }
        let (config, inputs) = template::configure(Draft::load(&texts, flags)?, flags)?;
        Ok(Self::new(flags, texts, inputs, config, read_at))
    }

    pub fn new(
        flags: &Flags,
        texts: Texts,
        inputs: Arc<Inputs>,
        config: Config,
        read_at: Instant,
    ) -> Arc<Self> {
        Arc::new(Self {
            flags: flags.clone(),
            texts,
            config,
            inputs,
            read_at,
            text_digest: OnceLock::new(),
            noted_at: Arc::default(),
        })
    }

    /// A site's folder can have its own copy of that file, as of any other beside the configuration.
    fn given_facts(&self) -> Result<Option<Facts>, InputError> {
        let Some(path) = &self.flags.facts else { return Ok(None) };
        let path = self.inputs.files.tree.resolve(path);
        let file = self.inputs.files.read_plain(&path).map_err(|error| file::fault(&path, &error))?;
        facts::of_file(&file.text, &Place::file(&path)).map(Some)
    }

    /// With `--facts`, no cluster is asked for anything.
    pub(super) fn is_offline(&self) -> bool {
        self.flags.facts.is_some()
    }

    /// The same files, with this step on and all others off.
    pub(super) fn with_only(&self, step: &str) -> Result<Arc<Self>, InputError> {
        let (config, inputs) =
            template::configure(Draft::load(&self.texts, &self.flags)?.with_only(step)?, &self.flags)?;
        Ok(Self::new(&self.flags, self.texts.clone(), inputs, config, self.read_at))
    }

    pub(super) fn text_digest(&self) -> Option<String> {
        self.text_digest.get_or_init(|| shortcut::text_digest(&self.config, &self.inputs)).clone()
    }

    pub(super) fn read_again(&self) -> Result<Arc<Self>, InputError> {
        Self::read(&self.flags, || self.texts.read_again())
    }

    pub fn access(&self) -> Access {
        Access::of(&self.config.settings, &self.config.origins)
    }

    /// A machine that only pushes the files needs no Helm, so reading them does not check this.
    pub(super) fn check_helm(&self) -> Result<(), InputError> {
        let Some(name) = self.config.settings.helm.keys().next() else { return Ok(()) };
        let origin = || self.config.origins.of(&[&format!("helm.{name}.chart"), &format!("helm.{name}")]);
        Program::find("helm").map(drop).map_err(|cause| origin().error(cause))
    }

    /// It runs no program, so overlays that have not been built have no objects yet.
    pub(super) fn unbuilt_content(&self, facts: Option<&Facts>) -> Result<Content, InputError> {
        Content::load(&self.config, &self.inputs, facts)
    }

    /// It blocks while Kustomize builds.
    pub fn content(&self, facts: Option<&Facts>) -> Result<Content, InputError> {
        let content = self.unbuilt_content(facts)?;
        for overlay in &content.unbuilt {
            overlay.build_blocking().map_err(|failed| failed.error)?;
        }
        if content.unbuilt.is_empty() { Ok(content) } else { self.unbuilt_content(facts) }
    }

    /// With `wait_for_files`: a file or folder that has been read, and may have been only half written then.
    pub(super) fn growing_file(&self, quiet: &mut QuietFiles) -> Option<PathBuf> {
        if self.config.settings.wait_for_files.is_empty() {
            return None;
        }
        let mut paths = [self.texts.paths(), self.inputs.files.paths()].concat();
        paths.retain(|path| (path.is_file() || path.is_dir()) && !quiet.was_quiet(path, self.read_at));
        paths.into_iter().min_by_key(|path| path.is_dir())
    }
}
