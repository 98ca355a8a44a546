//! Text that comes from outside: reading it from files, and showing it safely.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// A fault in something that the user gave us, with the place to look.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct InputError {
    pub place: Place,
    pub cause: String,
}

/// A file and line, a variable or a flag.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    source: String,
    line: Option<usize>,
}

impl Place {
    pub fn named(source: impl Display) -> Self {
        Self { source: source.to_string(), line: None }
    }

    pub fn file(path: &Path) -> Self {
        Self::named(path.display())
    }

    pub fn line(&self, line: usize) -> Self {
        Self { source: self.source.clone(), line: Some(line) }
    }

    pub fn error(&self, cause: impl Display) -> InputError {
        InputError { place: self.clone(), cause: cause.to_string() }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}

/// Reads a text file of at most `limit_mib`. A byte order mark picks the encoding; bytes that do
/// not decode become U+FFFD, so that a stray one in a comment does no harm.
pub fn read(path: &Path, limit_mib: u64) -> io::Result<String> {
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("the file is larger than the limit of {limit_mib} MiB")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// What `folder` holds, in name order, less hidden files and editors' backups.
pub fn entries_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        paths.extend((!name.starts_with(b".") && !name.ends_with(b"~")).then(|| entry.path()));
    }
    paths.sort();
    Ok(paths)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

pub fn files_in(folder: &Path, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
    Ok(entries_in(folder)?.into_iter().filter(|path| has_extension(path, extensions)).collect())
}

/// Escapes whatever could end a line or steer a terminal.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Cuts `text` to at most `bytes`, marking the cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (kept, _) = text.split_at(text.floor_char_boundary(bytes.saturating_sub(3)));
    format!("{kept}...")
}

/// Joins the first few items and counts the rest, so that a large cluster still gives one line.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(SHOWN), separator);
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A short stable fingerprint. It is stored on cluster objects, so the method must not change.
pub fn fingerprint(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_leaves_no_line_break_or_escape_code() {
        assert_eq!(one_line("é\nREADY=1\r\u{1b}[2J\u{85}\u{2028}"), r"é\nREADY=1\r\u{1b}[2J\u{85}\u{2028}");
    }

    #[test]
    fn clip_cuts_between_characters() {
        assert_eq!(clip("ééééé", 8), "éé...");
        assert_eq!(clip("short", 5), "short");
    }

    #[test]
    fn a_long_list_is_counted() {
        assert_eq!(some_of(1..=11, ","), "1,2,3,4,5,6,7,8 and 3 more");
    }

    #[test]
    fn the_fingerprint_is_the_start_of_sha256() {
        assert_eq!(fingerprint("abc"), "ba7816bf8f01cfea");
    }
}
