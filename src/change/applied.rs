//! Server-side apply: what we send, and whether a live object already carries it.

use serde_json::{Value, json};

use crate::api::wire::object::{Object, merge};
use crate::input::text;

/// Every agent and every step applies under this one name.
pub const MANAGER: &str = "nodestrap";
/// The manifest's fingerprint, by which we notice that a field was dropped from it.
const ANNOTATION: &str = "nodestrap/applied";

#[derive(Clone)]
pub struct Application {
    manifest: Value,
    fingerprint: String,
    pub is_secret: bool,
    pub force: bool,
}

impl Application {
    /// `manifest` must have its keys sorted.
    pub fn new(mut manifest: Value, namespace: &str, force: bool) -> Self {
        merge(
            &mut manifest,
            &json!({ "metadata": { "namespace": (!namespace.is_empty()).then_some(namespace) } }),
        );
        manifest.sort_all_objects();
        let is = |field, value: &str| manifest.get(field).is_some_and(|found| found == value);
        let is_secret = is("apiVersion", "v1") && is("kind", "Secret");
        let mut outline = manifest.clone();
        if is_secret {
            // A hash would let whoever may read metadata guess at the data. The data is compared instead.
            let data = outline.get_mut("data").and_then(Value::as_object_mut);
            data.into_iter().flat_map(|data| data.values_mut()).for_each(|value| *value = Value::Null);
        }
        Self { fingerprint: text::fingerprint(&outline.to_string()), manifest, is_secret, force }
    }

    pub fn body(&self) -> Value {
        let mut body = self.manifest.clone();
        merge(&mut body, &json!({ "metadata": { "annotations": { ANNOTATION: self.fingerprint } } }));
        body
    }

    /// The paths, never the values, at which `live` does not carry the manifest.
    pub fn differences(&self, live: &Object) -> Vec<String> {
        let recorded = live.annotation(ANNOTATION);
        let ours = |entry: &&Value| {
            entry.get("manager") == Some(&MANAGER.into()) && entry.get("operation") == Some(&"Apply".into())
        };
        let owned =
            live.list("/metadata/managedFields").iter().find(ours).and_then(|entry| entry.get("fieldsV1"));
        let same_manifest = recorded == Some(&self.fingerprint);
        let mut paths = Vec::new();
        compare(
            &self.manifest,
            Some(&live.0),
            owned.filter(|_| same_manifest && !self.is_secret),
            "",
            &mut paths,
        );
        if paths.is_empty() && recorded.is_some() && !same_manifest {
            paths.push("(fields that the manifest no longer has)".into());
        }
        paths
    }
}

/// `owned` is our part of `managedFields` at this path. A field that we still own holds what we
/// applied, even if the server rewrote it (`0.5` as `500m`) or dropped it (a feature that is off):
/// whoever changes a field takes it over.
fn compare(wanted: &Value, live: Option<&Value>, owned: Option<&Value>, path: &str, paths: &mut Vec<String>) {
    let members = owned.and_then(Value::as_object);
    if live == Some(wanted) || members.is_some_and(|members| members.is_empty() || live.is_none()) {
        return;
    }
    match wanted {
        Value::Object(fields) => {
            for (key, value) in fields {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(
                    value,
                    live.and_then(|live| live.get(key)),
                    owned.and_then(|owned| owned.get(format!("f:{key}"))),
                    &path,
                    paths,
                );
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let present = live.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            let carries = |item: &Value, live: &Value| {
                let (mut paths, owned) = (
                    Vec::new(),
                    members.and_then(|members| members.iter().find(|(key, _)| is_key_of(key, live))),
                );
                compare(
                    item,
                    Some(live),
                    owned.filter(|(key, _)| is_key_of(key, item)).map(|(_, owned)| owned),
                    "",
                    &mut paths,
                );
                paths.is_empty()
            };
            // Others may add to a list whose items we own one by one. Any other must match whole.
            let carried = match members {
                Some(_) => items.iter().all(|item| present.iter().any(|live| carries(item, live))),
                None => {
                    items.len() == present.len()
                        && items.iter().zip(present).all(|(item, live)| carries(item, live))
                }
            };
            paths.extend((!carried).then(|| path.to_owned()));
        }
        Value::Null | Value::Array(_) => {}
        // The server leaves zero values out.
        _ if live.is_none() && [json!(""), json!(0), json!(false)].contains(wanted) => {}
        _ => paths.push(path.to_owned()),
    }
}

/// Whether `k:{"name":"x"}` names this list item. A part that the item lacks was defaulted.
fn is_key_of(key: &str, item: &Value) -> bool {
    let parts =
        key.strip_prefix("k:").and_then(|json| serde_json::from_str::<serde_json::Map<_, _>>(json).ok());
    parts.is_some_and(|parts| {
        parts.iter().all(|(name, value)| item.get(name).is_none_or(|found| found == value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(data: Value) -> Application {
        Application::new(
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "s" }, "data": data }),
            "default",
            false,
        )
    }

    #[test]
    fn a_secrets_fingerprint_depends_on_its_keys_and_not_on_its_data() {
        assert_eq!(secret(json!({ "a": "eA==" })).fingerprint, secret(json!({ "a": "eQ==" })).fingerprint);
        assert_ne!(secret(json!({ "a": "eA==" })).fingerprint, secret(json!({ "b": "eA==" })).fingerprint);
        assert_eq!(
            secret(json!({ "a": "eA==" })).differences(&Object(secret(json!({ "a": "eQ==" })).body())),
            ["data.a"]
        );
    }

    #[test]
    fn the_stored_fingerprint_does_not_drift() {
        let text = r#"{"apiVersion":"v1","data":{"a":null},"kind":"Secret","metadata":{"name":"s","namespace":"default"}}"#;
        assert_eq!(secret(json!({ "a": "eA==" })).fingerprint, text::fingerprint(text));
    }

    #[test]
    fn a_rewritten_value_counts_only_while_we_own_it() {
        let wanted = json!({ "list": [{ "name": "a", "cpu": 0.5 }] });
        let live = json!({ "list": [{ "name": "added" }, { "name": "a", "cpu": "500m" }] });
        for (fields, carried) in
            [(json!({ "f:name": {}, "f:cpu": {} }), true), (json!({ "f:name": {} }), false)]
        {
            let (owned, mut paths) = (json!({ "f:list": { r#"k:{"name":"a"}"#: fields } }), Vec::new());
            compare(&wanted, Some(&live), Some(&owned), "", &mut paths);
            assert_eq!(paths.is_empty(), carried);
        }
    }
}
