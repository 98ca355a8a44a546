//! The tests, as in `value is NAME`.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use minijinja::value::ValueKind;
use minijinja::{State, Value, tests};

use super::arguments::{self, bind, is_list, items, only, text_or};
use super::numbers::remainder;
use super::operators::{contains, holds};
use super::table::{Table, borrowed};
use super::{patterns, python};
use crate::template::failure::{Result, refuse};

pub const TESTS: Table = &[
    ("defined", |_, args| is(args, |value| !value.is_undefined())),
    ("undefined", |_, args| is(args, Value::is_undefined)),
    ("none", |_, args| is(args, Value::is_none)),
    ("boolean", |_, args| is(args, tests::is_boolean)),
    ("true", |_, args| is(args, tests::is_true)),
    ("false", |_, args| is(args, tests::is_false)),
    ("number", |_, args| is(args, arguments::is_number)),
    ("integer", |_, args| is(args, Value::is_integer)),
    ("float", |_, args| is(args, tests::is_float)),
    ("string", |_, args| is(args, tests::is_string)),
    ("mapping", |_, args| is(args, tests::is_mapping)),
    ("sequence", |_, args| is(args, has_items)),
    ("iterable", |_, args| is(args, has_items)),
    ("odd", |_, args| Ok((remainder(&only(args)?, &2.into())? == 1.0).into())),
    ("even", |_, args| Ok((remainder(&only(args)?, &2.into())? == 0.0).into())),
    ("divisibleby", |_, args| between(args, |one, other| Ok(remainder(one, other)? == 0.0))),
    borrowed!("sameas", tests::is_sameas),
    ("eq", |_, args| compare(args, "==")),
    ("equalto", |_, args| compare(args, "==")),
    ("==", |_, args| compare(args, "==")),
    ("ne", |_, args| compare(args, "!=")),
    ("!=", |_, args| compare(args, "!=")),
    ("lt", |_, args| compare(args, "<")),
    ("<", |_, args| compare(args, "<")),
    ("le", |_, args| compare(args, "<=")),
    ("<=", |_, args| compare(args, "<=")),
    ("gt", |_, args| compare(args, ">")),
    (">", |_, args| compare(args, ">")),
    ("ge", |_, args| compare(args, ">=")),
    (">=", |_, args| compare(args, ">=")),
    ("in", |_, args| compare(args, "in")),
    ("contains", |_, args| between(args, contains)),
    ("subset", |_, args| between(args, is_subset)),
    ("superset", |_, args| between(args, |one, other| is_subset(other, one))),
    ("any", |_, args| Ok(items(&only(args)?)?.iter().any(Value::is_true).into())),
    ("all", |_, args| Ok(items(&only(args)?)?.iter().all(Value::is_true).into())),
    ("truthy", |_, args| truthy(args).map(Value::from)),
    ("falsy", |_, args| truthy(args).map(|is_so| (!is_so).into())),
    ("match", |state, args| patterns::matches(state, args, [r"\A(?:", ")"])),
    ("search", |state, args| patterns::matches(state, args, ["", ""])),
    ("regex", |state, args| patterns::matches(state, args, ["", ""])),
    ("version", version),
    ("version_compare", version),
];

fn is(args: &[Value], test: fn(&Value) -> bool) -> Result<Value> {
    Ok(test(&only(args)?).into())
}

fn compare(args: &[Value], symbol: &str) -> Result<Value> {
    between(args, |one, other| holds(one, symbol, other))
}

fn between(args: &[Value], test: impl Fn(&Value, &Value) -> Result<bool>) -> Result<Value> {
    let [one, other] = bind(args, ["value", "other"])?;
    test(&one, &other).map(Value::from)
}

fn has_items(value: &Value) -> bool {
    is_list(value) || matches!(value.kind(), ValueKind::String | ValueKind::Map)
}

fn is_subset(one: &Value, other: &Value) -> Result<bool> {
    let one = items(one)?;
    let other = BTreeSet::from_iter(items(other)?);
    match one.iter().chain(&other).find(|item| item.as_object().is_some() && !item.is_tuple()) {
        Some(nested) => Err(arguments::misfit("plain items", nested)),
        None => Ok(one.iter().all(|item| other.contains(item))),
    }
}

fn truthy(args: &[Value]) -> Result<bool> {
    let [value, convert_bool] = bind(args, ["value", "convert_bool?"])?;
    let is_no =
        |word: &str| ["n", "no", "off", "0", "false", "f"].contains(&word.trim().to_lowercase().as_str());
    Ok(value.is_true() && !(convert_bool.is_true() && value.as_str().is_some_and(is_no)))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(u128),
    Word(String),
}

fn part(text: &str) -> Part {
    text.parse().ok().filter(|_| !text.starts_with('+')).map_or_else(|| Part::Word(text.into()), Part::Number)
}

/// Runs of digits and of letters. A number and a word cannot be compared, as with `v1.2` and `1.2`.
fn loose_order(one: &str, other: &str) -> Result<Ordering> {
    let [one, other] = [one, other].map(|version| {
        let class = |c: &char| (c.is_ascii_digit(), c.is_ascii_lowercase(), *c == '.');
        let chars = Vec::from_iter(version.chars());
        let runs = chars.chunk_by(|one, other| class(one) == class(other)).filter(|run| !run.contains(&'.'));
        Vec::from_iter(runs.map(|run| part(&String::from_iter(run))))
    });
    match one.iter().zip(&other).find(|(one, other)| one != other) {
        Some((Part::Number(_), Part::Word(_)) | (Part::Word(_), Part::Number(_))) => Err(refuse(
            "one version has a number where the other has a letter; do both start with v, or neither?",
        )),
        _ => Ok(one.cmp(&other)),
    }
}

/// The release, whether it is final, and the parts of a pre-release.
fn semantic(version: &str) -> Result<(Vec<Part>, bool, Vec<Part>)> {
    let version = version.split('+').next().unwrap_or_default();
    let (release, early) =
        version.split_once('-').map_or((version, None), |(release, early)| (release, Some(early)));
    let release = Vec::from_iter(release.split('.').map(part));
    if !matches!(release[..], [Part::Number(_), Part::Number(_), Part::Number(_)]) {
        return Err(refuse("a version is not of the form 1.2.3"));
    }
    Ok((release, early.is_none(), early.into_iter().flat_map(|early| early.split('.').map(part)).collect()))
}

fn version(_: &mut State, args: &[Value]) -> Result<Value> {
    let [one, other, operator, strict, kind] =
        bind(args, ["value", "version", "operator?", "strict?", "version_type?"])?;
    if !one.is_true() || !other.is_true() {
        return Err(refuse("a version is empty"));
    }
    let one = python::str(&one)?;
    let other = python::str(&other)?;
    let order = match text_or(&kind, "loose")? {
        "loose" if !strict.is_true() => loose_order(&one, &other)?,
        "semver" | "semantic" => semantic(&one)?.cmp(&semantic(&other)?),
        _ => return Err(refuse("only the version types loose and semver are offered")),
    };
    Ok(Value::from(match text_or(&operator, "eq")? {
        "==" | "=" | "eq" => order.is_eq(),
        "!=" | "<>" | "ne" => order.is_ne(),
        "<" | "lt" => order.is_lt(),
        "<=" | "le" => order.is_le(),
        ">" | "gt" => order.is_gt(),
        ">=" | "ge" => order.is_ge(),
        _ => return Err(refuse("the operator must be one of <, <=, ==, !=, >= and >")),
    }))
}
