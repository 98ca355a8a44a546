//! Renders the site's charts ahead, for `check`, `render` and `push`. A run leaves that to each step, so that an unchanged start runs no `helm`.

use std::sync::Arc;

use super::sources::{Sources, in_background};
use crate::config::{self, StepName};
use crate::helm::{self, Failure, History};
use crate::input::{InputError, Place};
use crate::manifests::{Manifest, Release, rendering};
use crate::site::Site;

/// A chart's `crds/` and its objects, with the site's patches. Hooks are left out.
pub async fn render_chart(
    sources: &Sources,
    site: &Site,
    name: &StepName,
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
    let release = release_of(sources, table, content);
    let stream = render(&release).await.map_err(&refuse)?;
    let chart = site.chart_reader(table);
    in_background(move || {
        if !helm::fits_its_secret(&release.chart, &release.values, &stream) {
            return Err(refuse(Failure::lasting(helm::TOO_LARGE)));
        }
        let mut objects =
            chart.definitions(&release).map_err(|error| refuse(Failure::lasting(&error.to_string())))?;
        for mut object in rendering::all_objects(&stream, &chart.namespace, &Place::named("the chart")) {
            if !object.is_hook() {
                chart.amendments.amend(&mut object).map_err(|cause| refuse(Failure::lasting(&cause)))?;
                object.remove_passing_annotations();
                objects.push(object);
            }
        }
        Ok(objects)
    })
    .await
}

/// Fails if Helm refuses a chart. Where samples stood in for the cluster's facts, that is only returned as a doubt.
pub async fn check_charts(
    sources: &Sources,
    site: &Site,
    has_facts: bool,
) -> Result<Vec<InputError>, InputError> {
    let mut doubts = Vec::new();
    for (name, step) in &site.helm {
        let has_samples = !has_facts
            && Option::as_ref(&step.content).is_some_and(|release| !release.recipe.facts.is_empty());
        match render_chart(sources, site, name).await {
            Err(error) if has_samples => doubts.push(error),
            rendered => drop(rendered?),
        }
    }
    Ok(doubts)
}

fn release_of(sources: &Sources, table: &config::Helm, content: &Release) -> Arc<helm::Release> {
    content.for_target(Release::target(table, sources.config.settings.kubeconfig.as_deref())).into()
}

/// Some charts insist on a type or an object that only a cluster has. So what fails without one is tried against ours, if that answers.
async fn render(release: &Arc<helm::Release>) -> Result<String, Failure> {
    let failure = match release.render_offline().await {
        Ok(stream) => return Ok(stream),
        Err(failure) => failure,
    };
    let with_cluster =
        async { release.render(&History::default(), release.target.helm_version().await?).await };
    with_cluster.await.map_err(|_| failure)
}
