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

/// Takes that much of the rendering's fuel.
type Spend<'a> = &'a dyn Fn(u64) -> Result<()>;

struct Search {
    regex: Regex,
    subject: String,
}

impl Search {
    fn new(spend: Spend, value: &Value, pattern: &str, flags: [Value; 2]) -> Result<Self> {
        let [ignorecase, multiline] = flags.map(|flag| flag.is_true());
        spend(COMPILING)?;
        let subject = python::str(value)?;
        let has_last_line_end = subject.ends_with('\n') && !multiline && !pattern.starts_with("(?m");
        let translated = translate(pattern, has_last_line_end);
        let regex = RegexBuilder::new(&translated).case_insensitive(ignorecase).multi_line(multiline).build();
        Ok(Self { regex: regex.map_err(|_| refuse("the pattern is not valid"))?, subject })
    }

    fn find(&self, spend: Spend, from: usize) -> Result<Option<Captures<'_, str>>> {
        spend(1)?;
        let found = self.regex.captures_from_pos(self.subject.as_str(), from);
        found.map_err(|_| refuse("the pattern takes more work than the limit allows"))
    }

    /// Unlike the library's own iterator, this has an empty match right after another.
    fn each(
        &self,
        spend: Spend,
        most: usize,
        mut take: impl FnMut(&Captures<str>) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        for _ in 0..most {
            let Some(captures) = self.find(spend, at)? else { break };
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

    /// Of a group, by its number or its name.
    fn index_of(&self, name: &str) -> Result<usize> {
        let index =
            name.parse().ok().or_else(|| self.regex.capture_names().position(|known| known == Some(name)));
        index
            .filter(|&index| index < self.regex.captures_len())
            .ok_or_else(|| refuse("the pattern has no such group"))
    }

    /// `None` if it took no part in the match.
    fn group<'a>(&self, captures: &Captures<'a, str>, name: &str) -> Result<Option<&'a str>> {
        Ok(captures.get(self.index_of(name)?).map(|found| found.as_str()))
    }

    /// It is `None` if nothing matches.
    fn replace(&self, spend: Spend, replacement: &str, most: usize) -> Result<Option<String>> {
        let mut result: Option<String> = None;
        let mut copied = 0;
        self.each(spend, most, |captures| {
            let out = result.get_or_insert_default();
            let range = captures.get(0).map(|whole| whole.range()).unwrap_or_default();
            out.push_str(self.subject.get(copied..range.start).unwrap_or_default());
            copied = range.end;
            for piece in pieces(replacement)? {
                out.push_str(match piece {
                    Piece::Text(text) => text,
                    Piece::Group(name) => self.group(captures, name)?.unwrap_or_default(),
                });
                check_size(out.len())?;
            }
            Ok(())
        })?;
        Ok(result.map(|result| result + self.subject.get(copied..).unwrap_or_default()))
    }
}

/// A part of a replacement.
enum Piece<'a> {
    Text(&'a str),
    /// Its number or its name.
    Group(&'a str),
}

fn pieces(mut replacement: &str) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some((plain, rest)) = replacement.split_once('\\') {
        let digits = rest.bytes().take(2).take_while(u8::is_ascii_digit).count();
        let named = rest.strip_prefix("g<").and_then(|rest| rest.split_once('>'));
        let group = named.or(rest.split_at_checked(digits).filter(|_| digits > 0));
        let (piece, rest) = match (group, rest.split_at_checked(1)) {
            (Some((name, rest)), _) => (Piece::Group(name), rest),
            (_, Some(("n", rest))) => (Piece::Text("\n"), rest),
            (_, Some(("r", rest))) => (Piece::Text("\r"), rest),
            (_, Some(("t", rest))) => (Piece::Text("\t"), rest),
            (_, Some(("\\", rest))) => (Piece::Text("\\"), rest),
            _ if rest.starts_with(|c: char| !c.is_ascii_alphabetic()) => (Piece::Text("\\"), rest),
            _ => return Err(refuse("the replacement has a bad escape")),
        };
        pieces.extend([Piece::Text(plain), piece]);
        replacement = rest;
    }
    pieces.push(Piece::Text(replacement));
    Ok(pieces)
}

/// What Ansible's module `replace` does: every match is replaced, and `^` and `$` match at each line. No error quotes either part.
pub struct Substitution<'a> {
    pub regexp: &'a str,
    pub replace: &'a str,
}

impl Substitution<'_> {
    fn search(&self, text: &str) -> Result<Search> {
        Search::new(&|_| Ok(()), &text.into(), self.regexp, [false.into(), true.into()])
    }

    /// It is `None` if nothing matches. `has_time` is asked before each match.
    pub fn apply(
        &self,
        text: &str,
        has_time: &dyn Fn() -> Result<(), String>,
    ) -> Result<Option<String>, String> {
        let spend = |_| has_time().map_err(refuse);
        self.search(text).and_then(|search| search.replace(&spend, self.replace, usize::MAX)).map_err(cause)
    }

    /// The replacement's texts between its references to groups. It fails if the pattern or a reference is not valid.
    pub fn literal_parts(&self) -> Result<Vec<String>, String> {
        let search = self.search("").map_err(cause)?;
        let mut parts = vec![String::new()];
        for piece in pieces(self.replace).map_err(cause)? {
            match piece {
                Piece::Text(text) => parts.last_mut().into_iter().for_each(|part| part.push_str(text)),
                Piece::Group(name) => {
                    search.index_of(name).map(|_| parts.push(String::new())).map_err(cause)?
                }
            }
        }
        Ok(parts)
    }
}

fn cause(error: minijinja::Error) -> String {
    error.detail().unwrap_or_default().into()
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
    let search =
        Search::new(&|fuel| state.consume_fuel(fuel), &value, text(&pattern)?, [ignorecase, multiline])?;
    let replacement = if replacement.is_undefined() { "" } else { text(&replacement)? };
    let most = limit(&count)?.filter(|&count| count > 0).unwrap_or(usize::MAX);
    let replaced = search.replace(&|fuel| state.consume_fuel(fuel), replacement, most)?;
    Ok(replaced.unwrap_or(search.subject).into())
}

fn search(state: &mut State, args: &[Value]) -> Result<Value> {
    let (groups, args): (Vec<_>, Vec<_>) =
        args.iter().enumerate().partition(|(at, value)| *at > 1 && !value.is_kwargs());
    let args = Vec::from_iter(args.into_iter().map(|(_, value)| value.clone()));
    let [value, pattern, flags @ ..] = bind(&args, ["value", "regex", "ignorecase?", "multiline?"])?;
    let search = Search::new(&|fuel| state.consume_fuel(fuel), &value, text(&pattern)?, flags)?;
    let Some(captures) = search.find(&|fuel| state.consume_fuel(fuel), 0)? else {
        return Ok(Value::from(()));
    };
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
    let search =
        Search::new(&|fuel| state.consume_fuel(fuel), &value, text(&pattern)?, [ignorecase, multiline])?;
    let mut found = Vec::new();
    let mut size = 0;
    search.each(&|fuel| state.consume_fuel(fuel), usize::MAX, |captures| {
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
    Ok(Search::new(&|fuel| state.consume_fuel(fuel), &value, &pattern, flags)?
        .find(&|fuel| state.consume_fuel(fuel), 0)?
        .is_some()
        .into())
}
