//! The site's variables: `vars_files`, then `[vars]`, then the environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};
use serde_json::Value as Json;

use super::files::{Files, LIMIT_MIB, PlainText};
use crate::config::Draft;
use crate::input::decrypted::scalars;
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, InputError, Place, file};

#[derive(Clone)]
pub struct Variable {
    /// As it was written.
    pub json: Json,
    pub value: Value,
    /// Its whole file is a vault.
    pub is_secret: bool,
}

/// A value that is worked out only if a template uses it.
#[derive(Debug)]
pub struct Deferred {
    pub name: Arc<str>,
    pub place: Place,
    pub text: DeferredText,
}

#[derive(Debug)]
pub enum DeferredText {
    Template(String),
    Vault(String),
}

impl Object for Deferred {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

#[derive(Clone, Default)]
pub struct Variables(BTreeMap<String, Variable>);

impl Variables {
    /// They win over those of the files.
    pub fn add_settings(&mut self, draft: &Draft) {
        let settings = &draft.settings;
        for (name, json) in &settings.vars.0 {
            self.set(name, json.clone(), &draft.origins().of(&[&format!("vars.{name}")]), false);
        }
        for (name, text) in &settings.vars_from_environment.0 {
            let place = Place::named(format!("NODESTRAP_VARS__{}", name.to_uppercase()));
            // The environment has no letter case to go by.
            let alike = self.0.keys().filter(|known| known.eq_ignore_ascii_case(name));
            for name in Vec::from_iter(alike.chain([name]).cloned()) {
                self.set(&name, text.clone(), &place, false);
            }
        }
    }

    pub fn add_file(
        &mut self,
        path: &Path,
        origin: &Place,
        files: &Files,
        budget: &Budget,
    ) -> Result<(), InputError> {
        let path = &files.tree.resolve(path);
        let place = Place::file(path);
        let source =
            files.tree.read(path, LIMIT_MIB).map_err(|error| file::fault_from(origin, path, &error))?;
        files.note(&[path.into()]);
        let PlainText { text: source, is_secret } =
            files.decrypt(source.into()).map_err(|error| place.error(error))?;
        let document = yaml::single_document(&source, Dialect::Variables, &place, budget)?;
        if !document.is_object() && !document.is_null() {
            return Err(place.error(
                "expected a map of variables, as name: value, or a vault that starts with $ANSIBLE_VAULT;",
            ));
        }
        let lines = source.lines().zip(1..).filter_map(|(text, line)| Some((text.split_once(':')?.0, line)));
        let lines = BTreeMap::from_iter(lines);
        for (name, json) in document.as_object().into_iter().flatten() {
            let place = lines.get(name.as_str()).map_or(place.clone(), |&line| place.line(line));
            // YAML would make it a part of the name, or of the next key in the place of an indent.
            if name.contains('\u{a0}') {
                return Err(place.error("a variable's name has a no-break space; use plain spaces"));
            }
            self.set(name, json.clone(), &place, is_secret);
        }
        Ok(())
    }

    fn set(&mut self, name: &str, json: Json, place: &Place, is_secret: bool) {
        self.0
            .insert(name.into(), Variable { value: deferring(&json, &name.into(), place), json, is_secret });
    }

    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.0.get(name)
    }

    /// Those whose names stand in `texts`, or in the value of such a one. Unlike those that a rendering
    /// reads, they do not depend on the cluster's facts.
    pub fn mentioned_in(&self, mut texts: Vec<Arc<str>>) -> BTreeMap<&str, &Json> {
        let mut found = BTreeMap::new();
        while let Some(text) = texts.pop() {
            let words = BTreeSet::from_iter(text.split(|c: char| !c.is_alphanumeric() && c != '_'));
            for (name, variable) in words.into_iter().filter_map(|word| self.0.get_key_value(word)) {
                if found.insert(name.as_str(), &variable.json).is_none() {
                    texts.extend(templates(&variable.json));
                }
            }
        }
        found
    }
}

pub fn templates(json: &Json) -> impl Iterator<Item = Arc<str>> {
    scalars(json).into_iter().filter(|text| is_template(text))
}

pub fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|mark| text.contains(mark))
}

/// Only here does text become a template. So what a lookup or the cluster gives is never rendered.
pub fn deferring(json: &Json, name: &Arc<str>, place: &Place) -> Value {
    let defer = |text| Value::from_object(Deferred { name: name.clone(), place: place.clone(), text });
    match json {
        Json::String(text) if is_template(text) => defer(DeferredText::Template(text.clone())),
        _ if let Some(vault) = json.get(yaml::VAULT).and_then(Json::as_str) => {
            defer(DeferredText::Vault(vault.into()))
        }
        Json::Array(items) => items.iter().map(|item| deferring(item, name, place)).collect(),
        Json::Object(fields) if !fields.contains_key(yaml::UNSAFE) && !fields.contains_key(yaml::LARGE) => {
            Value::from_pairs(fields.iter().map(|(key, value)| (key, deferring(value, name, place))))
        }
        _ => super::library::python::from_json(json),
    }
}
