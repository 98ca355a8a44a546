//! `absent.NAME`: an object is gone, and stays so.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::api::API;
use super::charts::{self, HelmStep};
use super::inventory::InventoryAccess;
use super::lookup::{TypeLookup, type_not_served};
use super::ordering::StepOrder;
use super::site_steps::SiteSteps;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::{Change, Write};
use crate::config::Target;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step, StepSpec, Trigger};
use crate::input::text;
use crate::manifests::Key;
use crate::site::SiteStep;
use crate::site::inventory::Inventory;

/// No watch tells of a new type.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(60);

pub fn steps(shared: &SiteSteps, order: &StepOrder) -> impl Iterator<Item = StepSpec> {
    shared.site.absent.iter().filter_map(|(name, SiteStep { table, .. })| {
        let name = format!("absent.{name}");
        let target = Target::new(table.resource.as_ref(), table.namespace.as_deref())?;
        let spec = shared.fenced(
            &name,
            &[API],
            Absent::new(target, shared, |chart| order.comes_after(chart, &name)),
        );
        Some(spec.placed(&table.after, table.optional))
    })
}

#[derive(Clone)]
pub struct Absent {
    target: Target,
    kind: TypeLookup,
    /// The objects of the site's apply steps.
    configured: Arc<BTreeSet<Key>>,
    /// Each with whether the user has put it after this step. Such a one is not waited for.
    charts: Vec<(HelmStep, bool)>,
    /// The helm steps with `remove` that do not come after this one, each with its release.
    removals: Vec<(String, Key)>,
    inventory: InventoryAccess,
}

pub enum Observed {
    /// The server lacks the type, and its name is no misspelling of another.
    NoSuchType,
    /// The object does not exist.
    Gone(ObjectRef),
    Live {
        address: ObjectRef,
        live: Rc<Object>,
        /// It is read only if the site has a chart.
        inventory: Inventory,
    },
}

impl Step for Absent {
    type Observed = Observed;
    const FIGHT_REMEDY: &'static str = "stop whatever creates it";

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let Target { resource, namespace, name } = &self.target;
        let address = match self.kind.find(reader).await? {
            Some(found) => found.object(namespace, name),
            None if reader.may_be_misspelt(&resource.kind).await? => return Err(type_not_served(resource)),
            None => return Ok(Observed::NoSuchType),
        };
        let is_fresh = reader.context.trigger == Trigger::Written;
        let found = reader.list::<Object>(&address.query(), is_fresh).await;
        let Some(live) = found.inspect_err(|error| self.kind.forget_if_gone(error))?.pop() else {
            return Ok(Observed::Gone(address));
        };
        if self.charts.is_empty() && self.removals.is_empty() {
            return Ok(Observed::Live { address, live, inventory: Inventory::default() });
        }
        let snapshot = self.inventory.read(reader).await?;
        snapshot.wake_on_charts(reader);
        Ok(Observed::Live { address, live, inventory: snapshot.inventory })
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        match observed {
            Observed::NoSuchType => {
                let holds = format!("the server has no resource type {:?}", self.target.resource.kind);
                let holds = Assessment::holds(holds).with_recheck(context.now + DISCOVERY_INTERVAL);
                Assessment { recheck_before_ready: true, ..holds }
            }
            Observed::Gone(address) => Assessment::holds(format!("{address} does not exist")),
            Observed::Live { address, live, .. } if live.is_terminating() => not_gone(&address, &live).into(),
            Observed::Live { address, live, inventory } => {
                self.delete(&address, &live, &inventory).unwrap_or_else(Assessment::from)
            }
        }
    }
}

