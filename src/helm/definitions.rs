//! The files in `crds/` of a chart, and of those of its subcharts that the values switch on.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::chart::{Chart, MAX_SUBCHART_DEPTH, parse_file};
use super::folder::Files;
use super::values;
use crate::input::{InputError, Place, file};

type Contents = BTreeMap<String, Vec<u8>>;

/// Each file's place and text. It unpacks the chart, so it may block.
pub fn definition_files(chart: &Chart, given: &Value) -> Result<Vec<(Place, String)>, InputError> {
    let root = Path::new("");
    let contents = unpack(&chart.archive, root)?;
    let values = with_defaults(&contents, root, given)?;
    let mut collector =
        Collector { tags: values.get("tags").cloned().unwrap_or_default(), found: Vec::new() };
    collector.collect(&contents, root, &values, MAX_SUBCHART_DEPTH)?;
    Ok(collector.found)
}

struct Collector {
    /// Those of the top chart count for all.
    tags: Value,
    found: Vec<(Place, String)>,
}

impl Collector {
    fn collect(
        &mut self,
        chart: &Contents,
        path: &Path,
        values: &Value,
        depth_left: usize,
    ) -> Result<(), InputError> {
        for (name, content) in chart.iter().filter(|(name, _)| name.starts_with("crds/")) {
            let path = path.join(name);
            if file::has_extension(&path, &["yaml", "yml", "json"]) {
                let text = file::decode(content).map_err(|error| file::fault(&path, &error))?;
                self.found.push((Place::file(&path), text));
            }
        }
        let mut metadata = parse_file(chart, path, "Chart.yaml")?;
        values::overlay(&mut metadata, parse_file(chart, path, "requirements.yaml")?);
        let dependencies =
            metadata.get("dependencies").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        for (folder, subchart) in subcharts(chart, path)?.into_iter().filter(|_| depth_left > 0) {
            let path = path.join("charts").join(folder);
            let name = parse_file(&subchart, &path, "Chart.yaml")?.get("name").cloned().unwrap_or_default();
            let mut uses =
                Vec::from_iter(dependencies.iter().filter(|listed| listed.get("name") == Some(&name)));
            let unlisted = json!({});
            uses.extend(uses.is_empty().then_some(&unlisted));
            for dependency in uses {
                let key = dependency.get("alias").unwrap_or(&name).as_str().unwrap_or_default();
                let own = with_defaults(&subchart, &path, values.get(key).unwrap_or(&Value::Null))?;
                let mut all = values.clone();
                values::overlay(&mut all, json!({ key: own }));
                if is_enabled(dependency, &all, &self.tags) {
                    self.collect(&subchart, &path, &own, depth_left - 1)?;
                }
            }
        }
        Ok(())
    }
}

/// The first condition that is a boolean decides. Without one, a subchart is off only if all its tags that are set are false.
fn is_enabled(dependency: &Value, values: &Value, tags: &Value) -> bool {
    let condition = dependency.get("condition").and_then(Value::as_str).unwrap_or_default();
    let value_at =
        |path: &str| path.trim().split('.').try_fold(values, |inner, key| inner.get(key))?.as_bool();
    let own_tags = dependency.get("tags").and_then(Value::as_array).into_iter().flatten();
    let by_tags = own_tags.filter_map(|tag| tags.get(tag.as_str()?)?.as_bool()).max();
    condition.split(',').find_map(value_at).or(by_tags).unwrap_or(true)
}

fn with_defaults(chart: &Contents, path: &Path, given: &Value) -> Result<Value, InputError> {
    let mut values = parse_file(chart, path, "values.yaml")?;
    if given.is_object() {
        values::overlay(&mut values, given.clone());
    }
    Ok(values)
}

/// By the name of its folder or archive. Those that can have no `crds/` are left out.
fn subcharts(chart: &Contents, path: &Path) -> Result<BTreeMap<String, Contents>, InputError> {
    let mut found = BTreeMap::<String, Contents>::new();
    for (name, content) in chart {
        let Some(rest) = name.strip_prefix("charts/").filter(|rest| !rest.starts_with(['_', '.'])) else {
            continue;
        };
        if let Some((folder, inner)) = rest.split_once('/') {
            found.entry(folder.into()).or_default().insert(inner.into(), content.clone());
        } else if rest.ends_with(".tgz") {
            found.insert(rest.into(), unpack(content, &path.join(name))?);
        }
    }
    found
        .retain(|_, files| files.keys().any(|name| name.starts_with("crds/") || name.starts_with("charts/")));
    Ok(found)
}

fn unpack(archive: &[u8], path: &Path) -> Result<Contents, InputError> {
    let unpacked = Files::of_archive(archive).map(|files| files.contents);
    unpacked.map_err(|error| Place::file(path).error(format!("not a chart's archive: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_wins_over_tags_and_one_true_tag_is_enough() {
        let values = json!({ "on": { "enabled": true }, "off": { "enabled": false }, "text": "false" });
        let tags = json!({ "yes": true, "no": false });
        for (dependency, expected) in [
            (json!({}), true),
            (json!({ "condition": "off.enabled" }), false),
            (json!({ "condition": "unset.enabled, text, off.enabled, on.enabled" }), false),
            (json!({ "condition": "on.enabled", "tags": ["no"] }), true),
            (json!({ "condition": "unset", "tags": ["no", "unset"] }), false),
            (json!({ "tags": ["no", "yes"] }), true),
        ] {
            assert_eq!(is_enabled(&dependency, &values, &tags), expected, "{dependency}");
        }
    }
}
