//! Values of the user's own making: variables and patches. They may be secrets, so nothing here shows one.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Default)]
pub struct Data(pub Map<String, Value>);

/// A table, or YAML or JSON as text. Only text can have the null that removes a field.
#[derive(Clone, Serialize)]
pub struct WrittenPatch(pub Value);

fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(fields) => fields.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
    }
}

/// The library's own error would quote a number that is too large.
fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let value = toml::Value::deserialize(deserializer);
    value.map(to_json).map_err(|_| D::Error::custom("a number is out of range; put it in quotes"))
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match read(deserializer)? {
            Value::Object(fields) => Ok(Self(fields)),
            _ => Err(D::Error::custom("it takes a table, as under [vars]")),
        }
    }
}

impl<'de> Deserialize<'de> for WrittenPatch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match read(deserializer)? {
            patch @ (Value::Object(_) | Value::String(_)) => Ok(Self(patch)),
            _ => Err(D::Error::custom("it takes a table, or YAML or JSON in quotes")),
        }
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl fmt::Debug for WrittenPatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a patch")
    }
}
