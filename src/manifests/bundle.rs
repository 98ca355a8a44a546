//! One step's manifests, ready to be sent, with the digests by which the inventory knows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::MutexGuard;

use super::key::Key;
use super::source::Manifest;
use super::{ignore, strategic};
use crate::api::resource::ObjectRef;
use crate::api::schema::Type;
use crate::api::wire::object::{Object, annotate, merge};
use crate::api::wire::outline::APPLIED_ANNOTATION;
use crate::change::apply_request::{ApplyRequest, Purpose};
use crate::change::fields::Manager;
use crate::change::summary::Summary;
use crate::config::field::{FieldPath, Ignore};
use crate::input::secrecy::WordPicker;
use crate::input::{Place, PublicWords, text};
use crate::thread;

/// Mostly definitions are larger.
const LARGE_BYTES: usize = 32 << 10;

/// One object. It may be a Secret, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Desired {
    pub key: Key,
    pub api_version: String,
    #[serde(skip, default = "Place::generation")]
    pub place: Place,
    /// As text, which takes a quarter of the memory. An unchanged object is never parsed.
    manifest: Box<RawValue>,
    /// Of the whole manifest, a Secret's data included. So it goes into Secrets alone.
    pub digest: String,
    /// The value of [`APPLIED_ANNOTATION`], without and with a namespace.
    marks: [String; 2],
    pub ignored: Vec<FieldPath>,
    pub public_words: PublicWords,
    /// The patches in it that restart workloads, each after the annotation that calls for that.
    pub restarts: Vec<(String, Value)>,
    /// A generation stores no object of a chart.
    #[serde(skip)]
    pub manager: Manager,
}

/// A digest of what we own in an object, and its generation. Ownership alone does not show a keyed list
/// that is reordered, an empty one that is removed or, on 1.18, the `scale` subresource.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
pub struct Stamp(pub String, pub u64);

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Bundle {
    pub objects: BTreeMap<Key, Desired>,
    /// The lines of `ignore` that name an object which is not there.
    pub idle_ignores: Vec<String>,
}

impl Bundle {
    pub fn new(manifests: impl IntoIterator<Item = Manifest>, ignores: &[Ignore]) -> Self {
        let mut picker = WordPicker::default();
        let objects = manifests.into_iter().map(|manifest| Desired::new(manifest, ignores, &mut picker));
        let objects: BTreeMap<_, _> = objects.map(|desired| (desired.key.clone(), desired)).collect();
        let is_idle = |ignore: &&Ignore| {
            ignore.is_scoped()
                && !objects.keys().any(|key| ignore.applies_to(&key.kind, &key.namespace, &key.name))
        };
        let idle_ignores = ignores.iter().filter(is_idle).map(|ignore| ignore.line.clone()).collect();
        Self { objects, idle_ignores }
    }

    /// A chart's objects are applied as Helm, and get no mark.
    pub fn of_chart(
        manifests: impl IntoIterator<Item = Manifest>,
        ignores: &[Ignore],
        manager: Manager,
    ) -> Self {
        let mut bundle = Self::new(manifests, ignores);
        for desired in bundle.objects.values_mut() {
            desired.manager = manager;
            desired.marks = Default::default();
        }
        bundle
    }

    /// Each object with the API version of its manifest.
    pub fn api_versions(&self) -> Vec<(&Key, String)> {
        self.objects.iter().map(|(key, desired)| (key, desired.api_version.clone())).collect()
    }

    /// Comments, line ends, file names and the order of objects are no part of it.
    pub fn digest(&self) -> String {
        let lines =
            self.objects.values().map(|desired| desired.digest.clone() + &text::join(&desired.ignored, " "));
        text::fingerprint(&text::join(lines, "\n"))
    }

