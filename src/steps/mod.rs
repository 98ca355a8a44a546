//! The steps, one to a file, and the graph that a configuration makes of them.

#![deny(clippy::disallowed_types)]

mod absent;
mod api;
mod apply;
mod apply_step;
mod causes;
mod claims;
mod facts;
mod files;
mod helm;
mod idle;
mod infra;
mod inventory;
mod lookup;
mod machinesets;
mod node;
mod openshift;
mod ordering;
mod overlays;
mod patch;
mod prune;
mod ready;
mod rule;
mod standby;
mod tolerate;
mod untaint;
mod verify;
mod wait;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use facts::{Loaded, Renderer, aside};

use crate::config::{Config, MachineSets, Settings, Target};
use crate::graph::{Entry, Graph, GraphError};
use crate::input::{InputError, Place};
use crate::manifests::{Bundle, Content};
use crate::scheduling::machineset;
use crate::template::facts::Used;
use apply_step::ApplyStep;
use idle::Idle;
use ordering::StepOrder;

const API: &str = "api";
pub const NODE: &str = "node";

/// The graph that runs while `wait_for_files` is not met.
pub fn awaiting(
    paths: Vec<PathBuf>,
    kubeconfig: Option<PathBuf>,
    load: files::Load,
) -> Result<Graph, InputError> {
    let entry = Entry::new("files", &[], files::Files::new(paths, kubeconfig, load));
    Graph::new(vec![entry]).map_err(|error| Place::named("wait_for_files").error(error))
}

/// The `[tolerate]` steps. Each puts its tolerations into its DaemonSet's manifest, if we apply that, and into
/// any patch that sets the DaemonSet's tolerations.
pub fn tolerations(settings: &Settings, content: &mut Content) -> Vec<Entry> {
    let order = StepOrder::written(settings);
    let mut entries = Vec::new();
    for (name, table) in &settings.tolerate {
        let name = format!("tolerate.{name}");
        let (mut step, mut after) = (tolerate::Tolerate::new(&name, table), table.after.clone());
        for (source, manifests) in &mut content.applies {
            after.extend(step.amend(manifests).then(|| format!("apply.{source}")));
        }
        for (source, patch) in &mut content.patches {
            let patcher = step.amend_patch(patch).then(|| format!("patch.{source}"));
            after.extend(patcher.filter(|patcher| !order.comes_after(patcher, &name)));
        }
        entries.push(Entry::new(&name, &[NODE], step).placed(&after, table.optional));
    }
    entries
}

/// The steps that write objects other than nodes, the Jobs among those objects, and the apply steps by name.
fn writers(
    settings: &Settings,
    mut content: Content,
) -> (Vec<Entry>, Vec<wait::AppliedJob>, BTreeMap<String, ApplyStep>) {
    const NOTHING: Idle = Idle("its template gives nothing here");
    let mut guards = tolerations(settings, &mut content);
    let (mut entries, mut jobs, mut appliers) = (Vec::new(), Vec::new(), BTreeMap::new());
    let keys = |with_once: bool| {
        let counts = |name| with_once || settings.apply.get(name).is_some_and(|table| !table.once);
        Arc::new(
            content.objects().filter(|(name, _)| counts(*name)).map(|(_, object)| object.key()).collect(),
        )
    };
    let (configured, kept) =
        (keys(true), if settings.patch.is_empty() { Arc::default() } else { keys(false) });
    for ((name, table), manifests) in settings.apply.iter().zip(content.applies.into_values()) {
        let name = format!("apply.{name}");
        let used = content.facts.as_ref().map(|facts| Used::of(manifests.recipe.facts.clone(), facts));
        let bundle = Arc::new(Bundle::of(manifests, &table.ignore));
        let applier = ApplyStep {
            name: name.clone(),
            bundle: bundle.clone(),
            revision: table.revision,
            is_once: table.once,
        };
        appliers.insert(name.clone(), applier);
        jobs.extend(
            bundle.objects.values().filter_map(|wanted| wait::AppliedJob::of(&name, table, &bundle, wanted)),
        );
        let entry = match bundle.objects.is_empty() {
            true => Entry::new(&name, &[], NOTHING),
            false => Entry::new(
                &name,
                &[API],
                apply::Apply::new(&name, table, bundle, &configured, used.unwrap_or_default()),
            ),
        };
        entries.push(entry.placed(&table.after, table.optional));
    }
    for ((name, table), patch) in settings.patch.iter().zip(content.patches.into_values()) {
        let (name, after) = (format!("patch.{name}"), [&table.after, patch.applied_by.as_slice()].concat());
        let applier = patch.folded_into.as_ref().and_then(|step| appliers.get(step)).cloned();
        let entry = match patch.body.is_null() {
            true => Entry::new(&name, &[], NOTHING),
            false => Entry::new(&name, &[API], patch::Patch::new(&name, table, patch, &kept, applier)),
        };
        entries.push(entry.placed(&after, table.optional));
    }
    for ((name, table), release) in settings.helm.iter().zip(content.releases.into_values()) {
        let name = format!("helm.{name}");
        let used = content.facts.as_ref().map(|facts| Used::of(release.recipe.facts.clone(), facts));
        let step = helm::Helm::new(&name, table, release, used.unwrap_or_default());
        entries.push(Entry::new(&name, &[API], step).placed(&table.after, table.optional));
    }
    for (name, table) in &settings.absent {
        let step = Target::new(table.resource.as_ref(), table.namespace.as_deref())
            .map(|target| absent::Absent::new(target, &configured));
        entries.extend(step.map(|step| {
            Entry::new(&format!("absent.{name}"), &[API], step).placed(&table.after, table.optional)
        }));
    }
    entries.append(&mut guards);
    (entries, jobs, appliers)
}

