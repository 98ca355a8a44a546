//! `config/schema.json`, made from the types. Only the tests have this, so the binary does not carry it.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::data::{Data, WrittenPatch};
use super::field::Ignore;
use super::jinja::{When, accepts_jinja};
use super::listen::Listen;
use super::tables::{RemovedLabel, RemovedTaint, WrittenTaint};
use super::{Condition, JsonPath, ObjectName, ResourceName, Settings, Span, StepName, Version};
use crate::scheduling::label::{LabelKey, Labels};
use crate::scheduling::node::NodeName;
use crate::scheduling::selector::Selector;
use crate::scheduling::taint::TaintPattern;

const DNS_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const KEY: &str = "([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?";
const VALUE: &str = "([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?";
const EFFECT: &str = "(NoSchedule|PreferNoSchedule|NoExecute)";

/// For the types that read themselves.
macro_rules! describe {
    ($($type:ty: $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

describe! {
    StepName: { "type": "string", "pattern": "^[-A-Za-z0-9_]{1,63}$" }
    NodeName: { "type": "string", "pattern": DNS_NAME }
    ObjectName: { "type": "string", "pattern": DNS_NAME }
    LabelKey: { "type": "string", "pattern": format!("^{KEY}$") }
    RemovedLabel: { "type": "string", "pattern": format!("^{KEY}-?$") }
    WrittenTaint: { "type": "string", "pattern": format!("^{KEY}(={VALUE})?:{EFFECT}$") }
    TaintPattern: { "type": "string", "pattern": format!("^{KEY}(={VALUE})?(:{EFFECT})?$") }
    RemovedTaint: { "type": "string", "pattern": format!("^{KEY}(={VALUE})?(:{EFFECT})?-?$") }
    Span: { "type": "string", "pattern": "^\\s*(0|[0-9].*[a-zA-Zµ]\\s*)$", "examples": ["2s", "1m30s"] }
    Version: { "type": "string", "pattern": "^[0-9]+(\\.[0-9]+)*$", "examples": ["2027.1.3"] }
    Listen: { "type": "string", "pattern": "^\\s*(.*:[0-9]+)?\\s*$", "examples": ["127.0.0.1:9467"] }
    Selector: { "type": "string", "examples": ["zone in (a,b),!spot"] }
    ResourceName: { "type": "string", "examples": ["deployment/coredns"] }
    Condition: { "type": "string", "examples": ["Available"] }
    JsonPath: { "type": "string", "examples": ["{.status.phase}=Running"] }
    Ignore: { "type": "string", "examples": ["spec.replicas"] }
    When: { "type": ["string", "boolean", "array"], "items": { "type": ["string", "boolean"] }, "examples": ["storage != 'none'"] }
    Data: { "type": "object" }
    WrittenPatch: { "type": ["object", "string"] }
    Labels: {
        "type": ["object", "array", "string"],
        "propertyNames": { "pattern": format!("^{KEY}$") },
        "additionalProperties": { "type": "string", "pattern": format!("^{VALUE}$") },
        "items": { "type": "string", "pattern": "=" },
    }
}

/// TOML has no null, and the defaults that schemars knows are those of Rust's types.
fn for_toml(schema: &mut Schema) {
    schema.remove("format");
    if schema.get("default").is_some_and(|default| default.is_null() || default == "") {
        schema.remove("default");
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::Array(mut choices)) = schema.remove("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        schema.insert("allOf".into(), choices.into());
    }
}

/// Lets each key that takes Jinja have it: as the whole value, in an item of its list, or in a value of its map.
fn allow_jinja(root: &mut Value) {
    let jinja = json!({ "$ref": "#/definitions/Jinja" });
    let definition = |schema: &Value| Some(schema["$ref"].as_str()?.trim_start_matches('#').to_owned());
    let mut tables = vec![(String::new(), Vec::new())];
    for (name, property) in root["properties"].as_object().unwrap() {
        tables.extend(definition(&property["allOf"][0]).map(|pointer| (pointer, vec![name.clone()])));
        let entries =
            property["patternProperties"].as_object().into_iter().flat_map(|patterns| patterns.values());
        let entry = entries.chain([&property["additionalProperties"]]).find_map(definition);
        tables.extend(entry.map(|pointer| (pointer, vec![name.clone(), "NAME".into()])));
    }
    for (pointer, keys) in tables {
        let properties = root.pointer_mut(&format!("{pointer}/properties")).and_then(Value::as_object_mut);
        for (key, property) in properties.into_iter().flatten() {
            if accepts_jinja(&[&keys[..], std::slice::from_ref(key)].concat()) {
                let description = property.as_object_mut().unwrap().shift_remove("description");
                *property = json!({ "description": description, "anyOf": [property.take(), jinja] });
            }
        }
    }
    let text = json!({ "type": "string", "pattern": "\\{[{%]" });
    let in_map = json!({ "type": "object", "not": { "additionalProperties": { "not": text } } });
    root["definitions"]["Jinja"] = json!({ "anyOf": [text, { "type": "array", "contains": text }, in_map] });
}

#[test]
fn the_shipped_schema_is_that_of_the_types() {
    let settings =
        SchemaSettings::draft07().with_transform(schemars::transform::RecursiveTransform(for_toml));
    let mut schema = settings.into_generator().into_root_schema_for::<Settings>().to_value();
    allow_jinja(&mut schema);
    let made = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/config/schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, &made).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == made,
        "run UPDATE_SCHEMA=1 cargo test --bin nodestrap schema"
    );
}