    /// For an object that several steps have, each ignores what any does. Otherwise one would undo what another leaves alone.
    pub fn share_ignores(bundles: &mut [Self]) {
        let mut shared = BTreeMap::<Key, Vec<FieldPath>>::new();
        for desired in bundles.iter().flat_map(|bundle| bundle.objects.values()) {
            if !desired.ignored.is_empty() {
                shared.entry(desired.key.clone()).or_default().extend(desired.ignored.iter().cloned());
            }
        }
        for desired in bundles.iter_mut().flat_map(|bundle| bundle.objects.values_mut()) {
            desired.ignored = sorted(shared.get(&desired.key).cloned().unwrap_or_default());
        }
    }
}

fn sorted(mut paths: Vec<FieldPath>) -> Vec<FieldPath> {
    paths.sort_by_key(FieldPath::to_string);
    paths.dedup();
    paths
}

fn place(body: &mut Value, namespace: Option<&str>) {
    merge(body, &json!({ "metadata": { "namespace": namespace } }));
    body.sort_all_objects();
}

/// `kubectl apply` does the same. Server-side apply would keep a custom resource's null, and then refuse it.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, inner| !inner.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

impl Desired {
    fn new(mut manifest: Manifest, ignores: &[Ignore], picker: &mut WordPicker) -> Self {
        let key = manifest.key();
        manifest.body.sort_all_objects();
        let mut metadata = json!({ "metadata": manifest.body.get("metadata") });
        let mut fingerprint = |namespace: Option<&str>, data: Option<&Value>| {
            place(&mut metadata, namespace);
            // The rest may be large, and is not copied.
            let fields = manifest.body.as_object().into_iter().flatten();
            let mut fields = BTreeMap::from_iter(fields.map(|(key, value)| (key.as_str(), value)));
            fields.extend(metadata.get("metadata").map(|placed| ("metadata", placed)));
            fields.extend(data.map(|data| ("data", data)));
            text::fingerprint(&serde_json::to_string(&fields).unwrap_or_default())
        };
        // A hash would let whoever may read metadata guess at the data.
        let data = manifest.body.get("data").filter(|_| key.is_secret()).and_then(Value::as_object);
        let outline = data.map(|data| Value::from_iter(data.keys().map(|key| (key.as_str(), Value::Null))));
        let marks = [None, Some(manifest.namespace.as_str())]
            .map(|namespace| fingerprint(namespace, outline.as_ref()));
        let digest = match (&outline, &marks) {
            (None, [_, namespaced]) => namespaced.clone(),
            _ => fingerprint(Some(&manifest.namespace), None),
        };
        let ignores = ignores.iter().filter(|ignore| ignore.applies_to(&key.kind, &key.namespace, &key.name));
        let ignored = sorted(ignores.map(|ignore| ignore.path.clone()).collect());
        let Manifest { api_version, place, body, public_words, restarts, .. } = manifest;
        let manifest = to_raw_value(&body).unwrap_or_default();
        let public_words = picker.pick(&public_words, manifest.get());
        let manager = Manager::Nodestrap;
        Self { key, api_version, place, manifest, digest, marks, ignored, public_words, restarts, manager }
    }

    pub fn manifest(&self) -> Value {
        serde_json::from_str(self.manifest.get()).unwrap_or_default()
    }

    pub fn is_large(&self) -> bool {
        self.manifest.get().len() > LARGE_BYTES
    }

