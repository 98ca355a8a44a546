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
use crate::graph::{Graph, GraphError, StepSpec};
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
    let spec = StepSpec::new("files", &[], files::Files::new(paths, kubeconfig, load));
    Graph::new(vec![spec]).map_err(|error| Place::named("wait_for_files").error(error))
}

/// The `[tolerate]` steps. Each puts its tolerations into its DaemonSet's manifest, if we apply that, and into
/// any patch that sets the DaemonSet's tolerations.
pub fn tolerations(settings: &Settings, content: &mut Content) -> Vec<StepSpec> {
    let order = StepOrder::written(settings);
    let mut specs = Vec::new();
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
        specs.push(StepSpec::new(&name, &[NODE], step).placed(&after, table.optional));
    }
    specs
}

/// The steps that write objects other than nodes, the Jobs among those objects, and the apply steps by name.
fn writers(
    settings: &Settings,
    mut content: Content,
) -> (Vec<StepSpec>, Vec<wait::AppliedJob>, BTreeMap<String, ApplyStep>) {
    const NOTHING: Idle = Idle("its template gives nothing here");
    let mut guards = tolerations(settings, &mut content);
    let (mut specs, mut jobs, mut appliers) = (Vec::new(), Vec::new(), BTreeMap::new());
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
        let spec = match bundle.objects.is_empty() {
            true => StepSpec::new(&name, &[], NOTHING),
            false => StepSpec::new(
                &name,
                &[API],
                apply::Apply::new(&name, table, bundle, &configured, used.unwrap_or_default()),
            ),
        };
        specs.push(spec.placed(&table.after, table.optional));
    }
    for ((name, table), patch) in settings.patch.iter().zip(content.patches.into_values()) {
        let (name, after) = (format!("patch.{name}"), [&table.after, patch.applied_by.as_slice()].concat());
        let applier = patch.folded_into.as_ref().and_then(|step| appliers.get(step)).cloned();
        let spec = match patch.body.is_null() {
            true => StepSpec::new(&name, &[], NOTHING),
            false => StepSpec::new(&name, &[API], patch::Patch::new(&name, table, patch, &kept, applier)),
        };
        specs.push(spec.placed(&after, table.optional));
    }
    for ((name, table), release) in settings.helm.iter().zip(content.releases.into_values()) {
        let name = format!("helm.{name}");
        let used = content.facts.as_ref().map(|facts| Used::of(release.recipe.facts.clone(), facts));
        let step = helm::Helm::new(&name, table, release, used.unwrap_or_default());
        specs.push(StepSpec::new(&name, &[API], step).placed(&table.after, table.optional));
    }
    for (name, table) in &settings.absent {
        let step = Target::new(table.resource.as_ref(), table.namespace.as_deref())
            .map(|target| absent::Absent::new(target, &configured));
        specs.extend(step.map(|step| {
            StepSpec::new(&format!("absent.{name}"), &[API], step).placed(&table.after, table.optional)
        }));
    }
    specs.append(&mut guards);
    (specs, jobs, appliers)
}

/// Each of `writers` goes by what the others hold, so if one needs the cluster's facts or Kustomize, all wait.
fn behind(first: StepSpec, is_rendered: bool, writers: Vec<StepSpec>) -> Vec<StepSpec> {
    let (optional, name) = (writers.iter().all(|spec| spec.optional), [first.name.clone()]);
    let behind = writers.into_iter().map(|spec| {
        let optional = spec.optional;
        let spec = if is_rendered {
            spec
        } else {
            StepSpec::new(&spec.name, &[], facts::Unrendered).placed(&spec.after, optional)
        };
        spec.placed(&name, optional)
    });
    [first.placed(&[], optional)].into_iter().chain(behind).collect()
}

pub fn build(
    Config { settings, origins, disabled }: &Config,
    mut content: Content,
    renderer: Renderer,
) -> Result<Graph, InputError> {
    let (taint_seen, rules) = (Arc::default(), Arc::new(settings.rules()));
    let mut specs = vec![
        StepSpec::new(API, &[], api::Api),
        StepSpec::new(NODE, &[API], node::OwnNode),
        StepSpec::new("untaint", &[NODE], untaint::Untaint::new(settings, &taint_seen)),
        StepSpec::new("verify", &["untaint"], verify::Verify::new(settings, &taint_seen)),
        StepSpec::new("infra", &["verify"], infra::Infra::new(settings, &rules)),
        StepSpec::new("prune", &[NODE], prune::Prune::new(&rules)),
    ];
    for (table, rule) in settings.nodes.values().zip(&rules.rules) {
        let step = rule::NodeRule { rule: rule.clone().into(), rules: rules.clone() };
        specs.push(StepSpec::new(&rule.step, &[NODE], step).placed(&table.after, table.optional));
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
    specs.extend(if !unbuilt.is_empty() {
        behind(StepSpec::new("overlays", &[], overlays::Overlays { unbuilt, renderer }), false, writers)
    } else if !wanted.is_empty() {
        let is_rendered = used.is_some();
        behind(StepSpec::new("facts", &[API], facts::ClusterFacts { used, renderer }), is_rendered, writers)
    } else {
        writers
    });
    let mut order = StepOrder::written(settings);
    specs.iter().for_each(|spec| order.add(&spec.name, &spec.after));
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
        specs.extend(step.map(|step| {
            StepSpec::new(&name, &[if table.this_node { NODE } else { API }], step)
                .placed(&table.after, table.optional)
        }));
    }
    if let MachineSets { mirror_taints: true, after, optional, .. } = &settings.machinesets {
        specs.push(
            StepSpec::new(machineset::STEP, &[NODE], machinesets::Mirror::default()).placed(after, *optional),
        );
    }
    for (name, after) in disabled {
        specs.push(StepSpec::new(name, &[], Idle("disabled")).placed(after, true));
    }
    let needed: Vec<_> = specs.iter().filter(|spec| !spec.optional).map(|spec| spec.name.as_str()).collect();
    specs.push(StepSpec::new("ready", &needed, ready::Ready::new(settings)));
    if !settings.nodes.is_empty() {
        specs.push(StepSpec::new("claims", &[NODE], claims::Claims(rules)).placed(&[], true));
    }
    Graph::new(specs).map_err(|error| {
        let steps = match &error {
            GraphError::Unknown { step, .. } => std::slice::from_ref(step),
            GraphError::Cycle(steps) => steps,
        };
        let keys: Vec<_> = steps.iter().map(|step| format!("{step}.after")).collect();
        origins.of(&keys.iter().map(String::as_str).collect::<Vec<_>>()).error(error)
    })
}
