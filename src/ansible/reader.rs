//! One host's variables as labels, taints, names and flags.

use serde_json::Value;

use super::inventory::Host;
use super::notes::Notes;
use super::python;
use super::vars::unmarked;
use crate::input::text::non_empty;
use crate::input::yaml::VAULT;
use crate::scheduling::label::Labels;
use crate::scheduling::node::NodeName;
use crate::scheduling::taint::Taint;

/// Longer text is not parsed, as it would take many times the memory.
const COLLECTION_LIMIT: usize = 1 << 20;

/// A scalar as a template would print it.
fn plain(value: &Value) -> Result<String, &'static str> {
    match unmarked(value) {
        Value::String(text) if text.contains("{{") || text.contains("{%") => Err("is a Jinja template"),
        Value::String(text) => Ok(text.clone()),
        Value::Bool(flag) => Ok(if *flag { "True" } else { "False" }.into()),
        Value::Number(number) => Ok(number.to_string()),
        vault if vault.get(VAULT).is_some() => Err("is encrypted"),
        _ => Err("is not a plain value"),
    }
}

/// Reads one host's variables, and notes each that cannot be carried over.
pub struct Reader<'a> {
    pub host: &'a Host,
    pub notes: &'a mut Notes,
}

impl Reader<'_> {
    pub fn note(&mut self, text: &str) {
        self.notes.about(&self.host.name, text);
    }

    pub fn skip<T>(&mut self, what: &str, why: &str) -> Option<T> {
        self.note(&format!("{what} {why}, and is not carried over"));
        None
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        plain(self.host.vars.get(name)?).map_or_else(|why| self.skip(name, why), Some)
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.host.vars.get(name).is_some())
    }

    /// Like Ansible's `bool` filter, on the first of `names` that is set.
    pub fn flag(&mut self, names: &[&str]) -> Option<bool> {
        let name = names.iter().find(|name| self.host.vars.get(name).is_some())?;
        self.text(name).and_then(|text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => self.skip(name, "is neither true nor false"),
        })
    }

    /// The first of these variables that has a value.
    pub fn name_override<'n>(&self, overrides: &[&'n str]) -> Option<&'n str> {
        let is_set =
            |name: &&str| self.host.vars.get(name).is_some_and(|value| !value.is_null() && value != "");
        overrides.iter().copied().find(is_set)
    }

    pub fn node_name(&mut self, overrides: &[&str]) -> Option<NodeName> {
        let variable = self.name_override(overrides);
        let written = variable.map_or(Some(self.host.name.clone()), |name| self.text(name));
        let name = written.and_then(|name| name.to_lowercase().parse().ok());
        name.or_else(|| self.skip("the host", "has no usable node name"))
    }

    /// A map or list, which may have been written as a string.
    pub fn collection(&self, name: &str) -> Value {
        match self.host.vars.get(name).map(unmarked) {
            Some(Value::String(text)) if text.len() <= COLLECTION_LIMIT => {
                serde_json::from_str(text).unwrap_or_else(|_| python::literal(text))
            }
            other => other.cloned().unwrap_or_default(),
        }
    }

    /// The items of a list, or of a text with commas.
    fn items(&mut self, name: &str, value: &Value) -> Vec<String> {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let mut items = Vec::new();
        for value in values.iter().filter(|value| !value.is_null()) {
            let text = plain(value).map_or_else(|why| self.skip(name, why), Some).unwrap_or_default();
            items.extend(text.split(',').map(str::trim).filter_map(non_empty));
        }
        items
    }

    pub fn labels(&mut self, name: &str) -> Labels {
        let mut labels = Labels::default();
        self.add_labels(name, &self.collection(name), &mut labels);
        labels
    }

    pub fn add_labels(&mut self, name: &str, value: &Value, labels: &mut Labels) {
        let pair = |item: String| match item.split_once('=') {
            Some((key, value)) => (key.into(), Ok(value.into())),
            None => (item, Err("has no '='")),
        };
        let pairs: Vec<_> = match value.as_object().filter(|map| !map.contains_key(VAULT)) {
            Some(map) => map.iter().map(|(key, value)| (key.clone(), plain(value))).collect(),
            None => self.items(name, value).into_iter().map(pair).collect(),
        };
        let mut insert = |key: &str, value: String| labels.insert(&key.parse()?, &value.parse()?);
        for (key, value) in pairs {
            let why = match value.map(|value| insert(&key, value)) {
                Ok(Ok(())) => continue,
                Ok(Err(cause)) => format!("is not valid ({cause})"),
                Err(why) => why.into(),
            };
            self.skip::<()>(&format!("{key} in {name}"), &why);
        }
    }

    pub fn taints(&mut self, name: &str) -> Vec<Taint> {
        let items = self.items(name, &self.collection(name));
        let mut skip = |cause| self.skip(name, &format!("is not valid ({cause})"));
        items.iter().filter_map(|item| item.parse().map_or_else(&mut skip, Some)).collect()
    }
}
