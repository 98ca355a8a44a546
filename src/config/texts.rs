//! The configuration's files as they were read, and what can be told of them before they are all there.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::flags::Flags;
use super::size::{self, LIMIT_MIB};
use crate::input::tree::Tree;
use crate::input::{InputError, Place, file};

/// The main file, then `conf.d/*.toml` beside it. Only the default file may be absent, and not under a site.
#[derive(Clone, Default)]
pub struct Texts {
    main: PathBuf,
    is_required: bool,
    tree: Tree,
    pub(super) files: Vec<Result<(PathBuf, String), InputError>>,
}

/// The keys that are needed while `wait_for_files` is not met.
#[derive(Default, Deserialize)]
pub struct EarlySettings {
    pub wait_for_files: Option<Vec<PathBuf>>,
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<String>,
}

impl Texts {
    pub fn read(flags: &Flags) -> Self {
        let is_required = flags.config.is_some() || flags.site.is_some();
        Self { main: flags.main_file(), is_required, tree: flags.tree(), files: Vec::new() }.read_again()
    }

    /// A pipe gives its text only once, so that is kept.
    pub fn read_again(&self) -> Self {
        let read = |path: PathBuf| {
            let text = self.tree.read(&path, LIMIT_MIB).map_err(|error| file::fault(&path, &error))?;
            Ok((path, text))
        };
        let main = &self.tree.resolve(&self.main);
        let mut files = Vec::new();
        match self.files.first() {
            Some(Ok(piped)) if piped.0 == *main && main.exists() && !main.is_file() => {
                files.push(Ok(piped.clone()))
            }
            _ if self.is_required || main.try_exists().unwrap_or(true) => files.push(read(main.into())),
            _ => {}
        }
        let folder = self.main.with_file_name("conf.d");
        match self.tree.files_in(&folder, &["toml"]) {
            Ok(paths) => {
                let mut bytes = files.iter().flatten().map(|(_, text)| text.len() as u64).sum::<u64>();
                for next in paths.into_iter().map(read) {
                    bytes += next.as_ref().map_or(0, |(_, text)| text.len() as u64);
                    if bytes > LIMIT_MIB << 20 {
                        let cause = format!("its files pass the limit of {LIMIT_MIB} MiB");
                        files = vec![Err(Place::file(&folder).error(cause))];
                        break;
                    }
                    files.push(next);
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => files.push(Err(Place::file(&folder).error(error))),
        }
        if let Err(error) =
            size::check(files.iter().flatten().map(|(path, text)| (Place::file(path), &**text)))
        {
            files = vec![Err(error)];
        }
        Self { main: self.main.clone(), is_required: self.is_required, tree: self.tree.clone(), files }
    }

    /// What the paths in a file are relative to.
    pub(super) fn folder_of(&self, file: &Path) -> PathBuf {
        self.tree.in_image(file).parent().unwrap_or(Path::new("")).into()
    }

    /// The files that were read, and the folder of drop-ins.
    pub fn paths(&self) -> Vec<PathBuf> {
        let folder = self.main.with_file_name("conf.d");
        self.files.iter().flatten().map(|(path, _)| path.clone()).chain([folder]).collect()
    }

    /// The kubeconfig that the flags, the environment or the files name, even if the files have a fault.
    pub fn early_kubeconfig(&self, flags: &Flags) -> Option<PathBuf> {
        let from_environment = std::env::var_os("NODESTRAP_KUBECONFIG").filter(|path| !path.is_empty());
        flags
            .kubeconfig
            .clone()
            .or(from_environment.map(PathBuf::from))
            .or_else(|| self.early_settings().kubeconfig)
    }

    /// The same for the node's name.
    pub fn early_node_name(&self, flags: &Flags) -> Option<String> {
        let from_environment = std::env::var("NODESTRAP_NODE_NAME").ok().filter(|name| !name.is_empty());
        let from_flag = flags.node_name.as_deref().map(str::to_owned);
        from_flag.or(from_environment).or_else(|| self.early_settings().node_name)
    }

    /// A file that does not parse may be half written, and is passed over.
    pub fn early_settings(&self) -> EarlySettings {
        let mut early_settings = EarlySettings::default();
        for (path, text) in self.files.iter().flatten() {
            let EarlySettings { wait_for_files, kubeconfig, node_name } =
                toml::from_str(text).unwrap_or_default();
            let beside = |relative: PathBuf| self.folder_of(path).join(relative);
            if let Some(paths) = wait_for_files {
                early_settings.wait_for_files = Some(paths.into_iter().map(beside).collect());
            }
            early_settings.kubeconfig = kubeconfig.map(beside).or(early_settings.kubeconfig);
            early_settings.node_name = node_name.or(early_settings.node_name);
        }
        early_settings
    }
}