/// Each of `writers` goes by what the others hold, so if one needs the cluster's facts or Kustomize, all wait.
fn behind(first: Entry, is_rendered: bool, writers: Vec<Entry>) -> Vec<Entry> {
    let (optional, name) = (writers.iter().all(|entry| entry.optional), [first.name.clone()]);
    let behind = writers.into_iter().map(|entry| {
        let optional = entry.optional;
        let entry = if is_rendered {
            entry
        } else {
            Entry::new(&entry.name, &[], facts::Unrendered).placed(&entry.after, optional)
        };
        entry.placed(&name, optional)
    });
    [first.placed(&[], optional)].into_iter().chain(behind).collect()
}

pub fn build(
    Config { settings, origins, disabled }: &Config,
    mut content: Content,
    renderer: Renderer,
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
    let wanted = content.used_facts();
    let used = content.facts.as_ref().map(|facts| Used::of(wanted.clone(), facts));
    let unbuilt = std::mem::take(&mut content.unbuilt);
    let mut changers = ordering::holders_of_waits(settings, &content);
    let charts = settings.helm.iter().zip(content.releases.values());
    let charts = Vec::from_iter(
        charts.map(|((name, table), release)| wait::HelmStep::new(&format!("helm.{name}"), table, release)),
    );
    let (writers, jobs, appliers) = writers(settings, content);
    entries.extend(if !unbuilt.is_empty() {
        behind(Entry::new("overlays", &[], overlays::Overlays { unbuilt, renderer }), false, writers)
    } else if !wanted.is_empty() {
        let is_rendered = used.is_some();
        behind(Entry::new("facts", &[API], facts::ClusterFacts { used, renderer }), is_rendered, writers)
    } else {
        writers
    });
    let mut order = StepOrder::written(settings);
    entries.iter().for_each(|entry| order.add(&entry.name, &entry.after));
    disabled.iter().for_each(|(name, after)| order.add(name, after));
    let jobs = jobs.into();
    for (name, table) in &settings.wait {
        let name = format!("wait.{name}");
        let mut changers = changers.remove(&name).unwrap_or_default();
        changers.retain(|step| !order.comes_after(step, &name));
        let holders = wait::Holders {
            applies: changers.iter().filter_map(|step| appliers.get(step).cloned()).collect(),
            charts: charts.iter().filter(|chart| !order.comes_after(&chart.name, &name)).cloned().collect(),
            may_change_later: !changers.is_empty(),
        };
        let step = table
            .resource
            .as_ref()
            .map(|target| wait::Wait::new(target, table, &settings.untaint, &jobs, holders));
        entries.extend(step.map(|step| {
            Entry::new(&name, &[if table.this_node { NODE } else { API }], step)
                .placed(&table.after, table.optional)
        }));
    }
    if let MachineSets { mirror_taints: true, after, optional, .. } = &settings.machinesets {
        entries.push(
            Entry::new(machineset::STEP, &[NODE], machinesets::Mirror::default()).placed(after, *optional),
        );
    }
    for (name, after) in disabled {
        entries.push(Entry::new(name, &[], Idle("disabled")).placed(after, true));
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
