//! A Secret's manifest. A slip in its YAML can move a value into a key or a name, so nothing is quoted
//! or sent before it has been found to be what it should.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use crate::api::schema::{Field, Type};
use crate::input;
use crate::scheduling::label::{is_dns_subdomain, is_word};

const FIELDS: [&str; 7] = ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"];

/// `names` are its own and its namespace's.
pub fn check(secret: &Map<String, Value>, names: [&str; 2]) -> Result<(), String> {
    let is_continued = |field: &Value| field.as_str().is_some_and(|text| text.contains(char::is_whitespace));
    if secret.keys().any(|key| !FIELDS.contains(&key.as_str())) {
        Err(format!("a Secret has only the fields {}; check their spelling and indents", FIELDS.join(", ")))
    } else if !names.into_iter().all(is_dns_subdomain) {
        Err("the Secret's name and namespace may have only lower-case letters, digits, '-' and '.'".into())
    } else if secret.get("type").is_some_and(is_continued) {
        Err("the Secret's type runs on; is the next line indented too far?".into())
    } else {
        check_metadata(secret)
    }
}

/// Metadata is shown wherever the Secret is, so no data may have slipped into it.
pub fn check_metadata(secret: &Map<String, Value>) -> Result<(), String> {
    let metadata = secret.get("metadata").and_then(Value::as_object).into_iter().flatten();
    let known = Type::of_kind("v1", "Secret").field("metadata").map(Field::inner).unwrap_or_default();
    for (key, value) in metadata.filter(|(key, _)| !key.starts_with('$')) {
        if known.field(key).is_none() {
            let hint = "is a line indented too far, or a space missing after a colon?";
            return Err(format!("a key in the Secret's metadata is no field; {hint}"));
        }
        let mut inner = value.as_object().into_iter().flatten();
        if inner.any(|(key, value)| value.is_object() || value.is_array() || key == "stringData") {
            return Err(format!(
                "the Secret's metadata.{key} may hold only text; is a line indented too far?"
            ));
        }
    }
    Ok(())
}

fn is_key(key: &str) -> bool {
    key.len() <= 253 && is_word(key, "-_.")
}

/// The server never shows `stringData` again, and does not track who owns it, so it is sent as `data`.
/// In a patch, a null removes its key.
pub fn encode_string_data(secret: &mut Map<String, Value>, is_patch: bool) -> Result<(), String> {
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let entries = match secret.remove(field) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => {
                return Err(format!("the Secret's {field} must be a map; is a space missing after a colon?"));
            }
        };
        for ((key, value), number) in entries.into_iter().zip(1..) {
            if is_patch && (value.is_null() && is_key(&key) || key == "$patch") {
                data.insert(key, value);
                continue;
            }
            if !is_key(&key) {
                return Err(format!(
                    "key {number} of the Secret's {field} may have only letters, digits, '-', '_' and '.'; is a space missing after its colon?"
                ));
            }
            // In brackets, a comma makes the rest of a value a key.
            let refuse = |cause| format!("value {number} of the Secret's {field} {cause}");
            let text = value.as_str().or(value.is_null().then_some(""));
            let text = text.ok_or_else(|| refuse("needs quotes"))?;
            let bytes = match field {
                "data" => input::base64::decode(text.replace(['\r', '\n'], "")),
                _ => Ok(text.into()),
            };
            let bytes = bytes.map_err(|_| refuse("is not base64"))?;
            data.insert(key, BASE64_STANDARD.encode(bytes).into());
        }
    }
    secret.insert("data".into(), data.into());
    Ok(())
}
