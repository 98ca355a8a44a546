//! Jinja's operators, with Python's results and errors. `template/tokens.rs` turns them into these filters.

use minijinja::value::{Rest, Tuple, ValueKind};
use minijinja::{Error, State, Value};

use super::arguments::{self, check_length, check_size, is_list, is_number, items, kind};
use super::numbers::{real, whole};
use super::ordering::order;
use super::{methods, python, strings};
use crate::template::failure::{Result, refuse};

/// `rest` has each further operator, and its operand.
pub fn compare(state: &State, first: Value, rest: Rest<Value>) -> Result<bool> {
    let mut left = python::defined(state, first)?;
    for [symbol, right] in rest.as_chunks().0 {
        let symbol = arguments::text(symbol)?;
        let right = python::defined(state, right.clone())?;
        // A comparison goes no deeper than its left side, and a search no further than its right.
        if left.as_object().and(right.as_object()).is_some() {
            methods::shallow(state, left.clone())?;
        }
        if symbol.ends_with("in") {
            state.consume_fuel(right.len().unwrap_or_default() as u64 / 64)?;
        }
        let explain = |error: Error| refuse(format!("{symbol}: {}", error.detail().unwrap_or_default()));
        if !holds(&left, symbol, &right).map_err(explain)? {
            return Ok(false);
        }
        left = right;
    }
    Ok(true)
}

pub fn holds(left: &Value, symbol: &str, right: &Value) -> Result<bool> {
    Ok(match symbol {
        "==" | "!=" => (left == right) == (symbol == "=="),
        "in" | "not in" => contains(right, left)? == (symbol == "in"),
        "<" => order(left, right)?.is_lt(),
        "<=" => order(left, right)?.is_le(),
        ">" => order(left, right)?.is_gt(),
        _ => order(left, right)?.is_ge(),
    })
}

pub fn contains(whole: &Value, item: &Value) -> Result<bool> {
    match whole.as_str() {
        Some(whole) => Ok(whole.contains(arguments::text(item)?)),
        None if whole.kind() == ValueKind::Map && item.as_object().is_some() && !item.is_tuple() => {
            Err(arguments::misfit("a key", item))
        }
        None => Ok(items(whole)?.contains(item)),
    }
}

pub fn calculate(state: &mut State, left: Value, symbol: &str, right: Value) -> Result<Value> {
    let left = python::defined(state, left)?;
    let right = python::defined(state, right)?;
    let is_sequence = |value: &Value| is_list(value) || value.as_str().is_some();
    match symbol {
        "~" => join_texts(state, &python::str(&left)?, &python::str(&right)?),
        _ if is_number(&left) && is_number(&right) => arithmetic(&left, symbol, &right),
        "+" if let Some((left, right)) = left.as_str().zip(right.as_str()) => join_texts(state, left, right),
        "+" if is_list(&left) && is_list(&right) && left.is_tuple() == right.is_tuple() => {
            let joined = [items(&left)?, items(&right)?].concat();
            reserve(state, joined.len()).map(|()| like(&left, joined))
        }
        "*" if let Some(times) = whole(&right).filter(|_| is_sequence(&left)) => repeat(state, &left, times),
        "*" if let Some(times) = whole(&left).filter(|_| is_sequence(&right)) => repeat(state, &right, times),
        "%" if left.as_str().is_some() => strings::percent(state, &left, &right),
        _ => Err(refuse(format!("{symbol} cannot take {} and {}", kind(&left), kind(&right)))),
    }
}

fn join_texts(state: &State, left: &str, right: &str) -> Result<Value> {
    check_size(left.len() + right.len())?;
    state.consume_fuel((left.len() + right.len()) as u64 / 64)?;
    Ok([left, right].concat().into())
}

fn reserve(state: &State, length: usize) -> Result<()> {
    check_length(length)?;
    state.consume_fuel(length as u64 / 4)
}

fn like(model: &Value, items: Vec<Value>) -> Value {
    if model.is_tuple() { Tuple::new(items).into() } else { items.into() }
}

fn repeat(state: &State, sequence: &Value, times: i128) -> Result<Value> {
    let times = isize::try_from(times).map_err(|_| out_of_range())?.max(0).unsigned_abs();
    if let Some(text) = sequence.as_str() {
        check_size(text.len().saturating_mul(times))?;
        return join_texts(state, &text.repeat(times), "");
    }
    // The items are shared, but whatever is done with them later may copy each.
    check_size(python::str(sequence)?.len().saturating_mul(times))?;
    let items = items(sequence)?;
    let length = items.len().saturating_mul(times);
    reserve(state, length).map(|()| like(sequence, items.into_iter().cycle().take(length).collect()))
}

fn out_of_range() -> Error {
    refuse("a number is out of range")
}

/// `//` rounds down, and `%` has the sign of the divisor.
fn arithmetic(left: &Value, symbol: &str, right: &Value) -> Result<Value> {
    let one = real(left)?;
    let other = real(right)?;
    let is_division = ["/", "//", "%"].contains(&symbol);
    if (is_division && other == 0.0) || (symbol == "**" && one == 0.0 && other < 0.0) {
        return Err(refuse("the divisor is 0"));
    }
    let is_fraction = symbol == "/" || (symbol == "**" && other < 0.0);
    if let Some((one, other)) = whole(left).zip(whole(right)).filter(|_| !is_fraction) {
        let remainder = one
            .checked_rem(other)
            .map(|rest| if rest.signum() == -other.signum() { rest + other } else { rest });
        let result = match symbol {
            "+" => one.checked_add(other),
            "-" => one.checked_sub(other),
            "*" => one.checked_mul(other),
            "//" => remainder.and_then(|rest| one.checked_sub(rest)?.checked_div(other)),
            "%" => remainder,
            _ => u32::try_from(other).ok().and_then(|power| one.checked_pow(power)),
        };
        return result.map(Value::from).ok_or_else(out_of_range);
    }
    let rest = one % other;
    let rest = if rest * other < 0.0 { rest + other } else { rest.copysign(other) };
    let result = match symbol {
        "+" => one + other,
        "-" => one - other,
        "*" => one * other,
        // Past 53 bits a whole number would be rounded before the division.
        "/" if let Some((one, other)) = whole(left).zip(whole(right))
            && let Some(exact) = one.checked_div(other).filter(|exact| exact * other == one && one != 0) =>
        {
            exact as f64
        }
        "/" => one / other,
        "//" => ((one - rest) / other).round().copysign(one / other),
        "%" => rest,
        _ => one.powf(other),
    };
    if result.is_finite() { Ok(result.into()) } else { Err(out_of_range()) }
}
