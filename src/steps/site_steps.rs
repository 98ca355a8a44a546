//! What all the steps of one generation share.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::fence::Fenced;
use super::inventory::InventoryAccess;
use crate::graph::{Step, StepSpec};
use crate::manifests::Key;
use crate::site::{Active, Generation, Site};

#[derive(Clone)]
pub struct SiteSteps {
    pub site: Arc<Site>,
    /// The objects of all its apply steps.
    pub keys: Arc<BTreeSet<Key>>,
    pub inventory: InventoryAccess,
    /// It is `None` for files that are only being checked. Their steps never run.
    pub generation: Option<Arc<Generation>>,
}

impl SiteSteps {
    pub fn of_files(site: &Arc<Site>) -> Self {
        Self {
            site: site.clone(),
            keys: site.keys().into(),
            inventory: InventoryAccess::default(),
            generation: None,
        }
    }

    pub fn of_generation(active: &Active) -> Self {
        let inventory = InventoryAccess::new(&active.migrated);
        Self { inventory, generation: Some(active.generation.clone().into()), ..Self::of_files(&active.site) }
    }

    pub fn generation_number(&self) -> u64 {
        self.generation.as_ref().map_or(0, |generation| generation.number)
    }

    /// For a step that writes.
    pub fn fenced(&self, name: &str, after: &[&str], step: impl Step) -> StepSpec {
        match self.generation.clone() {
            Some(generation) => StepSpec::new(name, after, Fenced { step, generation }),
            None => StepSpec::new(name, after, step),
        }
    }
}
