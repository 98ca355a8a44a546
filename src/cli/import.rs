//! `nodestrap import`.

use std::io::Write;
use std::path::Path;

use super::output::{self, Exit};
use crate::ansible;
use crate::config::Config;
use crate::input::{InputError, Place, text};

pub fn run(path: &Path, extra: &[String], list: bool) -> Result<Exit, InputError> {
    let mut notes = ansible::Notes::default();
    if list {
        return Ok(output::print_json(&ansible::list(path, extra, &mut notes)?, Exit::Done));
    }
    let imported = ansible::import(path, extra, &mut notes);
    for note in notes.lines() {
        let _ = writeln!(std::io::stderr(), "note: {}", text::one_line(&note));
    }
    let config = imported?;
    Config::parse(&config, &Place::file(path)).map_err(|error| {
        Place::file(path).error(format!("its configuration would not load: {}", error.cause))
    })?;
    Ok(output::print(config.lines(), Exit::Done))
}
