//! Objects of any type, as JSON.

pub use json_patch::merge;
use serde::Deserialize;
use serde_json::Value;

use crate::api::resource::{ApiResource, Decoded, Item, Meta, ObjectRef};
use crate::scheduling::owned::{self, Owned};

/// An object as the server sent it. It may be a Secret, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Object(pub Value);

impl Item for Object {
    type Wire = Value;

    /// The items of a list come without their type.
    fn has_same_content(&self, other: &Self) -> bool {
        let is_within = |one: &Self, other: &Self| {
            let mut fields = one.0.as_object().into_iter().flatten();
            fields.all(|(key, value)| key == "apiVersion" || key == "kind" || other.0.get(key) == Some(value))
        };
        is_within(self, other) && is_within(other, self)
    }

    fn unpack(wire: Value) -> Option<Decoded<Self>> {
        let meta = Meta::deserialize(wire.get("metadata")?).ok()?;
        let kind = wire.get("kind").and_then(Value::as_str).map(str::to_owned);
        Some(Decoded { kind, meta, item: Self(wire) })
    }
}

impl Object {
    /// The string at a JSON pointer, or "".
    pub fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn address(&self, resource: &ApiResource) -> ObjectRef {
        resource.object(self.text("/metadata/namespace"), self.text("/metadata/name"))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0.pointer("/metadata/annotations")?.get(key)?.as_str()
    }

    pub fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    pub fn owned(&self) -> Owned {
        Owned::parse(self.annotation(owned::ANNOTATION))
    }

    /// The list at a JSON pointer, or an empty one.
    pub fn list(&self, pointer: &str) -> &[Value] {
        self.0.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The condition of this type, if it has this status.
    pub fn condition(&self, kind: &str, status: &str) -> Option<&Value> {
        let is = |found: &Value, field, value: &str| found.get(field).is_some_and(|text| text == value);
        let conditions = self.list("/status/conditions");
        conditions.iter().find(|found| is(found, "type", kind) && is(found, "status", status))
    }

    /// Whether a JSON merge patch would change nothing.
    pub fn is_patched(&self, patch: &Value) -> bool {
        // A map that lost its last entry is gone too.
        fn has(found: &Value, patch: &Value) -> bool {
            match patch.as_object() {
                Some(fields) if !fields.is_empty() => {
                    fields.iter().all(|(key, inner)| has(found.get(key).unwrap_or(&Value::Null), inner))
                }
                Some(_) => found.is_object(),
                None => found == patch,
            }
        }
        has(&self.0, patch)
    }

    /// The field managers that own `field`, or something inside it.
    pub fn writers(&self, field: &[String]) -> Vec<&str> {
        let owns = |entry: &&Value| {
            let owned = entry.get("fieldsV1");
            owned.and_then(|set| field.iter().try_fold(set, |set, key| set.get(format!("f:{key}")))).is_some()
        };
        let owners = self.list("/metadata/managedFields").iter().filter(owns);
        owners.filter_map(|entry| entry.get("manager")?.as_str()).collect()
    }
}

pub fn annotate(object: &mut Value, key: &str, value: &str) {
    merge(object, &serde_json::json!({ "metadata": { "annotations": { key: value } } }));
}

/// The JSON merge patch that turns one value into the other.
pub fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Some(old), Some(new)) = (before.as_object(), after.as_object()) else { return after.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed =
        changed.map(|(key, value)| (key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}
