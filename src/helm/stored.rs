//! One revision in full. Helm 3 and 4 both store it as JSON, gzipped and in base64.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::chart::Outline;
use crate::api::wire::object::{Object, merge};
use crate::input::{Budget, Place, text, yaml};

const LIMIT_MIB: u64 = 64;

/// It holds the values, so it has no `Debug`.
#[derive(Clone)]
pub struct Details {
    pub chart: Outline,
    pub values: Value,
    /// Helm's cause, if the revision has failed.
    pub description: String,
    pub hooks: Vec<Hook>,
}

#[derive(Clone)]
pub struct Hook {
    pub api_version: String,
    pub kind: String,
    /// Empty for the release's own.
    pub namespace: String,
    pub name: String,
    pub has_failed: bool,
    /// It has begun, and a new run would not delete it first.
    pub is_left_over: bool,
}

fn decode(secret: &Object) -> Option<Object> {
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(secret.text("/data/release")).ok()?).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(packed.as_slice()).take(LIMIT_MIB << 20).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok().filter(Value::is_object).map(Object)
}

impl Details {
    /// `None` if it is damaged.
    pub fn of(secret: &Object) -> Option<Self> {
        let release = decode(secret)?;
        let part = |pointer| release.0.pointer(pointer).cloned().unwrap_or_default();
        let digest = |data: Option<&Value>| {
            let encoded = data.and_then(Value::as_str).unwrap_or_default();
            text::fingerprint(&BASE64_STANDARD.decode(encoded).unwrap_or_default())
        };
        let files = release.list("/chart/templates").iter().chain(release.list("/chart/files"));
        let files =
            files.filter_map(|file| Some((file.get("name")?.as_str()?.to_owned(), digest(file.get("data")))));
        let schema = release.0.pointer("/chart/schema").filter(|schema| schema.is_string());
        let files = files.chain(schema.map(|_| ("values.schema.json".into(), digest(schema))));
        let lock = part("/chart/lock");
        let chart = Outline::new(part("/chart/metadata"), files.collect(), part("/chart/values"), &lock);
        let description = release.text("/info/description").into();
        let hooks = release.list("/hooks").iter().filter_map(|hook| Hook::of(&Object(hook.clone())));
        Some(Self { chart, values: part("/config"), description, hooks: hooks.collect() })
    }

    /// The merge patch that makes the revision `failed`, as Helm itself would have left it.
    pub fn failed(secret: &Object, description: &str) -> Option<Value> {
        let Object(mut release) = decode(secret)?;
        merge(&mut release, &json!({ "info": { "status": "failed", "description": description } }));
        let mut packer = GzEncoder::new(Vec::new(), Compression::best());
        packer.write_all(release.to_string().as_bytes()).ok()?;
        let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packer.finish().ok()?));
        Some(json!({ "metadata": { "labels": { "status": "failed" } }, "data": { "release": data } }))
    }
}

impl Hook {
    fn of(hook: &Object) -> Option<Self> {
        let documents = yaml::published(hook.text("/manifest"), &Place::named("a hook"), &Budget::default());
        let manifest = Object(documents.ok()?.pop()?.1);
        let policies = hook.list("/delete_policies");
        let is_replaced =
            policies.is_empty() || policies.iter().any(|policy| policy == "before-hook-creation");
        let phase = hook.text("/last_run/phase");
        Some(Self {
            api_version: manifest.text("/apiVersion").into(),
            kind: hook.text("/kind").into(),
            namespace: manifest.text("/metadata/namespace").into(),
            name: hook.text("/name").into(),
            has_failed: phase == "Failed",
            is_left_over: !phase.is_empty() && !is_replaced,
        })
    }
}
