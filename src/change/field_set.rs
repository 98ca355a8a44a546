//! The `fieldsV1` of a `managedFields` entry, set against an object's JSON.
//!
//! A set is a tree. Its keys are `f:NAME` for a field, `k:JSON` for an item of a keyed list, `v:JSON` for a
//! member of a list of plain values, and `.` for the node itself.

use serde_json::{Map, Value, json};

use crate::config::field::{self, FieldPath, Part};

/// The keys that lead to one node of a set.
pub type SetPath = Vec<String>;

pub fn children(set: &Value) -> impl Iterator<Item = (&String, &Value)> {
    set.as_object().into_iter().flatten().filter(|(key, _)| *key != ".")
}

/// `None` for a member of a list of plain values, which has no path of its own.
pub fn part(key: &str) -> Option<Part> {
    match key.split_once(':')? {
        ("f", name) => Some(Part::Key(name.into())),
        ("i", index) => index.parse().ok().map(Part::Index),
        ("k", json) => {
            let values = serde_json::from_str::<Map<_, _>>(json).ok()?.into_iter();
            Some(Part::Items(values.map(|(key, value)| (key, field::plain(&value))).collect()))
        }
        _ => None,
    }
}

pub fn field_path(path: &[String]) -> FieldPath {
    FieldPath(path.iter().filter_map(|key| part(key)).collect())
}

/// Whether a set's key stands for this item of a list. A manifest may leave a port's protocol to its default.
fn is_item(key: &str, item: &Value) -> bool {
    let Some((kind, Ok(wanted))) =
        key.split_once(':').map(|(kind, json)| (kind, serde_json::from_str::<Value>(json)))
    else {
        return false;
    };
    let has =
        |(name, value): (&String, &Value)| item.get(name).map_or(value == "TCP", |found| found == value);
    if kind == "k" { wanted.as_object().into_iter().flatten().all(has) } else { wanted == *item }
}

/// What a set's key stands for in `value`. A null counts as absent.
fn member<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match key.strip_prefix("f:") {
        Some(name) => value.get(name).filter(|found| !found.is_null()),
        None => value.as_array()?.iter().find(|item| is_item(key, item)),
    }
}

/// Takes the node at `path` out of an object.
pub fn remove_member(value: &mut Value, path: &[String]) {
    let Some((key, rest)) = path.split_first() else { return };
    let inner = match (value, key.strip_prefix("f:")) {
        (Value::Object(fields), Some(name)) if rest.is_empty() => return drop(fields.remove(name)),
        (Value::Array(items), None) if rest.is_empty() => return items.retain(|item| !is_item(key, item)),
        (Value::Object(fields), Some(name)) => fields.get_mut(name),
        (Value::Array(items), None) => items.iter_mut().find(|item| is_item(key, item)),
        _ => None,
    };
    inner.into_iter().for_each(|inner| remove_member(inner, rest));
}

/// The outermost nodes of the set that `value` lacks.
pub fn lacking(set: &Value, value: &Value) -> Vec<SetPath> {
    let below = |(key, inner): (&String, &Value)| {
        let paths = member(value, key).map_or_else(|| vec![Vec::new()], |found| lacking(inner, found));
        Vec::from_iter(paths.into_iter().map(|path| [vec![key.clone()], path].concat()))
    };
    children(set).flat_map(below).collect()
}

/// How many of the set's leaves `value` has.
pub fn overlap(set: &Value, value: &Value) -> usize {
    let count = |(key, inner): (&String, &Value)| match member(value, key) {
        Some(found) if children(inner).next().is_some() => overlap(inner, found),
        found => usize::from(found.is_some()),
    };
    children(set).map(count).sum()
}

/// Whether both have some leaf.
pub fn intersect(one: &Value, other: &Value) -> bool {
    children(one).any(|(key, inner)| {
        other.get(key).is_some_and(|found| {
            inner.as_object().is_some_and(Map::is_empty) && inner == found || intersect(inner, found)
        })
    })
}

pub fn get<'a>(set: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(set, |set, key| set.get(key))
}

/// A node that is left without members goes too, as it would read as a leaf.
pub fn remove(set: &mut Value, path: &[String]) {
    let (Some(members), Some((key, rest))) = (set.as_object_mut(), path.split_first()) else { return };
    let Some(inner) = members.get_mut(key).filter(|inner| get(inner, rest).is_some()) else { return };
    remove(inner, rest);
    if rest.is_empty() || inner.as_object().is_some_and(Map::is_empty) {
        members.remove(key);
    }
}

