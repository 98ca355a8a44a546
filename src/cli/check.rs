//! `nodestrap check`.

use std::path::PathBuf;
use std::pin::pin;

use futures::StreamExt;

use super::offline::for_each_site;
use super::output::{self, Exit};
use crate::config::Flags;
use crate::graph::Role;
use crate::input::{InputError, text};
use crate::loader::{self, Sources, Stage};
use crate::report::journal::{self, Kind};

/// What is said of a valid configuration.
struct Report {
    files: String,
    steps: String,
    /// Each table that is off, and why.
    off: Vec<(String, String)>,
    /// The steps that were rendered with samples of the facts.
    sampled: Vec<String>,
    warnings: Vec<String>,
}

pub async fn run(flags: &Flags, sites: &[PathBuf]) -> Result<Exit, InputError> {
    if sites.len() > 1 {
        return Ok(run_for_several(flags, sites).await);
    }
    let Report { files, steps, off, sampled, warnings } =
        check(&Flags { site: sites.first().cloned(), ..flags.clone() }).await?;
    let mut lines =
        vec!["The configuration is valid.".into(), format!("Files: {files}"), format!("Steps: {steps}")];
    lines.extend(off.iter().map(|(table, why)| format!("Off: {table}, because {why}")));
    lines.extend(samples_note(&sampled));
    lines.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
    Ok(output::print(lines, Exit::Done))
}

fn samples_note(steps: &[String]) -> Option<String> {
    text::non_empty(steps.join(", "))
        .map(|steps| format!("Rendered with samples of the cluster's facts: {steps}"))
}

async fn run_for_several(flags: &Flags, sites: &[PathBuf]) -> Exit {
    let mut results = pin!(for_each_site(flags, sites, async |flags| check(flags).await));
    let mut failed = Vec::new();
    let mut all_sampled = Vec::new();
    while let Some((site, result)) = results.next().await {
        let site = site.unwrap_or_default().display().to_string();
        match result {
            Ok(Report { off, sampled, warnings, .. }) => {
                let off = String::from_iter(
                    off.iter().map(|(table, why)| format!("; {table} is off, because {why}")),
                );
                let warnings = warnings.iter().map(|warning| format!("{site}: warning: {warning}"));
                output::print([format!("{site}: valid{off}")].into_iter().chain(warnings), Exit::Done);
                all_sampled.extend(sampled);
            }
            Err(error) => {
                journal::note(Kind::BadInput, &format!("{site}: error: {error}"));
                failed.push(site);
            }
        }
    }
    all_sampled.sort();
    all_sampled.dedup();
    let (summary, exit) = match failed.as_slice() {
        [] => (format!("All {} sites are valid.", sites.len()), Exit::Done),
        _ => (
            format!("{} of {} sites failed: {}", failed.len(), sites.len(), failed.join(", ")),
            Exit::BadInput,
        ),
    };
    output::print(samples_note(&all_sampled).into_iter().chain([summary]), exit)
}

async fn check(flags: &Flags) -> Result<Report, InputError> {
    let (sources, content) = Sources::load(flags.clone()).await?;
    let facts = content.facts.clone();
    let sampled = content.recipes().filter(|(_, recipe)| facts.is_none() && !recipe.facts.is_empty());
    let sampled = sampled.map(|(step, _)| step).collect();
    let mut doubts = Vec::from_iter(content.recipes().filter_map(|(_, recipe)| recipe.doubt.clone()));
    let own_sources = sources.clone();
    let Stage { graph, blueprint, .. } =
        loader::in_background(move || Stage::new(&own_sources, content)).await?;
    let mut warnings = Vec::new();
    if let Some(blueprint) = blueprint {
        let site = &blueprint.files.site;
        let charts = loader::check_charts(&sources, site, facts.as_ref()).await?;
        // What samples have kept from rendering may be just what a wait is for.
        doubts.extend(charts.doubts);
        if doubts.is_empty() {
            warnings = loader::check_awaited_workloads(&sources, site, &charts.keys, facts).await?;
        }
    }
    warnings.extend(doubts.iter().map(|error| format!("with those samples, {error}")));
    let config = &sources.config;

    let steps = graph.specs().iter().filter(|spec| spec.role != Role::Chore && !config.is_off(&spec.name));
    Ok(Report {
        files: text::non_empty(text::join(&config.origins.files, ", ")).unwrap_or("none".into()),
        steps: text::join(steps.map(|spec| &spec.name), ", "),
        off: config.off.clone(),
        sampled,
        warnings,
    })
}
