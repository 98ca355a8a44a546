//! A file's documents, one by one. The parser reads YAML 1.2, so the two forms that only the tools'
//! older parsers take are mended for it.

use std::borrow::Cow;
use std::ops::Range;
use std::thread;

use granit_parser::{ErrorKind, ScanError};
use serde_json::Value;

use super::dialect::Dialect;
use super::doubt::{OLD_BREAK, OLD_BREAKS};
use super::loader::{LoadError, Loader, Outline};
use crate::input::{Budget, InputError, Place};

/// After each mend its document is read again.
const REREAD_LIMIT_MIB: usize = 16;
/// A text of this length is read on two threads. A shorter one is not worth it, and a longer one could
/// take twice the memory before it is refused.
const SHARED: Range<usize> = 16 << 10..1 << 20;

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
        if SHARED.contains(&text.len()) {
            self.read_halves(text)
        } else {
            self.read_parts(parts(text), &mut 0)
        }
    }

    /// Gives what reading in order would: a second half that is not simply good is read again, in its turn.
    fn read_halves(&self, text: &str) -> Result<Vec<Document>, InputError> {
        let mut passed = 0;
        let (first, second): (Vec<_>, Vec<_>) = parts(text).partition(|(_, part)| {
            passed += part.len();
            passed - part.len() / 2 <= text.len() / 2
        });
        let Self { dialect, file, is_typed, has_outline, .. } = *self;
        let ahead = || {
            let budget = Budget::default();
            let mut reread = 0;
            let stream = Stream { dialect, file, budget: &budget, is_typed, has_outline };
            let documents = stream.read_parts(second.iter().copied(), &mut reread).ok()?;
            (reread == 0).then_some((documents, budget))
        };
        thread::scope(|scope| {
            let helper = thread::Builder::new().spawn_scoped(scope, ahead);
            let mut reread = 0;
            let mut documents = self.read_parts(first, &mut reread)?;
            documents.extend(match helper.ok().and_then(|helper| helper.join().ok()?) {
                Some((rest, spent)) if self.budget.absorb(&spent) => rest,
                _ => self.read_parts(second.iter().copied(), &mut reread)?,
            });
            Ok(documents)
        })
    }

    fn read_parts<'t>(
        &self,
        parts: impl IntoIterator<Item = Part<'t>>,
        reread: &mut usize,
    ) -> Result<Vec<Document>, InputError> {
        let mut documents = Vec::new();
        for (lines_before, part) in parts {
            self.budget.spend(1, 0).map_err(|limit| self.file.line(lines_before + 1).error(limit.cause()))?;
            self.read_part(part, lines_before, reread, &mut documents)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_threads_give_the_documents_errors_and_spending_of_one() {
        let file = Place::named("f");
        let mut rng = fastrand::Rng::with_seed(1);
        let mut outcomes = [0, 0];
        for _ in 0..300 {
            let document = |_| match rng.usize(..30) {
                0 => "a: [\n",
                1..4 => "a: 'mended'# comment\n",
                4..8 => "",
                8..15 => "a: &x [1, 2, 3]\nb: *x\n",
                _ => "a:\n  b: c\n",
            };
            let text = Vec::from_iter((0..12).map(document)).join("---\n");
            let spent = 1_000_000 - rng.usize(..250);
            let [one, two] = [false, true].map(|is_shared| {
                let budget = &Budget::default();
                budget.spend(spent, 0).unwrap();
                let stream = Stream {
                    dialect: Dialect::Kubernetes,
                    file: &file,
                    budget,
                    is_typed: true,
                    has_outline: true,
                };
                let read = if is_shared {
                    stream.read_halves(&text)
                } else {
                    stream.read_parts(parts(&text), &mut 0)
                };
                let room = (0..).take_while(|_| budget.spend(1, 0).is_ok()).count();
                let shown = |found: Document| (found.line, found.value, found.outline);
                read.map(|all| (Vec::from_iter(all.into_iter().map(shown)), room))
                    .map_err(|error| error.to_string())
            });
            assert_eq!(one, two, "{text}");
            outcomes[usize::from(one.is_ok())] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
    }
}
