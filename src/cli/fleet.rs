//! `nodestrap fleet`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::output::{self, Exit};
use crate::api::machine;
use crate::config::Flags;
use crate::fleet::{self, Row};
use crate::input::text;

pub async fn run(flags: &Flags, named: Vec<PathBuf>, json: bool) -> Exit {
    let mut kubeconfigs = BTreeSet::from_iter(named.into_iter().chain(flags.kubeconfig.clone()));
    if kubeconfigs.is_empty() {
        kubeconfigs.extend(machine::reader_kubeconfigs(None));
    }
    // It is drawn only if standard error is a terminal.
    let bar = ProgressBar::new(kubeconfigs.len() as u64);
    if let Ok(style) = ProgressStyle::with_template("{bar:40} {pos} of {len} sites have answered") {
        bar.set_style(style);
    }
    bar.tick();
    let rows = fleet::survey(&kubeconfigs, || bar.inc(1)).await;
    bar.finish_and_clear();

    let ready = rows.iter().filter(|row| row.is_ready()).count();
    let exit = Exit::done_if(ready == rows.len());
    if json {
        return output::print_json(&json!({ "ready": ready == rows.len(), "sites": rows }), exit);
    }
    let summary = format!("{ready} of {} ready.", text::count(rows.len(), "site"));
    output::print(table(&rows).into_iter().chain([String::new(), summary]), exit)
}

fn table(rows: &[Row]) -> Vec<String> {
    let cells = |Row { site, status, warning, .. }: &Row| {
        let warning = warning.iter().map(|warning| format!("warning: {warning}"));
        let outdated = status
            .outdated
            .iter()
            .map(|one| format!("{} is outdated in {}", one.node, text::some_of(&one.steps, ", ")));
        let cause = text::join(status.cause.clone().into_iter().chain(outdated).chain(warning), " | ");
        let [node, step] = [&status.node, &status.step].map(|cell| cell.as_deref().unwrap_or("-"));
        [site.as_str(), status.verdict.into(), node, step, &cause].map(text::one_line)
    };
    let heading = ["SITE", "VERDICT", "NODE", "STEP", "CAUSE"].map(String::from);
    output::table([heading].into_iter().chain(rows.iter().map(cells)))
}
