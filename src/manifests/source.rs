//! One object of an `[apply.NAME]` step, checked and made fit to send.

use serde_json::{Value, json};

use super::key::Key;
use super::{duplicates, secret};
use crate::api::schema::Type;
use crate::api::wire::object::merge;
use crate::change::diff::RESTART;
use crate::change::fields::LAST_APPLIED;
use crate::input::{InputError, Place, PublicWords, text};

/// Helm 4 puts it on what it hands to a post-renderer, and takes it off again.
const FILE_ANNOTATION: &str = "postrenderer.helm.sh/postrender-filename";
/// In all the steps of a configuration.
pub const OBJECT_LIMIT: usize = 50_000;
const SIZE_LIMIT_MIB: usize = 3;
/// A group has at most 253 characters, and a version and a kind 63 each.
const TYPE_LIMIT: usize = 512;
/// What `kubectl get -o yaml` adds to an object. An apply must not send it back.
const SERVER_FIELDS: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// One object. It may be a Secret, so it has no `Debug`.
#[derive(Clone)]
pub struct Manifest {
    pub place: Place,
    pub api_version: String,
    pub kind: String,
    /// The step's unless given. The server's word on whether the kind has namespaces comes later.
    pub namespace: String,
    pub name: String,
    pub body: Value,
    pub public_words: PublicWords,
    /// The patches in it that restart workloads, each after the annotation that calls for that.
    pub restarts: Vec<(String, Value)>,
}

impl Manifest {
    pub fn key(&self) -> Key {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group).into();
        Key { group, kind: self.kind.clone(), namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// `namespace` is for one that names none.
    pub fn new(place: &Place, body: Value, namespace: &str) -> Result<Self, InputError> {
        let mut manifest = Self::identify(place, body, namespace).map_err(|cause| place.error(cause))?;
        manifest.check().map_err(|cause| place.error(cause))?;
        Ok(manifest)
    }

    /// Helm takes objects that we would refuse in a manifest. Such a one stays as it is.
    pub(super) fn of_chart(place: &Place, body: Value, namespace: &str) -> Result<Self, String> {
        let mut manifest = Self::identify(place, body, namespace)?;
        manifest.unify_key();
        // A check that fails may have taken a part out. A definition is too large to copy, and has no such part.
        let unchecked = (!manifest.key().is_definition()).then(|| manifest.clone());
        Ok(manifest.check().err().and(unchecked).unwrap_or(manifest))
    }

    /// Gives an object without namespaces the same key in every release.
    pub(super) fn unify_key(&mut self) {
        if self.key().is_global() {
            self.namespace = "default".into();
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body.pointer("/metadata/annotations")?.get(key)?.as_str()
    }

    /// For a chart's object. A restart's annotation is removed once the restart is done.
    pub fn remove_passing_annotations(&mut self) {
        if let Some(annotations) =
            self.body.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
        {
            annotations.retain(|key, _| key != FILE_ANNOTATION && !key.starts_with(RESTART));
        }
    }

    pub fn is_hook(&self) -> bool {
        self.annotation("helm.sh/hook").is_some()
    }

    fn identify(place: &Place, body: Value, namespace: &str) -> Result<Self, String> {
        let field = |pointer: &str| body.pointer(pointer).and_then(Value::as_str).and_then(text::non_empty);
        let required = |pointer: &str| {
            let name = pointer.trim_start_matches('/').replace('/', ".");
            field(pointer)
                .ok_or_else(|| format!("not a Kubernetes object: {name} is missing, or is not text"))
        };
        let api_version = required("/apiVersion")?;
        let kind = required("/kind")?;
        // A line that is indented too far continues the one above, and may hold a password.
        if [&api_version, &kind].iter().any(|word| word.contains(char::is_whitespace)) {
            let cause = "apiVersion and kind must be one word each; is the next line indented too far?";
            return Err(cause.into());
        }
        if api_version.starts_with("kustomize.config.k8s.io/") {
            return Err("this is for Kustomize, and no object of a cluster".into());
        }
        if field("/metadata/name").is_none() && field("/metadata/generateName").is_some() {
            return Err("as for kubectl apply, it needs metadata.name in place of generateName".into());
        }
        let name = required("/metadata/name")?;
        let given = body.pointer("/metadata/namespace").is_some_and(|value| !value.is_null() && value != "");
        let namespace = if given { required("/metadata/namespace")? } else { namespace.into() };
        for (key, part) in [("name", &name), ("namespace", &namespace)] {
            if part.contains(['/', '%']) || part.trim_matches('.').is_empty() {
                return Err(format!(
                    "metadata.{key} cannot be the name of an object: it has a / or a %, or only dots"
                ));
            }
        }
        Ok(Self {
            place: place.clone(),
            api_version,
            kind,
            namespace,
            name,
            body,
            public_words: PublicWords::All,
            restarts: Vec::new(),
        })
    }

    fn check(&mut self) -> Result<(), String> {
        if let Some(fields) = self.body.as_object_mut() {
            fields.remove("status");
            if self.api_version == "v1" && self.kind == "Secret" {
                secret::check(fields, [&self.name, &self.namespace])?;
                secret::encode_string_data(fields, false)?;
            }
        }
        if let Some(metadata) = self.body.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|key, _| !SERVER_FIELDS.contains(&key.as_str()));
            let annotations = metadata.get_mut("annotations").and_then(Value::as_object_mut);
            annotations.map(|annotations| annotations.remove(LAST_APPLIED));
        }
        check_size(&self.body)?;
        self.body.sort_all_objects();
        self.remove_duplicates()
    }

