//! Reads each layer strictly, while its lines are still known, and merges the layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use config::Source as _;
use serde::Deserialize;
use toml::de::{DeTable, Deserializer};
use toml::{Table, Value};

use super::data::Data;
use super::jinja::{self, KeyPath, Template};
use super::{Settings, Texts, fault};
use crate::input::{Budget, InputError, Place, text};

const PREFIX: &str = "NODESTRAP";
/// A step that is on needs one of these.
const CONTENT_KEYS: [&str; 10] = [
    "path",
    "kustomize",
    "chart",
    "remove",
    "resource",
    "daemonset",
    "labels",
    "taints",
    "remove_labels",
    "remove_taints",
];

/// Where each dotted key was last set.
#[derive(Debug, Default)]
pub struct Origins {
    places: BTreeMap<String, Place>,
    /// The files that were read, in order.
    pub files: Vec<Place>,
}

impl Origins {
    /// The place of the first of `keys` that the user set.
    pub fn of(&self, keys: &[&str]) -> Place {
        let place = keys.iter().find_map(|&key| self.places.get(key));
        place.cloned().unwrap_or_else(|| Place::named("the defaults"))
    }

    pub(super) fn flag(&mut self, key: &str, flag: &str) {
        self.places.insert(key.to_owned(), Place::named(flag));
    }

    fn record(&mut self, prefix: &str, table: &DeTable<'_>, place: &dyn Fn(usize) -> Place) {
        for (key, value) in table {
            let path = format!("{prefix}{}", key.get_ref());
            if let Some(inner) = value.get_ref().as_table() {
                self.record(&format!("{path}."), inner, place);
            }
            self.places.insert(path, place(key.span().start));
        }
    }
}

#[derive(Default)]
pub struct Layers {
    /// It lacks the templates and the conditions.
    merged: Table,
    pub templates: BTreeMap<KeyPath, Template>,
    /// Each table's `when`.
    pub conditions: BTreeMap<KeyPath, Value>,
    pub origins: Origins,
    vars_from_environment: Data,
}

impl Layers {
    pub fn add_files(&mut self, texts: &Texts) -> Result<(), InputError> {
        for read in &texts.files {
            let (path, source) = read.as_ref().map_err(InputError::clone)?;
            let file = Place::file(path);
            self.add_text(source, &texts.folder_of(path), &file)?;
            self.origins.files.push(file);
        }
        Ok(())
    }

    pub fn add_text(&mut self, source: &str, folder: &Path, file: &Place) -> Result<(), InputError> {
        let ends: Vec<_> = source.match_indices('\n').map(|(at, _)| at).collect();
        self.add(source, folder, &|offset| file.line(ends.partition_point(|&end| end < offset) + 1))
    }

    pub fn add_variables(&mut self) -> Result<(), InputError> {
        let source = config::Environment::with_prefix(PREFIX).prefix_separator("_").separator("__");
        let variables = source.collect().map_err(|error| Place::named("the environment").error(error))?;
        for (key, value) in variables.into_iter().collect::<BTreeMap<_, _>>() {
            let value = value.to_string();
            // Without `__` it is someone else's variable, unless it is one of the two top-level keys.
            if key.contains('.') || (["kubeconfig", "node_name"].contains(&key.as_str()) && !value.is_empty())
            {
                self.add_variable(&key, &value)?;
            }
        }
        Ok(())
    }

    /// A variable has no type, so it takes the first reading that its key accepts.
    fn add_variable(&mut self, key: &str, value: &str) -> Result<(), InputError> {
        let place = Place::named(format!("{PREFIX}_{}", key.to_uppercase().replace('.', "__")));
        match key.split('.').collect::<Vec<_>>().as_slice() {
            ["infra", "labels", _, ..] | ["nodes", _, "labels", _, ..] => {
                let cause = "a label key would lose its letter case here; end the name at LABELS, and write key=value,key=value";
                return Err(place.error(cause));
            }
            // As with Ansible's `-e name=value`, it is text. A guess would turn the version 1.20 into 1.2.
            ["vars", name] => {
                self.vars_from_environment.0.insert((*name).into(), value.into());
                return Ok(());
            }
            ["vars", ..] => return Err(place.error("only a whole variable can be set here, as text")),
            _ => {}
        }
        let path = text::join(key.split('.').map(Value::from), ".");
        let list: Vec<_> = value.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
        // Ansible writes a boolean as True.
        let typed =
            value.parse::<Value>().ok().or_else(|| value.to_lowercase().parse().ok().map(Value::Boolean));
        let list = (!jinja::is_jinja(value)).then(|| Value::from(list));
        let readings = typed.into_iter().chain([Value::from(value)]).chain(list);
        let sources = Vec::from_iter(readings.map(|reading| format!("{path} = {reading}")));
        // A reading of the right type says more about what is wrong.
        let misfit = |source: &&String| {
            toml::from_str::<Settings>(source)
                .map_or_else(|error| 1 + u8::from(fault::is_of_another_type(&error)), |_| 0)
        };
        self.add(sources.iter().min_by_key(misfit).unwrap_or(&path), Path::new(""), &|_| place.clone())
    }

