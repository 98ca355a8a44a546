//! `nodestrap fleet`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::output::{self, Exit};
use crate::api::machine;
use crate::config::Flags;
use crate::fleet::{self, NamedSite, SiteRow};
use crate::input::text;

#[derive(Serialize)]
struct VersionCount<'a> {
    /// It is `None` for the sites that have no version, or did not answer.
    version: Option<&'a str>,
    sites: usize,
}

pub async fn run(flags: &Flags, mut paths: Vec<PathBuf>, json: bool) -> Exit {
    paths.extend(flags.kubeconfig.clone());
    if paths.is_empty() {
        paths = machine::reader_kubeconfigs(None);
    }
    let sites = NamedSite::of_all(&paths);
    let bar = output::progress_bar(sites.len(), "have answered");
    let rows = fleet::survey(&sites, || bar.inc(1)).await;
    bar.finish_and_clear();

    let ready = rows.iter().filter(|row| row.is_ready()).count();
    let exit = Exit::done_if(ready == rows.len());
    let versions = count_by_version(&rows);
    if json {
        let fields = json!({ "ready": ready == rows.len(), "sites": rows, "versions": versions });
        return output::print_json(&fields, exit);
    }
    let mut lines = table(&rows);
    lines.extend([String::new(), format!("{ready} of {} ready.", text::count(rows.len(), "site"))]);
    if versions.iter().any(|count| count.version.is_some()) {
        let words = |count: &VersionCount| {
            format!(
                "{} on {}",
                text::count(count.sites, "site"),
                count.version.unwrap_or("an unknown version")
            )
        };
        lines.push(format!("Versions: {}.", text::join(versions.iter().map(words), ", ")));
    }
    output::print(lines, exit)
}

/// The most common comes first.
fn count_by_version(rows: &[SiteRow]) -> Vec<VersionCount<'_>> {
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().for_each(|row| *counts.entry(row.status.version.as_deref()).or_default() += 1);
    let mut counts =
        Vec::from_iter(counts.into_iter().map(|(version, sites)| VersionCount { version, sites }));
    counts.sort_by_key(|count| (count.version.is_none(), Reverse(count.sites)));
    counts
}

fn table(rows: &[SiteRow]) -> Vec<String> {
    let cells = |SiteRow { site, status, warning, .. }: &SiteRow| {
        let mut remarks = Vec::from_iter(status.cause.clone());
        remarks.extend(status.failed.iter().map(ToString::to_string));
        for outdated in &status.outdated {
            remarks.push(format!(
                "{} is outdated in {}",
                outdated.node,
                text::some_of(&outdated.steps, ", ")
            ));
        }
        remarks.extend(warning.iter().map(|warning| format!("warning: {warning}")));
        [
            text::one_line(site),
            <&str>::from(status.verdict).into(),
            output::cell(status.version.as_ref()),
            output::cell(status.generation),
            output::cell(status.trial),
            output::cell(text::non_empty(text::join(&status.nodestrap, ","))),
            output::cell(status.node.as_ref()),
            output::cell(status.step.as_ref()),
            remarks.join(" | "),
        ]
    };
    let heading = ["SITE", "VERDICT", "VERSION", "GENERATION", "TRIAL", "NODESTRAP", "NODE", "STEP", "CAUSE"];
    output::table([heading.map(String::from)].into_iter().chain(rows.iter().map(cells)))
}
