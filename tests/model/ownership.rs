//! `managedFields` and server-side apply, for the data and annotations of a ConfigMap or a Deployment.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{APPLY, Request};

const MAPS: [&[&str]; 3] =
    [&["data"], &["metadata", "annotations"], &["spec", "template", "metadata", "annotations"]];

/// The path of a map, and a key in it.
type Field = (&'static [&'static str], String);

fn map<'a>(object: &'a Value, path: &[&str], prefix: &str) -> &'a Value {
    path.iter().fold(object, |at, key| &at[format!("{prefix}{key}")])
}

/// `prefix` is that of every key.
fn fields(object: &Value, prefix: &str) -> BTreeSet<Field> {
    let keys = |path| map(object, path, prefix).as_object().into_iter().flat_map(|map| map.keys());
    let in_map = |path| keys(path).filter_map(move |key| Some((path, key.strip_prefix(prefix)?.to_owned())));
    MAPS.into_iter().flat_map(in_map).collect()
}

/// Each manager that has any, with its fields.
pub fn owners(object: &Value) -> BTreeMap<String, BTreeSet<Field>> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let owner =
        |entry: &Value| (entry["manager"].as_str().unwrap().to_owned(), fields(&entry["fieldsV1"], "f:"));
    entries.map(owner).filter(|(_, fields)| !fields.is_empty()).collect()
}

/// Completes `after`, into which the request has been merged. Returns false for a conflict. Only
/// `nodestrap` applies. An agent patches under another name.
pub fn track(before: &Value, after: &mut Value, request: &Request) -> bool {
    if after["kind"] != "ConfigMap" && after["kind"] != "Deployment" {
        return true;
    }
    let (mut owners, manager) = (owners(before), request.parameter("fieldManager").unwrap());
    let mut ours = owners.remove(&manager).unwrap_or_default();
    let mut changed = &fields(before, "") | &fields(after, "");
    changed.retain(|(path, key)| map(before, path, "")[key] != map(after, path, "")[key]);
    let is_theirs = |field: &Field| owners.values().any(|theirs| theirs.contains(field));
    if request.content_type == APPLY {
        if request.parameter("force").is_none() && changed.iter().any(is_theirs) {
            return false;
        }
        let applied = fields(&request.body, "");
        for (path, key) in ours.difference(&applied).filter(|field| !is_theirs(field)) {
            path.iter().fold(&mut *after, |at, key| &mut at[key]).as_object_mut().unwrap().remove(key);
        }
        ours = applied;
    } else {
        ours = &(&ours | &changed) & &fields(after, "");
    }
    owners.values_mut().for_each(|theirs| *theirs = &*theirs - &changed);
    owners.insert(manager, ours);
    let api_version = after["apiVersion"].clone();
    let entry = |(manager, fields): (String, BTreeSet<Field>)| {
        let mut set = json!({});
        for (path, key) in fields {
            path.iter().fold(&mut set, |at, key| &mut at[format!("f:{key}")])[format!("f:{key}")] = json!({});
        }
        let operation = if manager == "nodestrap" { "Apply" } else { "Update" };
        json!({ "manager": manager, "operation": operation, "apiVersion": api_version, "fieldsV1": set })
    };
    after["metadata"]["managedFields"] =
        owners.into_iter().filter(|(_, fields)| !fields.is_empty()).map(entry).collect();
    true
}
