//! The fields in which two states of an object differ. Both come from the server, so no schema is needed.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::fields::LAST_APPLIED;
use super::text_diff;
use crate::api::wire::object::Object;
use crate::api::wire::outline::APPLIED_ANNOTATION;
use crate::config::field::{FieldPath, Part};
use crate::input::text;

/// The start of the annotations that say that a patch has yet to restart its workloads.
pub const RESTART: &str = "nodestrap/restart.";
/// The annotation on an object that may hold a value from a vault.
pub const CONFIDENTIAL: &str = "nodestrap/confidential";
const VALUE_SHOWN: usize = 160;
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub fn is_confidential(object: &Value) -> bool {
    object.pointer("/metadata/annotations").is_some_and(|all| all.get(CONFIDENTIAL).is_some())
}

/// It may hold a Secret's data, so it has no `Debug`.
#[derive(Clone)]
pub struct Difference {
    pub path: FieldPath,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// The object has [`CONFIDENTIAL`], before or after.
    pub is_confidential: bool,
}

impl Difference {
    /// Each starts with `+`, `-` or `~`. A text of several lines gets one for each line that differs.
    pub fn lines(&self, is_secret: bool, shows_secrets: bool) -> Vec<String> {
        let sign = match (&self.before, &self.after) {
            (Some(_), Some(_)) => '~',
            (Some(_), None) => '-',
            (None, _) => '+',
        };
        let heading = format!("{sign} {}:", self.path);
        if (is_secret || self.is_confidential) && !shows_secrets {
            return vec![format!("{heading} (hidden)")];
        }
        let texts = [&self.before, &self.after].map(|value| value.as_ref().map_or(Some(""), Value::as_str));
        if let [Some(before), Some(after)] = texts
            && [before, after].iter().any(|text| text.trim_end().contains('\n'))
        {
            return [vec![heading], text_diff::lines(before, after)].concat();
        }
        let values =
            self.before.iter().chain(&self.after).map(|value| text::clip(&value.to_string(), VALUE_SHOWN));
        vec![format!("{heading} {}", text::join(values, " -> "))]
    }
}

/// Leaves out what the server and the appliers keep for themselves.
pub fn between(before: &Object, after: &Object) -> Vec<Difference> {
    let keys = [before, after]
        .into_iter()
        .filter_map(|object| object.0.as_object())
        .flat_map(|fields| fields.keys());
    // The items of a list come without their type.
    let keys = keys.filter(|key| !["apiVersion", "kind", "status"].contains(&key.as_str()));
    let mut found = Vec::new();
    for key in BTreeSet::from_iter(keys) {
        let path = FieldPath::default().child(Part::Key(key.clone()));
        let [old, new] = [before, after].map(|object| object.0.get(key));
        if key == "metadata" {
            let [old, new] = [old, new].map(|metadata| metadata.map(without_bookkeeping));
            compare(old.as_ref(), new.as_ref(), &path, &mut found);
        } else {
            compare(old, new, &path, &mut found);
        }
    }
    if [before, after].iter().any(|object| is_confidential(&object.0)) {
        found.iter_mut().for_each(|difference| difference.is_confidential = true);
    }
    found
}

fn without_bookkeeping(metadata: &Value) -> Value {
    let fields = metadata.as_object().into_iter().flatten();
    let fields =
        fields.filter(|(key, _)| !["managedFields", "resourceVersion", "generation"].contains(&key.as_str()));
    let mut metadata = Map::from_iter(fields.map(|(key, value)| (key.clone(), value.clone())));
    let annotations = metadata.entry("annotations").or_insert_with(|| Map::new().into());
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.retain(|key, _| {
            ![APPLIED_ANNOTATION, CONFIDENTIAL, LAST_APPLIED, TEMPLATE_GENERATION].contains(&key.as_str())
                && !key.starts_with(RESTART)
        });
    }
    metadata.into()
}

pub fn name_of(item: &Value) -> Option<&str> {
    item.get("name")?.as_str()
}

