//! `tolerate.NAME`: a DaemonSet tolerates all taints, or the listed ones.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::node::NODE;
use super::ordering::StepOrder;
use super::rule::departed_agents;
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::{Object, merge};
use crate::api::wire::pod::Spec;
use crate::change::{Change, Write};
use crate::config::{self, Settings, Target};
use crate::graph::{Assessment, Context, Reader, Reason, Step, StepSpec};
use crate::input::text;
use crate::manifests::{Content, Manifest, Manifests, Patch};
use crate::scheduling::owned::{self, Owned};
use crate::scheduling::taint::TaintPattern;
use crate::scheduling::toleration::{self, Toleration};

/// Stands for every taint where patterns are stored.
const ALL: &str = "*";

/// Each step also puts its tolerations into its DaemonSet's manifest, if we apply that, and into any patch that
/// sets the DaemonSet's tolerations.
pub fn steps(settings: &Settings, content: &mut Content) -> Vec<StepSpec> {
    let order = StepOrder::of_tables(settings);
    let mut specs = Vec::new();
    for (name, table) in &settings.tolerate {
        let name = format!("tolerate.{name}");
        let mut step = Tolerate::new(&name, table);
        let mut after = table.after.clone();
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

struct ObservedDaemonSet {
    agent: Rc<str>,
    live: Rc<Object>,
    spec: Spec,
    departed_agents: BTreeSet<String>,
}

#[derive(Clone)]
struct Tolerate {
    step: String,
    daemonset: ObjectRef,
    patterns: Vec<String>,
    /// An earlier step applies or patches the DaemonSet, with the tolerations.
    amended: bool,
    /// It is taken from the manifest.
    host_network: bool,
}

fn toleration(pattern: &str) -> Option<Toleration> {
    if pattern == ALL {
        Some(Toleration::of_all())
    } else {
        pattern.parse::<TaintPattern>().ok().as_ref().map(Into::into)
    }
}

fn describe(pattern: &str) -> &str {
    if pattern == ALL { "all taints" } else { pattern }
}

/// Adds the tolerations that are missing, and returns their patterns.
fn complete<'a>(listed: &mut Vec<Toleration>, patterns: &'a [String], host_network: bool) -> Vec<&'a String> {
    let mut added = Vec::new();
    for (pattern, wanted) in patterns.iter().filter_map(|pattern| Some((pattern, toleration(pattern)?))) {
        if !covers(listed, &wanted, host_network) {
            // In front, or a toleration of its own with a time limit would still count.
            listed.insert(0, wanted);
            added.push(pattern);
        }
    }
    added
}

fn covers(tolerations: &[Toleration], wanted: &Toleration, host_network: bool) -> bool {
    toleration::cover(&toleration::of_daemon(tolerations, host_network), wanted)
}

/// The patterns that any agent needs.
fn claimed(owned: &Owned) -> Vec<String> {
    owned.claims.iter().flat_map(|claim| claim.taints.clone()).collect()
}

impl Tolerate {
    fn new(step: &str, table: &config::Tolerate) -> Self {
        let namespace = table.namespace.as_deref().unwrap_or("default");
        let name = table.daemonset.as_deref().unwrap_or_default();
        let listed = table.taints.as_ref().map(|patterns| patterns.iter().map(ToString::to_string).collect());
        Self {
            step: step.into(),
            daemonset: ApiResource::workload("DaemonSet").object(namespace, name),
            patterns: listed.unwrap_or_else(|| vec![ALL.into()]),
            amended: false,
            host_network: false,
        }
    }

    /// If the DaemonSet's manifest is among these, puts the tolerations into it and returns true. They are one
    /// field to the server, so the manifest and a later patch would otherwise be in conflict.
    fn amend(&mut self, Manifests { objects, recipe }: &mut Manifests) -> bool {
        let has_it = objects.iter_mut().fold(false, |found, manifest| self.amend_manifest(manifest) | found);
        if has_it {
            recipe.add(&format!("{} {:?}", self.daemonset, self.patterns));
        }
        has_it
    }

    fn amend_manifest(&mut self, manifest: &mut Manifest) -> bool {
        let resource = &self.daemonset.resource;
        let is_ours = manifest.api_version == resource.api_version
            && manifest.kind == resource.kind
            && resource.object(&manifest.namespace, &manifest.name) == self.daemonset;
        let Some(spec) = manifest.body.pointer_mut("/spec/template/spec").filter(|_| is_ours) else {
            return false;
        };
        self.host_network = spec.get("hostNetwork").is_some_and(|value| value == true);
        self.amend_pod_spec(spec);
        true
    }

    /// The same for a patch that sets the DaemonSet's tolerations, which replaces the whole list.
    fn amend_patch(&mut self, patch: &mut Patch) -> bool {
        let Target { resource, namespace, name } = &patch.target;
        let is_ours = resource
            .workload()
            .is_some_and(|kind| ApiResource::workload(kind).object(namespace, name) == self.daemonset);
        let spec = patch.body.pointer_mut("/spec/template/spec");
        let Some(spec) = spec.filter(|spec| is_ours && spec.get("tolerations").is_some()) else {
            return false;
        };
        self.amend_pod_spec(spec);
        patch.recipe.add(&format!("{} {:?}", self.daemonset, self.patterns));
        true
    }

