//! The manifests of an `[apply.NAME]` step. All are read before anything is written.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::key::Key;
use crate::change::fields::LAST_APPLIED;
use crate::input::yaml::{self, Dialect};
use crate::input::{InputError, Place, file};

const LIMIT_MIB: u64 = 16;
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
                encode_string_data(fields).map_err(|cause| place.error(cause))?;
            }
        }
        if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|key, _| !SERVER_FIELDS.contains(&key.as_str()));
            let annotations = metadata.get_mut("annotations").and_then(Value::as_object_mut);
            annotations.map(|annotations| annotations.remove(LAST_APPLIED));
        }
        body.sort_all_objects();
        Ok(Self { place: place.clone(), api_version, kind, namespace, name, body })
    }
}

/// The server never shows `stringData` again, and does not track who owns it, so it is sent as `data`.
fn encode_string_data(secret: &mut Map<String, Value>) -> Result<(), String> {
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

/// Reads a file, or the manifests directly in a folder. `origin` is the line that named it.
pub fn read(path: &Path, namespace: &str, origin: &Place) -> Result<Vec<Manifest>, InputError> {
    let unreadable = |path: &Path, error| origin.error(format!("{}: {error}", path.display()));
    let files = if path.is_dir() {
        file::files_in(path, &["yaml", "yml", "json"])
    } else {
        Ok(vec![path.to_owned()])
    };
    let mut manifests = Vec::new();
    for file in files.map_err(|error| unreadable(path, error))? {
        let source = file::read(&file, LIMIT_MIB).map_err(|error| unreadable(&file, error))?;
        let place = Place::file(&file);
        let is_json = file::has_extension(&file, &["json"]);
        let documents = if is_json {
            yaml::json_documents(&source, &place)
        } else {
            yaml::documents(&source, Dialect::Kubernetes, &place)
        };
        for (line, document) in documents? {
            // Harmless in a comment, but in a value the damaged text would go into the cluster.
            if source.contains('\u{fffd}') && document.to_string().contains('\u{fffd}') {
                let damaged =
                    source.lines().zip(1..).skip(line - 1).find(|(text, _)| text.contains('\u{fffd}'));
                return Err(place
                    .line(damaged.map_or(line, |(_, line)| line))
                    .error("this is not UTF-8; save the file as UTF-8"));
            }
            unpack(&place.line(line), document, namespace, &mut manifests)?;
        }
    }
    if manifests.is_empty() {
        return Err(origin.error(format!("{} holds no objects", path.display())));
    }
    Ok(manifests)
}

fn unpack(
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
