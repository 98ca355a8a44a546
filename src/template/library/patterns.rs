//! Regular expressions, as Python's `re` has them.

use fancy_regex::{Captures, Regex, RegexBuilder};
use minijinja::value::Tuple;
use minijinja::{State, Value};

use super::arguments::{bind, check_size, limit, only, text};
use super::python;
use super::table::Table;
use crate::template::failure::{Result, refuse};

/// In the engine's fuel.
const COMPILING: u64 = 100;

pub const FILTERS: Table = &[
    ("regex_replace", replace),
    ("regex_search", search),
    ("regex_findall", find_all),
    ("regex_escape", |_, args| {
        let escape =
            |c| "()[]{}?*+-|^$\\.&~# \t\n\r\u{b}\u{c}".contains(c).then_some('\\').into_iter().chain([c]);
        Ok(python::str(&only(args)?)?.chars().flat_map(escape).collect::<String>().into())
    }),
];

struct Search {
    regex: Regex,
    subject: String,
}

impl Search {
    fn new(state: &State, value: &Value, pattern: &str, flags: [Value; 2]) -> Result<Self> {
        let [ignorecase, multiline] = flags.map(|flag| flag.is_true());
        state.consume_fuel(COMPILING)?;
        let subject = python::str(value)?;
        let has_last_line_end = subject.ends_with('\n') && !multiline && !pattern.starts_with("(?m");
        let translated = translate(pattern, has_last_line_end);
        let regex = RegexBuilder::new(&translated).case_insensitive(ignorecase).multi_line(multiline).build();
        Ok(Self { regex: regex.map_err(|_| refuse("the pattern is not valid"))?, subject })
    }

    fn find(&self, state: &State, from: usize) -> Result<Option<Captures<'_, str>>> {
        state.consume_fuel(1)?;
        let found = self.regex.captures_from_pos(self.subject.as_str(), from);
        found.map_err(|_| refuse("the pattern takes more work than the limit allows"))
    }

    /// Unlike the library's own iterator, this has an empty match right after another.
    fn each(
        &self,
        state: &State,
        most: usize,
        mut take: impl FnMut(&Captures<str>) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        for _ in 0..most {
            let Some(captures) = self.find(state, at)? else { break };
            take(&captures)?;
            let range = captures.get(0).map(|whole| whole.range()).unwrap_or_default();
            match self.subject.get(range.end..).and_then(|rest| rest.chars().next()) {
                _ if !range.is_empty() => at = range.end,
                Some(next) => at = range.end + next.len_utf8(),
                None => break,
            }
        }
        Ok(())
    }

    /// By its number or its name. `None` if it took no part in the match.
    fn group<'a>(&self, captures: &Captures<'a, str>, name: &str) -> Result<Option<&'a str>> {
        let index =
            name.parse().ok().or_else(|| self.regex.capture_names().position(|known| known == Some(name)));
        let index = index.filter(|&index| index < captures.len());
        let index = index.ok_or_else(|| refuse("the pattern has no such group"))?;
        Ok(captures.get(index).map(|found| found.as_str()))
    }

    fn expand(&self, captures: &Captures<str>, mut template: &str, out: &mut String) -> Result<()> {
        while let Some((plain, rest)) = template.split_once('\\') {
            let digits = rest.bytes().take(2).take_while(u8::is_ascii_digit).count();
            let named = rest.strip_prefix("g<").and_then(|rest| rest.split_once('>'));
            let group = named.or(rest.split_at_checked(digits).filter(|_| digits > 0));
            let (piece, rest) = match (group, rest.split_at_checked(1)) {
                (Some((name, rest)), _) => (self.group(captures, name)?.unwrap_or_default(), rest),
                (_, Some(("n", rest))) => ("\n", rest),
                (_, Some(("r", rest))) => ("\r", rest),
                (_, Some(("t", rest))) => ("\t", rest),
                (_, Some(("\\", rest))) => ("\\", rest),
                _ if rest.starts_with(|c: char| !c.is_ascii_alphabetic()) => ("\\", rest),
                _ => return Err(refuse("the replacement has a bad escape")),
            };
            out.extend([plain, piece]);
            check_size(out.len())?;
            template = rest;
        }
        out.push_str(template);
        check_size(out.len())
    }
}

