//! What `render` leaves out without `--show-secrets`.

use serde_json::{Map, Value};

use crate::api::schema;
use crate::change::diff::CONFIDENTIAL;
use crate::input::decrypted::Redactor;
use crate::manifests::Key;

/// What says which object it is stays, as every log has that.
pub fn hide_decrypted(body: &mut Value, redactor: &Redactor) {
    let mark = format!("/metadata/annotations/{}", CONFIDENTIAL.replace('/', "~1"));
    let kept = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", &mark]
        .map(|at| (at, body.pointer(at).cloned()));
    let own_words = ["nodestrap", "confidential", "edit", "regexp", "replace", "patch"];
    redactor.hide(body, &|word| schema::is_field_name(word) || own_words.contains(&word));
    for (pointer, value) in kept {
        if let Some((field, value)) = body.pointer_mut(pointer).zip(value) {
            *field = value;
        }
    }
}

/// Its kind may be misspelt. In the core group, only a ConfigMap has `data` too.
pub fn may_be_secret(key: &Key, body: &Value) -> bool {
    let has_data = key.group.is_empty() && key.kind != "ConfigMap" && body.get("data").is_some();
    has_data
        || ["/stringData", "/metadata/stringData"].iter().any(|at| body.pointer(at).is_some())
        || key.kind.eq_ignore_ascii_case("Secret")
}

/// The stand-in is no base64, so the server refuses a Secret that is piped on by mistake.
pub fn hide_secret(secret: &mut Value) {
    let shown = ["apiVersion", "kind", "metadata", "type", "immutable"];
    // With a misspelt kind, nothing has checked that no data has slipped into the metadata.
    let metadata = secret.get_mut("metadata").and_then(Value::as_object_mut).into_iter().flatten();
    for (key, field) in metadata {
        let is_flat = |map: &Map<_, _>| map.values().all(|value| !value.is_object());
        let is_shown = match key.as_str() {
            "labels" | "annotations" => field.as_object().is_none_or(is_flat),
            key => ["name", "namespace", "finalizers", "ownerReferences"].contains(&key),
        };
        if !is_shown {
            *field = "(hidden)".into();
        }
    }
    let fields = secret.as_object_mut().into_iter().flatten();
    for (key, field) in fields.filter(|(key, _)| !shown.contains(&key.as_str())) {
        match field.as_object_mut().filter(|_| key == "data") {
            Some(data) => data
                .values_mut()
                .filter(|value| !value.is_null())
                .for_each(|value| *value = "(hidden)".into()),
            None => *field = "(hidden)".into(),
        }
    }
}