impl Absent {
    /// `comes_later` is asked about each helm step.
    pub fn new(target: Target, shared: &SiteSteps, comes_later: impl Fn(&str) -> bool) -> Self {
        let charts = HelmStep::all(shared).map(|chart| {
            let is_later = comes_later(&chart.name);
            (chart, is_later)
        });
        let removals = shared.site.helm.iter().filter(|(_, step)| step.table.remove);
        let removals = removals.map(|(name, step)| (format!("helm.{name}"), Key::of_release(&step.table)));
        Self {
            removals: removals.filter(|(step, _)| !comes_later(step)).collect(),
            kind: TypeLookup::new(&target.resource),
            target,
            configured: shared.keys.clone(),
            charts: charts.collect(),
            inventory: shared.inventory.clone(),
        }
    }

    /// It fails if a step holds the object, or something that would go with it.
    fn delete(
        &self,
        address: &ObjectRef,
        live: &Object,
        inventory: &Inventory,
    ) -> Result<Assessment, Reason> {
        let own = Key::of(address);
        let is_namespace = own.is("", "Namespace");
        let goes_with_it = |key: &&Key| {
            key.is_at(address)
                || (is_namespace && key.namespace == own.name && !key.is_global())
                || (own.is_definition() && key.is(live.text("/spec/group"), live.text("/spec/names/kind")))
        };
        if let Some(held) = self.configured.iter().find(goes_with_it) {
            return Err(object_held(address, held, "an apply step", "take it out of that step's manifests"));
        }

        // An uninstall needs Helm's Secrets and the definitions, for its hooks and to find the other objects.
        let is_container = is_namespace || own.is_definition();
        let removal =
            self.removals.iter().find(|(_, release)| is_container && inventory.get(release).is_some());
        let mut delay = removal.map(|(step, _)| charts::awaiting(step, "uninstalled its release", address));
        for (chart, comes_later) in &self.charts {
            if goes_with_it(&&chart.release) {
                return Err(object_held(
                    address,
                    &chart.release,
                    &chart.name,
                    "set remove = true on that step",
                ));
            }
            if chart.has_let_go(inventory) {
                continue;
            }
            let unorder = if *comes_later { ", and take this step out of its after" } else { "" };
            let remedy = format!("switch it off in that chart's values{unorder}");
            let id = chart.release.release_id();
            let entries =
                inventory.of_charts().filter(|(_, entry)| entry.release == id && entry.is_desired());
            let is_current = chart.is_current(inventory);
            let is_unlisted = !is_current && chart.holds(live);
            // Until the chart is deployed, it may yet drop the object, or put one of its own into it.
            let is_awaited = !is_current && !comes_later;
            match entries.map(|(key, _)| key).find(goes_with_it).or(is_unlisted.then_some(&own)) {
                Some(_) if is_awaited => return Err(chart.awaited_for(address)),
                Some(held) => return Err(object_held(address, held, &chart.name, &remedy)),
                None if is_awaited && is_container => delay = Some(chart.awaited_for(address)),
                None => {}
            }
        }
        let deletion =
            Change::new(address.clone(), "Deleted", vec!["- delete".into()], "deleted", Write::delete(live));
        Ok(Assessment::holds(format!("{address} does not exist")).with_changes([deletion]).delayed_by(delay))
    }
}

fn object_held(object: &ObjectRef, held: &Key, holder: &str, remedy: &str) -> Reason {
    let held =
        if held.is_at(object) { "it".into() } else { format!("{held}, which would be deleted with it") };
    ReasonKind::Blocked
        .reason("object-held", format!("{holder} manages {held}, so {object} is not deleted"), remedy)
        .about([object])
}

fn not_gone(object: &ObjectRef, live: &Object) -> Reason {
    let finalizers = ["/metadata/finalizers", "/spec/finalizers"].into_iter().flat_map(|at| live.list(at));
    let cause = match text::non_empty(text::some_of(finalizers.filter_map(|name| name.as_str()), " and ")) {
        None => format!("{object} is being deleted"),
        Some(names) => format!("{object} is being deleted, and is held by the finalizer {names}"),
    };
    ReasonKind::Waiting
        .reason("not-gone", cause, "start the controller that lifts its finalizers, or remove them")
        .about([object])
}
