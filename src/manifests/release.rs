//! The content of a `[helm.NAME]`: its chart and its values.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reader::{Documents, Provenance, Reader};
use super::recipe::Recipe;
use crate::api::machine;
use crate::config::{Config, Helm};
use crate::helm::{self, Chart, Target, values};
use crate::input::tree::Tree;
use crate::input::{InputError, Place, text};
use crate::template;

/// It holds the values, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Release {
    pub chart: Arc<Chart>,
    pub values: Value,
    pub values_as_yaml: String,
    /// See [`helm::Release::first_documents`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_documents: Option<Value>,
    /// A value comes from a vault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_confidential: bool,
    #[serde(skip)]
    pub recipe: Recipe,
}

impl Release {
    pub(super) fn read(
        reader: &Reader,
        name: &str,
        table: &Helm,
        config: &Config,
    ) -> Result<Self, InputError> {
        let origin = |key: &str| config.origins.of(&[&format!("helm.{name}.{key}"), &format!("helm.{name}")]);
        let tree = &reader.inputs.files.tree;
        let is_url = table.chart.to_string_lossy().contains("://");
        if is_url || !tree.resolve(&table.chart).exists() {
            let path = (!is_url).then(|| table.chart.display().to_string());
            return Err(origin("chart").error(format!(
                "{} is no archive or folder on this machine{}; nothing is downloaded, so fetch it with helm pull",
path.as_deref().unwrap_or("a URL"), if is_url { String::new() } else { tree.also_missing(&table.chart) }
            )));
        }
        let chart = reader.inputs.files.once(&table.chart, || read_chart(&table.chart, tree))?;
        reader.inputs.files.note(&chart.paths);
        let mut merged = json!({});
        let mut first_documents = json!({});
        let mut recipe = Recipe::default();
        for (position, path) in table.values.iter().enumerate() {
            let take = |documents: Documents, _: &Provenance| {
                values::overlay(&mut first_documents, values::merge(documents.first().cloned())?);
                values::merge(documents).map(Some)
            };
            let mut own = Recipe::default();
            if let Some(values) = reader.file((path, &origin("values")), table.template, &mut own, take)? {
                values::overlay(&mut merged, values);
            }
            recipe.add(&format!("{position} {}", own.digest()));
            recipe.facts.extend(own.facts);
            recipe.decrypted.include(&own.decrypted);
            recipe.doubt = recipe.doubt.or(own.doubt);
        }
        merged.sort_all_objects();
        if recipe.facts.is_empty() {
            // It then makes no difference how the values are spread over files.
            recipe.replace_parts(&merged.to_string());
        }
        let release = table.release(name);
        let namespace = table.namespace();
        recipe.add(&format!("{namespace}/{release} {}", chart.digest));
        let values_as_yaml = template::to_yaml(&merged).map_err(|cause| origin("values").error(cause))?;
        let first_documents = Some(first_documents).filter(|first| *first != merged);
        Ok(Self {
            chart,
            values: merged,
            values_as_yaml,
            first_documents,
            is_confidential: !recipe.decrypted.is_empty(),
            recipe,
        })
    }

    /// `table` is one of a site, which always names its release.
    pub fn target(table: &Helm, kubeconfig: Option<&Path>) -> Target {
        let timeout = table.timeout.map(|timeout| timeout.0);
        Target::new(table.release(""), table.namespace(), timeout, machine::single_kubeconfig(kubeconfig))
    }

    pub fn for_target(&self, target: Target) -> helm::Release {
        helm::Release {
            target,
            chart: self.chart.clone(),
            values: self.values.clone(),
            values_as_yaml: self.values_as_yaml.clone(),
            first_documents: self.first_documents.clone(),
        }
    }

    /// It makes no difference how the values were spread over files.
    pub fn digest(&self) -> String {
        text::fingerprint(&format!("{} {}", self.chart.digest, self.values))
    }
}

/// A site may replace a chart's archive, or single files of its folder.
fn read_chart(path: &Path, tree: &Tree) -> Result<Chart, InputError> {
    if !(tree.is_overlaid(path) && tree.in_image(path).is_dir()) {
        return Chart::read(&tree.resolve(path));
    }
    let copy = tree.copy(&[path.into()]).map_err(|error| Place::file(path).error(error))?;
    Chart::read(&copy.path_of(path))
        .map_err(|error| Place::named(copy.translate(&error.place.to_string())).error(error.cause))
}
