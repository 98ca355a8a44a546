//! What a scalar means to each tool. Both read YAML 1.1, where `0644` is octal and `yes` is true.

use serde_json::{Number, Value, json};

use crate::input::base64;

/// The only key of a map that stands for a value with the tag `!vault` or `!unsafe`, as in Ansible's own JSON.
pub const VAULT: &str = "__ansible_vault";
pub const UNSAFE: &str = "__ansible_unsafe";
/// The same for the digits of a whole number that takes more than 64 bits.
pub const LARGE: &str = "__large_number";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Kubernetes,
    Ansible,
    /// Ansible's, with [`UNSAFE`] and [`LARGE`].
    Variables,
}

/// What stands before a scalar, or around it.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Plain,
    Quoted,
    /// `!!name`.
    Standard(&'a str),
    /// `!name`.
    Local(&'a str),
}

impl Dialect {
    pub(super) fn scalar(self, text: &str, form: Form<'_>) -> Result<Value, &'static str> {
        let typed = |fits: fn(&Value) -> bool| {
            let fitting = Some(self.plain(text)).filter(|value| fits(value) || value.is_object());
            fitting.ok_or("the value is not of the type that its tag names")
        };
        match form {
            Form::Plain => Ok(self.plain(text)),
            // As `ansible-inventory --list` shows it, but without the cipher text.
            Form::Local("vault" | "vault-encrypted") if self == Self::Ansible => Ok(json!({ VAULT: "" })),
            Form::Local("vault" | "vault-encrypted") => Ok(json!({ VAULT: text })),
            Form::Standard("binary") => self.binary(text),
            Form::Standard("null") => typed(Value::is_null),
            Form::Standard("bool") => typed(Value::is_boolean),
            Form::Standard("int") => typed(Value::is_number),
            Form::Standard("float") if self == Self::Kubernetes => typed(Value::is_number),
            Form::Standard("float") => match text.replace('_', "").parse().ok().and_then(Number::from_f64) {
                Some(float) => Ok(float.into()),
                None => typed(Value::is_number),
            },
            _ => Ok(text.into()),
        }
    }

    pub(super) fn plain(self, text: &str) -> Value {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Value::Null,
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
            "y" | "Y" | "n" | "N" if self == Self::Kubernetes => text.eq_ignore_ascii_case("y").into(),
            _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => text.into(),
            _ if self == Self::Kubernetes => {
                let number = go_integer(text).map(Value::from).or_else(|| self.float(go_float(text)?));
                number.unwrap_or_else(|| text.into())
            }
            _ if self == Self::Variables && is_large(text) => json!({ LARGE: text }),
            _ => python_number(text).map_or_else(|| text.into(), Value::Number),
        }
    }

    /// kubectl writes 1e3 as 1000, which an integer field accepts.
    pub(super) fn float(self, float: f64) -> Option<Value> {
        let whole = float.to_string().parse::<i64>().ok().filter(|_| self == Self::Kubernetes);
        whole.map(Value::from).or_else(|| Number::from_f64(float).map(Value::Number))
    }

    /// kubectl reads a key as any scalar and then writes it as text, so `yes` becomes `true`.
    pub(super) fn key(self, text: &str, value: Value) -> String {
        match value {
            Value::String(key) => key,
            Value::Bool(flag) if self == Self::Kubernetes => flag.to_string(),
            Value::Number(number) if self == Self::Kubernetes => match (go_integer(text), number.as_f64()) {
                (None, Some(float)) => go_text(float as f32),
                _ => number.to_string(),
            },
            _ => text.into(),
        }
    }

    fn binary(self, text: &str) -> Result<Value, &'static str> {
        let bytes = base64::decode(text.replace(char::is_whitespace, ""));
        match String::from_utf8(bytes.map_err(|_| "the value after !!binary is not base64")?) {
            Ok(text) => Ok(text.into()),
            // No variable that is read from an inventory can be binary.
            Err(_) if self == Self::Ansible => Ok(Value::Null),
            Err(_) => Err("the value after !!binary is not UTF-8, and would be damaged as text; \
                 leave the tag out, and put the base64 under data or binaryData"),
        }
    }
}

pub(super) fn is_large(text: &str) -> bool {
    text.parse::<i128>().is_ok_and(|whole| whole.to_string() == text && i64::try_from(whole).is_err())
}

fn split_sign(text: &str) -> (i128, &str) {
    (if text.starts_with('-') { -1 } else { 1 }, text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn unsigned(digits: &str, radix: u32) -> Option<i128> {
    i128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']))
}

fn go_whole(text: &str) -> Option<i128> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, digits) = split_sign(&text);
    let whole = match digits.split_at_checked(2) {
        Some(("0x", rest)) => unsigned(rest, 16),
        Some(("0b", rest)) => unsigned(rest, 2),
        Some(("0o", rest)) => unsigned(rest, 8),
        _ => unsigned(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    Some(sign * whole?)
}

fn go_integer(text: &str) -> Option<i64> {
    go_whole(text)?.try_into().ok()
}

fn go_float(text: &str) -> Option<f64> {
    let large = go_whole(text).and_then(|whole| u64::try_from(whole).ok()).filter(|_| !text.starts_with('+'));
    // After a leading point, Go takes an underscore only between digits.
    let is_misplaced = |(at, _): (usize, &str)| {
        let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
        !is_digit(at + 1) || !is_digit(at.wrapping_sub(1))
    };
    if text.starts_with('.') && text.match_indices('_').any(is_misplaced) {
        return None;
    }
    large.map(|whole| whole as f64).or_else(|| text.replace('_', "").parse().ok())
}

/// Go's shortest `%g`.
fn go_text(float: f32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power @ (..-4 | 6..))) => format!("{digits}e{power:+03}"),
        Some(_) => float.to_string(),
        None => float.to_string().replace("inf", ".inf"),
    }
}

fn python_number(text: &str) -> Option<Number> {
    let (sign, rest) = split_sign(text);
    let is_fraction =
        text.strip_prefix('.').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    (is_fraction || rest.starts_with(|c: char| c.is_ascii_digit())).then_some(())?;
    let digits = rest.replace('_', "");
    if let Some((whole, fraction)) = digits.split_once('.') {
        // A float needs a point, and a sign in its exponent.
        let exponent = fraction.split_once(['e', 'E']).map(|(_, exponent)| exponent);
        if exponent.is_some_and(|exponent| !exponent.starts_with(['+', '-']) || whole.contains(':')) {
            return None;
        }
        let whole = if whole.contains(':') { base_sixty(whole)?.to_string() } else { whole.into() };
        return Number::from_f64(format!("{whole}.{fraction}").parse::<f64>().ok()? * sign as f64);
    }
    let whole = match digits.split_at_checked(2) {
        Some(("0x", rest)) => unsigned(rest, 16),
        Some(("0b", rest)) => unsigned(rest, 2),
        _ if digits.starts_with('0') => unsigned(&digits, 8),
        _ => base_sixty(&digits),
    };
    i64::try_from(sign * whole?).ok().map(Number::from)
}

/// `1:30` is 90.
fn base_sixty(digits: &str) -> Option<i128> {
    let mut places = digits.split(':');
    let first = unsigned(places.next()?, 10)?;
    places.try_fold(first, |sum, place| {
        sum.checked_mul(60)?
            .checked_add(unsigned(place, 10).filter(|&number| number < 60 && place.len() <= 2)?)
    })
}
