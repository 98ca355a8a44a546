//! The shipped JSON Schema, as an editor applies it.

use serde_json::Value;

use crate::lab::*;

fn schema() -> Value {
    serde_json::from_str(include_str!("../../../config/schema.json")).unwrap()
}

fn validate(config: &str) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    schemas.validate(&toml::from_str(config).unwrap(), index).map_err(|error| format!("{error:#}"))
}

#[test]
fn the_schema_takes_every_example() {
    let site = include_str!("../../../examples/image/config.toml");
    let spellings = "infra.labels = ['a=b']\nuntaint.settle = '1m 30s'\nnodes.a = { labels = 'a=b', remove_taints = ['x.io/a=b:NoExecute-'] }";
    for example in crate::manual::examples().iter().map(String::as_str).chain([site, spellings]) {
        assert_eq!(validate(example), Ok(()), "{example}");
    }
}

#[test]
fn the_schema_refuses_the_mistakes_that_check_refuses_in_one_key() {
    for mistake in [
        "untiant.enabled = true",
        "untaint.enabled = 'yes'",
        "untaint.settle = '2'",
        "infra.count = -1",
        "infra.count = 65536",
        "infra.labels.version = 1.2",
        "infra.labels.'bad key' = 'a'",
        "node_name = 'Not Valid'",
        "nodes.a.taints = ['a=b']",
        "nodes.'a b'.labels = 'a=b'",
        "apply.a.prnue = true",
        "wait.a.timeout = 5",
        "wait.a.timeout = '{{ a }}'",
        "apply.a.when = 1",
    ] {
        assert!(validate(mistake).is_err(), "{mistake}");
        Host::new(mistake).run("check").exits(2);
    }
}

#[test]
fn every_key_has_a_description() {
    let schema = schema();
    let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let keys = Vec::from_iter(tables.filter_map(|table| table["properties"].as_object()).flatten());
    assert!(keys.len() > 80);
    keys.iter().for_each(|(name, key)| assert!(key["description"].is_string(), "{name}"));
}
