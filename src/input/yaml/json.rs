//! JSON, within a budget. Both tools try it before YAML.

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::dialect::{Dialect, LARGE, is_large};
use crate::input::{Budget, InputError, Place};

/// Those that are not empty, each with its first line.
pub type Documents = Vec<(usize, Value)>;

/// One or more values. An error is one of syntax, unless the budget is overdrawn.
pub fn documents(
    text: &str,
    dialect: Dialect,
    file: &Place,
    budget: &Budget,
) -> Result<Documents, InputError> {
    let text = if dialect == Dialect::Variables { &mark_large(text) } else { text };
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut documents = Vec::new();
    let mut last_line = 1;
    let mut counted = 0;
    while let Some(raw) = values.next() {
        let invalid = |line, error| file.line(line).error(format!("not valid JSON: {error}"));
        let raw = raw.map_err(|error| invalid(error.line(), error))?.get();
        last_line += text.get(counted..values.byte_offset()).unwrap_or_default().matches('\n').count();
        counted = values.byte_offset();
        let line = last_line - raw.matches('\n').count();
        let builder = Builder { dialect, budget };
        let value = builder.deserialize(&mut serde_json::Deserializer::from_str(raw)).map_err(|error| {
            let line = line + error.line().saturating_sub(1);
            match budget.spend(0, 0) {
                Ok(()) => invalid(line, error),
                Err(overdrawn) => file.line(line).error(overdrawn.cause()),
            }
        })?;
        documents.push((line, value));
    }
    Ok(documents)
}

/// Marks each [`LARGE`] number, which the reader would round.
fn mark_large(json: &str) -> String {
    let mut result = String::new();
    let mut is_quoted = false;
    let mut is_escaped = false;
    for piece in json.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c)) {
        let word = piece.trim_end_matches([',', ']', '}', ' ', '\t', '\r', '\n']);
        match !is_quoted && is_large(word) {
            true => result.push_str(&piece.replace(word, &json!({ LARGE: word }).to_string())),
            false => result.push_str(piece),
        }
        let is_literal = is_escaped && piece.len() == 1;
        is_quoted ^= piece.ends_with('"') && !is_literal;
        is_escaped = piece.ends_with('\\') && !is_literal;
    }
    result
}

/// With no room to spare, which for small maps would be most of the memory.
pub fn map_of(pairs: Vec<(String, Value)>) -> Value {
    let mut map = Map::with_capacity(pairs.len());
    pairs.into_iter().for_each(|(key, value)| drop(map.insert(key, value)));
    map.into()
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    dialect: Dialect,
    budget: &'a Budget,
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        let value = input.deserialize_any(self)?;
        let cost = if value.is_array() || value.is_object() { 2 } else { 1 };
        self.budget.spend(cost, 0).map_err(de::Error::custom)?;
        Ok(value)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        let is_float = self.dialect == Dialect::Kubernetes && i64::try_from(number).is_err();
        Ok(if is_float { (number as f64).into() } else { number.into() })
    }

    fn visit_f64<E>(self, float: f64) -> Result<Value, E> {
        Ok(self.dialect.float(float).unwrap_or_default())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(self)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some(key) = input.next_key()? {
            pairs.push((key, input.next_value_seed(self)?));
        }
        Ok(map_of(pairs))
    }
}
