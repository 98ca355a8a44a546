//! Patching an object as the server would, for one that no server has seen yet.
//!
//! With the `Type` of a built-in kind it is a strategic merge patch. Without one it is a JSON merge patch.

use serde_json::{Map, Value, json};

use crate::api::schema::{Field, Type};

pub const DIRECTIVE: &str = "$patch";
pub const RETAIN_KEYS: &str = "$retainKeys";
pub const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
pub const SET_ORDER: &str = "$setElementOrder/";

pub fn directive(patch: &Value) -> Option<&str> {
    patch.get(DIRECTIVE)?.as_str()
}

/// Whatever is no list has no items.
pub(super) fn items_of(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn merge(target: &mut Value, patch: &Value, schema: Option<Type>) -> Result<(), String> {
    let (Some(changes), Some(schema)) = (patch.as_object(), schema) else {
        json_patch::merge(target, patch);
        return Ok(());
    };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    merge_fields(&mut fields, changes, schema)?;
    *target = fields.into();
    Ok(())
}

fn merge_fields(
    fields: &mut Map<String, Value>,
    changes: &Map<String, Value>,
    schema: Type,
) -> Result<(), String> {
    match changes.get(DIRECTIVE) {
        Some(directive) if directive == "replace" => fields.clear(),
        Some(directive) if directive == "delete" => {
            fields.clear();
            return Ok(());
        }
        Some(_) => return Err(format!("{DIRECTIVE} takes only delete and replace")),
        None => {}
    }
    let before = changes.keys().any(|key| key.starts_with(SET_ORDER)).then(|| Value::from(fields.clone()));
    for (key, change) in changes.iter().filter(|(key, _)| !key.starts_with('$')) {
        if change.is_null() || (directive(change) == Some("delete") && !fields.contains_key(key)) {
            fields.remove(key);
        } else {
            merge_field(fields.entry(key).or_insert(Value::Null), change, schema.field(key))?;
        }
    }
    for (key, change) in changes.iter().filter(|(key, _)| key.starts_with('$') && *key != DIRECTIVE) {
        let listed = change.as_array().ok_or("a directive other than $patch takes a list")?;
        if key == RETAIN_KEYS {
            fields.retain(|key, _| listed.iter().any(|kept| kept == key));
        } else if let Some(list) = key.strip_prefix(DELETE_FROM) {
            let items = fields.get_mut(list).and_then(Value::as_array_mut);
            items.into_iter().for_each(|items| items.retain(|item| !listed.contains(item)));
        } else if let Some(list) = key.strip_prefix(SET_ORDER) {
            let old = items_of(before.as_ref().and_then(|before| before.get(list)));
            let merge_key = schema.field(list).and_then(Field::merge_key);
            if let Some(items) = fields.get_mut(list).and_then(Value::as_array_mut) {
                *items = in_order(std::mem::take(items), listed, old, merge_key);
            }
        } else {
            return Err("a key of the patch starts with $, and is no directive".into());
        }
    }
    Ok(())
}

/// `field` is `None` if the schema lacks it, as it lacks the keys of `labels`.
fn merge_field(target: &mut Value, change: &Value, field: Option<Field>) -> Result<(), String> {
    match (change, field) {
        (Value::Array(items), Some(field)) if field.is_merged() => {
            *target = merge_list(items_of(Some(target)), items, field)?.into();
        }
        (Value::Array(_), None) if target.get(0).is_some_and(Value::is_object) => {
            return Err("Kubernetes 1.34 lacks a list that it sets, so we cannot tell how that merges; \
                        make the change in the manifest"
                .into());
        }
        (Value::Array(items), _) => {
            *target = items.iter().filter(|item| directive(item).is_none()).cloned().collect()
        }
        _ => {
            if field.is_some_and(Field::is_replaced) {
                target.take();
            }
            merge(target, change, Some(field.map(Field::inner).unwrap_or_default()))?;
        }
    }
    Ok(())
}

/// What identifies an item: the value of its merge key or, in a list of plain values, the item itself.
fn identity<'a>(item: &'a Value, key: Option<&str>) -> Option<&'a Value> {
    key.map_or(Some(item), |key| item.get(key))
}

