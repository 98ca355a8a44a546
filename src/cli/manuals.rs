//! `nodestrap manuals`: manual pages and shell completions, made from the same source as `--help`.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Args;
use super::output::Exit;
use crate::input::{InputError, Place};

pub fn run(folder: &Path) -> Result<Exit, InputError> {
    let write = || {
        clap_mangen::generate_to(Args::command(), folder)?;
        [Shell::Bash, Shell::Zsh, Shell::Fish].into_iter().try_for_each(|shell| {
            clap_complete::generate_to(shell, &mut Args::command(), "nodestrap", folder).map(drop)
        })
    };
    write().map(|()| Exit::Done).map_err(|error| Place::file(folder).error(error))
}
