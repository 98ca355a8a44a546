//! The configuration before its variables are known: the files and the environment are merged, and `when` and Jinja are not yet evaluated.

use std::path::PathBuf;

use super::flags::Flags;
use super::jinja::{self, Evaluator, KeyPath, NoJinja, Template};
use super::layers::{Layers, Origins};
use super::{Settings, Texts, conflicts, size, typos, validate};
use crate::input::{Budget, InputError, Place};

pub struct Config {
    pub settings: Settings,
    pub origins: Origins,
    /// The steps that are off, which `settings` no longer has: each one's name and its `after`.
    pub disabled: Vec<(String, Vec<String>)>,
    /// Each table that is off, such as `apply.storage` or `infra`, and why.
    pub off: Vec<(String, String)>,
}

pub struct Draft {
    /// Keys with Jinja hold their defaults until [`Self::complete`].
    pub settings: Settings,
    layers: Layers,
    flags: Flags,
}

pub enum VarsFile {
    Plain(PathBuf),
    /// It may use the variables of the files before it.
    Template(Template),
}

impl Draft {
    pub fn load(texts: &Texts, flags: &Flags) -> Result<Self, InputError> {
        let mut layers = Layers::default();
        layers.add_files(texts)?;
        layers.add_variables()?;
        if flags.node_name.is_some() {
            layers.origins.flag("node_name", "--node-name");
        }
        Self::new(layers, flags)
    }

    /// Parses one file, without drop-ins or the environment.
    pub fn parse(source: &str, place: &Place) -> Result<Self, InputError> {
        if source.len() as u64 > size::LIMIT_MIB << 20 {
            return Err(place.error(format!("the configuration passes the limit of {} MiB", size::LIMIT_MIB)));
        }
        size::check([(place.clone(), source)])?;
        let mut layers = Layers::default();
        layers.add_text(source, "".as_ref(), place)?;
        Self::new(layers, &Flags::default())
    }

    fn new(layers: Layers, flags: &Flags) -> Result<Self, InputError> {
        let mut settings = layers.settings()?;
        settings.kubeconfig = flags.kubeconfig().or(settings.kubeconfig);
        settings.node_name = flags.node_name.clone().or(settings.node_name);
        Ok(Self { settings, layers, flags: flags.clone() })
    }

    pub fn origins(&self) -> &Origins {
        &self.layers.origins
    }

    pub fn needs_variables(&self) -> bool {
        !self.layers.conditions.is_empty() || !self.layers.templates.is_empty()
    }

    pub fn vars_files(&self) -> Vec<VarsFile> {
        let Some(list) = self.layers.templates.get(&vars_files_key()) else {
            return self.settings.vars_files.iter().cloned().map(VarsFile::Plain).collect();
        };
        let items = list.value.as_array().cloned().unwrap_or_else(|| vec![list.value.clone()]);
        items
            .into_iter()
            .map(|item| VarsFile::Template(Template { value: vec![item].into(), ..list.clone() }))
            .collect()
    }

    /// Switches this step on and all others off, so that `check` can see which objects it would create.
    pub fn with_only(mut self, step: &str) -> Result<Self, InputError> {
        self.layers.conditions.clear();
        for (keys, _) in self.layers.step_tables() {
            let is_chosen = keys.join(".") == step;
            self.layers.set_enabled(&keys, is_chosen);
        }
        Self::new(self.layers, &self.flags)
    }

    /// Evaluates each `when`, renders the values of the tables that are on, and checks the whole.
    pub fn complete(mut self, evaluator: &dyn Evaluator) -> Result<Config, InputError> {
        let is_plain = !self.needs_variables();
        let off = self.switch_off(evaluator)?;
        typos::check(&self.layers)?;
        self.render(evaluator)?;
        let Self { mut settings, layers, .. } =
            if is_plain { self } else { Self::new(self.layers, &self.flags)? };
        let disabled = settings.take_disabled();
        validate::check(&settings, &layers.origins)?;
        conflicts::check(&settings, &layers.origins)?;
        Ok(Config { settings, origins: layers.origins, disabled, off })
    }

    /// Disables the tables whose `when` is false. Returns all disabled tables, each with the reason.
    fn switch_off(&mut self, evaluator: &dyn Evaluator) -> Result<Vec<(String, String)>, InputError> {
        let mut off = Vec::new();
        for table in self.layers.switchable_tables() {
            let name = table.join(".");
            let place_of = |key| self.layers.origins.of(&[&format!("{name}.{key}")]);
            if !self.layers.is_enabled(&table) {
                off.push((name.clone(), format!("enabled = false, at {}", place_of("enabled"))));
            } else if let Some(when) = self.layers.conditions.get(&table) {
                let place = place_of("when");
                let failed = jinja::first_false(when, &place, evaluator)
                    .map_err(|error| jinja::with_key(&[name.clone(), "when".into()], &place, error))?;
                if let Some(condition) = failed {
                    off.push((name, format!("when = {condition} is false, at {place}")));
                    self.layers.set_enabled(&table, false);
                }
            }
        }
        Ok(off)
    }

    fn render(&mut self, evaluator: &dyn Evaluator) -> Result<(), InputError> {
        // That key was rendered when the variables were loaded.
        self.layers.templates.remove(&vars_files_key());
        let budget = Budget::default();
        for (keys, template) in self.layers.templates.clone() {
            if keys.split_last().is_some_and(|(_, table)| self.layers.is_enabled(table)) {
                self.layers.add_rendered(&template, &template.render(evaluator)?, &budget)?;
            }
        }
        Ok(())
    }
}

fn vars_files_key() -> KeyPath {
    vec!["vars_files".into()]
}

impl Config {
    /// The defaults, for a command that takes the site from a stored generation.
    pub fn without_tables(kubeconfig: Option<PathBuf>) -> Self {
        let settings = Settings { kubeconfig, ..Settings::default() };
        Self { settings, origins: Origins::default(), disabled: Vec::new(), off: Vec::new() }
    }

    pub fn is_off(&self, step: &str) -> bool {
        self.off.iter().any(|(table, _)| table == step)
    }

    /// Parses one file, without drop-ins, the environment or variables.
    pub fn parse(source: &str, place: &Place) -> Result<Self, InputError> {
        Draft::parse(source, place)?.complete(&NoJinja)
    }
}
