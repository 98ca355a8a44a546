//! Jinja in the configuration: which keys take it, and how a result becomes a value.
//!
//! A file is parsed before anything is rendered. So a variable can fill one setting, and cannot add a setting or a step.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use serde_json::Value as Json;
use toml::Value;
use toml::de::{DeTable, DeValue};

use crate::input::{InputError, Place};

/// The keys of steps that accept Jinja.
const STEP_KEYS: [&str; 19] = [
    "chart",
    "daemonset",
    "health_except",
    "ignore",
    "jsonpath",
    "key",
    "kustomize",
    "labels",
    "names",
    "namespace",
    "path",
    "release",
    "remove_labels",
    "remove_taints",
    "resource",
    "restart",
    "selector",
    "taints",
    "values",
];

/// As in `apply.cni.path`. No deeper key accepts Jinja.
const MAX_KEY_DEPTH: usize = 3;

/// A key's path, such as `["apply", "cni", "path"]`.
pub type KeyPath = Vec<String>;

/// Evaluates Jinja with the site's variables. `place` is the line of the key.
pub trait Evaluator {
    fn condition(&self, expression: &str, place: &Place) -> Result<bool, InputError>;

    fn render(&self, template: &str, place: &Place) -> Result<Rendered, InputError>;
}

pub struct Rendered {
    /// It is text, unless the template is one whole expression.
    pub value: Json,
    /// The byte ranges of that text which were copied from the template.
    pub literal: Vec<Range<usize>>,
}

/// For a configuration that has no variables.
pub struct NoJinja;

impl Evaluator for NoJinja {
    fn condition(&self, _: &str, place: &Place) -> Result<bool, InputError> {
        Err(place.error("no variables are known here"))
    }

    fn render(&self, _: &str, place: &Place) -> Result<Rendered, InputError> {
        Err(place.error("no variables are known here"))
    }
}

