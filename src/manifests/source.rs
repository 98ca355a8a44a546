//! One object of an `[apply.NAME]` step, checked and made fit to send.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::key::Key;
use crate::change::fields::LAST_APPLIED;
use crate::input::{InputError, Place, Redaction};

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
    /// The variables' values that may be in it.
    pub redaction: Redaction,
    /// The patches in it that restart workloads, each after the annotation that calls for that.
    pub restarts: Vec<(String, Value)>,
}

impl Manifest {
    pub fn key(&self) -> Key {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group).into();
        Key { group, kind: self.kind.clone(), namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// `namespace` is for one that names none.
    pub fn new(place: &Place, mut body: Value, namespace: &str) -> Result<Self, InputError> {
        let field = |pointer: &str| {
            body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned)
        };
        let required = |pointer: &str| {
            let name = pointer.trim_start_matches('/').replace('/', ".");
            field(pointer).ok_or_else(|| {
                place.error(format!("not a Kubernetes object: {name} is missing, or is not text"))
            })
        };
        let (api_version, kind, name) =
            (required("/apiVersion")?, required("/kind")?, required("/metadata/name")?);
        let given = body.pointer("/metadata/namespace").is_some_and(|value| !value.is_null() && value != "");
        let namespace = if given { required("/metadata/namespace")? } else { namespace.into() };
        if let Some(bad) = [&name, &namespace]
            .into_iter()
            .find(|part| part.contains(['/', '%']) || part.trim_matches('.').is_empty())
        {
            return Err(place.error(format!("{bad:?} cannot be the name of an object")));
        }
        if let Some(fields) = body.as_object_mut() {
            fields.remove("status");
            if api_version == "v1" && kind == "Secret" {
                encode_string_data(fields, false).map_err(|cause| place.error(cause))?;
            }
        }
        if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|key, _| !SERVER_FIELDS.contains(&key.as_str()));
            let annotations = metadata.get_mut("annotations").and_then(Value::as_object_mut);
            annotations.map(|annotations| annotations.remove(LAST_APPLIED));
        }
        body.sort_all_objects();
        let (place, redaction) = (place.clone(), Redaction::default());
        Ok(Self { place, api_version, kind, namespace, name, body, redaction, restarts: Vec::new() })
    }
}

/// The server never shows `stringData` again, and does not track who owns it, so it is sent as `data`.
/// In a patch, a null removes its key.
pub fn encode_string_data(secret: &mut Map<String, Value>, is_patch: bool) -> Result<(), String> {
    let mut take = |name: &str| match secret.remove(name) {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(entries)) => Ok(entries),
        Some(_) => Err(format!("the Secret's {name} must be a map")),
    };
    let (encoded, plain) = (take("data")?, take("stringData")?);
    let mut data = Map::new();
    for ((key, value), is_plain) in
        encoded.into_iter().map(|entry| (entry, false)).chain(plain.into_iter().map(|entry| (entry, true)))
    {
        if is_patch && value.is_null() {
            data.insert(key, value);
            continue;
        }
        let text = if value.is_null() {
            ""
        } else {
            value.as_str().ok_or_else(|| format!("the Secret's {key:?} needs quotes"))?
        };
        let bytes =
            if is_plain { Ok(text.into()) } else { BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) };
        let bytes = bytes.map_err(|_| format!("the Secret's {key:?} is not base64"))?;
        data.insert(key, BASE64_STANDARD.encode(bytes).into());
    }
    secret.insert("data".into(), data.into());
    Ok(())
}

/// Adds the object, or the items of a List.
pub fn unpack(
    place: &Place,
    mut document: Value,
    namespace: &str,
    manifests: &mut Vec<Manifest>,
) -> Result<(), InputError> {
    let is_list = document.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items").filter(|_| is_list).map(Value::take) {
        Some(Value::Array(items)) => {
            items.into_iter().try_for_each(|item| unpack(place, item, namespace, manifests))
        }
        Some(Value::Null) => Ok(()),
        Some(_) => Err(place.error("the items of a List must be a list")),
        None => Manifest::new(place, document, namespace).map(|manifest| manifests.push(manifest)),
    }
}
