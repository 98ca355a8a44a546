//! Files, variables and flags, to one validated configuration.

mod layers;
mod settings;
mod validate;

use std::path::PathBuf;

pub use layers::Origins;
pub use settings::*;

use crate::scheduling::node::NodeName;
use crate::text::InputError;

pub const DEFAULT_FILE: &str = "/etc/nodestrap/config.toml";

/// The global flags.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<NodeName>,
}

#[derive(Debug)]
pub struct Config {
    pub settings: Settings,
    pub origins: Origins,
}

impl Config {
    pub fn load(flags: &Flags) -> Result<Self, InputError> {
        let mut layers = layers::Layers::default();
        layers.add_files(flags.config.as_deref())?;
        layers.add_variables()?;
        let (mut settings, mut origins) = layers.finish()?;
        if let Some(path) = &flags.kubeconfig {
            settings.kubeconfig = Some(path.clone());
        }
        if let Some(name) = &flags.node_name {
            settings.node_name = Some(name.clone());
            origins.flag("node_name", "--node-name");
        }
        validate::check(&settings, &origins)?;
        Ok(Self { settings, origins })
    }
}
