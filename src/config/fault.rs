//! The TOML reader's errors in a user's words: which key, and what it takes.

use toml::de::{DeTable, DeValue, Error};

use super::jinja::{accepts_jinja, is_jinja};
use crate::input::text;
use crate::scheduling::label::is_word;

const BOOLEAN: &str = "true or false, in lower case and without quotes";
/// How serde names a type that is wanted, and one that was found.
const WANTED: [(&str, &str); 7] = [
    ("u16", "a whole number from 0 to 65535"),
    ("u64", "a whole number, 0 or more"),
    ("a boolean", BOOLEAN),
    ("a string", "text in quotes"),
    ("path string", "a path in quotes"),
    ("a sequence", "a list in brackets, such as [\"a\", \"b\"]"),
    ("a map", "tables that each have a name"),
];
const FOUND: [(&str, &str); 6] = [
    ("string", "text"),
    ("integer", "a number"),
    ("floating point", "a number with a point"),
    ("boolean", "true or false"),
    ("sequence", "a list"),
    ("map", "a table"),
];

pub fn offset(error: &Error) -> usize {
    error.span().map_or(0, |span| span.start)
}

/// For text that is not TOML. The line is not quoted, as it may set a password.
pub fn in_syntax(source: &str, error: &Error) -> String {
    let (before, after) = source.split_at_checked(offset(error)).unwrap_or_default();
    let line = [before.rsplit('\n').next(), after.lines().next()].map(Option::unwrap_or_default).concat();
    let (key, value) = line.split_once('=').unwrap_or_default();
    let word = value.split('#').next().unwrap_or_default().trim().to_lowercase();
    if line.contains('\u{a0}') {
        "this line has a no-break space; use plain spaces".into()
    } else if line.contains(['“', '”', '‘', '’']) {
        "this line has curly quotes; use \" or '".into()
    } else if ["true", "false", "yes", "no", "on", "off"].contains(&word.as_str())
        && value.trim() != "true"
        && value.trim() != "false"
        && !error.message().contains("key")
    {
        format!("for {}, write {BOOLEAN}", key.trim())
    } else if key.is_empty() && line.contains(':') {
        "this is TOML, so write key = value and not key: value".into()
    } else {
        error.message().into()
    }
}

/// For TOML that is no configuration.
pub fn in_content(source: &str, error: &Error) -> String {
    let root = DeTable::parse(source).ok();
    let Some((path, is_item)) = root.as_ref().and_then(|root| key_at(root.get_ref(), offset(error))) else {
        return error.message().into();
    };
    let key = text::join(path.iter().rev().map(|part| written(part)), ".");
    let message = error.message();
    if let Some((_, known)) =
        message.strip_prefix("unknown field ").and_then(|rest| rest.rsplit_once(", expected "))
    {
        let known = Vec::from_iter(known.split('`').skip(1).step_by(2));
        return unknown(&key, path.first().unwrap_or(&""), known);
    }
    let value = error.span().and_then(|span| source.get(span)).unwrap_or_default();
    if is_jinja(value)
        && value.starts_with(['"', '\''])
        && !accepts_jinja(&Vec::from_iter(path.iter().rev().map(|&key| key.into())))
    {
        let hint = if path.first() == Some(&"enabled") { "; write when = \"CONDITION\"" } else { "" };
        return format!("{key} takes no Jinja{hint}");
    }
    let mismatch = ["invalid type: ", "invalid value: "].iter().find_map(|start| message.strip_prefix(start));
    let Some((found, wanted)) = mismatch.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return format!("{key}: {message}");
    };
    let wanted = WANTED.iter().find(|(name, _)| *name == wanted).map_or(wanted, |(_, words)| words);
    let found = FOUND.iter().find(|(name, _)| found.starts_with(name) && is_of_another_type(error));
    let found = found.map(|(_, words)| format!("; this is {words}")).unwrap_or_default();
    format!("{}{key} takes {wanted}{found}", if is_item { "each item of " } else { "" })
}

pub fn is_of_another_type(error: &Error) -> bool {
    error.message().starts_with("invalid type")
}

fn written(key: &str) -> String {
    if is_word(key, "-_") { key.into() } else { format!("{key:?}") }
}

fn unknown(key: &str, last: &str, known: Vec<&str>) -> String {
    if key.starts_with("helm.") && last == "version" {
        return format!("there is no key {key}; the chart's archive or folder decides its version");
    }
    let likeness =
        |name: &&str| strsim::normalized_damerau_levenshtein(&text::clip(last, 64).to_lowercase(), name);
    let nearest = known.iter().copied().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    match nearest.filter(|name| likeness(name) > 0.55) {
        Some(name) => format!("there is no key {key}; did you mean {name}?"),
        None => format!("there is no key {key}; the keys here are {}", known.join(", ")),
    }
}

/// The innermost key at that offset, last part first, and whether the offset is in an item of its list.
fn key_at<'a>(table: &'a DeTable<'_>, offset: usize) -> Option<(Vec<&'a str>, bool)> {
    table.iter().find_map(|(key, value)| {
        let is_here = key.span().contains(&offset) || value.span().contains(&offset);
        let is_item = matches!(value.get_ref(), DeValue::Array(_)) && offset > value.span().start;
        let inner = value.get_ref().as_table().and_then(|inner| key_at(inner, offset));
        let (mut path, is_item) = inner.or(is_here.then(|| (Vec::new(), is_item)))?;
        path.push(key.get_ref());
        Some((path, is_item))
    })
}