pub fn insert(set: &mut Value, path: &[String]) {
    unite(set, &path.iter().rev().fold(json!({}), |inner, key| json!({ key: inner })));
}

pub fn unite(set: &mut Value, other: &Value) {
    let (Some(members), Some(others)) = (set.as_object_mut(), other.as_object()) else { return };
    for (key, inner) in others {
        match members.get_mut(key) {
            Some(known) => unite(known, inner),
            None => drop(members.insert(key.clone(), inner.clone())),
        }
    }
}

/// The part of a set for the item of a list that a patch names by its merge key.
pub fn of_patched_item<'a>(set: &'a Value, item: &Value) -> Option<&'a Value> {
    let is_meant = |key: &str| {
        let values = key.strip_prefix("k:").and_then(|json| serde_json::from_str::<Map<_, _>>(json).ok());
        values.is_some_and(|values| {
            values.iter().all(|(name, value)| item.get(name).is_none_or(|found| found == value))
        })
    };
    children(set).find(|(key, _)| is_meant(key)).map(|(_, inner)| inner)
}

/// Lays a manifest over a live object as an apply would, but removes nothing. `set` is all that the
/// object's managers own. It shows which lists are keyed and which maps are replaced whole.
pub fn overlay(live: &mut Value, manifest: &Value, set: Option<&Value>) {
    let is_atomic = set.is_some_and(|set| set.as_object().is_some_and(Map::is_empty));
    match (live, manifest) {
        (Value::Object(fields), Value::Object(wanted)) if !is_atomic => {
            for (name, value) in wanted.iter().filter(|(_, value)| !value.is_null()) {
                let inner = set.and_then(|set| set.get(format!("f:{name}")));
                overlay(fields.entry(name).or_insert(Value::Null), value, inner);
            }
        }
        (Value::Array(items), Value::Array(wanted)) if let Some(set) = set.filter(|_| !is_atomic) => {
            let mut others = std::mem::take(items);
            for item in wanted {
                let known = children(set).find(|(key, _)| is_item(key, item));
                let present =
                    known.and_then(|(key, _)| others.extract_if(.., |other| is_item(key, other)).next());
                let mut merged = present.unwrap_or_default();
                overlay(&mut merged, item, known.map(|(_, inner)| inner));
                items.push(merged);
            }
            items
                .extend(others.into_iter().filter(|other| children(set).any(|(key, _)| is_item(key, other))));
        }
        (live, _) => *live = manifest.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports() -> Value {
        let port = json!({ ".": {}, "f:port": {}, "f:protocol": {} });
        json!({ "f:ports": { r#"k:{"port":53,"protocol":"TCP"}"#: port, r#"k:{"port":53,"protocol":"UDP"}"#: port } })
    }

    #[test]
    fn an_item_without_a_protocol_is_the_one_with_tcp() {
        let manifest = json!({ "ports": [{ "port": 53 }] });
        let paths =
            Vec::from_iter(lacking(&ports(), &manifest).iter().map(|path| field_path(path).to_string()));
        assert_eq!(paths, ["ports[port=53,protocol=TCP].protocol", "ports[port=53,protocol=UDP]"]);
        assert_eq!(overlap(&ports(), &manifest), 1);
    }

    #[test]
    fn an_overlay_merges_keyed_items_and_replaces_an_atomic_map() {
        let mut set = ports();
        insert(&mut set, &["f:selector".into()]);
        let [udp, tcp] = ["UDP", "TCP"].map(|protocol| json!({ "port": 53, "protocol": protocol }));
        let mut live = json!({ "ports": [udp, tcp], "selector": { "a": "1" } });
        overlay(
            &mut live,
            &json!({ "ports": [{ "port": 53, "name": "t" }], "selector": { "b": "2" } }),
            Some(&set),
        );
        let named = json!({ "port": 53, "protocol": "TCP", "name": "t" });
        assert_eq!(live, json!({ "ports": [named, udp], "selector": { "b": "2" } }));
    }

    #[test]
    fn removing_a_sets_last_member_removes_its_parent() {
        let mut set = json!({ "f:a": { "f:b": {} }, "f:c": { ".": {}, "f:d": {} }, "f:e": {} });
        for path in [["f:a", "f:b"], ["f:c", "f:d"], ["f:e", "f:f"]] {
            remove(&mut set, &path.map(str::to_owned));
        }
        assert_eq!(set, json!({ "f:c": { ".": {} }, "f:e": {} }));
    }
}
