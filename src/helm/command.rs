//! The release that a step wants, and the runs of `helm` that render, deploy and uninstall it.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::chart::Chart;
use super::failure::Failure;
use super::history::{CHART_LABEL, COMMAND_LABEL, History, NUMBER_LABEL, PATCHES_LABEL};
use super::post_renderer::{PostRenderer, Rewrite};
use crate::api::resource::{ApiResource, ObjectRef};
use crate::input::PublicWords;
use crate::input::secrecy::keys_of;
use crate::program::{Call, Program, ProgramError};
use crate::thread::large_in_background;

/// Helm's own default.
pub const REVISIONS_KEPT: usize = 10;
/// These would steer Helm to another cluster or store, are meant for us alone, or may hold a secret.
const VARIABLES_WITHHELD: [&str; 6] =
    ["HELM_", "KUBERNETES_", "NODESTRAP_", "NOTIFY_SOCKET", "WATCHDOG_", "JOURNAL_"];
const OWN_FOLDERS: [&str; 4] = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"];
/// For each hook. It is Helm's own default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// For a run that writes nothing, and so waits for no hook.
const RENDERING_DEADLINE: Duration = Duration::from_secs(60);

/// The runner limits the runs that write. This limits the renderings.
static RENDERINGS: Semaphore = Semaphore::const_new(4);

/// Which release, and how Helm reaches it.
#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub namespace: String,
    /// For each hook.
    pub timeout: Duration,
    /// Without one, Helm merges the files in `KUBECONFIG`, as we do.
    pub kubeconfig: Option<PathBuf>,
}

/// It holds the values, so it has no `Debug`.
pub struct Release {
    pub target: Target,
    pub chart: Arc<Chart>,
    pub values: Value,
    pub values_as_yaml: String,
    /// What Helm 3 would make of the values files, if that differs. It reads only the first document of each.
    pub first_documents: Option<Value>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Version {
    Three,
    #[default]
    Four,
}

#[derive(Clone, Default)]
pub struct DeployOptions {
    pub version: Version,
    /// The value of [`PATCHES_LABEL`].
    pub patches: String,
    pub post_render: Option<Rewrite>,
    pub creates_namespace: bool,
    /// Helm 4 will apply server-side. We have looked for conflicts, so it overwrites as Helm 3 does.
    pub forces_conflicts: bool,
    pub skips_hooks: bool,
}

impl Target {
    pub fn new(name: &str, namespace: &str, timeout: Option<Duration>, kubeconfig: Option<PathBuf>) -> Self {
        Self {
            name: name.into(),
            namespace: namespace.into(),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            kubeconfig,
        }
    }

    /// How we name it. The server has no such type.
    pub fn address_of(namespace: &str, name: &str) -> ObjectRef {
        ApiResource::namespaced("helm.sh/v3", "Release", "releases").object(namespace, name)
    }

    pub fn address(&self) -> ObjectRef {
        Self::address_of(&self.namespace, &self.name)
    }

    pub async fn helm_version(&self) -> Result<Version, Failure> {
        let folder = private_folder()?;
        let call = self.call(vec!["version".into(), "--short".into()], folder.path())?;
        let output = Call { deadline: call.deadline.min(RENDERING_DEADLINE), ..call }.run().await;
        let output = output.map_err(|error| Failure::of_run(error, &PublicWords::All))?;
        Ok(if output.starts_with(b"v3.") { Version::Three } else { Version::Four })
    }

    pub async fn uninstall(&self, skips_hooks: bool) -> Result<(), Failure> {
        let folder = private_folder()?;
        let mut words = vec!["uninstall".into(), self.timeout_flag(), self.name.clone()];
        words.extend(skips_hooks.then(|| "--no-hooks".into()));
        let output = self.call(words, folder.path())?.run().await;
        output.map(drop).map_err(|error| Failure::of_run(error, &PublicWords::Among([].into())))
    }

    fn timeout_flag(&self) -> String {
        format!("--timeout={}ms", self.timeout.as_millis())
    }

    fn call(&self, words: Vec<String>, folder: &Path) -> Result<Call, Failure> {
        // The generation may come from another machine, which has Helm.
        let program = Program::find("helm").map_err(|cause| Failure::lasting(&cause))?;
        let words = words.into_iter().chain([format!("--namespace={}", self.namespace)]).map(OsString::from);
        let kubeconfig = self.kubeconfig.iter().flat_map(|path| ["--kubeconfig".into(), path.into()]);
        Ok(Call {
            program,
            arguments: words.chain(kubeconfig).collect(),
            environment: environment(folder),
            input: Vec::new(),
            // There are hooks before and after, and the objects in between.
            deadline: self.timeout * 3 + Duration::from_secs(10),
        })
    }
}

impl Release {
    pub fn address(&self) -> ObjectRef {
        self.target.address()
    }

    /// The words of the chart's templates, and the keys of its values. It unpacks the chart, so it may block.
    pub fn public_words(&self) -> PublicWords {
        let keys = [&self.values, &self.chart.outline.defaults].map(|values| keys_of(values).into());
        PublicWords::Among(self.chart.templates().into_iter().chain(keys).collect())
    }

