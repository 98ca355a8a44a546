//! The steps, one to a file or folder, and the graph that a configuration makes of them.

#![deny(clippy::disallowed_types)]

mod absent;
mod api;
mod apply;
mod apply_step;
mod causes;
mod claims;
mod condition;
mod facts;
mod helm;
mod idle;
mod infra;
mod inventory;
mod lookup;
mod machinesets;
mod node;
mod openshift;
mod ordering;
mod patch;
mod placeholder;
mod prune;
mod ready;
mod rule;
mod standby;
#[cfg(test)]
#[path = "../../tests/decisions/mod.rs"]
mod tables;
mod tolerate;
mod untaint;
mod verify;
mod wait;

use std::sync::Arc;

pub use facts::{FACTS, render_failed};
pub use node::NODE;
pub use placeholder::rendering;
pub use tolerate::steps as tolerations;

use crate::config::Config;
use crate::graph::{Graph, GraphError, StepSpec};
use crate::input::{InputError, Place};
use crate::manifests::Content;
use api::API;
use apply_step::ApplySteps;
use idle::Idle;
use placeholder::Placeholder;

pub const FILES: &str = "files";
pub const OVERLAYS: &str = "overlays";
const READY: &str = "ready";

/// The graph that runs while `wait_for_files` is not met.
pub fn awaiting_files() -> Result<Graph, InputError> {
    Graph::new(vec![StepSpec::new(FILES, &[], Placeholder)])
        .map_err(|error| Place::named("wait_for_files").error(error))
}

pub fn build(config: &Config, mut content: Content) -> Result<Graph, InputError> {
    let settings = &config.settings;
    let rules = Arc::new(settings.rules());
    let has_seen_taint = Arc::default();
    let mut specs = vec![
        StepSpec::new(API, &[], api::Api),
        StepSpec::new(NODE, &[API], node::OwnNode),
        StepSpec::new("untaint", &[NODE], untaint::Untaint::new(settings, &has_seen_taint)),
        StepSpec::new("verify", &["untaint"], verify::Verify::new(settings, &has_seen_taint)),
        StepSpec::new("infra", &["verify"], infra::Infra::new(settings, &rules)),
        StepSpec::new("prune", &[NODE], prune::Prune::new(&rules)),
    ];
    specs.extend(rule::steps(settings, &rules));

    let holders_of_waits = ordering::holders_of_waits(settings, &content);
    let first_writer = loading_step(&content);
    let tolerations = tolerate::steps(settings, &mut content);
    let applies = ApplySteps::take_from(settings, &mut content);
    let mut writers = apply::steps(settings, &applies);
    writers.extend(patch::steps(settings, &content, &applies));
    writers.extend(helm::steps(settings, &content));
    writers.extend(absent::steps(settings, &applies));
    writers.extend(tolerations);
    specs.extend(match first_writer {
        Some(first) => behind(first, content.unbuilt.is_empty() && content.facts.is_some(), writers),
        None => writers,
    });

    let order = ordering::StepOrder::of(config, &specs);
    specs.extend(wait::steps(settings, &content, &applies, holders_of_waits, &order));
    specs.extend(machinesets::step(settings));
    for (name, after) in &config.disabled {
        specs.push(StepSpec::new(name, &[], Idle("disabled")).placed(after, true));
    }
    let needed = Vec::from_iter(specs.iter().filter(|spec| !spec.optional).map(|spec| spec.name.as_str()));
    specs.push(StepSpec::new(READY, &needed, ready::Ready::new(settings)));
    if !settings.nodes.is_empty() {
        specs.push(StepSpec::new("claims", &[NODE], claims::Claims(rules)).placed(&[], true));
    }
    let graph = Graph::new(specs).map_err(|error| locate(error, config))?;
    Ok(graph.with_reporter(StepSpec::new(READY, &[], condition::NotReadyCondition::default())))
}

/// The step that shows the wait for Kustomize or for the cluster's facts, if the content needs either.
fn loading_step(content: &Content) -> Option<StepSpec> {
    if !content.unbuilt.is_empty() {
        return Some(StepSpec::new(OVERLAYS, &[], Placeholder));
    }
    let names = content.used_facts();
    let step = facts::ClusterFacts(content.facts_named(&names));
    (!names.is_empty()).then(|| StepSpec::new(FACTS, &[API], step))
}

/// Each of the `writers` depends on what the others hold, so all of them wait for `first`. Until the content is
/// final, placeholders stand in for them, so that nothing made from samples can be sent.
fn behind(first: StepSpec, is_final: bool, writers: Vec<StepSpec>) -> Vec<StepSpec> {
    let first_name = [first.name.clone()];
    let mut specs = vec![first.placed(&[], writers.iter().all(|spec| spec.optional))];
    for writer in writers {
        let optional = writer.optional;
        let spec = if is_final {
            writer
        } else {
            StepSpec::new(&writer.name, &[], Placeholder).placed(&writer.after, optional)
        };
        specs.push(spec.placed(&first_name, optional));
    }
    specs
}

/// Finds the `after` that the error is about.
fn locate(error: GraphError, config: &Config) -> InputError {
    let steps = match &error {
        GraphError::Unknown { step, .. } => std::slice::from_ref(step),
        GraphError::Cycle(steps) => steps,
    };
    let keys = Vec::from_iter(steps.iter().map(|step| format!("{step}.after")));
    config.origins.of(&Vec::from_iter(keys.iter().map(String::as_str))).error(error)
}
