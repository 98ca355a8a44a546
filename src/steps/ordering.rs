//! Which steps change the object of a wait, and which steps the user has put after which.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::has_path_connecting;
use petgraph::graphmap::DiGraphMap;

use crate::api::schema::Type;
use crate::config::{self, ResourceName, Settings, Target};
use crate::manifests::{Desired, Key};
use crate::scheduling::label::LabelMap;
use crate::site::{Site, SiteStep, companion_of};

/// Which steps come after which, so far.
#[derive(Default)]
pub struct StepOrder {
    numbers: BTreeMap<String, usize>,
    /// From a step to each that it comes after.
    edges: DiGraphMap<usize, ()>,
}

impl StepOrder {
    /// By the `after` of the machine's tables, and of the site's. A companion comes after its step.
    pub fn of_tables(settings: &Settings, site: &Site) -> Self {
        let mut order = Self::default();
        let of_machine = settings.step_tables().filter(|(step, _)| !Site::is_its_step(step));
        of_machine
            .chain(site.steps().map(|(step, after, _)| (step, after)))
            .for_each(|(step, after)| order.add(&step, after));
        for step in site.steps().map(|(step, ..)| step).chain(site.disabled.keys().cloned()) {
            companion_of(&step)
                .into_iter()
                .for_each(|companion| order.add(&companion, std::slice::from_ref(&step)));
        }
        order
    }

    fn number(&mut self, step: &str) -> usize {
        let next = self.numbers.len();
        self.edges.add_node(*self.numbers.entry(step.into()).or_insert(next))
    }

    pub fn add(&mut self, step: &str, after: &[String]) {
        for earlier in after {
            let [step, earlier] = [step, earlier].map(|name| self.number(name));
            self.edges.add_edge(step, earlier, ());
        }
    }

    /// Directly or not.
    pub fn comes_after(&self, step: &str, earlier: &str) -> bool {
        let numbers = self.numbers.get(step).zip(self.numbers.get(earlier));
        numbers.is_some_and(|(step, earlier)| has_path_connecting(&self.edges, *step, *earlier, None))
    }
}

/// For each `[wait.NAME]` by its step, the apply, patch and tolerate steps that change what it waits for.
pub fn holders_of_waits(site: &Site) -> BTreeMap<String, BTreeSet<String>> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (step, desired) in site.objects().filter(|_| !site.wait.is_empty()) {
        by_name.entry(desired.key.name.as_str()).or_default().push((step, desired));
    }
    let patched = patched_objects(site);
    let holders = |wait: &config::Wait| {
        let resource = wait.resource.as_ref()?;
        let mut holders = BTreeSet::new();
        if let Some(target) = Target::new(Some(resource), wait.namespace.as_deref()) {
            let namesakes = by_name.get(target.name.as_str()).into_iter().flatten();
            let applied = namesakes.filter(|(_, desired)| may_name(&target, &desired.key));
            holders.extend(applied.map(|(step, _)| format!("apply.{step}")));
            let namesakes = patched.get(&target.name).into_iter().flatten();
            holders
                .extend(namesakes.filter(|(_, other)| other.is_same(&target)).map(|(step, _)| step.clone()));
        } else {
            let applied = site.objects().filter(|(_, desired)| selects(wait, resource, desired));
            holders.extend(applied.map(|(step, _)| format!("apply.{step}")));
        }
        Some(holders)
    };
    site.wait
        .iter()
        .filter_map(|(name, wait)| Some((format!("wait.{name}"), holders(&wait.table)?)))
        .collect()
}

/// By name: each object that a patch changes or restarts, or that gets tolerations, with that step.
fn patched_objects(site: &Site) -> BTreeMap<String, Vec<(String, Target)>> {
    let mut patched = BTreeMap::<_, Vec<_>>::new();
    let mut add = |step: String, resource: &ResourceName, namespace: Option<&str>| {
        if let Some(target) = Target::new(Some(resource), namespace) {
            patched.entry(target.name.clone()).or_default().push((step, target));
        }
    };
    for (name, SiteStep { table: patch, .. }) in &site.patch {
        for resource in patch.resource.iter().chain(&patch.restart) {
            add(format!("patch.{name}"), resource, patch.namespace.as_deref());
        }
    }
    for (name, SiteStep { table, .. }) in &site.tolerate {
        let daemonset =
            ResourceName { kind: "daemonset".into(), name: table.daemonset.as_deref().map(Into::into) };
        add(format!("tolerate.{name}"), &daemonset, table.namespace.as_deref());
    }
    patched
}

/// Only the server knows a custom type's short names, and whether it has namespaces.
fn may_name(target: &Target, key: &Key) -> bool {
    let resource = &target.resource;
    let is_built_in = || Type::of_any_kind(|kind| resource.is_kind(kind)).is_some();
    key.is_named_by(target)
        || (key.is_custom()
            && resource.is_in_group(&key.group)
            && (resource.is_kind(&key.kind) || !is_built_in()))
}

/// Whether a wait without a name covers the object, or its pods.
fn selects(wait: &config::Wait, resource: &ResourceName, desired: &Desired) -> bool {
    let key = &desired.key;
    if key.namespace != wait.namespace.as_deref().unwrap_or("default") && !key.is_global() {
        return false;
    }
    let pointer = if resource.is_kind(&key.kind) {
        "/metadata"
    } else if resource.is_kind("Pod") && !key.is_global() {
        "/spec/template/metadata"
    } else {
        return false;
    };
    desired.manifest().pointer(pointer).is_some_and(|metadata| {
        let labels = metadata.get("labels").and_then(|labels| serde_json::from_value(labels.clone()).ok());
        let labels: LabelMap = labels.unwrap_or_default();
        wait.selector.as_ref().is_none_or(|selector| selector.matches(&labels))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_comes_after_all_that_its_own_dependencies_come_after() {
        let mut order = StepOrder::default();
        order.add("apply.b", &["apply.a".into()]);
        order.add("apply.a", &["wait.x".into()]);
        assert!(order.comes_after("apply.b", "wait.x"));
        assert!(!order.comes_after("wait.x", "apply.b") && !order.comes_after("apply.b", "wait.y"));
    }
}
