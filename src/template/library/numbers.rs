//! Filters on numbers. As in Python, a boolean is one too.

use minijinja::value::ValueKind;
use minijinja::{State, Value};

use super::arguments::{self, bind, integer, integer_or, only, text_or};
use super::table::Table;
use crate::template::failure::{Result, refuse};

pub const FILTERS: Table = &[
    ("int", |_, args| {
        let [value, default, base] = bind(args, ["value", "default?", "base?"])?;
        let base = integer_or(&base, 10)?;
        let exact = value.as_str().map_or_else(|| whole(&value), |text| parse_whole(text, base));
        let truncated = || to_float(&value).filter(|number| number.abs() < 1e38).map(|number| number as i128);
        Ok(exact.or_else(truncated).map_or(or(default, 0), Value::from))
    }),
    ("float", |_, args| {
        let [value, default] = bind(args, ["value", "default?"])?;
        Ok(to_float(&value).map_or(or(default, 0.0), Value::from))
    }),
    ("abs", |_, args| {
        let value = only(args)?;
        Ok(whole(&value).map_or(real(&value)?.abs().into(), |number| number.unsigned_abs().into()))
    }),
    ("round", round),
];

fn or(value: Value, default: impl Into<Value>) -> Value {
    if value.is_undefined() { default.into() } else { value }
}

pub fn whole(value: &Value) -> Option<i128> {
    if value.kind() == ValueKind::Bool { Some(value.is_true().into()) } else { integer(value).ok() }
}

pub fn real(value: &Value) -> Result<f64> {
    let number = whole(value).map(|number| number as f64).or_else(|| f64::try_from(value.clone()).ok());
    number.ok_or_else(|| arguments::misfit("a number", value))
}

fn to_float(value: &Value) -> Option<f64> {
    value.as_str().map_or_else(|| real(value).ok(), |text| text.trim().replace('_', "").parse().ok())
}

fn parse_whole(text: &str, base: i128) -> Option<i128> {
    let text = text.trim().replace('_', "").to_lowercase();
    let prefix = [(2, "0b"), (8, "0o"), (16, "0x")].into_iter().find(|(known, _)| *known == base);
    let text = prefix.map_or(text.clone(), |(_, prefix)| text.replacen(prefix, "", 1));
    i128::from_str_radix(&text, base.try_into().ok().filter(|base| (2..=36).contains(base))?).ok()
}

/// Python's `%`, which has the sign of the divisor.
pub fn remainder(value: &Value, divisor: &Value) -> Result<f64> {
    let (rest, by) = match whole(value).zip(whole(divisor)) {
        Some((number, by)) => (number.checked_rem(by).map_or(f64::NAN, |rest| rest as f64), by as f64),
        None => (real(value)? % real(divisor)?, real(divisor)?),
    };
    match rest * by < 0.0 {
        _ if by == 0.0 => Err(refuse("the divisor is 0")),
        true => Ok(rest + by),
        false => Ok(rest),
    }
}

fn round(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, precision, method] = bind(args, ["value", "precision?", "method?"])?;
    let number = real(&value)?;
    let places = integer_or(&precision, 0)?.clamp(-300, 300) as i32;
    let scale = 10f64.powi(places);
    let coarse = (number / 10f64.powi(-places)).round_ties_even() * 10f64.powi(-places);
    Ok(match (text_or(&method, "common")?, whole(&value), usize::try_from(places)) {
        ("ceil", ..) => ((number * scale).ceil() / scale).into(),
        ("floor", ..) => ((number * scale).floor() / scale).into(),
        ("common", Some(exact), Ok(_)) => exact.into(),
        ("common", Some(_), Err(_)) => (coarse as i128).into(),
        // Scaling would round twice, and make 2.68 of 2.675.
        ("common", None, Ok(places)) => format!("{number:.places$}").parse().unwrap_or(number).into(),
        ("common", None, Err(_)) => coarse.into(),
        _ => return Err(refuse("the method must be common, ceil or floor")),
    })
}
