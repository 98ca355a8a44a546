//! From the flags to a step graph and a cluster.

use std::rc::Rc;

use crate::api::Identity;
use crate::api::machine::ThisMachine;
use crate::cache::Cluster;
use crate::config::{Config, Flags};
use crate::graph::Graph;
use crate::input::InputError;
use crate::manifests;
use crate::steps;

/// Reads and validates all input. Nothing has been sent to the cluster when this returns.
pub fn load(flags: &Flags) -> Result<(Config, Graph), InputError> {
    let config = Config::load(flags)?;
    let graph = steps::build(&config, manifests::load(&config)?)?;
    Ok((config, graph))
}

pub fn cluster(Config { settings, origins, .. }: &Config) -> Rc<Cluster> {
    let given =
        |name: &str| Identity { name: name.to_owned(), origin: origins.of(&["node_name"]).to_string() };
    Cluster::new(ThisMachine::new(settings.kubeconfig.as_deref(), settings.node_name.as_deref().map(given)))
}
