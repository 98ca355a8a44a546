//! Which fields a patch is about, and whether an object has them.

use serde_json::{Map, Value};

use super::strategic::{DELETE_FROM, DIRECTIVE, RETAIN_KEYS, SET_ORDER, directive, items_of};
use crate::api::schema::{Field, Type};
use crate::api::wire::object::Object;
use crate::change::diff::name_of;
use crate::change::{field_set, fields};
use crate::config::field::{FieldPath, Part};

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
            let present = items_of(Some(object));
            let is_there = |item: &Value| {
                directive(item).is_some() || present.iter().any(|found| unmet(item, found).is_none())
            };
            let (at, item) = items.iter().enumerate().find(|(_, item)| !is_there(item))?;
            let namesake =
                present.iter().find(|found| name_of(item).is_some() && name_of(found) == name_of(item));
            let inner = namesake.and_then(|found| unmet(item, found)).unwrap_or_default();
            return Some(under(Part::Index(at), inner));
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

/// The patch without what would do harm to this object.
///
/// For a removal of what the object lacks, 1.18 would store an empty value. And two items with one merge key,
/// such as the ports 53/UDP and 53/TCP, can be added to an object once; a second time they would be merged.
pub fn needed(patch: &Value, object: &Value, schema: Option<Type>) -> Value {
    let Some(fields) = patch.as_object().filter(|_| directive(patch).is_none()) else { return patch.clone() };
    let field = |(key, change): (&String, &Value)| {
        let present = object.get(key);
        let field = schema.and_then(|schema| schema.field(key));
        let rest = match (change, field.and_then(Field::merge_key)) {
            _ if field.is_some_and(Field::is_replaced) => change.clone(),
            (Value::Array(items), Some(merge_key)) => {
                needed_items(items, present, merge_key, field.map(Field::inner))
            }
            _ => needed(change, present.unwrap_or(&Value::Null), field.map(Field::inner)),
        };
        let is_void = rest.is_null() || (rest != *change && rest.as_object().is_some_and(Map::is_empty));
        (!is_void || present.is_some()).then(|| (key.clone(), rest))
    };
    Value::Object(fields.iter().filter_map(field).collect())
}

fn needed_items(items: &[Value], present: Option<&Value>, key: &str, schema: Option<Type>) -> Value {
    let present = items_of(present);
    if items.iter().any(|item| directive(item) == Some("replace")) {
        return items.into();
    }
    let is_there_beside_its_twin = |item: &Value| {
        let twins = Vec::from_iter(items.iter().filter(|other| other.get(key) == item.get(key)));
        let is_there = |twin: &&Value| present.iter().any(|found| unmet(twin, found).is_none());
        twins.len() > 1 && twins.iter().all(is_there)
    };
    let item = |item: &Value| {
        let namesake = present.iter().find(|found| found.get(key) == item.get(key));
        namesake.map_or_else(|| item.clone(), |found| needed(item, found, schema))
    };
    items.iter().filter(|item| !is_there_beside_its_twin(item)).map(item).collect()
}

/// A folded patch, with only those of its nulls that remove what a manager has set.
///
/// Such a null has taken the field out of the manifest, to leave it to the server's default or to an
/// autoscaler. Removing what those then fill in would fail, or would scale the workload down.
pub fn without_futile_removals(patch: &Value, live: &Object) -> Value {
    fn filter(patch: &Value, owned: &Value, controlled: &Value, name: &str) -> Option<Value> {
        let inner = |change: &Value, key: &str| {
            let below = |set: &Value| set.get(format!("f:{key}")).cloned().unwrap_or_default();
            Some((key.to_owned(), filter(change, &below(owned), &below(controlled), key)?))
        };
        match patch {
            Value::Object(fields) => {
                Some(Value::Object(fields.iter().filter_map(|(key, change)| inner(change, key)).collect()))
            }
            Value::Array(items) if field_set::children(owned).next().is_some() => {
                let item = |item: &Value| {
                    let below = |set| field_set::of_patched_item(set, item).unwrap_or(&Value::Null);
                    filter(item, below(owned), below(controlled), "")
                };
                Some(items.iter().filter_map(item).collect())
            }
            Value::Null if owned.is_null() || name.starts_with("nodestrap/") => None,
            // Our own annotations and the controllers' fields stay, so the others go one by one.
            Value::Null if name == "annotations" || !controlled.is_null() => {
                let keys = field_set::children(owned).filter_map(|(key, _)| key.strip_prefix("f:"));
                let removals = Map::from_iter(keys.filter_map(|key| inner(patch, key)));
                (!removals.is_empty()).then(|| removals.into())
            }
            _ => Some(patch.clone()),
        }
    }
    filter(patch, &fields::all_owned(live), &fields::controlled(live), "").unwrap_or_default()
}

/// Whether the patch has a say in the field at that path.
pub fn touches(patch: &Value, path: &[Part], schema: Option<Type>) -> bool {
    let (Some(fields), Some((Part::Key(key), rest))) = (patch.as_object(), path.split_first()) else {
        return true;
    };
    let directives = [DIRECTIVE, RETAIN_KEYS, &format!("{DELETE_FROM}{key}"), &format!("{SET_ORDER}{key}")];
    if directives.into_iter().any(|directive| fields.contains_key(directive)) {
        return true;
    }
    let field = schema.and_then(|schema| schema.field(key));
    match (fields.get(key), rest.split_first()) {
        (None, _) => false,
        _ if field.is_some_and(Field::is_replaced) => true,
        (Some(Value::Array(items)), Some((Part::Items(values), rest)))
            if field.and_then(Field::merge_key) == Some("name") =>
        {
            let is_meant =
                |item: &&Value| name_of(item).is_none_or(|own| values.iter().any(|(_, name)| own == name));
            items.iter().filter(is_meant).any(|item| touches(item, rest, field.map(Field::inner)))
        }
        (Some(inner), _) => touches(inner, rest, field.map(Field::inner)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::field::Ignore;

    #[test]
    fn a_patch_touches_all_of_a_list_that_it_replaces_and_only_its_own_items_of_one_that_it_merges() {
        let patch = json!({ "spec": { "containers": [{ "name": "a", "image": "x" }] } });
        let touched = |path: &str, schema| touches(&patch, &path.parse::<Ignore>().unwrap().path.0, schema);
        let pod = Some(Type::of_kind("v1", "Pod"));
        assert!(touched("spec.containers[name=a].image", pod) && touched("spec.containers[name=b]", None));
        assert!(!touched("spec.containers[name=a].args", pod) && !touched("spec.containers[name=b]", pod));
    }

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
