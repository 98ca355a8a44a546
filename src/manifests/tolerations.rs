//! The tolerations of a `[tolerate.NAME]`, and putting them into the manifests and patches of its DaemonSet.
//!
//! They are one field to the server, so a manifest and a later patch of them would otherwise be in conflict.

use serde::Deserialize;
use serde_json::{Value, json};

use super::patch::Patch;
use super::recipe::Recipe;
use super::source::Manifest;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::merge;
use crate::config::{self, Target};
use crate::scheduling::taint::TaintPattern;
use crate::scheduling::toleration::{self, Toleration};

/// Stands for every taint where patterns are stored.
pub const ALL: &str = "*";
const POD_SPEC: &str = "/spec/template/spec";

#[derive(Clone)]
pub struct Tolerations {
    pub daemonset: ObjectRef,
    pub patterns: Vec<String>,
}

pub fn toleration(pattern: &str) -> Option<Toleration> {
    if pattern == ALL {
        Some(Toleration::of_all())
    } else {
        pattern.parse::<TaintPattern>().ok().as_ref().map(Into::into)
    }
}

/// Adds the tolerations that are missing, and returns their patterns.
pub fn complete<'a>(
    listed: &mut Vec<Toleration>,
    patterns: &'a [String],
    host_network: bool,
) -> Vec<&'a String> {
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

pub fn covers(tolerations: &[Toleration], wanted: &Toleration, host_network: bool) -> bool {
    toleration::cover(&toleration::of_daemon(tolerations, host_network), wanted)
}

impl Tolerations {
    pub fn new(table: &config::Tolerate) -> Self {
        let namespace = table.namespace.as_deref().unwrap_or("default");
        let name = table.daemonset.as_deref().unwrap_or_default();
        let listed = table.taints.as_ref().map(|patterns| patterns.iter().map(ToString::to_string).collect());
        Self {
            daemonset: ApiResource::workload("DaemonSet").object(namespace, name),
            patterns: listed.unwrap_or_else(|| vec![ALL.into()]),
        }
    }

    /// Whether the patch sets the DaemonSet's tolerations, which replaces the whole list.
    pub fn are_replaced_by(&self, patch: &Patch) -> bool {
        let Target { resource, namespace, name } = &patch.target;
        let object = resource.workload().map(|kind| ApiResource::workload(kind).object(namespace, name));
        object.as_ref() == Some(&self.daemonset)
            && patch.body.pointer(POD_SPEC).is_some_and(|spec| spec.get("tolerations").is_some())
    }

    /// `manifests` has each step's objects, with its recipe.
    pub(super) fn amend<'a>(
        &self,
        manifests: impl Iterator<Item = (&'a mut Vec<Manifest>, &'a mut Recipe)>,
        patches: impl Iterator<Item = &'a mut Patch>,
    ) {
        let ingredient = format!("{} {:?}", self.daemonset, self.patterns);
        let mut host_network = false;
        for (objects, recipe) in manifests {
            let ours = objects.iter_mut().filter(|manifest| self.is_daemonset(manifest));
            for spec in ours.filter_map(|manifest| manifest.body.pointer_mut(POD_SPEC)) {
                host_network = spec.get("hostNetwork").is_some_and(|value| value == true);
                self.amend_pod_spec(spec, host_network);
                recipe.add(&ingredient);
            }
        }
        for patch in patches.filter(|patch| self.are_replaced_by(patch)) {
            if let Some(spec) = patch.body.pointer_mut(POD_SPEC) {
                self.amend_pod_spec(spec, host_network);
                patch.recipe.add(&ingredient);
            }
        }
    }

    /// Returns whether the object is the DaemonSet.
    pub(super) fn amend_object(&self, object: &mut Manifest) -> bool {
        let is_daemonset = self.is_daemonset(object);
        if let Some(spec) = object.body.pointer_mut(POD_SPEC).filter(|_| is_daemonset) {
            let host_network = spec.get("hostNetwork").is_some_and(|value| value == true);
            self.amend_pod_spec(spec, host_network);
        }
        is_daemonset
    }

    fn is_daemonset(&self, manifest: &Manifest) -> bool {
        let resource = &self.daemonset.resource;
        manifest.api_version == resource.api_version
            && manifest.kind == resource.kind
            && resource.object(&manifest.namespace, &manifest.name) == self.daemonset
    }

    fn amend_pod_spec(&self, spec: &mut Value, host_network: bool) {
        let own = spec.get("tolerations").filter(|own| !own.is_null());
        if let Ok(mut tolerations) = own.map_or(Ok(Vec::new()), Vec::deserialize)
            && !complete(&mut tolerations, &self.patterns, host_network).is_empty()
        {
            merge(spec, &json!({ "tolerations": tolerations }));
        }
    }
}
