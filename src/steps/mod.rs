//! The steps, one to a file, and the graph that a configuration makes of them.

mod api;
mod infra;
mod node;
mod ready;
mod untaint;
mod verify;

use std::rc::Rc;

use crate::config::Config;
use crate::graph::{Entry, Graph, GraphError};
use crate::text::InputError;

pub const NODE: &str = "node";

pub fn build(Config { settings, origins }: &Config) -> Result<Graph, InputError> {
    let taint_seen = Rc::default();
    let mut entries = vec![
        Entry::new("api", &[], api::Api),
        Entry::new(NODE, &["api"], node::OwnNode),
        Entry::new("untaint", &[NODE], untaint::Untaint::new(settings, &taint_seen)),
        Entry::new("verify", &["untaint"], verify::Verify::new(settings, &taint_seen)),
        Entry::new("infra", &["verify"], infra::Infra::new(settings)),
    ];
    let needed: Vec<_> =
        entries.iter().filter(|entry| !entry.optional).map(|entry| entry.name.as_str()).collect();
    entries.push(Entry::new("ready", &needed, ready::Ready::new(settings)));
    Graph::new(entries).map_err(|error| {
        let steps = match &error {
            GraphError::Unknown { step, .. } => std::slice::from_ref(step),
            GraphError::Cycle(steps) => steps,
        };
        let keys: Vec<_> = steps.iter().map(|step| format!("{step}.after")).collect();
        origins.of(&keys.iter().map(String::as_str).collect::<Vec<_>>()).error(error)
    })
}