    fn amend_pod_spec(&mut self, spec: &mut Value) {
        let own = spec.get("tolerations").filter(|own| !own.is_null());
        if let Ok(mut tolerations) = own.map_or(Ok(Vec::new()), Vec::deserialize)
            && !complete(&mut tolerations, &self.patterns, self.host_network).is_empty()
        {
            merge(spec, &json!({ "tolerations": tolerations }));
        }
        self.amended = true;
    }

    /// Claims each pattern that the DaemonSet's own tolerations do not cover, even if another agent has
    /// added it. Returns the patterns that this step has dropped and that no other agent claims.
    fn update_claims(
        &self,
        owned: &mut Owned,
        spec: &Spec,
        agent: &str,
        exists: &dyn Fn(&str) -> bool,
    ) -> Vec<String> {
        let added: Vec<_> = claimed(owned).iter().filter_map(|pattern| toleration(pattern)).collect();
        let own: Vec<_> = spec.tolerations.iter().filter(|found| !added.contains(found)).cloned().collect();
        let mut claim = owned.get_or_new(&self.step, agent);
        let mut dropped: Vec<_> =
            claim.taints.extract_if(.., |pattern| !self.patterns.contains(pattern)).collect();
        for pattern in &self.patterns {
            if toleration(pattern).is_some_and(|wanted| !covers(&own, &wanted, spec.host_network)) {
                claim.add_taint(pattern.clone());
            }
        }
        owned.set(claim);
        owned.update_departed(exists, |claim| claim.taints.retain(|pattern| !dropped.contains(pattern)));
        dropped.retain(|pattern| !claimed(owned).contains(pattern));
        dropped
    }

    fn change(&self, observed: ObservedDaemonSet) -> Option<Change> {
        let ObservedDaemonSet { agent, live, spec, departed_agents } = observed;
        let mut owned = live.owned();
        let mut removed =
            self.update_claims(&mut owned, &spec, &agent, &|name| !departed_agents.contains(name));
        let mut tolerations = spec.tolerations;
        let mut covered_before = claimed(&owned);
        covered_before.retain(|pattern| {
            toleration(pattern).is_some_and(|wanted| covers(&tolerations, &wanted, spec.host_network))
        });
        removed.retain(|pattern| {
            tolerations.extract_if(.., |found| Some(&*found) == toleration(pattern).as_ref()).count() > 0
        });
        // What goes may have covered another agent's narrower pattern. Adding that now saves a restart.
        let needed = [self.patterns.clone(), covered_before].concat();
        let added = complete(&mut tolerations, &needed, spec.host_network);

        let is_recorded = owned.unreadable.is_some() || owned == live.owned();
        let mut patch = if is_recorded {
            json!({})
        } else {
            json!({ "metadata": { "annotations": { owned::ANNOTATION: owned.render() } } })
        };
        if removed.is_empty() && added.is_empty() {
            let write =
                Write::patch(&live, &["metadata", "annotations", owned::ANNOTATION], patch, &self.step);
            return (!is_recorded)
                .then(|| Change::of_claims(self.daemonset.clone(), write).noting(&live.owned(), &owned));
        }
        let tolerations = (!tolerations.is_empty()).then_some(tolerations);
        if let Some(fields) = patch.as_object_mut() {
            fields.insert("spec".into(), json!({ "template": { "spec": { "tolerations": tolerations } } }));
        }
        let lines = |removal: &str, addition: &str| {
            let line = |verb: &str, pattern: &String| format!("{verb} toleration of {}", describe(pattern));
            let removals = removed.iter().map(|pattern| line(removal, pattern));
            removals.chain(added.iter().map(|pattern| line(addition, pattern))).collect::<Vec<_>>()
        };
        let write = Write::patch(&live, &["spec", "template", "spec", "tolerations"], patch, &self.step);
        let summary = lines("removed a", "added a").join(", ");
        let change = Change::new(self.daemonset.clone(), "Tolerated", lines("-", "+"), &summary, write);
        Some(change.with_warning("its pods will restart".to_owned()).noting(&live.owned(), &owned))
    }
}

impl Step for Tolerate {
    /// It is `None` if a plan already has the write that brings the tolerations.
    type Observed = Option<ObservedDaemonSet>;
    const FIGHT_REMEDY: &'static str =
        "an operator that owns the DaemonSet must be given the toleration in its own settings";

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let daemonset = &self.daemonset;
        if self.amended && reader.is_planned(daemonset) {
            return Ok(None);
        }
        let live = reader.watch::<Object>(&daemonset.query()).await?.pop();
        let live = live.ok_or_else(|| Reason::object_absent(daemonset))?;
        let spec = Spec::of(&live)
            .ok_or_else(|| Error::UnexpectedResponse { action: format!("read {daemonset}") })?;
        let departed_agents = departed_agents(reader, &live.owned()).collect();
        Ok(Some(ObservedDaemonSet { agent: reader.own_name()?, live, spec, departed_agents }))
    }

    fn assess(&mut self, observed: Self::Observed, _: &Context) -> Assessment {
        let daemonset = &self.daemonset;
        let Some(observed) = observed else {
            return Assessment::holds(format!("the tolerations are applied with {daemonset}"));
        };
        let tolerated = text::join(self.patterns.iter().map(|pattern| describe(pattern)), ", ");
        Assessment::holds(format!("{daemonset} tolerates {tolerated}")).with_changes(self.change(observed))
    }
}
