//! What a command prints, and its exit code.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use console::Style;
use indicatif::{ProgressBar, ProgressStyle};

use crate::input::text;
use crate::report::journal::{self, Kind};

pub enum Exit {
    Done = 0,
    NotConverged = 1,
    BadInput = 2,
}

impl Exit {
    pub fn done_if(good: bool) -> Self {
        if good { Self::Done } else { Self::NotConverged }
    }
}

pub fn fail(message: &str) -> Exit {
    journal::note(Kind::NotConverged, message);
    Exit::NotConverged
}

/// Prints a result, a line at a time. Text from the cluster cannot steer the terminal.
pub fn print<T: AsRef<str>>(lines: impl IntoIterator<Item = T>, exit: Exit) -> Exit {
    emit(&text::join(lines.into_iter().map(|line| text::one_line(line.as_ref())), "\n"), exit)
}

/// For a remark beside the result.
pub fn tell(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::one_line(line));
}

/// It counts sites, and is drawn only if standard error is a terminal.
pub fn progress_bar(sites: usize, words: &str) -> ProgressBar {
    let bar = ProgressBar::new(sites as u64);
    if let Ok(style) =
        ProgressStyle::with_template(&format!("{{bar:30}} {{pos}} of {{len}} sites {words}  {{wide_msg}}"))
    {
        bar.set_style(style);
    }
    bar.tick();
    bar
}

pub fn diff_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => Style::new().green(),
        Some('-') => Style::new().red(),
        _ => Style::new().yellow(),
    }
}

/// A table shows a dash for a missing value.
pub fn cell(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| text::one_line(&value.to_string()))
}

/// Aligns the columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows = Vec::from_iter(rows);
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0).min(80));
    let line = |row: &[String; N]| {
        text::join(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")), "  ")
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

/// The lines that `--show-secrets` adds for a message that was withheld.
pub fn whole_message(message: &str) -> impl Iterator<Item = String> {
    message.lines().map(|line| format!("    > {line}"))
}

pub fn print_json(value: &impl serde::Serialize, exit: Exit) -> Exit {
    match serde_json::to_string_pretty(value) {
        Ok(json) => emit(&text::safe_json(&json), exit),
        Err(error) => fail(&format!("cannot write the result: {error}")),
    }
}

pub fn emit(output: &str, exit: Exit) -> Exit {
    match writeln!(std::io::stdout(), "{output}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            fail(&format!("cannot write the result: {error}"))
        }
        _ => exit,
    }
}
