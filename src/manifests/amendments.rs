//! What the site's other tables want of a chart's objects. It is made part of the release, so that we never conflict with ourselves.

use std::sync::Arc;

use super::bundle::{Bundle, Desired};
use super::key::Key;
use super::patch::Patch;
use super::source::Manifest;
use super::tolerations::Tolerations;
use super::{patch_fields, strategic};

#[derive(Clone, Default)]
pub struct Amendments {
    /// The apply steps that guard their objects. A manifest of a chart's object counts as a patch of it.
    pub bundles: Vec<Arc<Bundle>>,
    /// Each with whether it restarts workloads.
    pub patches: Vec<(Arc<Patch>, bool)>,
    pub tolerations: Vec<Tolerations>,
}

impl Amendments {
    /// An apply step's manifest of the same object, if there is one.
    pub fn manifest_of(&self, key: &Key) -> Option<&Desired> {
        self.bundles.iter().find_map(|bundle| match key.is_global() {
            true => bundle
                .objects
                .values()
                .find(|desired| desired.key.is(&key.group, &key.kind) && desired.key.name == key.name),
            false => bundle.objects.get(key),
        })
    }

    /// Returns a text for each amendment that is about the object, whether or not the object had it already.
    /// `is_fresh` says that it has just been rendered. A stored object may have an edit already, so that its pattern matches nothing.
    pub fn amend(&self, object: &mut Manifest, is_fresh: bool) -> Result<Vec<String>, String> {
        let key = object.key();
        let mut made = Vec::new();
        if let Some(manifest) =
            self.manifest_of(&key).filter(|desired| desired.api_version == object.api_version)
        {
            merge_into(object, &manifest.manifest())
                .map_err(|cause| format!("the manifest of {key}: {cause}"))?;
            object.public_words = object.public_words.and(&manifest.public_words);
            made.push(manifest.digest.clone());
        }
        for (patch, restarts) in self.patches.iter().filter(|(patch, _)| key.is_named_by(&patch.target)) {
            let body = if is_fresh {
                patch.body_for_unpatched(&object.body)
            } else {
                patch.body_for(&object.body).map(|(body, _)| body)
            };
            let body = body.map_err(|error| format!("the patch of {key}: {}", error.with_remedy()))?;
            merge_into(object, &body).map_err(|cause| format!("the patch of {key}: {cause}"))?;
            object.public_words = object.public_words.and(&patch.public_words);
            object.restarts.extend(restarts.then(|| (patch.restart_annotation.clone(), body)));
            made.push(patch.identity());
        }
        for (patch, _) in self.patches.iter().filter(|(patch, _)| is_fresh && key.is_named_by(&patch.target))
        {
            patch.check_edit_holds(&object.body).map_err(|cause| format!("the patches of {key}: {cause}"))?;
        }
        for tolerations in &self.tolerations {
            made.extend(tolerations.amend_object(object).then(|| tolerations.patterns.join(" ")));
        }
        Ok(made)
    }
}

fn merge_into(object: &mut Manifest, patch: &serde_json::Value) -> Result<(), String> {
    let schema = object.schema();
    let needed = patch_fields::needed(patch, &object.body, schema);
    strategic::merge(&mut object.body, &needed, schema)
}
