//! A release's objects as the site wants them: Helm's rendering, with the amendments and with Helm's own metadata.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::amendments::Amendments;
use super::bundle::Bundle;
use super::ignore;
use super::key::Key;
use super::rendering::{self, Edit};
use super::source::{self, Manifest};
use crate::api::wire::object::{Object, annotate, merge};
use crate::api::wire::outline::RELEASE_ANNOTATIONS;
use crate::change::fields::Manager;
use crate::config::field::{FieldPath, Ignore};
use crate::helm::{self, NO_PATCHES, Release};
use crate::input::{Budget, InputError, Place, PublicWords, text, yaml};

/// Reads the renderings of one release. Each of its methods may block.
#[derive(Clone, Default)]
pub struct ChartReader {
    pub name: String,
    pub namespace: String,
    pub amendments: Amendments,
    pub ignores: Vec<Ignore>,
    /// A value comes from a vault.
    pub is_confidential: bool,
}

#[derive(Default)]
pub struct ChartObjects {
    pub bundle: Bundle,
    /// A stored manifest has none.
    pub hooks: Vec<Manifest>,
    /// A digest of the amendments that are about these objects, or [`NO_PATCHES`].
    pub patches: String,
    /// Why one of those does not fit its object.
    pub patch_error: Option<String>,
    /// The number of documents that we cannot read. Only Helm looks after those.
    pub unreadable: usize,
}

/// What one object keeps of its live state at an upgrade.
pub struct LiveFields {
    pub live: Object,
    pub kept: Vec<FieldPath>,
    /// The annotations that call for a patch's restart.
    pub restarts: Vec<(String, String)>,
}

impl ChartReader {
    /// What makes an object part of the release in Helm's eyes, as a merge patch.
    pub fn ownership(&self) -> Value {
        let [name, namespace] = RELEASE_ANNOTATIONS;
        let annotations = json!({ name: self.name, namespace: self.namespace });
        json!({ "metadata": { "labels": { "app.kubernetes.io/managed-by": "Helm" }, "annotations": annotations } })
    }

    /// `stream` is a rendering, or a stored manifest.
    pub fn read(
        &self,
        stream: &str,
        place: &Place,
        public_words: &PublicWords,
        manager: Manager,
    ) -> ChartObjects {
        let mut read = ChartObjects::default();
        let mut amendments = BTreeSet::new();
        // One object is parsed at a time.
        let documents =
            rendering::documents(stream).map(|document| rendering::objects(document, &self.namespace, place));
        let objects = documents
            .inspect(|objects| read.unreadable += usize::from(objects.is_none()))
            .flatten()
            .flatten();
        let manifests = objects.filter_map(|mut object| {
            if object.is_hook() {
                read.hooks.push(object);
                return None;
            }
            object.public_words = public_words.clone();
            match self.amendments.amend(&mut object, false) {
                Ok(made) => amendments.extend(made.into_iter().map(|made| (object.key(), made))),
                Err(cause) => read.patch_error = Some(cause),
            }
            object.remove_passing_annotations();
            merge(&mut object.body, &self.ownership());
            Some(object)
        });
        read.bundle = Bundle::of_chart(manifests, &self.ignores, manager);
        for desired in read.bundle.objects.values_mut() {
            let shared = self.amendments.manifest_of(&desired.key);
            desired.ignored.extend(shared.into_iter().flat_map(|manifest| manifest.ignored.clone()));
        }
        read.patches = match amendments.is_empty() && read.patch_error.is_none() {
            true => NO_PATCHES.into(),
            false => text::fingerprint(&json!([amendments, read.patch_error]).to_string()),
        };
        read
    }

    /// The objects in `crds/`. One that an apply step has is left to that step.
    pub fn definitions(&self, release: &Release) -> Result<Vec<Manifest>, InputError> {
        let mut manifests = Vec::new();
        for (file, text) in helm::definition_files(&release.chart, &release.values)? {
            for (line, document) in yaml::published(&text, &file, &Budget::default())? {
                source::unpack(&file.line(line), document, &self.namespace, &mut manifests)?;
            }
        }
        manifests.retain(|manifest| self.amendments.manifest_of(&manifest.key()).is_none());
        for manifest in &mut manifests {
            manifest.unify_key();
            self.amendments.amend(manifest, true).map_err(|cause| manifest.place.error(cause))?;
        }
        Ok(manifests)
    }

    /// What Helm is to deploy in the place of its own rendering.
    pub fn post_render(
        &self,
        stream: &str,
        live_fields: &BTreeMap<Key, LiveFields>,
        skipped_hooks: &BTreeSet<Key>,
    ) -> Result<String, String> {
        rendering::rewrite(stream, &self.namespace, |object| {
            if object.is_hook() {
                return Ok(if skipped_hooks.contains(&object.key()) { Edit::Removed } else { Edit::Kept });
            }
            let rendered = object.body.clone();
            self.amendments.amend(object, true)?;
            if let Some(LiveFields { live, kept, restarts }) = live_fields.get(&object.key()) {
                kept.iter().for_each(|path| ignore::keep_live(&mut object.body, Some(&live.0), &path.0));
                restarts.iter().for_each(|(key, token)| annotate(&mut object.body, key, token));
            }
            Ok(if object.body == rendered { Edit::Kept } else { Edit::Changed })
        })
    }
}
