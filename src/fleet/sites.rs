//! The sites of a command line. Each is a site's folder or a kubeconfig.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::input::tree::KUBECONFIG;

const MAX_SITES_AT_ONCE: u64 = 256;
/// A site that is being watched has up to five connections. The rest is left for files and programs.
const DESCRIPTORS_PER_SITE: u64 = 8;

#[derive(Clone)]
pub struct NamedSite {
    pub name: String,
    /// As it was given.
    pub path: PathBuf,
    pub kubeconfig: PathBuf,
}

impl NamedSite {
    /// Keeps the order. A site that is given twice counts once, in its first place.
    pub fn of_all(paths: &[PathBuf]) -> Vec<Self> {
        let mut seen = BTreeSet::new();
        let is_new =
            |path: &&PathBuf| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_path_buf()));
        let paths = Vec::from_iter(paths.iter().filter(is_new));
        // With `sites/*/admin.conf`, only the whole path tells them apart.
        let names = BTreeSet::from_iter(paths.iter().filter_map(|path| path.file_name()));
        let are_distinct = names.len() == paths.len();
        let site = |path: &PathBuf| {
            let name = path.file_name().filter(|_| are_distinct).unwrap_or(path.as_os_str());
            Self { name: name.display().to_string(), path: path.clone(), kubeconfig: kubeconfig_of(path) }
        };
        paths.into_iter().map(site).collect()
    }
}

pub fn kubeconfig_of(site: &Path) -> PathBuf {
    if site.is_dir() { site.join(KUBECONFIG) } else { site.into() }
}

/// How many sites may be asked at once. It first raises the limit on open files as far as that needs.
pub fn sites_at_once() -> usize {
    let wanted = MAX_SITES_AT_ONCE * DESCRIPTORS_PER_SITE;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((wanted, wanted));
    let raised = wanted.clamp(soft, hard);
    let limit = setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised);
    (limit / DESCRIPTORS_PER_SITE).clamp(1, MAX_SITES_AT_ONCE) as usize
}