/// The items' names, if each has one of its own.
pub fn names(items: &[Value]) -> Option<Vec<&str>> {
    let names: Vec<_> = items.iter().map(name_of).collect::<Option<_>>()?;
    (BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}

/// An item that comes or goes is one difference.
fn compare_items(
    before: Option<&Value>,
    after: Option<&Value>,
    path: FieldPath,
    found: &mut Vec<Difference>,
) {
    match before.zip(after) {
        Some(_) => compare(before, after, &path, found),
        None => found.push(Difference {
            path,
            before: before.cloned(),
            after: after.cloned(),
            is_confidential: false,
        }),
    }
}

fn compare(before: Option<&Value>, after: Option<&Value>, path: &FieldPath, found: &mut Vec<Difference>) {
    if before == after {
        return;
    }
    let known = found.len();
    match (before, after) {
        (Some(Value::Array(old)), Some(Value::Array(new))) => match names(old).zip(names(new)) {
            Some((old_names, new_names)) => {
                for name in old_names.iter().chain(new_names.iter().filter(|name| !old_names.contains(name)))
                {
                    let [old, new] =
                        [old, new].map(|items| items.iter().find(|item| name_of(item) == Some(name)));
                    let path = path.child(Part::Items(vec![("name".into(), (*name).into())]));
                    compare_items(old, new, path, found);
                }
            }
            None => {
                // Without their common end, so that an item put in front is one difference.
                let tail = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
                for at in 0..old.len().max(new.len()) - tail {
                    let [old, new] =
                        [old, new].map(|items| items.get(at).filter(|_| at + tail < items.len()));
                    compare_items(old, new, path.child(Part::Index(at)), found);
                }
            }
        },
        _ if [before, after].into_iter().flatten().all(Value::is_object) => {
            let keys =
                [before, after].into_iter().flatten().filter_map(Value::as_object).flat_map(|map| map.keys());
            for key in BTreeSet::from_iter(keys) {
                let [old, new] = [before, after].map(|map| map?.get(key));
                compare(old, new, &path.child(Part::Key(key.clone())), found);
            }
        }
        _ => {}
    }
    // A plain value, an empty map, or a list in another order.
    if found.len() == known {
        found.push(Difference {
            path: path.clone(),
            before: before.cloned(),
            after: after.cloned(),
            is_confidential: false,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_difference_gets_a_line() {
        for (before, after, line) in [
            (json!({}), json!({ "a": false }), "+ spec.a: false"),
            (json!({}), json!({ "a": {} }), "+ spec.a: {}"),
            (json!({ "a": { "b.c": "" } }), json!({}), r#"- spec.a["b.c"]: """#),
            (json!([{ "a": 1 }]), json!([{ "b": 1 }, { "a": 1 }]), r#"+ spec[0]: {"b":1}"#),
            (json!([{}]), json!([]), "- spec[0]: {}"),
            (json!([{ "name": "a", "n": 1 }]), json!([{ "name": "a", "n": 2 }]), "~ spec[name=a].n: 1 -> 2"),
            (
                json!([{ "name": "a" }]),
                json!([{ "name": "b" }, { "name": "a" }]),
                r#"+ spec[name=b]: {"name":"b"}"#,
            ),
            (json!("a\nb\nc\n"), json!("a\nB\nc\n"), "~ spec:|-    2: b|+    2: B"),
            (json!({}), json!({ "a": "b\nc\n" }), "+ spec.a:|+    1: b|+    2: c"),
            (json!("a\n"), json!("b\n"), r#"~ spec: "a\n" -> "b\n""#),
            (
                json!([{ "name": "a" }, { "name": "b" }]),
                json!([{ "name": "b" }, { "name": "a" }]),
                r#"~ spec: [{"name":"a"},{"name":"b"}] -> [{"name":"b"},{"name":"a"}]"#,
            ),
        ] {
            let [before, after] = [before, after].map(|spec| Object(json!({ "spec": spec })));
            assert_eq!(
                Vec::from_iter(
                    between(&before, &after).iter().map(|found| found.lines(false, false).join("|"))
                ),
                [line]
            );
        }
    }
}
