//! The global flags that bear on the configuration.

use std::path::PathBuf;

use crate::input::vault::PasswordFile;
use crate::scheduling::node::NodeName;

#[derive(Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<NodeName>,
    pub vault_passwords: Vec<PasswordFile>,
}

impl Flags {
    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.kubeconfig.clone()
    }
}
