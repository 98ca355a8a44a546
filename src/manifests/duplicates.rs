//! Lists in which two items have one key. Server-side apply refuses those with a 500.

use serde_json::Value;

use crate::api::schema::Type;

/// Drops an item that only repeats an earlier one. Two that differ are refused, by the path of their list.
pub fn remove(value: &mut Value, schema: Type) -> Result<(), String> {
    for (name, value) in value.as_object_mut().into_iter().flatten() {
        let Some(field) = schema.field(name).filter(|_| value.is_object() || value.is_array()) else {
            continue;
        };
        let Value::Array(items) = value else {
            remove(value, field.inner()).map_err(|cause| format!("{name}.{cause}"))?;
            continue;
        };
        if let Some(keys) = field.unique_by() {
            remove_from(items, &keys).map_err(|cause| format!("{name}: {cause}"))?;
        }
        for (at, item) in items.iter_mut().enumerate() {
            remove(item, field.inner()).map_err(|cause| format!("{name}[{at}].{cause}"))?;
        }
    }
    Ok(())
}

fn remove_from(items: &mut Vec<Value>, keys: &[&str]) -> Result<(), String> {
    let identity = |item: &Value| match keys {
        [] => item.to_string(),
        // A port's protocol is the only key that has a default.
        _ => Value::from_iter(keys.iter().map(|key| item.get(key).cloned().unwrap_or("TCP".into())))
            .to_string(),
    };
    let mut seen = std::collections::BTreeMap::new();
    let mut unique = Vec::new();
    for (item, number) in std::mem::take(items).into_iter().zip(1..) {
        let (first, at) = *seen.entry(identity(&item)).or_insert((number, unique.len()));
        match unique.get(at) {
            None => unique.push(item),
            Some(earlier) if *earlier == item => {}
            Some(_) if keys.first().is_some_and(|key| item.get(key).is_none()) => unique.push(item),
            Some(_) => {
                let keys = keys.join(" and ");
                return Err(format!("items {first} and {number} have the same {keys}; keep one"));
            }
        }
    }
    *items = unique;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn checked(list: &str, items: Value) -> Result<Value, String> {
        let mut pod = json!({ "spec": { "containers": [{ "name": "c", list: items }] } });
        remove(&mut pod, Type::of_kind("v1", "Pod")).map(|()| pod["spec"]["containers"][0][list].take())
    }

    #[test]
    fn a_repeated_item_is_dropped_and_a_rival_is_refused() {
        let [one, other] = ["1", "2"].map(|value| json!({ "name": "A", "value": value }));
        assert_eq!(checked("env", json!([one, one])), Ok(json!([one])));
        let cause = "spec.containers[0].env: items 1 and 2 have the same name; keep one";
        assert_eq!(checked("env", json!([one, other])), Err(cause.into()));
        assert_eq!(checked("args", json!(["-v", "-v"])), Ok(json!(["-v", "-v"])));
    }

    #[test]
    fn ports_differ_by_their_protocol_which_is_tcp_unless_given() {
        let ports =
            |protocol| json!([{ "containerPort": 53 }, { "containerPort": 53, "protocol": protocol }]);
        assert_eq!(checked("ports", ports("UDP")), Ok(ports("UDP")));
        assert!(checked("ports", ports("TCP")).is_err());
    }
}
