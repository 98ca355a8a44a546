//! Files, variables and flags, to one validated configuration.

mod conflicts;
mod data;
mod fault;
pub mod field;
mod flags;
mod jsonpath;
mod layers;
mod listen;
mod resource_name;
#[cfg(test)]
mod schema;
mod settings;
mod size;
mod span;
mod tables;
mod texts;
mod validate;
mod version;

pub use flags::Flags;
pub use jsonpath::{JsonPath, Mismatch};
pub use layers::Origins;
pub use resource_name::{ResourceName, Target};
pub use settings::{Health, Infra, Settings, Untaint};
pub use span::Span;
pub use tables::{Absent, Apply, Condition, Helm, NodeRule, ObjectName, Patch, StepName, Tolerate, Wait};
pub use texts::Texts;
pub use version::Version;

use crate::input::{InputError, Place};

pub struct Config {
    pub settings: Settings,
    pub origins: Origins,
    /// The tables with `enabled = false`, which `settings` no longer has: each step's name and its `after`.
    pub disabled: Vec<(String, Vec<String>)>,
}

impl Settings {
    /// The settings alone, without the checks that span several keys.
    pub fn load(texts: &Texts, flags: &Flags) -> Result<(Self, Origins), InputError> {
        let mut layers = layers::Layers::default();
        layers.add_files(texts)?;
        layers.add_variables()?;
        let (mut settings, mut origins) = layers.finish()?;
        if let Some(path) = &flags.kubeconfig {
            settings.kubeconfig = Some(path.clone());
        }
        if let Some(name) = &flags.node_name {
            settings.node_name = Some(name.clone());
            origins.flag("node_name", "--node-name");
        }
        Ok((settings, origins))
    }
}

impl Config {
    pub fn load(texts: &Texts, flags: &Flags) -> Result<Self, InputError> {
        let (settings, origins) = Settings::load(texts, flags)?;
        Self::complete(settings, origins)
    }

    /// One file's text by itself.
    pub fn parse(source: &str, place: &Place) -> Result<Self, InputError> {
        if source.len() as u64 > size::LIMIT_MIB << 20 {
            return Err(place.error(format!("the configuration passes the limit of {} MiB", size::LIMIT_MIB)));
        }
        size::check([(place.clone(), source)])?;
        let mut layers = layers::Layers::default();
        layers.add_text(source, "".as_ref(), place)?;
        let (settings, origins) = layers.finish()?;
        Self::complete(settings, origins)
    }

    fn complete(mut settings: Settings, origins: Origins) -> Result<Self, InputError> {
        let disabled = settings.take_disabled();
        validate::check(&settings, &origins)?;
        conflicts::check(&settings, &origins)?;
        Ok(Self { settings, origins, disabled })
    }
}
