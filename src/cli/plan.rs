//! `nodestrap plan`.

use console::Style;
use serde_json::{Value, json};

use super::output::{self, Exit};
use crate::config::Flags;
use crate::graph::State;
use crate::graph::plan::{PlannedStep, loader_request, plan};
use crate::input::{InputError, Withheld, text};
use crate::loader::{Sources, Stage};
use crate::site::LoaderRequest;
use crate::steps;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub json: bool,
    pub exit_code: bool,
    pub show_secrets: bool,
}

pub async fn run(
    flags: &Flags,
    Options { json, exit_code, show_secrets }: Options,
) -> Result<Exit, InputError> {
    let (sources, content) = Sources::load(flags.clone()).await?;
    let cluster = sources.access().cluster();
    let Stage { mut graph, mut blueprint, .. } = Stage::rendered(sources, content, &cluster).await?;
    let mut refusal = None;
    // As in a run, the step `site` says which generation's steps there are.
    while let Some(last) = blueprint.take()
        && let Some(request) = loader_request(&graph, steps::SITE, &cluster).await
    {
        let is_rendering = matches!(request, LoaderRequest::Render(_));
        match last.fulfil(request).await {
            Ok((next, next_graph)) => {
                graph = next_graph;
                blueprint = is_rendering.then_some(next);
            }
            Err(reason) => refusal = Some(reason),
        }
    }
    let mut planned = plan(&graph, &cluster, show_secrets, |_| true).await;
    if let Some((step, reason)) = planned.iter_mut().find(|step| step.name == steps::SITE).zip(refusal) {
        step.fill(reason.into(), show_secrets);
    }
    let site = json!({ "node": cluster.own_name().ok(), "site": graph.site });
    Ok(print(&planned, json.then_some(site), exit_code))
}

/// With `json`, the steps are added to those fields.
pub fn print(planned: &[PlannedStep], json: Option<Value>, exit_code: bool) -> Exit {
    let stuck =
        |step: &PlannedStep| step.is_stuck() || (step.name == steps::NODE && step.state != State::Satisfied);
    let differs = |step: &PlannedStep| {
        (!step.changes.is_empty() && !only_stores_the_site(step)) || !step.notes.is_empty()
    };
    let exit = Exit::done_if(!planned.iter().any(|step| stuck(step) || (exit_code && differs(step))));
    if let Some(mut fields) = json {
        let steps: Value = planned.iter().map(to_json).collect();
        fields.as_object_mut().map(|fields| fields.insert("steps".into(), steps));
        return output::print_json(&fields, exit);
    }
    output::emit(&render(planned), exit)
}

/// The graph as Mermaid. Step names hold nothing that would need escaping.
pub async fn draw(flags: &Flags) -> Result<Exit, InputError> {
    let (sources, content) = Sources::load(flags.clone()).await?;
    let graph = Stage::new(&sources, content)?.graph;
    let mut lines = vec!["flowchart LR".to_owned()];
    for (at, spec) in graph.specs().iter().enumerate() {
        let note = match sources.config.is_off(&spec.name) {
            true => " (off)",
            false if spec.optional => " (optional)",
            false => "",
        };
        lines.push(format!("    s{at}[\"{}{note}\"]", spec.name));
        lines.extend(graph.parents(spec).map(|parent| format!("    s{parent} --> s{at}")));
    }
    Ok(output::print(lines, Exit::Done))
}

/// The first generation is only a copy of the files, so by itself it is no difference.
fn only_stores_the_site(step: &PlannedStep) -> bool {
    step.changes.first().is_some_and(|change| change.reason == steps::FIRST_GENERATION)
}

/// A step that would write is shown as changing, unless it would still not be done afterwards.
fn state(step: &PlannedStep) -> State {
    if step.state == State::Satisfied && !step.changes.is_empty() { State::Changing } else { step.state }
}

fn to_json(step: &PlannedStep) -> Value {
    let changes = step.changes.iter().map(|change| json!({ "object": change.object.to_string(), "diff": change.diff, "warning": change.warning }));
    let notes = |is_drift| -> Value {
        let notes = step.notes.iter().filter(|note| note.is_drift == is_drift);
        notes
            .map(|note| json!({ "object": note.object, "diff": note.diff, "warning": note.warning }))
            .collect()
    };
    json!({
        "name": step.name, "state": state(step), "reason": step.text, "code": step.reason.as_ref().map(|reason| reason.code), "optional": step.optional,
        "changes": changes.collect::<Value>(), "drift": notes(true), "held_up": notes(false),
        "messages": Vec::from_iter(step.withheld.iter().map(Withheld::reveal)),
    })
}

fn render(planned: &[PlannedStep]) -> String {
    let width = planned.iter().map(|step| step.name.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    let mut push =
        |style: Style, line: String| lines.push(style.apply_to(text::one_line(line.trim_end())).to_string());
    for step in planned {
        // What will hold goes without saying. Any notes follow it.
        let parts = step.text.split_once("; ").filter(|_| step.name.starts_with("apply."));
        let notes = parts.map_or("", |(_, notes)| notes);
        let reason =
            if state(step) == State::Changing && !step.changes.is_empty() { notes } else { &step.text };
        let style = if step.state == State::Blocked { Style::new().red() } else { Style::new() };
        push(style, format!("{:width$}  {:9}  {reason}", step.name, state(step).word()));
        let changes = step.changes.iter();
        let changes =
            changes.map(|change| (change.object.to_string(), &change.diff, change.warning.as_ref()));
        let notes = step.notes.iter().map(|note| (note.object.clone(), &note.diff, Some(&note.warning)));
        for (object, diff, warning) in changes.chain(notes) {
            push(Style::new().bold(), format!("    {object}"));
            for line in diff {
                push(output::diff_style(line), format!("      {line}"));
            }
            if let Some(warning) = warning {
                push(Style::new().yellow(), format!("      ! {warning}"));
            }
        }
        for line in step.withheld.iter().flat_map(|whole| output::whole_message(whole.reveal())) {
            push(Style::new(), line);
        }
    }
    let of_objects = planned.iter().filter(|step| step.name != steps::SITE);
    lines.push(match of_objects.map(|step| step.changes.len()).sum() {
        0 if planned.iter().any(|step| state(step) == State::Changing && !only_stores_the_site(step)) => {
            "\nThe site would change, and no object would.".into()
        }
        0 if planned.iter().any(|step| step.state == State::Pending) => {
            "\nNo changes so far; pending steps cannot be planned yet.".into()
        }
        0 if planned.iter().any(|step| !step.notes.is_empty()) => {
            "\nNo changes; nodestrap leaves the differences above as they are.".into()
        }
        0 => "\nNo changes.".into(),
        1 => "\n1 change to make.".into(),
        count => format!("\n{count} changes to make."),
    });
    lines.join("\n")
}
