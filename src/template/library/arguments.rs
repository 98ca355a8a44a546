//! A call's arguments, by position or by name as in Python. No error quotes one.

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use crate::template::failure::{Result, refuse};
use crate::template::files::LIMIT_MIB;

const ITEMS_LIMIT: usize = 1_000_000;

/// A name that ends in `?` may be left out, and is then undefined.
pub fn bind<const N: usize>(args: &[Value], names: [&str; N]) -> Result<[Value; N]> {
    let (named, positional) = match args.split_last() {
        Some((last, rest)) if last.is_kwargs() => (pairs(last)?, rest),
        _ => (Vec::new(), args),
    };
    let mut values: [_; N] = std::array::from_fn(|at| positional.get(at).cloned());
    let misfit =
        || refuse(format!("the arguments do not fit; it takes ({})", names.join(", ").replace('?', "")));
    for (key, value) in named {
        let at = names.iter().position(|name| Some(name.trim_end_matches('?')) == key.as_str());
        *at.and_then(|at| values.get_mut(at)).filter(|slot| slot.is_none()).ok_or_else(misfit)? = Some(value);
    }
    let is_missing = values.iter().zip(names).any(|(value, name)| value.is_none() && !name.ends_with('?'));
    if positional.len() > N || is_missing {
        return Err(misfit());
    }
    Ok(values.map(Option::unwrap_or_default))
}

pub fn only(args: &[Value]) -> Result<Value> {
    bind(args, ["value"]).map(|[value]| value)
}

/// `None` counts as left out.
pub fn given(value: &Value) -> Option<&Value> {
    Some(value).filter(|value| !value.is_undefined() && !value.is_none())
}

pub fn flag(value: &Value, default: bool) -> bool {
    if value.is_undefined() { default } else { value.is_true() }
}

/// Such as `a number`.
pub fn kind(value: &Value) -> String {
    match value.kind() {
        ValueKind::String => "text".into(),
        _ if value.is_tuple() => "a tuple".into(),
        ValueKind::Seq | ValueKind::Iterable => "a list".into(),
        kind @ (ValueKind::None | ValueKind::Undefined) => kind.to_string(),
        kind => format!("a {kind}"),
    }
}

pub fn misfit(wanted: &str, value: &Value) -> Error {
    refuse(format!("expected {wanted}, and got {}", kind(value)))
}

pub fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| misfit("text", value))
}

pub fn text_or<'a>(value: &'a Value, default: &'a str) -> Result<&'a str> {
    given(value).map_or(Ok(default), text)
}

pub fn integer(value: &Value) -> Result<i128> {
    let number = i128::try_from(value.clone()).ok().filter(|_| value.is_integer());
    number.ok_or_else(|| misfit("a whole number", value))
}

pub fn integer_or(value: &Value, default: i128) -> Result<i128> {
    given(value).map_or(Ok(default), integer)
}

/// A negative one, or none, sets no limit.
pub fn limit(value: &Value) -> Result<Option<usize>> {
    Ok(integer_or(value, -1)?.try_into().ok())
}

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// As in Python, a boolean is one too.
pub fn is_number(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
}

/// What a `for` would go through.
pub fn items(value: &Value) -> Result<Vec<Value>> {
    let items =
        given(value).and_then(|value| value.try_iter().ok()).ok_or_else(|| misfit("a list", value))?;
    let items: Vec<_> = items.take(ITEMS_LIMIT + 1).collect();
    check_length(items.len()).map(|()| items)
}

pub fn check_length(items: usize) -> Result<()> {
    if items > ITEMS_LIMIT {
        return Err(refuse(format!("a list is longer than the limit of {ITEMS_LIMIT} items")));
    }
    Ok(())
}

pub fn pairs(value: &Value) -> Result<Vec<(Value, Value)>> {
    let map = value.as_object().filter(|_| value.kind() == ValueKind::Map);
    Ok(map.and_then(|map| map.try_iter_pairs()).ok_or_else(|| misfit("a map", value))?.collect())
}

/// For a result whose size is known before it is built.
pub fn check_size(bytes: usize) -> Result<()> {
    match bytes as u64 > LIMIT_MIB << 20 {
        true => Err(refuse(format!("the output is larger than the limit of {LIMIT_MIB} MiB"))),
        false => Ok(()),
    }
}
