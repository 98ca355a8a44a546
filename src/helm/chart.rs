//! A chart as it was when the configuration was read. Helm gets this copy, so a later edit needs a reload.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::folder::Files;
use super::values;
use crate::input::{Budget, InputError, Place, file, text, yaml};

/// Helm stores these parsed, or not at all.
const PARSED: [&str; 5] =
    ["Chart.yaml", "Chart.lock", "values.yaml", "requirements.yaml", "requirements.lock"];

pub(super) const MAX_SUBCHART_DEPTH: usize = 4;

/// As much of a chart as Helm stores with a release. That leaves out the files of its subcharts.
#[derive(Clone)]
pub struct Outline {
    pub metadata: Value,
    /// The digest of each file.
    pub files: BTreeMap<String, String>,
    pub defaults: Value,
    /// The digest in `Chart.lock`, which pins the subcharts where `Chart.yaml` gives ranges.
    lock: String,
}

pub struct Chart {
    pub archive: Vec<u8>,
    /// Of the names and contents of all its files.
    pub digest: String,
    pub outline: Outline,
    /// The files and folders that it was read from.
    pub paths: Vec<PathBuf>,
}

impl Chart {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::of_files(Files::read(path)?, path)
    }

    fn of_files(files: Files, path: &Path) -> Result<Self, InputError> {
        let place = Place::file(path);
        let parse = |name: &str| parse_file(&files.contents, path, name);
        if !files.contents.contains_key("Chart.yaml") {
            return Err(place.error("it has no Chart.yaml"));
        }
        let mut metadata = parse("Chart.yaml")?;
        values::overlay(&mut metadata, parse("requirements.yaml")?);
        let digests = files.contents.iter().map(|(name, content)| (name.clone(), text::fingerprint(content)));
        let digests = BTreeMap::from_iter(digests);
        let lock =
            parse(if digests.contains_key("Chart.lock") { "Chart.lock" } else { "requirements.lock" })?;
        let outline = Outline::new(metadata, digests.clone(), parse("values.yaml")?, &lock);
        if outline.field("name").is_empty() || outline.field("version").is_empty() {
            return Err(Place::file(&path.join("Chart.yaml")).error("it needs a name and a version"));
        }
        if !outline.dependencies().is_empty() && !digests.keys().any(|name| name.starts_with("charts/")) {
            return Err(place.error("its subcharts are not in charts/; run helm dependency build on it"));
        }
        let lines = digests.iter().map(|(name, digest)| format!("{digest} {name}"));
        let archive = files.pack().map_err(|error| place.error(error))?;
        Ok(Self { archive, digest: text::fingerprint(&text::join(lines, "\n")), outline, paths: files.paths })
    }

    /// Whether Helm would fetch a URL or read a file to validate the values. It unpacks the chart, so it may block.
    pub fn has_external_schema(&self) -> bool {
        has_external_schema(&self.archive, MAX_SUBCHART_DEPTH)
    }

    /// The text of its templates and of its schemas, those of unpacked subcharts included.
    pub fn templates(&self) -> Vec<Arc<str>> {
        let files = Files::of_archive(self.archive.as_slice()).unwrap_or_default().contents.into_iter();
        let files =
            files.filter(|(name, _)| name.contains("templates/") || name.ends_with("values.schema.json"));
        files.filter_map(|(_, content)| Some(String::from_utf8(content).ok()?.into())).collect()
    }
}

/// One of a chart's own YAML files. One that is missing is an empty map. `path` is the chart's, for errors.
pub(super) fn parse_file(
    contents: &BTreeMap<String, Vec<u8>>,
    path: &Path,
    name: &str,
) -> Result<Value, InputError> {
    let content = contents.get(name).map_or(&[][..], Vec::as_slice);
    let source = file::decode(content).map_err(|error| file::fault(&path.join(name), &error))?;
    let place = Place::file(&path.join(name));
    let documents = yaml::published(&source, &place, &Budget::default())?;
    values::merge(documents.into_iter().map(|(line, document)| (place.line(line), document)))
}

/// What cannot be looked into counts as having one.
fn has_external_schema(archive: &[u8], depth_left: usize) -> bool {
    let Ok(files) = Files::of_archive(archive) else { return true };
    files.contents.iter().any(|(name, content)| {
        if name.ends_with("values.schema.json") {
            return serde_json::from_slice(content).ok().is_none_or(|schema| refers_outside(&schema));
        }
        name.contains("charts/")
            && name.ends_with(".tgz")
            && (depth_left == 0 || has_external_schema(content, depth_left - 1))
    })
}

