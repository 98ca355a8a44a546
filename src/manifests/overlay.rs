//! A Kustomize folder, which `kubectl kustomize` builds once for a configuration.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;

use super::kustomize;
use crate::input::tree::{MergedCopy, Tree};
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, InputError, Place, Withheld, file, vault};
use crate::program::{Call, Program, ProgramError};

const DEADLINE: Duration = Duration::from_secs(60);
const LIMIT_MIB: u64 = 16;
pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The keys whose entries may be other kustomizations, and those that lead to files alone.
const FOLDER_KEYS: [&str; 6] =
    ["resources", "bases", "components", "generators", "transformers", "validators"];
const FILE_KEYS: [&str; 9] = [
    "crds",
    "configurations",
    "openapi",
    "patches",
    "patchesJson6902",
    "patchesStrategicMerge",
    "replacements",
    "configMapGenerator",
    "secretGenerator",
];
/// Nothing can listen there.
const DEAD_PROXY: &str = "http://127.0.0.1:0";

pub struct Overlay {
    pub folder: PathBuf,
    /// The kustomizations, and the files that they name.
    pub paths: Vec<PathBuf>,
    /// Kustomize reads this if a site's folder has some of the files.
    copy: Option<MergedCopy>,
    kubectl: Program,
    output: OnceLock<String>,
}

pub struct BuildError {
    pub error: InputError,
    /// Otherwise the same files would fail again.
    pub may_pass: bool,
}

impl Overlay {
    /// `origin` is the line that names the folder.
    pub fn open(folder: &Path, origin: &Place, tree: &Tree) -> Result<Self, InputError> {
        if folder.to_string_lossy().contains("://") {
            return Err(origin.error("nothing is downloaded; copy the overlay to this machine"));
        }
        let mut paths = BTreeSet::new();
        check(folder, origin, tree, &mut paths)?;
        let kustomizations = paths.iter().filter(|path| FILE_NAMES.iter().any(|name| path.ends_with(name)));
        let folders = Vec::from_iter(kustomizations.filter_map(|path| path.parent().map(PathBuf::from)));
        let copy = folders.iter().any(|folder| tree.is_overlaid(folder)).then(|| tree.copy(&folders));
        let copy =
            copy.transpose().map_err(|error| origin.error(format!("{}: {error}", folder.display())))?;
        let kubectl = Program::find("kubectl").map_err(|cause| origin.error(cause))?;
        Ok(Self {
            folder: tree.in_image(folder),
            paths: Vec::from_iter(paths),
            copy,
            kubectl,
            output: OnceLock::new(),
        })
    }

    pub fn output(&self) -> Option<&str> {
        self.output.get().map(String::as_str)
    }

    pub async fn build(&self) -> Result<(), BuildError> {
        if self.output().is_some() { Ok(()) } else { self.keep(self.call().run().await) }
    }

    pub fn build_blocking(&self) -> Result<(), BuildError> {
        if self.output().is_some() { Ok(()) } else { self.keep(self.call().run_blocking()) }
    }

    /// A plugin's own file can name a URL too. With no `git` and a dead proxy, kubectl cannot fetch it.
    fn call(&self) -> Call {
        let environment = [("PATH", "/nonexistent"), ("HTTP_PROXY", DEAD_PROXY), ("HTTPS_PROXY", DEAD_PROXY)];
        let folder = self.copy.as_ref().map_or(self.folder.clone(), |copy| copy.path_of(&self.folder));
        Call {
            program: self.kubectl.clone(),
            arguments: vec!["kustomize".into(), Path::new(".").join(folder).into()],
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
            input: Vec::new(),
            deadline: DEADLINE,
        }
    }

    fn keep(&self, result: Result<Vec<u8>, ProgramError>) -> Result<(), BuildError> {
        let place = Place::file(&self.folder);
        let (error, may_pass) = match result.map(String::from_utf8) {
            Ok(Ok(output)) => {
                self.output.get_or_init(|| output);
                return Ok(());
            }
            Ok(Err(_)) => (place.error("the output of kubectl kustomize is not UTF-8"), false),
            Err(ProgramError::Complained(said)) => {
                let said = self.copy.as_ref().map(|copy| copy.translate(&said)).unwrap_or(said);
                let error = place.error(format!("kubectl kustomize: {}", kustomize::cause(&said)));
                (InputError { withheld: Some(Withheld::new(&said)), ..error }, false)
            }
            Err(ProgramError::Killed(cause) | ProgramError::Stopped(cause)) => (place.error(cause), true),
        };
        Err(BuildError { error, may_pass })
    }
}

