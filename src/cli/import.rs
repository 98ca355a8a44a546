//! `nodestrap import`.

use std::io::Write;
use std::path::Path;

use super::output::{self, Exit};
use crate::ansible;
use crate::config::Config;
use crate::input::{InputError, Place, text};

pub fn run(path: &Path, list: bool) -> Result<Exit, InputError> {
    let mut notes = Vec::new();
    if list {
        return Ok(output::print_json(&ansible::list(path, &mut notes)?, Exit::Done));
    }
    let imported = ansible::import(path, &mut notes);
    for note in &notes {
        let _ = writeln!(std::io::stderr(), "note: {}", text::one_line(note));
    }
    let config = imported?;
    Config::parse(&config, &Place::file(path))
        .map_err(|error| Place::file(path).error(format!("it asks for what cannot be: {}", error.cause)))?;
    Ok(output::print(config.lines(), Exit::Done))
}
