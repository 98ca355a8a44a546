//! Kubernetes' strategic merge patch, for an object that no server has seen yet, and what a patch asks for.

use serde_json::{Map, Value};

use crate::change::diff::name_of;
use crate::config::field::{FieldPath, Part};

const DIRECTIVE: &str = "$patch";

/// The field by which the items of a built-in kind's list are matched. Other lists are replaced.
fn merge_key(kind: &str, outer: &str, list: &str) -> Option<&'static str> {
    Some(match (kind, outer, list) {
        ("ServiceAccount", _, "secrets") | (_, "spec", "imagePullSecrets") => "name",
        ("PodSecurityPolicy", ..) => return None,
        (.., "containers" | "initContainers" | "env" | "volumes" | "webhooks" | "matchConditions") => "name",
        (.., "schedulingGates" | "resourceClaims") => "name",
        (.., "volumeMounts") => "mountPath",
        (.., "volumeDevices") => "devicePath",
        (.., "hostAliases") => "ip",
        (.., "topologySpreadConstraints") => "topologyKey",
        (.., "ownerReferences") => "uid",
        (_, "containers" | "initContainers", "ports") => "containerPort",
        ("Service", _, "ports") => "port",
        _ => return None,
    })
}

fn directive(patch: &Value) -> Option<&str> {
    patch.get(DIRECTIVE)?.as_str()
}

/// Without the `kind` of a built-in type, it is a JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value, kind: Option<&str>) -> Result<(), String> {
    merge_at(target, patch, kind, ["", ""])
}

/// `keys` are the last two on the way here.
fn merge_at(
    target: &mut Value,
    patch: &Value,
    kind: Option<&str>,
    [outer, own]: [&str; 2],
) -> Result<(), String> {
    let mut fields = match (target.take(), patch, kind) {
        (Value::Object(fields), Value::Object(_), _) if kind.and(directive(patch)).is_none() => fields,
        (_, Value::Object(_), _) => Map::new(),
        (old, Value::Array(new), Some(kind)) if let Some(key) = merge_key(kind, outer, own) => {
            *target =
                merge_items(old, new, key, |item, patch| merge_at(item, patch, Some(kind), [outer, own]))?;
            return Ok(());
        }
        (Value::Array(old), Value::Array(new), Some(_)) if [outer, own] == ["metadata", "finalizers"] => {
            *target = new.iter().chain(old.iter().filter(|item| !new.contains(item))).cloned().collect();
            return Ok(());
        }
        _ => {
            *target = patch.clone();
            return Ok(());
        }
    };
    for (key, change) in patch.as_object().into_iter().flatten() {
        match key.as_str() {
            DIRECTIVE if kind.is_some() && (change == "replace" || change == "delete") => {}
            _ if kind.is_some() && key.starts_with('$') => {
                return Err(
                    "a patch of an object that we apply takes only $patch: delete and $patch: replace".into(),
                );
            }
            _ if change.is_null() => drop(fields.remove(key)),
            _ => merge_at(fields.entry(key).or_insert(Value::Null), change, kind, [own, key])?,
        }
    }
    *target = fields.into();
    Ok(())
}

/// The patch's items keep their order, and so do the others. A new one goes as far forward as that allows.
fn merge_items(
    old: Value,
    new: &[Value],
    key: &str,
    merge_item: impl Fn(&mut Value, &Value) -> Result<(), String>,
) -> Result<Value, String> {
    let is_replaced = new.iter().any(|item| directive(item) == Some("replace"));
    let old = old.as_array().filter(|_| !is_replaced).map_or(&[][..], Vec::as_slice);
    let is_same = |one: &Value, other: &Value| one.get(key) == other.get(key);
    let mut untouched =
        old.iter().enumerate().filter(|(_, item)| !new.iter().any(|patch| is_same(item, patch))).peekable();
    let mut merged = Vec::new();
    for patch in new.iter().filter(|patch| directive(patch).is_none()) {
        patch.get(key).ok_or_else(|| format!("an item of a list in the patch lacks its {key}"))?;
        let found = old.iter().enumerate().find(|(_, item)| is_same(item, patch));
        while let Some((_, earlier)) = untouched.next_if(|(at, _)| found.is_some_and(|(own, _)| *at < own)) {
            merged.push(earlier.clone());
        }
        let mut item = found.map(|(_, item)| item.clone()).unwrap_or_default();
        merge_item(&mut item, patch)?;
        merged.push(item);
    }
    Ok(merged.into_iter().chain(untouched.map(|(_, item)| item.clone())).collect())
}