/// Follows the kustomization in `folder` through its bases, and refuses what would be downloaded.
/// `seen` gets each file that Kustomize will read.
fn check(folder: &Path, origin: &Place, tree: &Tree, seen: &mut BTreeSet<PathBuf>) -> Result<(), InputError> {
    let fault = |cause: &dyn std::fmt::Display| origin.error(format!("{}: {cause}", folder.display()));
    let canonical = tree
        .resolve(folder)
        .canonicalize()
        .map_err(|error| fault(&format!("{error}{}", tree.also_missing(folder))))?;
    let path = FILE_NAMES.iter().map(|name| tree.resolve(&folder.join(name))).find(|path| path.is_file());
    let path = path.ok_or_else(|| fault(&"it is no folder with a kustomization.yaml"))?;
    // With a site, the same folder has two real paths, and paths are compared as text.
    let identity = if tree.has_site() { tree.in_image(folder) } else { canonical };
    if !seen.insert(identity.join(path.file_name().unwrap_or_default())) {
        return Ok(());
    }
    let place = Place::file(&path);
    let source = file::read_content(&path, LIMIT_MIB).map_err(|error| file::fault(&path, &error))?;
    let line_of = |part: &str| {
        let found = source.lines().position(|line| line.contains(part) && !line.trim().starts_with('#'));
        found.map_or(place.clone(), |at| place.line(at + 1))
    };
    let documents = yaml::read(&source, Dialect::Kubernetes, &place, &Budget::default())?;
    for (key, value) in documents.iter().filter_map(|(_, document)| document.as_object()).flatten() {
        // Go reads keys in any letter case.
        let is_among = |keys: &[&str]| keys.iter().any(|known| known.eq_ignore_ascii_case(key));
        if is_among(&["helmCharts", "helmChartInflationGenerator"]) {
            return Err(line_of(key).error("an overlay cannot hold a chart; install it with [helm.NAME]"));
        }
        let may_be_folder = is_among(&FOLDER_KEYS);
        for entry in references(value).into_iter().filter(|_| may_be_folder || is_among(&FILE_KEYS)) {
            // The URL is not repeated, as it may hold a token.
            if entry.contains("://") || (may_be_folder && is_repository(entry)) {
                return Err(line_of(entry).error("this is remote, and nothing is downloaded; copy it here"));
            }
            if may_be_folder && tree.resolve(&folder.join(entry)).is_dir() {
                check(&folder.join(entry), &line_of(entry), tree, seen)?;
                continue;
            }
            // A generator's file may come after its key.
            let path =
                folder.join(entry.split_once('=').filter(|_| !may_be_folder).map_or(entry, |(_, file)| file));
            let path = tree.resolve(&path);
            file::refuse_emptied(&path).map_err(|error| file::fault_from(&line_of(entry), &path, &error))?;
            if path.is_file() && file::read(&path, LIMIT_MIB).is_ok_and(|text| vault::is_in(&text)) {
                let cause = format!(
                    "{} has a vault, which Kustomize cannot decrypt; apply it in a step with path",
                    path.display()
                );
                return Err(line_of(entry).error(cause));
            }
            seen.insert(path);
        }
    }
    Ok(())
}

/// The paths under a key, without the patches and plugins that are written in place.
fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::String(entry) if !entry.contains(['\n', '{']) => vec![entry],
        Value::Array(entries) => entries.iter().flat_map(references).collect(),
        Value::Object(fields) => {
            let paths = ["path", "files", "envs", "env"].into_iter().filter_map(|key| fields.get(key));
            paths.flat_map(references).collect()
        }
        _ => Vec::new(),
    }
}

/// The forms without a scheme that Kustomize would clone.
fn is_repository(entry: &str) -> bool {
    let entry = entry.to_lowercase();
    let is_scp = entry.split('/').next().is_some_and(|head| head.contains('@') && head.contains(':'));
    is_scp
        || ["git::", "git@", "gh:", "github.com/", "github.com:"].iter().any(|start| entry.starts_with(start))
}
