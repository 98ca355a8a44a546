//! The content of a `[helm.NAME]`: its chart and its values.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::reader::{Documents, Reader};
use super::recipe::Recipe;
use crate::api::machine;
use crate::config::{Config, Helm};
use crate::helm::{self, Chart, values};
use crate::input::{InputError, PublicWords};
use crate::program::Program;
use crate::template;

/// Helm's own default.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Release {
    pub wanted: Arc<helm::Release>,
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
        if table.chart.to_string_lossy().contains("://") || !table.chart.exists() {
            let path = Some(table.chart.display().to_string()).filter(|path| !path.contains("://"));
            return Err(origin("chart").error(format!(
                "{} is no archive or folder on this machine; nothing is downloaded, so fetch it with helm pull",
                path.as_deref().unwrap_or("a URL")
            )));
        }
        let chart = reader.inputs.files.once(&table.chart, || Chart::read(&table.chart))?;
        reader.inputs.files.note(&chart.paths);
        let mut merged = json!({});
        let mut recipe = Recipe::default();
        for (position, path) in table.values.iter().enumerate() {
            let take = |documents: Documents, _: &PublicWords| values::merge(documents).map(Some);
            let mut own = Recipe::default();
            if let Some(values) = reader.file((path, &origin("values")), table.template, &mut own, take)? {
                values::overlay(&mut merged, values);
            }
            recipe.add(&format!("{position} {}", own.digest()));
            recipe.facts.extend(own.facts);
            recipe.doubt = recipe.doubt.or(own.doubt);
        }
        merged.sort_all_objects();
        if recipe.facts.is_empty() {
            // It then makes no difference how the values are spread over files.
            recipe = Recipe::default();
            recipe.add(&merged.to_string());
        }
        let release = table.release(name);
        let namespace = table.namespace();
        recipe.add(&format!("{namespace}/{release} {}", chart.digest));
        let wanted = helm::Release {
            name: release.into(),
            namespace: namespace.into(),
            chart,
            values_as_yaml: template::to_yaml(&merged).map_err(|cause| origin("values").error(cause))?,
            values: merged,
            timeout: table.timeout.map_or(TIMEOUT, |timeout| timeout.0),
            helm: Program::find("helm").map_err(|cause| origin("chart").error(cause))?,
            kubeconfig: machine::single_kubeconfig(config.settings.kubeconfig.as_deref()),
        };
        Ok(Self { wanted: wanted.into(), recipe })
    }
}