/// A field that the patch sets and the object lacks, or has another value in. A server leaves empty values
/// out, fills in defaults and writes quantities in its own way, so none of that counts.
pub fn unmet(patch: &Value, object: &Value) -> Option<FieldPath> {
    let is_quantity = |value: &Value| {
        let digits = |text: &str| text.trim_end_matches(char::is_alphabetic).parse::<f64>().is_ok();
        value.is_number() || value.as_str().is_some_and(digits)
    };
    let under = |part: Part, inner: FieldPath| FieldPath([vec![part], inner.0].concat());
    let is_met = match patch {
        Value::Object(fields) => {
            let mut set = fields.iter().filter(|(key, _)| !key.starts_with('$'));
            let found = |key| object.get(key).unwrap_or(&Value::Null);
            return set
                .find_map(|(key, value)| Some(under(Part::Key(key.clone()), unmet(value, found(key))?)));
        }
        Value::Array(items) => {
            let present = object.as_array().map_or(&[][..], Vec::as_slice);
            let is_there = |item: &Value| {
                directive(item).is_some() || present.iter().any(|found| unmet(item, found).is_none())
            };
            let (at, item) = items.iter().enumerate().find(|(_, item)| !is_there(item))?;
            let namesake =
                present.iter().find(|found| name_of(item).is_some() && name_of(found) == name_of(item));
            return Some(under(
                Part::Index(at),
                namesake.and_then(|found| unmet(item, found)).unwrap_or_default(),
            ));
        }
        Value::Null => true,
        _ if patch == object || patch == "" => true,
        _ if object.is_null() => *patch == false || *patch == 0,
        _ => {
            is_quantity(patch)
                && is_quantity(object)
                && (object.is_string() || patch.as_f64() == object.as_f64())
        }
    };
    (!is_met).then(FieldPath::default)
}

/// The patch without its removals of what the object lacks. For those, 1.18 would store an empty value.
pub fn needed(patch: &Value, object: &Value) -> Value {
    match patch {
        Value::Object(fields) if directive(patch).is_none() => {
            let field = |(key, change): (&String, &Value)| {
                let rest = needed(change, object.get(key).unwrap_or(&Value::Null));
                let is_void =
                    rest.is_null() || (rest != *change && rest.as_object().is_some_and(Map::is_empty));
                (!is_void || object.get(key).is_some()).then(|| (key.clone(), rest))
            };
            Value::Object(fields.iter().filter_map(field).collect())
        }
        Value::Array(items) => {
            let present = object.as_array().map_or(&[][..], Vec::as_slice);
            let item = |item: &Value| {
                let namesake =
                    present.iter().find(|found| name_of(item).is_some() && name_of(found) == name_of(item));
                namesake.map_or_else(|| item.clone(), |found| needed(item, found))
            };
            items.iter().map(item).collect()
        }
        _ => patch.clone(),
    }
}

/// Whether the patch has a say in the field at that path.
pub fn touches(patch: &Value, path: &[Part]) -> bool {
    match (patch, path.split_first()) {
        _ if directive(patch).is_some() => true,
        (Value::Object(fields), Some((Part::Key(key), rest))) => {
            fields.get(key).is_some_and(|inner| touches(inner, rest))
        }
        (Value::Array(items), Some((Part::Items(values), rest)))
            if items.iter().all(|item| name_of(item).is_some()) =>
        {
            let is_meant = |item: &&Value| values.iter().any(|(_, name)| name_of(item) == Some(name));
            items.is_empty() || items.iter().filter(is_meant).any(|item| touches(item, rest))
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_a_server_would_not_do_by_itself_is_unmet() {
        for (patch, object, expected) in [
            (
                json!({ "a": false, "b": "", "c": null, "d": [], "e": {} }),
                json!({ "b": "default", "c": 1 }),
                None,
            ),
            (json!({ "cpu": "1000m", "memory": 1024 }), json!({ "cpu": "1", "memory": "1Ki" }), None),
            (
                json!({ "l": [{ "name": "a", "$patch": "delete" }, { "name": "b" }] }),
                json!({ "l": [{ "name": "b", "v": 1 }] }),
                None,
            ),
            (json!({ "spec": { "replica": 2 } }), json!({ "spec": { "replicas": 2 } }), Some("spec.replica")),
            (json!({ "n": 2 }), json!({ "n": 3 }), Some("n")),
            (json!({ "a": false }), json!({ "a": true }), Some("a")),
            (json!({ "ip": "10.0.0.1" }), json!({ "ip": "10.0.0.2" }), Some("ip")),
            (
                json!({ "l": [{ "name": "a", "imag": "x" }] }),
                json!({ "l": [{ "name": "a" }] }),
                Some("l[0].imag"),
            ),
        ] {
            assert_eq!(unmet(&patch, &object).map(|path| path.to_string()).as_deref(), expected, "{patch}");
        }
    }
}