    pub fn schema(&self) -> Option<Type> {
        self.key().schema(&self.api_version)
    }

    pub(super) fn remove_duplicates(&mut self) -> Result<(), String> {
        self.schema().map_or(Ok(()), |schema| duplicates::remove(&mut self.body, schema))
    }
}

pub fn too_many(place: &Place) -> InputError {
    place.error(format!("here the manifests pass the limit of {OBJECT_LIMIT} objects"))
}

/// Adds the object, or the items of a List.
pub fn unpack(
    place: &Place,
    mut document: Value,
    namespace: &str,
    manifests: &mut Vec<Manifest>,
) -> Result<(), InputError> {
    let item_kind = document.get("kind").and_then(Value::as_str).and_then(|kind| kind.strip_suffix("List"));
    let item_type = item_kind.map(|kind| json!({ "apiVersion": document.get("apiVersion"), "kind": kind }));
    // Each item gets a copy.
    if item_type.as_ref().is_some_and(|item_type| item_type.to_string().len() > TYPE_LIMIT) {
        return Err(place.error("the List's apiVersion and kind are longer than any type's"));
    }
    match item_type.and_then(|item_type| Some((document.get_mut("items")?.take(), item_type))) {
        Some((Value::Array(items), item_type)) => items.into_iter().try_for_each(|mut item| {
            // The server leaves both out in a list of one type.
            let is_unset = |key| item.get(key).is_none_or(|value| value.is_null() || value == "");
            if item.is_object() && is_unset("apiVersion") && is_unset("kind") {
                merge(&mut item, &item_type);
            }
            unpack(place, item, namespace, manifests)
        }),
        Some((Value::Null, _)) => Ok(()),
        Some(_) => Err(place.error("the items of a List must be a list")),
        None if manifests.len() == OBJECT_LIMIT => Err(too_many(place)),
        None => Manifest::new(place, document, namespace).map(|manifest| manifests.push(manifest)),
    }
}

/// The API server takes no larger request.
pub fn check_size(body: &Value) -> Result<(), String> {
    match body.to_string().len() > SIZE_LIMIT_MIB << 20 {
        true => Err(format!("it is larger than the API server's limit of {SIZE_LIMIT_MIB} MiB")),
        false => Ok(()),
    }
}
