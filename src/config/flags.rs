//! The global flags that bear on the configuration.

use std::path::PathBuf;

use crate::scheduling::node::NodeName;

#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<NodeName>,
}