    fn add(&mut self, source: &str, folder: &Path, place: &dyn Fn(usize) -> Place) -> Result<(), InputError> {
        let bad_syntax = |error| place(fault::offset(&error)).error(fault::in_syntax(source, &error));
        let mut root = DeTable::parse(source).map_err(bad_syntax)?;
        self.origins.record("", root.get_ref(), place);
        let templates = BTreeSet::from_iter(jinja::extract_templates(root.get_mut(), &[]));
        let bad_content = |error| place(fault::offset(&error)).error(fault::in_content(source, &error));
        Settings::deserialize(Deserializer::from(root)).map_err(bad_content)?;
        self.merge(toml::from_str(source).map_err(bad_content)?, &[], &templates, folder);
        Ok(())
    }

    /// The result is not looked at for Jinja again.
    pub fn add_rendered(
        &mut self,
        template: &Template,
        value: &Value,
        budget: &Budget,
    ) -> Result<(), InputError> {
        let Template { keys, place, folder, .. } = template;
        let source =
            format!("{} = {value}", text::join(keys.iter().map(|key| Value::from(key.as_str())), "."));
        budget
            .spend(source.matches(',').count(), source.len())
            .map_err(|limit| place.error(limit.cause()))?;
        let bad_content =
            |error| place.error(format!("once rendered, {}", fault::in_content(&source, &error)));
        toml::from_str::<Settings>(&source).map_err(bad_content)?;
        self.merge(toml::from_str(&source).map_err(bad_content)?, &[], &BTreeSet::new(), folder);
        Ok(())
    }

    /// Tables merge. A label map, a list, a variable or a patch replaces the earlier one. Paths are relative to `folder`.
    fn merge(&mut self, layer: Table, outer: &[String], templates: &BTreeSet<KeyPath>, folder: &Path) {
        let anchor = |value: Value| match value.as_str().filter(|path| !path.is_empty()) {
            Some(path) => folder.join(path).to_string_lossy().as_ref().into(),
            None => value,
        };
        for (key, value) in layer {
            let keys = [outer, std::slice::from_ref(&key)].concat();
            if templates.contains(&keys) {
                let place = self.origins.of(&[&keys.join(".")]);
                self.table_mut(outer).map(|table| table.remove(&key));
                self.templates.insert(keys.clone(), Template { keys, value, place, folder: folder.into() });
                continue;
            }
            self.templates.remove(&keys);
            let value = match (Vec::from_iter(keys.iter().map(String::as_str)).as_slice(), value) {
                (
                    ["vars", _] | ["infra", "labels"] | ["nodes", _, "labels"] | ["patch", _, "patch"],
                    whole,
                ) => whole,
                (["kubeconfig"] | [_, _, "path" | "kustomize" | "chart"], path) => anchor(path),
                (["vars_files" | "wait_for_files"] | ["helm", _, "values"], Value::Array(paths)) => {
                    Value::Array(paths.into_iter().map(anchor).collect())
                }
                (_, Value::Table(table)) => {
                    self.table_mut(outer)
                        .map(|outer| outer.entry(key).or_insert_with(|| Table::new().into()));
                    self.merge(table, &keys, templates, folder);
                    continue;
                }
                ([.., "when"], when) => {
                    self.conditions.insert(outer.into(), when);
                    continue;
                }
                (_, value) => value,
            };
            self.table_mut(outer).map(|table| table.insert(key, value));
        }
    }

    fn table(&self, keys: &[String]) -> Option<&Table> {
        keys.iter().try_fold(&self.merged, |table, key| table.get(key)?.as_table())
    }

    fn table_mut(&mut self, keys: &[String]) -> Option<&mut Table> {
        keys.iter().try_fold(&mut self.merged, |table, key| table.get_mut(key)?.as_table_mut())
    }

    pub fn is_enabled(&self, table: &[String]) -> bool {
        self.table(table).and_then(|table| table.get("enabled")?.as_bool()) != Some(false)
    }

    pub fn set_enabled(&mut self, table: &[String], enabled: bool) {
        self.table_mut(table).map(|table| table.insert("enabled".into(), enabled.into()));
    }

    /// Each table such as `[apply.NAME]`, and whether it says what its step does.
    pub fn step_tables(&self) -> Vec<(KeyPath, bool)> {
        let mut tables = Vec::new();
        for kind in Settings::STEP_KINDS {
            for (name, table) in self.merged.get(*kind).and_then(Value::as_table).into_iter().flatten() {
                let keys = vec![(*kind).to_owned(), name.clone()];
                let has = |key: &&str| {
                    table.get(key).is_some()
                        || self.templates.contains_key(&[&keys[..], &[(*key).into()]].concat())
                };
                let has_content = CONTENT_KEYS.iter().any(has);
                tables.push((keys, has_content));
            }
        }
        tables
    }

