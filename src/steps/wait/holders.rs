//! A wait is not done on an object that another step is about to change.
//!
//! This is no dependency in the graph. That would wait for the whole step, which may be optional, or may need a
//! type from a step after the wait. And only an object itself says which Helm release it belongs to.

use std::rc::Rc;
use std::sync::Arc;

use super::finished::AppliedJob;
use super::readiness::not_done;
use crate::api::resource::ApiResource;
use crate::api::wire::outline::Outline;
use crate::graph::{Reader, Reason, RootCause};
use crate::site::inventory::Inventory;
use crate::steps::apply_step::ApplyStep;
use crate::steps::charts::HelmStep;
use crate::steps::inventory::InventoryAccess;

/// The steps that change what a wait is for, apart from those that the user has put after it.
#[derive(Clone, Default)]
pub struct Holders {
    pub applies: Vec<ApplyStep>,
    /// Any of them may turn out to have the object.
    pub charts: Vec<HelmStep>,
    /// The Jobs of all apply steps. The inventory says how one ended that has been cleaned up.
    pub jobs: Arc<[AppliedJob]>,
    /// There is such a step among the applies, patches and tolerations. It may change the object in a way that
    /// the object does not foretell, as with a restart.
    pub may_change_later: bool,
    pub inventory: InventoryAccess,
}

impl Holders {
    /// Read the objects after this, not before. It is empty if no step needs it.
    pub async fn read_inventory(&self, reader: &Reader) -> Result<Inventory, Reason> {
        if self.applies.is_empty() && self.charts.is_empty() {
            return Ok(Inventory::default());
        }
        let snapshot = self.inventory.read(reader).await?;
        snapshot.wake_on_steps(reader, |_| true);
        Ok(snapshot.inventory)
    }

    /// Fails if one of the steps has yet to write one of the objects.
    pub fn check(
        &self,
        inventory: &Inventory,
        resource: &ApiResource,
        objects: &[Rc<Outline>],
    ) -> Result<(), Reason> {
        let has_holders = !self.applies.is_empty() || !self.charts.is_empty();
        for object in objects.iter().filter(|_| has_holders).map(|outline| outline.open()) {
            let address = object.address(resource);
            let apply = self.applies.iter().find(|step| step.will_change(inventory, &address, &object));
            let chart = self.charts.iter().find(|step| step.holds(&object) && !step.has_deployed(inventory));
            if let Some(step) = apply.map(|step| &step.name).or(chart.map(|step| &step.name)) {
                let cause = format!("{step} has yet to write it");
                let root_cause = RootCause::new(cause.clone(), format!("look at the step {step}"));
                return Err(not_done(&[(address.to_string(), cause)], root_cause));
            }
        }
        Ok(())
    }
}
