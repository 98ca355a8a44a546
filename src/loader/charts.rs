//! Renders the site's charts ahead, for `check`, `render`, `images` and `push`. A run leaves that to each step, so that an
//! unchanged start runs no `helm`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::sources::{Sources, in_background};
use crate::config::StepName;
use crate::helm::{self, Failure, History};
use crate::input::decrypted::scalars;
use crate::input::secrecy::keys_of;
use crate::input::{Decrypted, InputError, Place};
use crate::manifests::{Key, Manifest, Release, rendering};
use crate::site::Site;
use crate::template::facts::Facts;

/// A chart's `crds/` and its objects, with the site's patches. Hooks are left out.
pub async fn render_chart(
    sources: &Sources,
    site: &Site,
    name: &StepName,
    facts: Option<&Facts>,
) -> Result<Vec<Manifest>, InputError> {
    let mut objects = render_with_hooks(sources, site, name, facts, false).await?;
    objects.retain(|object| !object.is_hook());
    Ok(objects)
}

/// The objects and the hooks of an install, and those of an upgrade.
pub async fn render_all_of_chart(
    sources: &Sources,
    site: &Site,
    name: &StepName,
    facts: Option<&Facts>,
) -> Result<Vec<Manifest>, InputError> {
    let mut objects = render_with_hooks(sources, site, name, facts, false).await?;
    // Some charts refuse an upgrade unless they can look up what the install has made.
    objects.extend(render_with_hooks(sources, site, name, facts, true).await.unwrap_or_default());
    Ok(objects)
}

async fn render_with_hooks(
    sources: &Sources,
    site: &Site,
    name: &StepName,
    facts: Option<&Facts>,
    is_upgrade: bool,
) -> Result<Vec<Manifest>, InputError> {
    let Some((table, Some(content))) = site.helm.get(name).map(|step| (&step.table, &*step.content)) else {
        return Ok(Vec::new());
    };
    let step = format!("helm.{name}");
    let origin = sources.config.origins.of(&[&format!("{step}.chart"), &step]);
    let refuse = move |Failure { cause, withheld, .. }| InputError {
        withheld,
        ..origin.error(format!("{step}: {cause}"))
    };
    let target = Release::target(table, sources.config.settings.kubeconfig.as_deref());
    let release = Arc::new(content.for_target(target));
    let version = facts.and_then(|facts| facts.get("version"));
    let stream = match release.render_offline(version.map(String::as_str), is_upgrade).await {
        // Some charts insist on a type or an object that only a cluster has.
        Err(failure) if !sources.is_offline() && !is_upgrade => {
            render_against_cluster(&release).await.map_err(|_| failure)
        }
        rendered => rendered,
    };
    let stream = stream.map_err(&refuse)?;
    let chart = site.chart_reader(table);
    in_background(move || {
        if !helm::fits_its_secret(&release.chart, &release.values, &stream) {
            return Err(refuse(Failure::lasting(helm::TOO_LARGE)));
        }
        let mut objects =
            chart.definitions(&release).map_err(|error| refuse(Failure::lasting(&error.to_string())))?;
        for mut object in rendering::all_objects(&stream, &chart.namespace, &Place::named("the chart")) {
            if !object.is_hook() {
                chart
                    .amendments
                    .amend(&mut object, true)
                    .map_err(|cause| refuse(Failure::lasting(&cause)))?;
                object.remove_passing_annotations();
            }
            objects.push(object);
        }
        Ok(objects)
    })
    .await
}

async fn render_against_cluster(release: &Arc<helm::Release>) -> Result<String, Failure> {
    release.render(&History::default(), release.target.helm_version().await?).await
}

#[derive(Default)]
pub struct CheckedCharts {
    /// Helm has refused a chart for which samples stood in for the cluster's facts.
    pub doubts: Vec<InputError>,
    /// The objects of the other charts.
    pub keys: BTreeSet<Key>,
}

/// Fails if Helm refuses a chart.
pub async fn check_charts(
    sources: &Sources,
    site: &Site,
    facts: Option<&Facts>,
) -> Result<CheckedCharts, InputError> {
    let mut checked = CheckedCharts::default();
    for (name, step) in &site.helm {
        let has_samples = facts.is_none()
            && Option::as_ref(&step.content).is_some_and(|release| !release.recipe.facts.is_empty());
        match render_chart(sources, site, name, facts).await {
            Err(error) if has_samples => checked.doubts.push(error),
            rendered => checked.keys.extend(rendered?.iter().map(Manifest::key)),
        }
    }
    Ok(checked)
}

/// What went from vaults into a chart's values, and into the site's patches and manifests. The chart's own words count as public.
pub fn decrypted_in_chart(site: &Site, name: &StepName, of_manifests: &[Decrypted]) -> Decrypted {
    let mut decrypted = Decrypted::default();
    let Some((table, Some(release))) = site.helm.get(name).map(|step| (&step.table, &*step.content)) else {
        return decrypted;
    };
    decrypted.include(&release.recipe.decrypted);
    site.patch.values().for_each(|step| decrypted.include(&step.content.recipe.decrypted));
    of_manifests.iter().filter(|other| !other.is_empty()).for_each(|other| decrypted.include(other));
    if !decrypted.is_empty() {
        let outline = &release.chart.outline;
        let own = [release.chart.templates(), scalars(&outline.defaults), scalars(&outline.metadata)];
        decrypted.public.extend(own.concat());
        decrypted.public.push(keys_of(&outline.defaults).into());
        decrypted.public.extend([table.release(name), table.namespace(), "Helm"].map(Arc::from));
    }
    decrypted
}
