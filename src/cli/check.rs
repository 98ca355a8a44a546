//! `nodestrap check`.

use super::output::{self, Exit};
use crate::config::Flags;
use crate::graph::Role;
use crate::input::{InputError, text};
use crate::loader::{self, Sources, Stage};

pub async fn run(flags: &Flags) -> Result<Exit, InputError> {
    let (sources, content) = Sources::load(flags.clone()).await?;
    let mut notes = Vec::new();
    let samples = content.recipes().filter(|(_, recipe)| !recipe.facts.is_empty()).map(|(step, _)| step);
    let samples = Some(text::join(samples, ", ")).filter(|steps| !steps.is_empty());
    notes.extend(samples.map(|steps| format!("Rendered with samples of the cluster's facts: {steps}")));
    let doubts = content.recipes().filter_map(|(_, recipe)| recipe.doubt.as_ref());
    notes.extend(doubts.map(|error| format!("Warning: with those samples, {error}")));
    let Stage { graph, blueprint, .. } = Stage::new(&sources, content)?;
    if let Some(blueprint) = blueprint {
        let doubts = loader::check_charts(&sources, &blueprint.files.site, false).await?;
        notes.extend(doubts.iter().map(|error| format!("Warning: with those samples, {error}")));
    }
    let files = match sources.config.origins.files.as_slice() {
        [] => "none".into(),
        files => text::join(files, ", "),
    };
    let steps = graph.specs().iter().filter(|spec| spec.role != Role::Chore).map(|spec| &spec.name);
    let steps = text::join(steps, ", ");
    let lines = ["The configuration is valid.".into(), format!("Files: {files}"), format!("Steps: {steps}")];
    Ok(output::print(lines.into_iter().chain(notes), Exit::Done))
}