fn refers_outside(schema: &Value) -> bool {
    let is_external = |key: &str, target: &str| match key {
        "$ref" | "$dynamicRef" | "$recursiveRef" => !target.starts_with('#'),
        // Helm has the standard drafts built in.
        "$schema" => !["http://json-schema.org/", "https://json-schema.org/"]
            .iter()
            .any(|site| target.starts_with(site)),
        _ => false,
    };
    match schema {
        Value::Object(fields) => fields.iter().any(|(key, value)| {
            value.as_str().is_some_and(|target| is_external(key, target)) || refers_outside(value)
        }),
        Value::Array(items) => items.iter().any(refers_outside),
        _ => false,
    }
}

/// A generation stores the archive, in base64.
impl Serialize for Chart {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&BASE64_STANDARD.encode(&self.archive))
    }
}

impl<'de> Deserialize<'de> for Chart {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let archive = BASE64_STANDARD.decode(String::deserialize(input)?).map_err(D::Error::custom)?;
        let files = Files::of_archive(archive.as_slice()).map_err(D::Error::custom)?;
        Self::of_files(files, Path::new("")).map_err(D::Error::custom)
    }
}

fn field(object: &Value, name: &str) -> String {
    match object.get(name) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) => number.as_f64().unwrap_or_default().to_string(),
        _ => String::new(),
    }
}

impl Outline {
    pub fn new(metadata: Value, mut files: BTreeMap<String, String>, defaults: Value, lock: &Value) -> Self {
        files.retain(|name, _| !PARSED.contains(&name.as_str()) && !name.starts_with("charts/"));
        Self { metadata, files, defaults, lock: field(lock, "digest") }
    }

    fn field(&self, name: &str) -> String {
        field(&self.metadata, name)
    }

    fn dependencies(&self) -> &[Value] {
        self.metadata.get("dependencies").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// Such as `cilium-1.19.6`, as `helm list` has it.
    pub fn title(&self) -> String {
        format!("{}-{}", self.field("name"), self.field("version"))
    }

    /// Whether this is a later version of the same chart.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        let versions = self.version().zip(other.version());
        self.field("name") == other.field("name")
            && versions.is_some_and(|(own, others)| own.cmp_precedence(&others).is_gt())
    }

    /// Helm also takes `v1.2.3`, `1.2` and `2027.01.0`.
    fn version(&self) -> Option<semver::Version> {
        let written = self.field("version");
        let written = written.trim_start_matches('v');
        let (numbers, suffix) = written.split_at(written.find(['-', '+']).unwrap_or(written.len()));
        let numbers = numbers.split('.').chain(["0", "0"]).take(3).map(|number| number.parse::<u64>().ok());
        (text::join(numbers.collect::<Option<Vec<_>>>()?, ".") + suffix).parse().ok()
    }

    /// Helm drops the subcharts that are switched off, renames those with an alias, and adds their defaults.
    pub fn is_stored_as(&self, stored: &Self) -> bool {
        let is_ours = |theirs: &Value| {
            self.dependencies().iter().any(|ours| {
                [field(ours, "name"), field(ours, "alias")].contains(&field(theirs, "name"))
                    && field(ours, "version") == field(theirs, "version")
            })
        };
        let has_defaults = match self.dependencies() {
            [] => values::differences(&self.defaults, &stored.defaults).is_empty(),
            _ => values::are_within(&self.defaults, &stored.defaults),
        };
        ["name", "version", "appVersion"].iter().all(|name| self.field(name) == stored.field(name))
            && self.files == stored.files
            && self.lock == stored.lock
            && stored.dependencies().iter().all(is_ours)
            && has_defaults
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_higher_version_of_the_same_chart_is_newer() {
        let outline = |title: &str| {
            let (name, version) = title.split_once(' ').unwrap();
            Outline::new(json!({ "name": name, "version": version }), [].into(), json!({}), &json!({}))
        };
        for (theirs, ours, expected) in [
            ("c 1.10.0", "c 1.9.0", true),
            ("c v1.2.1", "c 1.2", true),
            ("c 2027.02.0", "c 2027.01.9", true),
            ("c 1.2.0", "c 1.2.0-rc.1", true),
            ("c 1.2.0-rc.10", "c 1.2.0-rc.9", true),
            ("c 1.2.0+b", "c 1.2.0+a", false),
            ("c 1.2.0", "c 1.3.0", false),
            ("other 2.0.0", "c 1.0.0", false),
        ] {
            assert_eq!(outline(theirs).is_newer_than(&outline(ours)), expected, "{theirs} and {ours}");
        }
    }
}
