//! Values, merged and compared as Helm holds them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::input::{InputError, Place};

/// Later documents win.
pub fn merge(documents: impl IntoIterator<Item = (Place, Value)>) -> Result<Value, InputError> {
    let mut merged = json!({});
    for (place, document) in documents {
        if !document.is_object() {
            return Err(place.error("Helm needs a map of keys and values here"));
        }
        overlay(&mut merged, document);
    }
    Ok(merged)
}

/// A null stays, as it tells Helm to drop the chart's default.
pub fn overlay(earlier: &mut Value, later: Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            for (key, value) in later {
                overlay(earlier.entry(key).or_insert(Value::Null), value);
            }
        }
        (earlier, later) => *earlier = later,
    }
}

/// Helm holds every number as a float.
fn are_equal(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| are_equal(one, other))
        }
        (Value::Object(_), Value::Object(_)) => differences(one, other).is_empty(),
        _ => one == other,
    }
}

/// The top-level keys under which they differ.
pub fn differences<'a>(one: &'a Value, other: &'a Value) -> BTreeSet<&'a str> {
    let keys = [one, other].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let differs = |key: &&String| !one.get(key).zip(other.get(key)).is_some_and(|(a, b)| are_equal(a, b));
    keys.filter(differs).map(String::as_str).collect()
}

/// Whether `whole` has all that `part` sets.
pub fn are_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(fields) => {
            fields.iter().all(|(key, value)| are_within(value, whole.get(key).unwrap_or(&Value::Null)))
        }
        _ => are_equal(part, whole),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_merge_and_all_else_replaces() {
        let documents = [
            json!({ "a": { "b": 1, "c": [1, 2] }, "d": { "e": 1 } }),
            json!({ "a": { "c": [3] }, "d": null }),
        ];
        let merged = merge(documents.map(|document| (Place::named("a test"), document))).unwrap();
        assert_eq!(merged, json!({ "a": { "b": 1, "c": [3] }, "d": null }));
    }

    #[test]
    fn a_null_differs_from_nothing_and_a_number_from_its_text_but_not_from_its_float() {
        let ours = json!({ "same": [1.0, { "x": 9_007_199_254_740_993_u64 }], "null": null, "text": "1" });
        let stored = json!({ "same": [1, { "x": 9_007_199_254_740_992_u64 }], "text": 1, "more": {} });
        assert_eq!(Vec::from_iter(differences(&ours, &stored)), ["more", "null", "text"]);
    }
}