    /// Hold it while the whole object is parsed.
    pub async fn turn(&self) -> Option<MutexGuard<'static, ()>> {
        if self.is_large() { Some(thread::turn_for_large_work().await) } else { None }
    }

    pub fn schema(&self) -> Option<Type> {
        self.key.schema(&self.api_version)
    }

    pub fn mark(&self, address: &ObjectRef) -> &str {
        let [global, namespaced] = &self.marks;
        if address.resource.namespaced { namespaced } else { global }
    }

    /// What to send. An ignored field has the value that it has in `live`.
    fn body(&self, address: &ObjectRef, live: Option<&Object>) -> Value {
        let mut body = self.manifest();
        if self.key.is_custom() {
            remove_nulls(&mut body);
        }
        place(&mut body, address.resource.namespaced.then_some(&self.key.namespace));
        if let Some(live) = live {
            self.ignored.iter().for_each(|path| ignore::keep_live(&mut body, Some(&live.0), &path.0));
        }
        // A restart that is due stays so.
        for (key, _) in &self.restarts {
            if let Some(token) = live.and_then(|live| live.annotation(key)) {
                annotate(&mut body, key, token);
            }
        }
        // The controller manager writes the rules of an aggregated role, whatever they were.
        let is_aggregated = body.get("aggregationRule").is_some_and(Value::is_object);
        if is_aggregated && self.key.is("rbac.authorization.k8s.io", "ClusterRole") {
            merge(&mut body, &json!({ "rules": null }));
        }
        if !self.manager.is_helm() {
            annotate(&mut body, APPLIED_ANNOTATION, self.mark(address));
        }
        body
    }

    /// `live` is the object to update.
    pub fn request(&self, address: &ObjectRef, live: Option<&Object>, purpose: Purpose) -> ApplyRequest {
        let mut request = ApplyRequest::new(&self.body(address, live), live, purpose);
        request.manager = self.manager;
        request.public_words = self.public_words.clone();
        request
    }

    /// For each folded patch with `restart` that `live` lacks, the annotation that calls for that restart.
    pub fn restarts_on_replacing(&self, live: &Object) -> BTreeMap<String, String> {
        let is_lacking = |patch: &Value| {
            let mut patched = live.0.clone();
            strategic::merge(&mut patched, patch, self.schema()).is_err() || patched != live.0
        };
        let token = text::fingerprint(live.text("/metadata/uid"));
        let lacking = self.restarts.iter().filter(|(_, patch)| is_lacking(patch));
        lacking.map(|(key, _)| (key.clone(), token.clone())).collect()
    }

    pub fn ignores(&self, field: &FieldPath) -> bool {
        self.ignored.iter().any(|path| path.covers(field))
    }

    /// While this stays the same, so does the server's verdict.
    pub fn stamp(&self, summary: &Summary) -> Option<Stamp> {
        let ownership =
            text::fingerprint(&format!("{} {}", summary.stamp.as_ref()?, text::join(&self.ignored, " ")));
        // An autoscaler would otherwise cost a dry run and a write to the inventory at each of its moves.
        let is_scaled_by_others = self.ignored.iter().any(|path| path.to_string() == "spec.replicas");
        Some(Stamp(ownership, summary.generation.filter(|_| !is_scaled_by_others).unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::ApiResource;

    /// Its mark and its version.
    fn secret(data: Value) -> (String, String) {
        let body = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "s" }, "data": data });
        let bundle = Bundle::new(vec![Manifest::new(&Place::named("a test"), body, "default").unwrap()], &[]);
        let mark =
            bundle.objects.values().next().unwrap().mark(&ApiResource::secrets().object("default", "s"));
        (mark.into(), bundle.digest())
    }

    #[test]
    fn a_secrets_data_counts_for_the_version_and_only_its_keys_for_the_mark() {
        let [one, other_data, other_key] =
            [json!({ "a": "eA==" }), json!({ "a": "eQ==" }), json!({ "b": "eA==" })].map(secret);
        assert!(one.0 == other_data.0 && one.1 != other_data.1 && one.0 != other_key.0);
    }

    #[test]
    fn the_stored_mark_and_version_do_not_drift() {
        let text = r#"{"apiVersion":"v1","data":{"a":null},"kind":"Secret","metadata":{"name":"s","namespace":"default"}}"#;
        let digest = text::fingerprint(&text.replace("null", "\"eA==\""));
        assert_eq!(secret(json!({ "a": "eA==" })), (text::fingerprint(text), text::fingerprint(&digest)));
    }
}
