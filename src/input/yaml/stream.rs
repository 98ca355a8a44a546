//! A file's documents, one by one. The parser reads YAML 1.2, so the two forms that only the tools'
//! older parsers take are mended for it.

use std::borrow::Cow;

use granit_parser::{ErrorKind, ScanError};
use serde_json::Value;

use super::dialect::Dialect;
use super::doubt::{OLD_BREAK, OLD_BREAKS};
use super::loader::{LoadError, Loader, Outline};
use crate::input::{Budget, InputError, Place};

/// After each mend its document is read again.
const REREAD_LIMIT_MIB: usize = 16;

/// The number of lines before it, and its text.
type Part<'a> = (usize, &'a str);

pub struct Stream<'a> {
    pub dialect: Dialect,
    pub file: &'a Place,
    pub budget: &'a Budget,
    pub is_typed: bool,
    pub has_outline: bool,
}

pub struct Document {
    pub line: usize,
    pub value: Value,
    pub outline: Outline,
}

impl Stream<'_> {
    pub fn read(&self, text: &str) -> Result<Vec<Document>, InputError> {
        let mut reread = 0;
        let mut documents = Vec::new();
        for (lines_before, part) in parts(text) {
            self.budget.spend(1, 0).map_err(|limit| self.file.line(lines_before + 1).error(limit.cause()))?;
            self.read_part(part, lines_before, &mut reread, &mut documents)?;
        }
        Ok(documents)
    }

    fn read_part(
        &self,
        part: &str,
        lines_before: usize,
        reread: &mut usize,
        documents: &mut Vec<Document>,
    ) -> Result<(), InputError> {
        let mut text = Cow::from(part.trim_start_matches('\u{feff}'));
        let spent = self.budget.clone();
        let refuse = |line: usize, cause: String| self.file.line(lines_before + line).error(cause);
        while !text.trim_ascii().is_empty() {
            let mut loader = Loader::new(&text, self.dialect, self.budget);
            loader.is_typed = self.is_typed;
            loader.outline = self.has_outline.then(Outline::new);
            let error = match loader.documents() {
                Err(LoadError::Refused(line, cause)) => return Err(refuse(line, cause)),
                Err(LoadError::Syntax(error)) => error,
                Ok(found) => {
                    let mut outline = loader.outline.take().unwrap_or_default();
                    outline.values_mut().for_each(|(line, _)| *line += lines_before);
                    for (line, value) in found {
                        let outline = std::mem::take(&mut outline);
                        documents.push(Document { line: lines_before + line, value, outline });
                    }
                    break;
                }
            };
            drop(loader);
            let Some((mended, advice)) = mend(&text, &error) else {
                let (line, cause) = explain(&text, &error);
                return Err(refuse(line, format!("not valid YAML: {cause}")));
            };
            // Copying the rest of the document costs far less than parsing it.
            *reread += error.marker().index() + text.len() / 100;
            if *reread > REREAD_LIMIT_MIB << 20 {
                let cause =
                    format!("too many places are not standard YAML; here and at the others, {advice}");
                return Err(refuse(error.marker().line(), cause));
            }
            self.budget.rewind(&spent);
            text = mended.into();
        }
        Ok(())
    }
}

/// Cuts the text at each `---` line, as kubectl does.
fn parts(text: &str) -> impl Iterator<Item = Part<'_>> {
    let mut rest = Some(text);
    let mut lines = 0;
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let lines_before = lines;
        let mut length = 0;
        let mut has_directive = false;
        for line in text.split_inclusive('\n') {
            lines += 1;
            let after = line.trim_start_matches('\u{feff}').strip_prefix("---").map(str::trim);
            let is_separator = after.is_some_and(|after| after.is_empty() || after.starts_with('#'));
            // A directive belongs to the document that follows it.
            if is_separator && !std::mem::take(&mut has_directive) {
                rest = text.get(length + line.len()..);
                break;
            }
            has_directive |= line.starts_with('%');
            length += line.len();
        }
        Some((lines_before, text.get(..length)?))
    })
}

/// The text with `"x"# comment` or `[a, -]` in standard form, and how a person would do that.
fn mend(text: &str, error: &ScanError) -> Option<(String, &'static str)> {
    let (before, after) = text.split_at_checked(error.marker().byte_offset()?)?;
    match error.kind() {
        ErrorKind::CommentNotSeparated => Some((format!("{before} {after}"), "put a space before the #")),
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => {
            Some((format!("{before}'-'{}", after.strip_prefix('-')?), "put the - in quotes"))
        }
        _ => None,
    }
}

/// The line and the cause. It quotes nothing, as the text may be a Secret's.
fn explain(text: &str, error: &ScanError) -> (usize, String) {
    let line = error.marker().line();
    // The parser often stumbles a line after the cause.
    let mut near = text.lines().zip(1..).take(line).skip(line.saturating_sub(2));
    match (near.find(|(text, _)| text.contains('\u{a0}') || text.contains(OLD_BREAKS)), error.kind()) {
        (Some((text, line)), _) if text.contains(OLD_BREAKS) => (line, OLD_BREAK.into()),
        (Some((_, line)), _) => (line, "this line has a no-break space; use plain spaces".into()),
        (_, ErrorKind::TabInPlainScalar | ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation) => {
            let mut later = text.lines().zip(1..).skip(line.saturating_sub(1));
            let tabbed = later.find(|(text, _)| text.trim_start_matches(' ').starts_with('\t'));
            (tabbed.map_or(line, |(_, line)| line), "this line is indented with a tab; use spaces".into())
        }
        (_, ErrorKind::UnknownAnchor) => (
            line,
            "an alias has no anchor; does a value start with *, or does a colon follow the alias?".into(),
        ),
        (_, ErrorKind::UnexpectedCharacter { .. }) => {
            (line, "a value cannot have this character without quotes".into())
        }
        (_, ErrorKind::RecursionLimitExceeded) => (line, "nested past the limit of 100 levels".into()),
        _ => (line, error.info()),
    }
}