pub fn is_jinja(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

pub fn accepts_jinja(keys: &[String]) -> bool {
    match Vec::from_iter(keys.iter().map(String::as_str)).as_slice() {
        ["version" | "vars_files"] | ["untaint", "names" | "keys"] => true,
        ["infra", "labels" | "names" | "selector" | "tolerate"] => true,
        ["nodes" | "apply" | "helm" | "patch" | "absent" | "wait" | "tolerate", _, key] => {
            STEP_KEYS.contains(key)
        }
        _ => false,
    }
}

fn has_jinja(value: &DeValue<'_>) -> bool {
    match value {
        DeValue::String(text) => is_jinja(text),
        DeValue::Array(items) => items.iter().any(|item| has_jinja(item.get_ref())),
        DeValue::Table(fields) => fields.values().any(|field| has_jinja(field.get_ref())),
        _ => false,
    }
}

/// Takes the values with Jinja out of a file's table, as they can be checked only once they are rendered. Returns their keys.
pub fn extract_templates(table: &mut DeTable<'_>, outer: &[String]) -> Vec<KeyPath> {
    let mut taken = Vec::new();
    let mut keys_here = Vec::new();
    for (key, value) in table.iter_mut() {
        let keys = [outer, &[key.get_ref().to_string()]].concat();
        if accepts_jinja(&keys) && has_jinja(value.get_ref()) {
            keys_here.push(key.clone());
            taken.push(keys);
        } else if let (DeValue::Table(inner), 1..MAX_KEY_DEPTH) = (value.get_mut(), keys.len()) {
            taken.extend(extract_templates(inner, &keys));
        }
    }
    for key in keys_here {
        table.remove(&key);
    }
    taken
}

/// A value that has Jinja, as it was written.
#[derive(Clone)]
pub struct Template {
    pub(super) keys: KeyPath,
    pub(super) value: Value,
    pub(super) place: Place,
    /// The base for relative paths.
    pub(super) folder: PathBuf,
}

impl Template {
    pub(super) fn render(&self, evaluator: &dyn Evaluator) -> Result<Value, InputError> {
        let with_key = |error| with_key(&self.keys, &self.place, error);
        let rendered = self.render_part(&self.value, evaluator).map_err(with_key)?;
        // An empty `names` or `selector` would match everything.
        let is_empty = rendered.as_array().is_some_and(Vec::is_empty)
            || rendered.as_str().is_some_and(|text| text.trim().is_empty());
        if is_empty && self.keys.last().is_some_and(|key| key == "names" || key == "selector") {
            return Err(with_key(
                self.place.error("it is empty; to choose nothing, switch the table off with when"),
            ));
        }
        Ok(rendered)
    }

    /// For an item of `vars_files`.
    pub fn paths(&self, evaluator: &dyn Evaluator) -> Result<Vec<PathBuf>, InputError> {
        let rendered = self.render(evaluator)?;
        let path = |item: &Value| Some(self.folder.join(item.as_str().filter(|path| !path.is_empty())?));
        let paths = rendered.as_array().and_then(|items| items.iter().map(path).collect());
        paths.ok_or_else(|| self.place.error("once rendered, vars_files takes a list of paths"))
    }

    fn render_part(&self, written: &Value, evaluator: &dyn Evaluator) -> Result<Value, InputError> {
        Ok(match written {
            Value::String(template) if is_jinja(template) => {
                let rendered = evaluator.render(template, &self.place)?;
                let is_comma_separated =
                    self.keys.last().is_some_and(|key| key == "labels" || key == "selector");
                if is_comma_separated && self.value.is_str() && adds_an_item(&rendered) {
                    let cause = "a variable here holds a comma, which would add a label or a condition; \
                                 to give several, make the whole value one expression";
                    return Err(self.place.error(cause));
                }
                to_toml(rendered.value).map_err(|cause| self.place.error(cause))?
            }
            Value::Array(items) => {
                let mut rendered = Vec::new();
                for item in items {
                    match self.render_part(item, evaluator)? {
                        Value::Array(several) if item.is_str() => rendered.extend(several),
                        one => rendered.push(one),
                    }
                }
                rendered.into()
            }
            Value::Table(fields) => {
                let field =
                    |(key, value): (&String, _)| Ok((key.clone(), self.render_part(value, evaluator)?));
                Value::Table(fields.iter().map(field).collect::<Result<_, InputError>>()?)
            }
            plain => plain.clone(),
        })
    }
}

/// Puts the key before the cause. If the fault is in a variable's file, that place is kept too.
pub fn with_key(keys: &[String], place: &Place, error: InputError) -> InputError {
    let cause = if error.place == *place { error.cause } else { error.to_string() };
    place.error(format!("{}: {cause}", keys.join(".")))
}

/// Whether an expression within a longer text has given a comma outside of parentheses, which `zone in (a,b)` has.
/// A lone expression may give any commas.
fn adds_an_item(Rendered { value, literal }: &Rendered) -> bool {
    let mut depth = 0;
    let mut characters = value.as_str().filter(|_| !literal.is_empty()).unwrap_or_default().char_indices();
    characters.any(|(at, c)| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth <= 0 && !literal.iter().any(|range| range.contains(&at))
    })
}

/// Every key that takes Jinja takes text. YAML reads `1.10` as 1.1 and `yes` as true, so those cannot be turned back into text.
fn to_toml(value: Json) -> Result<Value, &'static str> {
    match value {
        Json::String(text) => Ok(text.into()),
        Json::Number(number) if !number.is_f64() => Ok(number.to_string().into()),
        Json::Array(items) => items.into_iter().map(to_toml).collect::<Result<_, _>>().map(Value::Array),
        Json::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| Ok((key, to_toml(value)?)))
            .collect::<Result<_, _>>()
            .map(Value::Table),
        Json::Number(_) => Err(
            "it gives a number with a point, and YAML reads 1.10 as 1.1; put the variable's value in quotes",
        ),
        Json::Bool(_) => {
            Err("it gives true or false, and text is needed; put the variable's value in quotes")
        }
        Json::Null => Err("it gives no value; set the variable, or switch the table off with when"),
    }
}

/// The type of the key `when`. It checks the value's type and discards it, as the conditions are kept apart from the settings.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct When;

impl<'de> Deserialize<'de> for When {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for When {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a condition in quotes, such as \"storage != 'none'\", or a list of them")
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<Self, E> {
        Ok(Self)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Self, E> {
        Ok(Self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(Self)
    }
}

/// The first of the conditions that is false, as it was written. Those after it are not evaluated.
pub fn first_false(
    when: &Value,
    place: &Place,
    evaluator: &dyn Evaluator,
) -> Result<Option<String>, InputError> {
    match when {
        Value::Array(all) => {
            all.iter().find_map(|one| first_false(one, place, evaluator).transpose()).transpose()
        }
        Value::String(expression) => Ok((!evaluator.condition(expression, place)?).then(|| when.to_string())),
        _ => Ok((when.as_bool() == Some(false)).then(|| when.to_string())),
    }
}
