//! The objects that `[apply.NAME]` steps hold, their record in the cluster, and who may apply them.

mod bundle;
mod ignore;
mod key;
pub mod record;
mod source;
pub mod standing;

use std::collections::BTreeMap;

pub use bundle::{Bundle, Wanted};
pub use key::Key;
pub use source::Manifest;

use crate::config::{Config, StepName};
use crate::input::InputError;

/// The objects of each `[apply.NAME]`.
pub type Manifests = BTreeMap<StepName, Vec<Manifest>>;

pub fn load(Config { settings, origins, .. }: &Config) -> Result<Manifests, InputError> {
    let mut manifests = Manifests::new();
    for (name, apply) in &settings.apply {
        let origin = origins.of(&[&format!("apply.{name}.path")]);
        manifests.insert(
            name.clone(),
            source::read(&apply.path, apply.namespace.as_deref().unwrap_or("default"), &origin)?,
        );
    }
    check_duplicates(manifests.values().flatten())?;
    Ok(manifests)
}

/// All manifests go under one field manager, so two forms of one object would erase each other.
fn check_duplicates<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> Result<(), InputError> {
    let mut seen = BTreeMap::new();
    for manifest in manifests {
        let Manifest { kind, name, place, .. } = manifest;
        if let Some(earlier) =
            seen.insert(manifest.key(), manifest).filter(|earlier| earlier.body != manifest.body)
        {
            return Err(place.error(format!("{kind} {name} is defined differently at {}", earlier.place)));
        }
    }
    Ok(())
}
