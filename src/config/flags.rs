//! The flags that bear on the configuration.

use std::path::{Path, PathBuf};

use crate::input::tree::{FOLDER_ON_NODE, KUBECONFIG, Tree};
use crate::input::vault::PasswordFile;
use crate::scheduling::node::NodeName;

#[derive(Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<NodeName>,
    pub vault_passwords: Vec<PasswordFile>,
    /// A folder whose files lie over those beside the configuration.
    pub site: Option<PathBuf>,
    /// kubeadm's configuration, in the place of the cluster's.
    pub facts: Option<PathBuf>,
}

impl Flags {
    pub fn main_file(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| Path::new(FOLDER_ON_NODE).join("config.toml"))
    }

    pub fn tree(&self) -> Tree {
        Tree::new(self.main_file().parent().unwrap_or(Path::new("")), self.site.as_deref())
    }

    /// A site's is in its folder, even if that has none. Any other would lead to the wrong cluster.
    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.kubeconfig.clone().or_else(|| Some(self.site.as_ref()?.join(KUBECONFIG)))
    }
}
