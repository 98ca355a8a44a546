//! `src/api/schema.txt` is what a real 1.34 server publishes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::lab::*;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/api/schema.txt");
const HEADER: &str = "\
# The built-in types of Kubernetes 1.34, from the server's OpenAPI document: a type, and then its fields.
# To write it anew: UPDATE_SCHEMA=1 cargo test --test e2e schema::
";

/// A 1.34 that serves every alpha and beta type too.
pub fn with_every_api() -> Lab {
    let mut lab = Lab::prepare(&V1_34);
    lab.api_flags =
        vec!["--runtime-config=api/all=true".into(), "--feature-gates=AllAlpha=true,AllBeta=true".into()];
    lab.boot()
}

static DEFINITIONS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    let lab = with_every_api();
    // The server adds the types of its extensions a moment after it is ready.
    wait_for("the whole OpenAPI document", || {
        let all = lab.call("GET", "/openapi/v2", &Value::Null).1["definitions"].as_object()?.clone();
        let has = |kind: &str| all.keys().any(|name| name.ends_with(kind));
        [".Pod", ".CustomResourceDefinition", ".APIService"].into_iter().all(has).then_some(all)
    })
});

/// Each kind of object as `apiVersion/Kind`, with the name of its definition.
pub fn kinds() -> BTreeMap<String, &'static str> {
    let kind = |(name, definition): (&'static String, &Value)| {
        let [found] = definition["x-kubernetes-group-version-kind"].as_array()?.as_slice() else {
            return None;
        };
        let parts = ["group", "version", "kind"].map(|key| found[key].as_str().unwrap());
        let is_object = inner(&definition["properties"]["metadata"])?.ends_with(".ObjectMeta");
        is_object.then(|| (parts.join("/").trim_start_matches('/').to_owned(), name.as_str()))
    };
    DEFINITIONS.iter().filter_map(kind).collect()
}

/// A definition's fields, apart from `status`, which no manifest or patch can set.
pub fn fields(definition: &str) -> impl Iterator<Item = (&'static String, &'static Value)> + use<> {
    let all = DEFINITIONS[definition]["properties"].as_object().into_iter().flatten();
    all.filter(|(name, field)| *name != "status" || inner(field).is_none())
}

/// The definition of a field's value or, for a list, of its items.
pub fn inner(field: &Value) -> Option<&str> {
    field["$ref"].as_str().or(field["items"]["$ref"].as_str())?.strip_prefix("#/definitions/")
}

fn attributes(field: &Value) -> Vec<String> {
    let text = |key: &str| field[format!("x-kubernetes-{key}")].as_str();
    let mut attributes = Vec::from_iter(text("patch-strategy").map(str::to_owned));
    attributes.extend(text("patch-merge-key").map(|key| format!("mergeKey={key}")));
    if matches!(text("list-type"), Some("map" | "set")) {
        let keys = field["x-kubernetes-list-map-keys"].as_array().into_iter().flatten();
        attributes.push(format!("unique={}", Vec::from_iter(keys.filter_map(Value::as_str)).join("+")));
    }
    attributes
}

fn published() -> String {
    let kinds = BTreeMap::from_iter(kinds().into_iter().map(|(kind, definition)| (definition, kind)));
    let name = |definition: &str| {
        let parts = Vec::from_iter(definition.split('.'));
        kinds.get(definition).cloned().unwrap_or_else(|| parts[parts.len() - 3..].join("."))
    };
    let mut unvisited = Vec::from_iter(kinds.keys().copied());
    let (mut seen, mut lines) = (BTreeSet::from_iter(unvisited.clone()), BTreeSet::new());
    while let Some(definition) = unvisited.pop() {
        let mut words = vec![name(definition)];
        for (key, field) in fields(definition) {
            let inner = inner(field).filter(|inner| fields(inner).next().is_some());
            unvisited.extend(inner.filter(|inner| seen.insert(inner)));
            let inner = Vec::from_iter(inner.map(|inner| format!("type={}", name(inner))));
            words.push([vec![key.clone()], inner, attributes(field)].concat().join(","));
        }
        lines.insert(words.join(" ") + "\n");
    }
    HEADER.to_owned() + &String::from_iter(lines)
}

#[test]
fn our_copy_of_the_built_in_types_is_what_the_server_publishes() {
    let published = published();
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(FILE, &published).unwrap();
    }
    assert!(
        std::fs::read_to_string(FILE).unwrap() == published,
        "{FILE} is out of date; see its first lines"
    );
}