    /// The tables that take `enabled`.
    pub fn switchable_tables(&self) -> Vec<KeyPath> {
        let built_in = ["untaint", "infra", "health", "machinesets"].map(|name| vec![name.to_owned()]);
        built_in.into_iter().chain(self.step_tables().into_iter().map(|(keys, _)| keys)).collect()
    }

    pub fn settings(&self) -> Result<Settings, InputError> {
        // Through text, as a second deserializer for all settings is a large piece of code.
        let settings = toml::from_str(&inline(&self.merged))
            .map_err(|error| Place::named("the configuration").error(error.message()))?;
        Ok(Settings { vars_from_environment: self.vars_from_environment.clone(), ..settings })
    }
}

/// With headers, writing takes time in the square of the number of tables.
fn inline(table: &Table) -> String {
    text::join(table.iter().map(|(key, value)| format!("{} = {value}", Value::from(key.as_str()))), "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_is_written_inline_reads_back_the_same() {
        let source = "'a b' = \"1\\n'2\"\n[c.'d.e']\nf = 2020-01-02\ng = 1.0\nh = {}\n[[c.i]]\nj = [[]]";
        let table: Table = source.parse().unwrap();
        assert_eq!(inline(&table).parse(), Ok(table));
    }

    fn stack(files: &[&str], variables: &[(&str, &str)]) -> Result<Settings, InputError> {
        let mut layers = Layers::default();
        for source in files {
            layers.add(source, Path::new("/etc/x"), &|_| Place::named("file"))?;
        }
        for (key, value) in variables {
            layers.add_variable(key, value)?;
        }
        layers.settings()
    }

    #[test]
    fn tables_merge_but_label_maps_and_lists_replace() {
        let first = "kubeconfig = 'k'\n[infra]\ncount = 5\nlabels = {a = 'b'}\nnames = ['x', 'y']";
        let settings = stack(&[first, "[infra]\nlabels = {'x.io/C' = 'd'}\nnames = ['z']"], &[]).unwrap();
        assert_eq!(settings.infra.count, 5);
        assert_eq!(settings.infra.labels.to_string(), "x.io/C=d");
        assert_eq!(text::join(&settings.infra.names, ","), "z");
        assert_eq!(settings.kubeconfig.unwrap(), Path::new("/etc/x/k"));
    }

    #[test]
    fn a_name_that_the_user_chose_is_never_taken_for_one_of_our_keys() {
        let first = "vars = { path = 'a', kubeconfig = 'b', map = { x = 1 } }\napply.labels.path = 'm'";
        let patch = |key| format!("patch.p.patch.data = {{ {key} = 'c' }}");
        let settings = stack(&[first, "vars.map.y = 2", &patch("old"), &patch("path")], &[]).unwrap();
        let vars = serde_json::json!({ "path": "a", "kubeconfig": "b", "map": { "y": 2 } });
        assert_eq!(Some(&settings.vars.0), vars.as_object());
        assert_eq!(settings.apply["labels"].path, Path::new("/etc/x/m"));
        assert_eq!(settings.patch["p"].patch.as_ref().unwrap().0.to_string(), r#"{"data":{"path":"c"}}"#);
    }

    #[test]
    fn a_variable_takes_the_type_of_its_key() {
        let variables = [
            ("node_name", "1.20"),
            ("infra.count", "3"),
            ("infra.names", "10.0.0.1, b"),
            ("untaint.keys", "['a']"),
            ("untaint.enabled", "False"),
            ("untaint.settle", "0s"),
            ("infra.labels", "region=infra"),
        ];
        let Settings { node_name, infra, untaint, .. } = stack(&[], &variables).unwrap();
        assert_eq!(&*node_name.unwrap(), "1.20");
        assert_eq!((infra.count, text::join(&infra.names, " ")), (3, "10.0.0.1 b".into()));
        assert_eq!(
            (untaint.enabled, untaint.keys.len(), untaint.settle.to_string()),
            (false, 1, "0s".into())
        );
        assert_eq!(infra.labels.to_string(), "region=infra");
    }

    #[test]
    fn a_bad_variable_is_named_with_the_telling_cause() {
        for (key, value, expected) in [
            ("untaint.settle", "5", "NODESTRAP_UNTAINT__SETTLE: untaint.settle: bad duration"),
            ("infra.names", "A", "NODESTRAP_INFRA__NAMES: infra.names: bad node name"),
            ("infra.labels.tier", "a", "NODESTRAP_INFRA__LABELS__TIER: a label key would lose"),
            ("infra.cuont", "1", "NODESTRAP_INFRA__CUONT: there is no key infra.cuont"),
            ("untaint.enabled", "yes", "NODESTRAP_UNTAINT__ENABLED: untaint.enabled takes true or false"),
        ] {
            let error = stack(&[], &[(key, value)]).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
