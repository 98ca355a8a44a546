//! The steps, one to a file, and the graph that a configuration makes of them.

#![deny(clippy::disallowed_types)]

mod api;
mod apply;
mod claims;
mod idle;
mod infra;
mod ledger;
mod machinesets;
mod node;
mod openshift;
mod prune;
mod ready;
mod rule;
mod tolerate;
mod untaint;
mod verify;
mod wait;

use std::sync::Arc;

use crate::config::{Config, MachineSets};
use crate::graph::{Entry, Graph, GraphError};
use crate::input::InputError;
use crate::manifests::{Bundle, Manifest, Manifests};
use crate::scheduling::machineset;

const API: &str = "api";
pub const NODE: &str = "node";

pub fn build(
    Config { settings, origins, disabled }: &Config,
    mut manifests: Manifests,
) -> Result<Graph, InputError> {
    let (taint_seen, rules) = (Arc::default(), Arc::new(settings.rules()));
    let mut entries = vec![
        Entry::new(API, &[], api::Api),
        Entry::new(NODE, &[API], node::OwnNode),
        Entry::new("untaint", &[NODE], untaint::Untaint::new(settings, &taint_seen)),
        Entry::new("verify", &["untaint"], verify::Verify::new(settings, &taint_seen)),
        Entry::new("infra", &["verify"], infra::Infra::new(settings, &rules)),
        Entry::new("prune", &[NODE], prune::Prune::new(&rules)),
    ];
    for (table, rule) in settings.nodes.values().zip(&rules.rules) {
        let step = rule::NodeRule { rule: rule.clone().into(), rules: rules.clone() };
        entries.push(Entry::new(&rule.step, &[NODE], step).placed(&table.after, table.optional));
    }
    let mut guards = Vec::new();
    for (name, table) in &settings.tolerate {
        let name = format!("tolerate.{name}");
        let (mut step, mut after) = (tolerate::Tolerate::new(&name, table), table.after.clone());
        for (source, objects) in &mut manifests {
            after.extend(
                objects.iter_mut().filter_map(|object| step.amend(object).then(|| format!("apply.{source}"))),
            );
        }
        guards.push(Entry::new(&name, &[NODE], step).placed(&after, table.optional));
    }
    let configured = Arc::new(manifests.values().flatten().map(Manifest::key).collect());
    let mut jobs = Vec::new();
    for ((name, table), manifests) in settings.apply.iter().zip(manifests.into_values()) {
        let name = format!("apply.{name}");
        let bundle = Bundle::new(manifests, &table.ignore);
        jobs.extend(
            bundle.objects.values().filter_map(|wanted| wait::AppliedJob::of(&name, table, &bundle, wanted)),
        );
        let step = apply::Apply::new(&name, table, bundle, &configured);
        entries.push(Entry::new(&name, &[API], step).placed(&table.after, table.optional));
    }
    let jobs = jobs.into();
    entries.append(&mut guards);
    for (name, table) in &settings.wait {
        let step =
            table.resource.as_ref().map(|target| wait::Wait::new(target, table, &settings.untaint, &jobs));
        entries.extend(step.map(|step| {
            Entry::new(&format!("wait.{name}"), &[API], step).placed(&table.after, table.optional)
        }));
    }
    if let MachineSets { mirror_taints: true, after, optional, .. } = &settings.machinesets {
        entries.push(
            Entry::new(machineset::STEP, &[NODE], machinesets::Mirror::default()).placed(after, *optional),
        );
    }
    for (name, after) in disabled {
        entries.push(Entry::new(name, &[], idle::Disabled).placed(after, true));
    }
    let needed: Vec<_> =
        entries.iter().filter(|entry| !entry.optional).map(|entry| entry.name.as_str()).collect();
    entries.push(Entry::new("ready", &needed, ready::Ready::new(settings)));
    if !settings.nodes.is_empty() {
        entries.push(Entry::new("claims", &[NODE], claims::Claims(rules)).placed(&[], true));
    }
    Graph::new(entries).map_err(|error| {
        let steps = match &error {
            GraphError::Unknown { step, .. } => std::slice::from_ref(step),
            GraphError::Cycle(steps) => steps,
        };
        let keys: Vec<_> = steps.iter().map(|step| format!("{step}.after")).collect();
        origins.of(&keys.iter().map(String::as_str).collect::<Vec<_>>()).error(error)
    })
}