fn position(list: &[Value], item: &Value, key: Option<&str>) -> Option<usize> {
    list.iter().position(|other| identity(other, key) == identity(item, key))
}

/// An item of the patch changes the first item with its key. Others with that key stay, as a Service's
/// port 53/TCP does beside 53/UDP.
fn merge_list(old: &[Value], patch: &[Value], field: Field) -> Result<Vec<Value>, String> {
    let key = field.merge_key();
    let mut kept = old.to_vec();
    let mut changes = Vec::new();
    for item in patch {
        match (directive(item), identity(item, key)) {
            (Some("replace"), _) => kept.clear(),
            (_, None) => {
                return Err(format!("an item of a list in the patch lacks its {}", key.unwrap_or("key")));
            }
            (Some("delete"), gone) => kept.retain(|other| identity(other, key) != gone),
            (Some(_), _) => return Err(format!("{DIRECTIVE} takes only delete and replace")),
            (None, _) => changes.push(item.clone()),
        }
    }
    // A new list is taken as it is, even if two of its items share a key.
    let is_replaced = patch.iter().any(|item| directive(item) == Some("replace"));
    let mut merged = kept.clone();
    for change in &changes {
        let found = position(&merged, change, key).filter(|_| !is_replaced && !old.is_empty());
        match found.and_then(|at| merged.get_mut(at)) {
            Some(item) => merge(item, change, Some(field.inner()))?,
            None => {
                let mut item = json!({});
                merge(&mut item, change, Some(field.inner()))?;
                merged.push(item);
            }
        }
    }
    Ok(if old.is_empty() { merged } else { in_order(merged, &changes, &kept, key) })
}

/// The items that `order` has come in that order, and the others in the order of `old`. The two are
/// interleaved as in `old`, and an item that is new goes as far forward as it can.
fn in_order(items: Vec<Value>, order: &[Value], old: &[Value], key: Option<&str>) -> Vec<Value> {
    let (mut listed, mut others): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| position(order, item, key).is_some());
    listed.sort_by_cached_key(|item| position(order, item, key));
    others.sort_by_cached_key(|item| position(old, item, key));
    let mut others = others.into_iter().peekable();
    let mut ordered = Vec::new();
    for item in listed {
        let own = position(old, &item, key);
        let is_earlier = |other: &Value| position(old, other, key).zip(own).is_some_and(|(at, own)| at < own);
        ordered.extend(std::iter::from_fn(|| others.next_if(is_earlier)));
        ordered.push(item);
    }
    ordered.into_iter().chain(others).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(kind: &str, mut object: Value, patch: Value) -> Result<Value, String> {
        merge(&mut object, &patch, Some(Type::of_kind("v1", kind))).map(|()| object)
    }

    #[test]
    fn the_first_of_two_items_with_one_key_is_changed_and_the_second_stays() {
        let service =
            |first: Value| json!({ "spec": { "ports": [first, { "port": 53, "protocol": "TCP" }] } });
        let patch = json!({ "spec": { "ports": [{ "port": 53, "targetPort": 5353 }] } });
        assert_eq!(
            patched("Service", service(json!({ "port": 53, "protocol": "UDP" })), patch),
            Ok(service(json!({ "port": 53, "protocol": "UDP", "targetPort": 5353 })))
        );
    }

    #[test]
    fn a_list_that_the_schema_lacks_is_not_guessed_at() {
        let pod = |name: &str| json!({ "spec": { "fromTheFuture": [{ "name": name }] } });
        assert!(patched("Pod", pod("a"), pod("b")).unwrap_err().contains("cannot tell how that merges"));
        assert_eq!(patched("Pod", json!({}), pod("b")), Ok(pod("b")));
    }
}