/// Python's `$` also matches before a last line end, and its classes do not nest.
fn translate(pattern: &str, has_last_line_end: bool) -> String {
    let mut result = String::new();
    let mut chars = pattern.chars();
    let mut class = None;
    while let Some(c) = chars.next() {
        match (c, class) {
            ('\\', _) => match chars.next() {
                Some('Z') => result.push_str(r"\z"),
                Some(plain @ ('<' | '>')) => result.push(plain),
                next => result.extend([c].into_iter().chain(next)),
            },
            ('$', None) if has_last_line_end => result.push_str(r"(?=\n?\z)"),
            ('[', None) => {
                result.push(c);
                class = Some(result.len() + usize::from(chars.as_str().starts_with('^')));
            }
            (']', Some(start)) if result.len() > start => {
                result.push(c);
                class = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => result.extend(['\\', c]),
            _ => result.push(c),
        }
    }
    result
}

fn replace(state: &mut State, args: &[Value]) -> Result<Value> {
    let [value, pattern, replacement, ignorecase, multiline, count] =
        bind(args, ["value", "pattern", "replacement?", "ignorecase?", "multiline?", "count?"])?;
    let search = Search::new(state, &value, text(&pattern)?, [ignorecase, multiline])?;
    let replacement = if replacement.is_undefined() { "" } else { text(&replacement)? };
    let mut result = String::new();
    let mut copied = 0;
    search.each(state, limit(&count)?.filter(|&count| count > 0).unwrap_or(usize::MAX), |captures| {
        let range = captures.get(0).map(|whole| whole.range()).unwrap_or_default();
        result.push_str(search.subject.get(copied..range.start).unwrap_or_default());
        copied = range.end;
        search.expand(captures, replacement, &mut result)
    })?;
    Ok((result + search.subject.get(copied..).unwrap_or_default()).into())
}

fn search(state: &mut State, args: &[Value]) -> Result<Value> {
    let (groups, args): (Vec<_>, Vec<_>) =
        args.iter().enumerate().partition(|(at, value)| *at > 1 && !value.is_kwargs());
    let args = Vec::from_iter(args.into_iter().map(|(_, value)| value.clone()));
    let [value, pattern, flags @ ..] = bind(&args, ["value", "regex", "ignorecase?", "multiline?"])?;
    let search = Search::new(state, &value, text(&pattern)?, flags)?;
    let Some(captures) = search.find(state, 0)? else { return Ok(Value::from(())) };
    if groups.is_empty() {
        return Ok(search.group(&captures, "0")?.into());
    }
    let group = |(_, name): &(usize, &Value)| {
        let name = text(name)?.strip_prefix('\\').ok_or_else(|| refuse(r"name a group as \1 or \g<name>"))?;
        search.group(&captures, name.trim_start_matches("g<").trim_end_matches('>'))
    };
    groups.iter().map(group).collect()
}

fn find_all(state: &mut State, args: &[Value]) -> Result<Value> {
    let [value, pattern, multiline, ignorecase] =
        bind(args, ["value", "regex", "multiline?", "ignorecase?"])?;
    let search = Search::new(state, &value, text(&pattern)?, [ignorecase, multiline])?;
    let mut found = Vec::new();
    let mut size = 0;
    search.each(state, usize::MAX, |captures| {
        let groups = Vec::from_iter(captures.iter().map(|group| group.map_or("", |group| group.as_str())));
        size += groups.iter().map(|group| group.len() + 16).sum::<usize>();
        found.push(match groups.as_slice() {
            [one] | [_, one] => Value::from(*one),
            _ => Tuple::new(groups.into_iter().skip(1).map(Value::from).collect()).into(),
        });
        check_size(size)
    })?;
    Ok(found.into())
}

/// For the tests. `anchors` go before and after the pattern.
pub fn matches(state: &State, args: &[Value], [before, after]: [&str; 2]) -> Result<Value> {
    let [value, pattern, flags @ ..] = bind(args, ["value", "pattern", "ignorecase?", "multiline?"])?;
    let pattern = format!("{before}{}{after}", text(&pattern)?);
    Ok(Search::new(state, &value, &pattern, flags)?.find(state, 0)?.is_some().into())
}
