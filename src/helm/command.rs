//! The release that a step wants, and the run of `helm` that makes its next revision.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::chart::Chart;
use super::failure::Failure;
use super::history::{CHART_LABEL, COMMAND_LABEL, History, NUMBER_LABEL};
use crate::api::resource::{ApiResource, ObjectRef};
use crate::input::PublicWords;
use crate::input::secrecy::keys_of;
use crate::program::{Call, Program, ProgramError};

/// Helm's own default.
pub const REVISIONS_KEPT: usize = 10;
/// These would steer Helm to another cluster or store, are meant for us alone, or may hold a secret.
const VARIABLES_WITHHELD: [&str; 6] =
    ["HELM_", "KUBERNETES_", "NODESTRAP_", "NOTIFY_SOCKET", "WATCHDOG_", "JOURNAL_"];
const OWN_FOLDERS: [&str; 4] = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"];

/// It holds the values, so it has no `Debug`.
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub chart: Arc<Chart>,
    pub values: Value,
    pub values_as_yaml: String,
    /// For each hook.
    pub timeout: Duration,
    /// Without one, Helm merges the files in `KUBECONFIG`, as we do.
    pub kubeconfig: Option<PathBuf>,
}

impl Release {
    /// How we name it. The server has no such type.
    pub fn address(&self) -> ObjectRef {
        ApiResource::namespaced("helm.sh/v3", "Release", "releases").object(&self.namespace, &self.name)
    }

    /// The words of the chart's templates, and the keys of its values. It unpacks the chart, so it may block.
    pub fn public_words(&self) -> PublicWords {
        let keys = [&self.values, &self.chart.outline.defaults].map(|values| keys_of(values).into());
        PublicWords::Among(self.chart.templates().into_iter().chain(keys).collect())
    }

    pub async fn run_helm(self: &Arc<Self>, history: &History, lacks_namespace: bool) -> Result<(), Failure> {
        // The generation may come from another machine, which has Helm.
        let program = Program::find("helm")
            .map_err(|cause| Failure::of_run(ProgramError::Stopped(cause), &PublicWords::All))?;
        let chart = self.chart.clone();
        let prepare = move || {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("nodestrap-helm-").permissions(private).tempdir()?;
            std::fs::write(folder.path().join("chart.tgz"), &chart.archive)?;
            Ok((folder, chart.has_external_schema()))
        };
        let folder = tokio::task::spawn_blocking(prepare).await.map_err(io::Error::other).flatten();
        let (folder, has_external_schema) =
            folder.map_err(|error| Failure::interrupted(&format!("cannot give helm the chart: {error}")))?;
        let mut arguments = self.arguments(history, lacks_namespace, folder.path());
        // Nothing in a generation may make an agent read a file or reach an address.
        arguments.extend(has_external_schema.then(|| "--skip-schema-validation".into()));
        let call = Call {
            program,
            arguments,
            environment: environment(folder.path()),
            input: self.values_as_yaml.clone().into(),
            // There are hooks before and after, and the objects in between.
            deadline: self.timeout * 3 + Duration::from_secs(10),
        };
        let Err(failure) = call.run().await else { return Ok(()) };
        let release = self.clone();
        let explained =
            tokio::task::spawn_blocking(move || Failure::of_run(failure, &release.public_words()));
        Err(explained.await.unwrap_or_else(|_| Failure::interrupted("helm failed")))
    }

    fn arguments(&self, history: &History, creates_namespace: bool, folder: &Path) -> Vec<OsString> {
        let (command, flags) = match history.last_good() {
            Some(_) => ("upgrade", vec!["--reset-values".into(), format!("--history-max={REVISIONS_KEPT}")]),
            // An upgrade would skip the install hooks, even the one that failed. This uninstalls nothing.
            None => ("install", vec!["--replace".into()]),
        };
        let number = history.next_number();
        let chart = &self.chart.digest;
        let mut words = [vec![command.into()], flags].concat();
        words.extend(creates_namespace.then(|| "--create-namespace".into()));
        words.extend([
            format!("--namespace={}", self.namespace),
            format!("--labels={NUMBER_LABEL}={number},{CHART_LABEL}={chart},{COMMAND_LABEL}={command}"),
            format!("--timeout={}ms", self.timeout.as_millis()),
            "--values=-".into(),
            self.name.clone(),
        ]);
        let words = words.into_iter().map(OsString::from);
        let kubeconfig = self.kubeconfig.iter().flat_map(|path| ["--kubeconfig".into(), path.into()]);
        words.chain([folder.join("chart.tgz").into()]).chain(kubeconfig).collect()
    }
}

/// Ours, for the sake of proxies and credential plugins.
fn environment(folder: &Path) -> Vec<(OsString, OsString)> {
    let is_withheld = |name: &OsString| {
        VARIABLES_WITHHELD.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let inherited = std::env::vars_os().filter(|(name, _)| !is_withheld(name));
    inherited.chain(OWN_FOLDERS.map(|name| (name.into(), folder.into()))).collect()
}