    /// What `helm template` prints, hooks included. It needs no cluster.
    pub async fn render_offline(
        self: &Arc<Self>,
        kubernetes: Option<&str>,
        is_upgrade: bool,
    ) -> Result<String, Failure> {
        let _turn = RENDERINGS.acquire().await;
        let mut words = vec!["template".into()];
        words.extend(kubernetes.map(|version| format!("--kube-version={version}")));
        words.extend(is_upgrade.then(|| "--is-upgrade".into()));
        let (call, _folder) = self.call(words).await?;
        let output = self.run(Call { deadline: RENDERING_DEADLINE, ..call }).await?;
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// The next revision's objects, with the cluster's capabilities and lookups. Helm 4 includes the hooks.
    ///
    /// Helm is stopped once it has handed them to its post-renderer. It would go on to fail on a type that is not served yet.
    pub async fn render(self: &Arc<Self>, history: &History, version: Version) -> Result<String, Failure> {
        let _turn = RENDERINGS.acquire().await;
        let (mut call, folder) =
            self.call([command(history), vec!["--dry-run=server".into()]].concat()).await?;
        let renderer = listen(&mut call, folder.path(), version)?;
        call.deadline = call.deadline.min(RENDERING_DEADLINE);
        tokio::select! {
            received = renderer.receive() => received.map(|(rendering, _)| rendering).map_err(rendering_failed),
            ended = self.run(call) => ended.and(Err(Failure::lasting("helm ended without rendering the chart"))),
        }
    }

    pub async fn deploy(self: &Arc<Self>, history: &History, options: &DeployOptions) -> Result<(), Failure> {
        let mut words = command(history);
        let labels = [
            format!("{NUMBER_LABEL}={}", history.next_number()),
            format!("{CHART_LABEL}={}", self.chart.digest),
            format!("{COMMAND_LABEL}={}", words.first().map_or("", String::as_str)),
            format!("{PATCHES_LABEL}={}", options.patches),
        ];
        words.extend([format!("--labels={}", labels.join(",")), self.target.timeout_flag()]);
        words.extend(options.creates_namespace.then(|| "--create-namespace".into()));
        words.extend(options.forces_conflicts.then(|| "--force-conflicts".into()));
        words.extend(options.skips_hooks.then(|| "--no-hooks".into()));
        let (mut call, folder) = self.call(words).await?;
        let Some(rewrite) = options.post_render.clone() else { return self.run(call).await.map(drop) };
        let renderer = listen(&mut call, folder.path(), options.version)?;
        tokio::select! {
            Err(error) = renderer.serve(rewrite) => Err(rendering_failed(error)),
            ended = self.run(call) => ended.map(drop),
        }
    }

    /// Adds the chart and the values to the words. The folder must outlive the run.
    async fn call(&self, mut words: Vec<String>) -> Result<(Call, TempDir), Failure> {
        let folder = private_folder()?;
        let path = folder.path().join("chart.tgz");
        words.extend(["--values=-".into(), self.target.name.clone(), path.display().to_string()]);
        let chart = self.chart.clone();
        let write = move || std::fs::write(path, &chart.archive).map(|()| chart.has_external_schema());
        let written =
            large_in_background(write).await.unwrap_or_else(|| Err(io::ErrorKind::Interrupted.into()));
        // Nothing in a generation may make an agent read a file or reach an address.
        words.extend(written.map_err(cannot_prepare)?.then(|| "--skip-schema-validation".into()));
        let call = self.target.call(words, folder.path())?;
        Ok((Call { input: self.values_as_yaml.clone().into(), ..call }, folder))
    }

    async fn run(self: &Arc<Self>, call: Call) -> Result<Vec<u8>, Failure> {
        let error: ProgramError = match call.run().await {
            Ok(output) => return Ok(output),
            Err(error) => error,
        };
        let release = self.clone();
        let explained = large_in_background(move || Failure::of_run(error, &release.public_words()));
        Err(explained.await.unwrap_or_else(|| Failure::interrupted("helm failed")))
    }
}

/// The command that makes the next revision. The step itself applies the files in `crds/`.
fn command(history: &History) -> Vec<String> {
    match history.last_good() {
        Some(_) => vec!["upgrade".into(), "--reset-values".into(), format!("--history-max={REVISIONS_KEPT}")],
        // An upgrade would skip the install hooks, even the one that failed. This uninstalls nothing.
        None => vec!["install".into(), "--replace".into(), "--skip-crds".into()],
    }
}

fn listen(call: &mut Call, folder: &Path, version: Version) -> Result<PostRenderer, Failure> {
    let renderer = PostRenderer::listen(folder, version == Version::Four).map_err(cannot_prepare)?;
    call.arguments.extend(renderer.flags.iter().map(OsString::from));
    Ok(renderer)
}

fn private_folder() -> Result<TempDir, Failure> {
    let private = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("nodestrap-helm-").permissions(private).tempdir().map_err(cannot_prepare)
}

fn cannot_prepare(error: io::Error) -> Failure {
    Failure::interrupted(&format!("cannot prepare a folder for helm: {error}"))
}

fn rendering_failed(error: io::Error) -> Failure {
    Failure::lasting(&format!("cannot use the chart's rendering: {error}"))
}

/// Ours, for the sake of proxies and credential plugins.
fn environment(folder: &Path) -> Vec<(OsString, OsString)> {
    let is_withheld = |name: &OsString| {
        VARIABLES_WITHHELD.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let inherited = std::env::vars_os().filter(|(name, _)| !is_withheld(name));
    inherited.chain(OWN_FOLDERS.map(|name| (name.into(), folder.into()))).collect()
}
