//! The files of a chart, from a folder or an archive, chosen as Helm chooses them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use glob::{MatchOptions, Pattern};

use crate::input::{InputError, Place, file};

/// Helm's own limit.
const LIMIT_MIB: u64 = 100;
const MOST_ENTRIES: usize = 20_000;

/// By their paths in the chart.
#[derive(Default)]
pub struct Files {
    pub contents: BTreeMap<String, Vec<u8>>,
    /// The archive, or each file and folder that was read.
    pub paths: Vec<PathBuf>,
    size: u64,
    entries: usize,
}

/// A line of `.helmignore`.
struct Rule {
    pattern: Pattern,
    is_negated: bool,
    is_for_folders: bool,
    is_for_whole_path: bool,
}

impl Files {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let place = Place::file(path);
        if !path.metadata().map_err(|error| place.error(error))?.is_dir() {
            let archive = File::open(path).and_then(Self::of_archive);
            let unpacked = archive.map(|files| Self { paths: vec![path.into()], ..files });
            return unpacked.map_err(|error| place.error(format!("not a chart's archive: {error}")));
        }
        let mut files = Self::default();
        files.walk(path, "", &rules(&path.join(".helmignore"))?)?;
        Ok(files)
    }

    pub fn pack(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, content) in &self.contents {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, format!("chart/{name}"), content.as_slice())?;
        }
        archive.into_inner()?.finish()
    }

    fn count_entry(&mut self) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MOST_ENTRIES {
            let cause = format!("the chart has more than the limit of {MOST_ENTRIES} files");
            return Err(io::Error::other(cause));
        }
        Ok(())
    }

    fn add(&mut self, name: String, source: impl Read) -> io::Result<()> {
        let mut content = Vec::new();
        let room = (LIMIT_MIB << 20) - self.size;
        if source.take(room + 1).read_to_end(&mut content)? as u64 > room {
            return Err(io::Error::other(format!("the chart is larger than the limit of {LIMIT_MIB} MiB")));
        }
        self.size += content.len() as u64;
        self.contents.insert(name, content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&content).into());
        Ok(())
    }

    pub fn of_archive(archive: impl Read) -> io::Result<Self> {
        let mut files = Self::default();
        let unpacked = GzDecoder::new(archive).take((2 * LIMIT_MIB) << 20);
        for entry in tar::Archive::new(unpacked).entries()? {
            let entry = entry?;
            files.count_entry()?;
            let name = str::from_utf8(&entry.path_bytes()).map_err(io::Error::other)?.replace('\\', "/");
            // The first part is the chart's own folder.
            let parts = Vec::from_iter(name.split('/').skip(1).filter(|part| !["", "."].contains(part)));
            if parts.contains(&"..") {
                return Err(io::Error::other("a file in it lies outside the chart"));
            }
            if entry.header().entry_type().is_file() && !parts.is_empty() {
                files.add(parts.join("/"), entry)?;
            }
        }
        Ok(files)
    }

    /// Links are followed. The kernel ends a circle of them.
    fn walk(&mut self, folder: &Path, prefix: &str, rules: &[Rule]) -> Result<(), InputError> {
        self.paths.push(folder.into());
        let listed = folder.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in listed.map_err(|error| Place::file(folder).error(error))? {
            let path = entry.path();
            let name = format!("{prefix}{}", entry.file_name().display());
            let fault = |error: io::Error| Place::file(&path).error(error);
            self.count_entry().map_err(fault)?;
            if rules.iter().any(|rule| rule.ignores(&name, path.is_dir())) {
                continue;
            }
            match path.metadata().map_err(fault)? {
                found if found.is_dir() => self.walk(&path, &format!("{name}/"), rules)?,
                found if found.is_file() => {
                    let is_in_objects = name.contains("templates/") || name.contains("crds/");
                    let is_template = is_in_objects && file::has_extension(&path, &["yaml", "yml", "tpl"]);
                    if is_template || path.ends_with("values.yaml") {
                        file::refuse_emptied(&path).map_err(fault)?;
                    }
                    self.add(name, File::open(&path).map_err(fault)?).map_err(fault)?;
                    self.paths.push(path);
                }
                _ => return Err(Place::file(&path).error("it is not a regular file")),
            }
        }
        Ok(())
    }
}

fn rules(path: &Path) -> Result<Vec<Rule>, InputError> {
    let place = Place::file(path);
    let source = match file::read(path, 1) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        other => other.map_err(|error| file::fault(path, &error))?,
    };
    let lines = source.lines().map(str::trim).chain(["templates/.?*"]).zip(1..);
    let rules = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    rules.map(|(line, number)| Rule::parse(line).map_err(|cause| place.line(number).error(cause))).collect()
}

impl Rule {
    fn parse(line: &str) -> Result<Self, &'static str> {
        if line.contains("**") {
            return Err("Helm does not support **");
        }
        let bare = line.strip_prefix('!').unwrap_or(line);
        let path = bare.strip_suffix('/').unwrap_or(bare);
        // Go negates a class with `^`, and escapes with a backslash.
        let mut pattern = String::new();
        let mut characters = path.strip_prefix('/').unwrap_or(path).chars();
        while let Some(character) = characters.next() {
            match character {
                '\\' => pattern.push_str(&Pattern::escape(&String::from_iter(characters.next()))),
                '^' if pattern.ends_with('[') => pattern.push('!'),
                other => pattern.push(other),
            }
        }
        Ok(Self {
            pattern: Pattern::new(&pattern).map_err(|error| error.msg)?,
            is_negated: bare != line,
            is_for_folders: path != bare,
            is_for_whole_path: path.contains('/'),
        })
    }

    /// Unlike git, Helm takes `!x` to ignore everything but `x`.
    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let subject = if self.is_for_whole_path { path } else { path.rsplit('/').next().unwrap_or(path) };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = (is_folder || !self.is_for_folders) && self.pattern.matches_with(subject, options);
        matches != self.is_negated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_ignores_what_it_does_for_helm() {
        for (rule, path, is_folder, is_ignored) in [
            ("*.bak", "templates/a.bak", false, true),
            ("/*.bak", "templates/a.bak", false, false),
            ("/*.bak", "a.bak", false, true),
            ("ci/", "charts/x/ci", true, true),
            ("ci/", "ci", false, false),
            ("docs/*", "docs/a", false, true),
            ("docs/*", "charts/x/docs/a", false, false),
            ("[^a].txt", "b.txt", false, true),
            ("[^a].txt", "a.txt", false, false),
            (r"\#*\#", "#a#", false, true),
            ("!*.yaml", "a.txt", false, true),
            ("!*.yaml", "a.yaml", false, false),
        ] {
            assert_eq!(Rule::parse(rule).unwrap().ignores(path, is_folder), is_ignored, "{rule} {path}");
        }
    }
}
