//! Values as Python writes them: `str` and `json.dumps`.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use serde_json::Value as Json;

use super::arguments::{self, check_size, is_list};
use crate::input::yaml::{LARGE, UNSAFE};
use crate::template::failure::{Result, refuse};

const DEPTH_LIMIT: usize = 100;

/// The error names the expression, which only the engine can do.
pub fn defined(state: &State, value: Value) -> Result<Value> {
    if value.is_undefined() { minijinja::filters::string(state, &value) } else { Ok(value) }
}

pub fn deeper(depth: usize) -> Result<usize> {
    match depth < DEPTH_LIMIT {
        true => Ok(depth + 1),
        false => Err(refuse(format!("a value is nested past the limit of {DEPTH_LIMIT} levels"))),
    }
}

/// For what is neither text, a number, a list nor a map.
fn unwritable(value: &Value) -> Error {
    match value.is_undefined() {
        true => Error::new(ErrorKind::UndefinedError, "an item of a list or a map is undefined"),
        false => arguments::misfit("data", value),
    }
}

pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => Value::from(flag),
        Json::Number(number) => number.as_i128().map_or_else(|| Value::from(number.as_f64()), Value::from),
        Json::String(text) => Value::from(text),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(fields) if let Some(inner) = fields.get(UNSAFE) => from_json(inner),
        _ if let Some(Ok(number)) = json.get(LARGE).and_then(Json::as_str).map(str::parse::<i128>) => {
            number.into()
        }
        Json::Object(fields) => Value::from_pairs(fields.iter().map(|(key, value)| (key, from_json(value)))),
    }
}

pub fn to_data(value: &Value) -> Result<Json> {
    serde_json::from_str(&JSON.write(value)?).map_err(|_| refuse("a number is out of range"))
}

fn float(number: f64) -> String {
    let plain = format!("{number:?}").to_lowercase();
    match plain.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => plain,
    }
}

pub fn str(value: &Value) -> Result<String> {
    value.as_str().map_or_else(|| Style { has_tuples: true, ..REPR }.write(value), |text| Ok(text.into()))
}

/// `None` and a left-out argument give no text.
pub fn str_or_empty(value: &Value) -> Result<String> {
    arguments::given(value).map_or(Ok(String::new()), str)
}

/// As `{{ }}` prints it.
pub fn printed(value: &Value) -> Result<String> {
    value.as_str().map_or_else(|| REPR.write(value), |text| Ok(text.into()))
}

#[derive(Clone, Copy)]
pub struct Style<'a> {
    pub is_json: bool,
    pub has_tuples: bool,
    pub indent: Option<usize>,
    pub sorts_keys: bool,
    pub is_ascii: bool,
    /// After an item, and after a key.
    pub separators: (&'a str, &'a str),
}

pub const JSON: Style = Style {
    is_json: true,
    has_tuples: false,
    indent: None,
    sorts_keys: false,
    is_ascii: true,
    separators: (", ", ": "),
};
const REPR: Style = Style { is_json: false, ..JSON };

impl Style<'_> {
    pub fn write(&self, value: &Value) -> Result<String> {
        let mut out = String::new();
        self.value(value, 0, &mut out).map(|()| out)
    }

    fn value(&self, value: &Value, depth: usize, out: &mut String) -> Result<()> {
        check_size(out.len())?;
        match value.kind() {
            ValueKind::None if self.is_json => out.push_str("null"),
            ValueKind::Bool if self.is_json => out.push_str(&value.is_true().to_string()),
            ValueKind::None | ValueKind::Bool => out.push_str(&value.to_string()),
            ValueKind::Number if value.is_integer() => out.push_str(&value.to_string()),
            ValueKind::Number => out.push_str(&float(f64::try_from(value.clone()).unwrap_or(f64::NAN))),
            ValueKind::String => self.text(value.as_str().unwrap_or_default(), out),
            ValueKind::Map => {
                let mut pairs = arguments::pairs(value)?;
                if self.sorts_keys {
                    pairs.sort_by(|(one, _), (other, _)| one.cmp(other));
                }
                let entries = pairs.into_iter().map(|(key, value)| (Some(key), value));
                self.container(["{", "}"], entries.collect(), depth, out)?;
            }
            _ if is_list(value) => {
                let entries = Vec::from_iter(arguments::items(value)?.into_iter().map(|item| (None, item)));
                let tuple = ["(", if entries.len() == 1 { ",)" } else { ")" }];
                let is_named = !self.is_json && value.downcast_object_ref::<Group>().is_some();
                let brackets =
                    if is_named || (self.has_tuples && value.is_tuple()) { tuple } else { ["[", "]"] };
                self.container(brackets, entries, depth, out)?;
            }
            _ => return Err(unwritable(value)),
        }
        Ok(())
    }

    fn container(
        &self,
        [open, close]: [&str; 2],
        entries: Vec<(Option<Value>, Value)>,
        depth: usize,
        out: &mut String,
    ) -> Result<()> {
        let inner = deeper(depth)?;
        let new_line = |depth: usize, out: &mut String| {
            let Some(width) = self.indent.map(|indent| indent.saturating_mul(depth)) else { return Ok(()) };
            check_size(width).map(|()| out.extend(["\n", &" ".repeat(width)]))
        };
        out.push_str(open);
        for (at, (key, value)) in entries.iter().enumerate() {
            out.push_str(if at == 0 { "" } else { self.separators.0 });
            new_line(inner, out)?;
            if let Some(key) = key {
                let is_quoted = self.is_json && key.as_str().is_none();
                self.value(&if is_quoted { self.write(key)?.into() } else { key.clone() }, inner, out)?;
                out.push_str(self.separators.1);
            }
            self.value(value, inner, out)?;
        }
        if !entries.is_empty() {
            new_line(depth, out)?;
        }
        out.push_str(close);
        Ok(())
    }

    fn text(&self, text: &str, out: &mut String) {
        let quote = if self.is_json || (text.contains('\'') && !text.contains('"')) { '"' } else { '\'' };
        out.push(quote);
        for c in text.chars() {
            let is_unprintable =
                c != ' ' && (c.is_control() || c.is_whitespace() || "\u{ad}\u{200b}\u{feff}".contains(c));
            match c {
                '\n' | '\r' | '\t' | '\\' => out.extend(c.escape_default()),
                _ if c == quote => out.extend(['\\', c]),
                '\u{8}' if self.is_json => out.push_str("\\b"),
                '\u{c}' if self.is_json => out.push_str("\\f"),
                _ if self.is_json && (c < ' ' || (self.is_ascii && c > '~')) => {
                    out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
                }
                _ if self.is_json || !is_unprintable => out.push(c),
                ..='\u{ff}' => out.push_str(&format!("\\x{:02x}", u32::from(c))),
                _ => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            }
        }
        out.push(quote);
    }
}

/// What `groupby` gives: a named tuple.
#[derive(Debug)]
pub struct Group {
    pub grouper: Value,
    pub list: Value,
}

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match (key.as_str(), key.as_usize()) {
            (Some("grouper"), _) | (_, Some(0)) => Some(self.grouper.clone()),
            (Some("list"), _) | (_, Some(1)) => Some(self.list.clone()),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(2)
    }
}
