//! The steps, one to a file or folder, and the graph that a configuration makes of them.

#![deny(clippy::disallowed_types)]

mod absent;
mod api;
mod apply;
mod apply_step;
mod awaiting_files;
mod causes;
mod charts;
mod claims;
mod condition;
mod daemonset;
mod facts;
mod fence;
mod health;
mod heartbeat;
mod helm;
mod idle;
mod infra;
mod inventory;
mod lookup;
mod machinesets;
mod node;
mod openshift;
mod ordering;
mod orphans;
mod patch;
mod placeholder;
mod prune;
mod ready;
mod rollback;
mod root_cause;
mod rule;
mod served_types;
mod site;
mod site_report;
mod site_steps;
#[cfg(test)]
#[path = "../../tests/decisions/mod.rs"]
mod tables;
mod tolerate;
mod trial;
mod untaint;
mod verify;
mod wait;
mod watcher;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use awaiting_files::{FILES, awaiting_files};
pub use facts::{FACTS, render_failed};
pub use node::NODE;
pub use orphans::ORPHANS;
pub use placeholder::rendering;
pub use site::{FIRST_GENERATION, SITE};

use crate::config::{Config, Settings};
use crate::graph::{Graph, GraphError, Role, StepSpec};
use crate::input::InputError;
use crate::site::{Active, Files, Readiness, Site};
use api::API;
use idle::Idle;
use placeholder::Placeholder;
use ready::READY;
use site_steps::SiteSteps;

pub const OVERLAYS: &str = "overlays";

/// The machine's steps, and those of the generation that it runs. Until it runs one, placeholders stand in for the
/// steps of its own files.
pub fn build(config: &Config, files: &Files, running: Option<&Active>) -> Result<Graph, InputError> {
    let settings = &config.settings;
    let rules = Arc::new(settings.rules());
    let has_seen_taint = Arc::default();
    let lasting = |spec| StepSpec::lasting(spec, "");
    let mut specs = Vec::from(
        [
            StepSpec::new(API, &[], api::Api),
            StepSpec::new(NODE, &[API], node::OwnNode),
            StepSpec::new("untaint", &[NODE], untaint::Untaint::new(settings, &has_seen_taint)),
            StepSpec::new("verify", &["untaint"], verify::Verify::new(settings, &has_seen_taint)),
            StepSpec::new("infra", &["verify"], infra::Infra::new(settings, &rules)),
            StepSpec::new("prune", &[NODE], prune::Prune::new(&rules)),
        ]
        .map(lasting),
    );
    specs.extend(rule::steps(settings, &rules).map(lasting));

    let sites = [Some(&files.site), running.map(|active| &active.site)];
    let mut optional_flags =
        sites.into_iter().flatten().flat_map(|site| site.steps()).map(|(.., optional)| optional);
    let is_optional = !files.offer.is_idle && optional_flags.all(|optional| optional);
    specs.extend(loading_step(files).map(|spec| lasting(spec.placed(&[], is_optional))));
    specs.push(site::step(files, running).placed(&[], is_optional));
    specs.extend(match running {
        Some(active) => steps_of_generation(config, active),
        None => {
            steps_of_site(config, &SiteSteps::of_files(&files.site)).into_iter().map(placeholder).collect()
        }
    });

    specs.extend(machinesets::step(settings).map(lasting));
    let site = running.map_or(&files.site, |active| &active.site);
    for (name, after) in machine_disabled(config).chain(&site.disabled) {
        specs.push(StepSpec::new(name, &[], Idle("disabled")).placed(after, true));
    }
    if running.is_some() {
        drop_unknown_dependencies(&mut specs);
    }

    let report = running.map(|active| files.report(active));
    let needed = Vec::from_iter(specs.iter().filter(|spec| !spec.optional).map(|spec| spec.name.as_str()));
    specs.push(StepSpec::new(READY, &needed, ready::Ready::new(settings, report.clone())));
    if !settings.nodes.is_empty() {
        specs.push(lasting(StepSpec::new("claims", &[NODE], claims::Claims(rules)).placed(&[], true)));
    }
    let mut graph = Graph::new(specs).map_err(|error| locate(error, config))?;
    graph.site.clone_from(&report);
    Ok(graph.with_reporter(StepSpec::new(READY, &[], condition::NotReadyCondition::new(report))))
}

fn machine_disabled(config: &Config) -> impl Iterator<Item = (&String, &Vec<String>)> {
    config.disabled.iter().filter(|(name, _)| !Site::is_its_step(name)).map(|(name, after)| (name, after))
}

/// The step that shows the wait for Kustomize or for the cluster's facts, if the files need either.
fn loading_step(files: &Files) -> Option<StepSpec> {
    if files.readiness == Readiness::AwaitsOverlays {
        return Some(StepSpec::new(OVERLAYS, &[], Placeholder));
    }
    let step = facts::ClusterFacts(files.offer.facts.as_ref().map(|facts| facts.used.clone()));
    (!files.fact_names.is_empty()).then(|| StepSpec::new(FACTS, &[API], step))
}

fn steps_of_site(config: &Config, shared: &SiteSteps) -> Vec<StepSpec> {
    let settings: &Settings = &config.settings;
    let mut order = ordering::StepOrder::of_tables(settings, &shared.site);
    let mut writers = apply::steps(shared);
    writers.extend(helm::steps(shared, settings));
    writers.extend(patch::steps(shared, &order));
    writers.extend(absent::steps(shared, &order));
    writers.extend(tolerate::steps(shared, &order));
    writers.iter().for_each(|spec| order.add(&spec.name, &spec.after));
    machine_disabled(config).chain(&shared.site.disabled).for_each(|(name, after)| order.add(name, after));
    writers.extend(wait::steps(shared, &settings.untaint, &order));
    writers.extend(health::steps(shared, &settings.untaint));
    writers
}

/// They do not wait for `site`, so the agent keeps its generation while that step is blocked.
fn steps_of_generation(config: &Config, active: &Active) -> Vec<StepSpec> {
    let shared = SiteSteps::of_generation(active);
    let key = active.generation.identity();
    let mut specs = steps_of_site(config, &shared);
    specs.push(orphans::step(&shared));
    specs.extend(rollback::steps(&shared));
    specs.extend(helm::rollback_steps(&shared, &config.settings));
    specs.extend(trial::step(&shared));
    specs.iter_mut().for_each(|spec| spec.needs_every_right = spec.role != Role::Chore);
    specs.into_iter().map(|spec| spec.lasting(&key)).collect()
}

fn placeholder(spec: StepSpec) -> StepSpec {
    let placeholder = StepSpec::new(&spec.name, &[SITE], Placeholder).placed(&spec.after, spec.optional);
    if spec.role == Role::Chore { spec } else { placeholder }
}

/// The generation may be from other files. Its steps can name a node rule that this machine lacks, and the reverse.
fn drop_unknown_dependencies(specs: &mut [StepSpec]) {
    let known = BTreeSet::from_iter(specs.iter().map(|spec| spec.name.clone()));
    specs.iter_mut().for_each(|spec| spec.after.retain(|name| known.contains(name)));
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
