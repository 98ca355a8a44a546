//! `nodestrap check`.

use super::output::{self, Exit};
use super::setup;
use crate::config::Flags;
use crate::graph::Role;
use crate::input::{InputError, text};

pub fn run(flags: &Flags) -> Result<Exit, InputError> {
    let (config, graph) = setup::load(flags)?;
    let files = match config.origins.files.as_slice() {
        [] => "none".into(),
        files => text::join(files, ", "),
    };
    let steps = graph.entries().iter().filter(|entry| entry.role != Role::Chore).map(|entry| &entry.name);
    let lines = [
        "The configuration is valid.".into(),
        format!("Files: {files}"),
        format!("Steps: {}", text::join(steps, ", ")),
    ];
    Ok(output::print(lines, Exit::Done))
}
