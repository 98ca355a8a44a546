//! What the other steps know of the helm steps.
//!
//! Only a rendering says which objects a chart has. So the graph has no edge for that, and a step asks the inventory.

use super::inventory::InventoryAccess;
use super::ordering::StepOrder;
use super::site_steps::SiteSteps;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::api::wire::outline::release_of;
use crate::graph::{Reader, Reason, ReasonKind};
use crate::helm::Target;
use crate::manifests::{Entry, Key};
use crate::site::SiteStep;
use crate::site::inventory::Inventory;

/// One `[helm.NAME]` that has a chart.
#[derive(Clone)]
pub struct HelmStep {
    pub name: String,
    pub release: Key,
    digest: String,
    revision: u64,
    is_once: bool,
    generation: u64,
}

impl HelmStep {
    pub fn all(shared: &SiteSteps) -> impl Iterator<Item = Self> {
        shared.site.helm.iter().filter_map(|(name, SiteStep { table, content })| {
            Some(Self {
                name: format!("helm.{name}"),
                release: Key::of_release(table),
                digest: Option::as_ref(content)?.digest(),
                revision: table.revision,
                is_once: table.once,
                generation: shared.generation_number(),
            })
        })
    }

    /// By the object's own annotations.
    pub fn holds(&self, object: &Object) -> bool {
        release_of(object) == Some(self.release.release_id())
    }

    /// Whether the release has this chart and these values.
    pub fn has_deployed(&self, inventory: &Inventory) -> bool {
        inventory.get(&self.release).is_some_and(|entry| {
            let is_as_wanted =
                entry.applied && entry.digest == self.digest && entry.revision == self.revision;
            is_as_wanted || self.is_finished(entry)
        })
    }

    /// Whether it also has this generation's patches, and the inventory has all its objects.
    pub fn is_current(&self, inventory: &Inventory) -> bool {
        let is_current = |entry: &Entry| entry.generation == self.generation || self.is_finished(entry);
        self.has_deployed(inventory) && inventory.get(&self.release).is_some_and(is_current)
    }

    /// Whether a deployment may still come that adopts what an apply step has dropped.
    pub fn may_take_over(&self, inventory: &Inventory) -> bool {
        !self.is_current(inventory)
            || inventory.get(&self.release).is_some_and(|entry| entry.undeployed && !self.is_once)
    }

    /// Whether it has `once`, and has been deployed.
    pub fn has_let_go(&self, inventory: &Inventory) -> bool {
        inventory.get(&self.release).is_some_and(|entry| self.is_finished(entry))
    }

    fn is_finished(&self, entry: &Entry) -> bool {
        self.is_once && !entry.completed_in.is_empty()
    }

    /// For a change to the object, which must wait until the step is current.
    pub fn awaited_for(&self, object: &ObjectRef) -> Reason {
        awaiting(&self.name, "deployed its chart", object)
    }
}

/// `done` is what the helm step must do before the object may be changed.
pub fn awaiting(step: &str, done: &str, object: &ObjectRef) -> Reason {
    let cause = format!("{object} is left as it is until {step} has {done}");
    ReasonKind::Waiting.reason("release-busy", cause, format!("look at the step {step}")).about([object])
}

/// The helm steps that would make one patch or toleration part of their release.
#[derive(Clone, Default)]
pub struct FoldingCharts {
    steps: Vec<HelmStep>,
    inventory: InventoryAccess,
}

impl FoldingCharts {
    /// A chart that the user has put after the step is left out, as the two would wait for each other.
    pub fn for_step(shared: &SiteSteps, order: &StepOrder, step: &str) -> Self {
        let steps =
            HelmStep::all(shared).filter(|chart| !chart.is_once && !order.comes_after(&chart.name, step));
        Self { steps: steps.collect(), inventory: shared.inventory.clone() }
    }

    pub fn holder_of(&self, live: &Object) -> Option<&HelmStep> {
        self.steps.iter().find(|chart| chart.holds(live))
    }

    /// The step whose deployment a plan already has, if that writes the object.
    pub fn planned_writer(
        &self,
        reader: &Reader,
        address: &ObjectRef,
        live: Option<&Object>,
    ) -> Option<&str> {
        let writes_it = |chart: &&HelmStep| {
            let Key { namespace, name, .. } = &chart.release;
            reader.is_planned(address)
                && reader.is_planned(&Target::address_of(namespace, name))
                && live.is_none_or(|live| chart.holds(live))
        };
        self.steps.iter().find(writes_it).map(|chart| chart.name.as_str())
    }

    /// Why the object must not be written yet, if so. Its chart's upgrade brings the change, and so rolls its pods only once.
    pub async fn delay(
        &self,
        reader: &Reader,
        address: &ObjectRef,
        live: &Object,
    ) -> Result<Option<Reason>, Reason> {
        let Some(chart) = self.holder_of(live) else { return Ok(None) };
        let snapshot = self.inventory.read(reader).await?;
        snapshot.wake_on_charts(reader);
        Ok((!chart.is_current(&snapshot.inventory)).then(|| chart.awaited_for(address)))
    }
}
