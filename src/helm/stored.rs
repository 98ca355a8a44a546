//! One revision in full. Helm 3 and 4 both store it as JSON, gzipped and in base64.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::chart::{Chart, Outline};
use super::folder::Files;
use super::history::{REWRITTEN_LABEL, Revision};
use super::post_renderer::Rewrite;
use crate::api::wire::object::{Object, merge};
use crate::input::{Budget, Place, text, yaml};

/// A chart may have 100 MiB, which base64 makes 134. The manifest and the values come on top.
const LIMIT_MIB: u64 = 192;
/// What a Secret holds, less the growth from base64.
const PACKED_LIMIT_BYTES: usize = (1 << 20) / 4 * 3;

/// It holds the values, so it has no `Debug`.
#[derive(Clone)]
pub struct Details {
    pub chart: Outline,
    pub values: Value,
    /// Helm's cause, if the revision has failed.
    pub description: String,
    pub hooks: Vec<Hook>,
    /// The rendered objects, without hooks and `crds/`.
    pub manifest: String,
    /// Helm 4 has applied it server-side, and will do the same at an upgrade.
    pub is_server_side: bool,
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
        Some(Self {
            chart,
            values: part("/config"),
            description,
            hooks: hooks.collect(),
            manifest: release.text("/manifest").into(),
            is_server_side: release.text("/apply_method") == "ssa",
        })
    }

    /// The merge patch that makes the revision `failed`, as Helm itself would have left it.
    pub fn failed(secret: &Object, description: &str) -> Option<Value> {
        let Object(mut release) = decode(secret)?;
        merge(&mut release, &json!({ "info": { "status": "failed", "description": description } }));
        Some(
            json!({ "metadata": { "labels": { "status": "failed" } }, "data": { "release": encode(release)? } }),
        )
    }

    /// The merge patch that rewrites the revision's manifest.
    pub fn rewritten(secret: &Object, rewrite: &Rewrite) -> Option<Value> {
        let mut release = decode(secret)?;
        let manifest = rewrite(release.text("/manifest")).ok()?;
        merge(&mut release.0, &json!({ "manifest": manifest }));
        let labels = json!({ REWRITTEN_LABEL: Revision::of(secret).number.to_string() });
        Some(json!({ "metadata": { "labels": labels }, "data": { "release": encode(release.0)? } }))
    }
}

/// A release that has grown past its Secret loses its copy of the chart. Helm needs none to upgrade, roll back or uninstall.
fn encode(mut release: Value) -> Option<String> {
    let pack = |release: &Value| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::best());
        packer.write_all(release.to_string().as_bytes()).ok()?;
        packer.finish().ok().filter(|packed| packed.len() <= PACKED_LIMIT_BYTES)
    };
    let packed = pack(&release).or_else(|| {
        merge(
            &mut release,
            &json!({ "chart": { "files": null, "templates": null, "values": null, "schema": null } }),
        );
        pack(&release)
    })?;
    Some(BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed)))
}

/// Whether a release with this rendering would fit. Go packs a little differently, so this is an estimate.
pub fn fits_its_secret(chart: &Chart, values: &Value, rendering: &str) -> bool {
    let files = Files::of_archive(chart.archive.as_slice()).unwrap_or_default().contents;
    let stored = files.iter().filter(|(name, _)| !name.starts_with("charts/") && *name != "values.yaml");
    let stored =
        stored.map(|(name, content)| json!({ "name": name, "data": BASE64_STANDARD.encode(content) }));
    let mut packer = GzEncoder::new(Vec::new(), Compression::best());
    for part in stored.chain([chart.outline.defaults.clone(), values.clone(), rendering.into()]) {
        for chunk in part.to_string().as_bytes().chunks(PACKED_LIMIT_BYTES) {
            if packer.write_all(chunk).is_err() || packer.get_ref().len() > PACKED_LIMIT_BYTES {
                return false;
            }
        }
    }
    packer.finish().is_ok_and(|packed| packed.len() <= PACKED_LIMIT_BYTES)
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
