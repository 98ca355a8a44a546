//! What all the steps of one generation share.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::fence::Fenced;
use super::inventory::InventoryAccess;
use crate::graph::{Step, StepSpec};
use crate::manifests::{Entry, Key};
use crate::site::health_record::Rollback;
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

    /// The generation's number, if it has a trial. Its steps then note what they add, for a rollback.
    pub fn undoable_generation(&self) -> Option<u64> {
        let generation = self.generation.as_ref()?;
        generation.health.trial.as_ref().map(|_| generation.number)
    }

    /// It is set if the generation is a rollback out of a trial.
    pub fn rollback(&self) -> Option<&Rollback> {
        self.generation.as_ref()?.health.rollback.as_ref()
    }

    /// Whether the entry is from a generation that this one rolls back. The steps in `rollback/` then look after it.
    pub fn undoes(&self, entry: &Entry) -> bool {
        self.rollback().is_some_and(|rollback| entry.added_in > rollback.to)
    }

    /// Whether a step keeps or uninstalls this release, which is given as `NAMESPACE/NAME`.
    pub fn has_step_for_release(&self, id: &str) -> bool {
        let mut undone = self.rollback().into_iter().flat_map(|rollback| rollback.releases.values());
        self.site.has_release(id) || undone.any(|release| release.release_id() == id)
    }

    /// For a step that writes.
    pub fn fenced(&self, name: &str, after: &[&str], step: impl Step) -> StepSpec {
        match self.generation.clone() {
            Some(generation) => StepSpec::new(name, after, Fenced { step, generation }),
            None => StepSpec::new(name, after, step),
        }
    }
}
