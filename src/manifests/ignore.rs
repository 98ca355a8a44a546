//! `ignore`: a field keeps its live value.
//!
//! The value is sent along. Leaving the field out would remove it for as long as we are its only owner.

use serde_json::Value;

use super::strategic::items_of;
use crate::change::diff::{name_of, names};
use crate::config::field::{self, Part};

/// A key may be written with its dots, and a list without brackets stands for all its items.
pub fn keep_live(wanted: &mut Value, live: Option<&Value>, path: &[Part]) {
    match wanted {
        Value::Object(fields) => {
            let mut key = String::new();
            for (at, part) in path.iter().enumerate() {
                let Part::Key(word) = part else { return };
                key = if at == 0 { word.clone() } else { format!("{key}.{word}") };
                let rest = path.get(at + 1..).unwrap_or_default();
                let live = live.and_then(|live| live.get(&key));
                match (fields.get_mut(&key), live) {
                    (_, Some(live)) if rest.is_empty() => drop(fields.insert(key.clone(), live.clone())),
                    (_, None) if rest.is_empty() => drop(fields.remove(&key)),
                    (Some(inner), _) => keep_live(inner, live, rest),
                    // The manifest has dropped what the field lies in.
                    (None, Some(Value::Object(_))) => {
                        let mut inner = serde_json::json!({});
                        keep_live(&mut inner, live, rest);
                        if inner.as_object().is_some_and(|kept| !kept.is_empty()) {
                            fields.insert(key.clone(), inner);
                        }
                    }
                    (None, _) => {}
                }
            }
        }
        Value::Array(items) => {
            let (choice, rest) = match path.split_first() {
                Some((choice @ (Part::Index(_) | Part::Items(_)), rest)) => (Some(choice), rest),
                _ => (None, path),
            };
            let present = items_of(live);
            let is_named = names(items).is_some();
            for (at, item) in items.iter_mut().enumerate() {
                let counterpart = match choice {
                    Some(Part::Index(index)) if *index != at => continue,
                    Some(Part::Items(values)) if !has(item, values) => continue,
                    Some(Part::Items(values)) if !values.is_empty() => {
                        present.iter().find(|live| has(live, values))
                    }
                    _ if is_named => present.iter().find(|live| name_of(live) == name_of(item)),
                    _ => present.get(at),
                };
                // An item that is new is being created, and so gets the manifest's value.
                match counterpart {
                    Some(live) if rest.is_empty() => *item = live.clone(),
                    Some(live) => keep_live(item, Some(live), rest),
                    None => {}
                }
            }
        }
        _ => {}
    }
}

/// A value that the item lacks is one that the server fills in, as it does a port's protocol.
fn has(item: &Value, values: &[(String, String)]) -> bool {
    values.iter().all(|(key, value)| item.get(key).is_none_or(|found| field::plain(found) == *value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::field::Ignore;

    #[test]
    fn only_the_ignored_field_takes_its_live_value() {
        let hooks = |a: Value, b: Value| json!({ "l": [{ "name": "a", "v": a }, { "name": "b", "v": b }] });
        let reordered = json!({ "l": [{ "name": "b", "v": 4 }, { "name": "a", "v": 3 }] });
        for (line, wanted, live, sent) in [
            (
                "s.n",
                json!({ "s": { "n": 1, "m": 1 } }),
                json!({ "s": { "n": 5, "m": 5 } }),
                json!({ "s": { "n": 5, "m": 1 } }),
            ),
            ("s.n", json!({ "s": { "n": 1 } }), json!({}), json!({ "s": {} })),
            ("s.n", json!({}), json!({ "s": { "n": 5, "m": 5 } }), json!({ "s": { "n": 5 } })),
            ("s.n", json!({}), json!({ "s": { "m": 5 } }), json!({})),
            (
                "d.a.yaml",
                json!({ "d": { "a.yaml": 1 } }),
                json!({ "d": { "a.yaml": 2 } }),
                json!({ "d": { "a.yaml": 2 } }),
            ),
            ("l.v", hooks(json!(1), json!(2)), reordered.clone(), hooks(json!(3), json!(4))),
            (
                "l[*].v",
                hooks(json!(1), json!(2)),
                json!({ "l": [{ "name": "b", "v": 4 }] }),
                hooks(json!(1), json!(4)),
            ),
            ("l[name=b].v", hooks(json!(1), json!(2)), reordered.clone(), hooks(json!(1), json!(4))),
            ("l[0]", hooks(json!(1), json!(2)), reordered, hooks(json!(3), json!(2))),
        ] {
            let mut body = wanted;
            keep_live(&mut body, Some(&live), &line.parse::<Ignore>().unwrap().path.0);
            assert_eq!(body, sent, "{line}");
        }
    }
}
