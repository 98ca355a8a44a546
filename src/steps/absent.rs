//! `absent.NAME`: an object is gone, and stays so.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::api::API;
use super::lookup::{TypeLookup, type_not_served};
use super::site_steps::SiteSteps;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::{Change, Write};
use crate::config::Target;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step, StepSpec, Trigger};
use crate::input::text;
use crate::manifests::Key;
use crate::site::SiteStep;

/// No watch tells of a new type.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(60);

pub fn steps(shared: &SiteSteps) -> impl Iterator<Item = StepSpec> {
    shared.site.absent.iter().filter_map(|(name, SiteStep { table, .. })| {
        let step =
            Absent::new(Target::new(table.resource.as_ref(), table.namespace.as_deref())?, &shared.keys);
        let spec = shared.fenced(&format!("absent.{name}"), &[API], step);
        Some(spec.placed(&table.after, table.optional))
    })
}

#[derive(Clone)]
pub struct Absent {
    target: Target,
    kind: TypeLookup,
    /// The objects of the site's apply steps.
    configured: Arc<BTreeSet<Key>>,
}

pub enum Observed {
    /// The server lacks the type, and its name is no misspelling of another.
    NoSuchType,
    /// The object does not exist.
    Gone(ObjectRef),
    Live {
        address: ObjectRef,
        live: Rc<Object>,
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
        Ok(Observed::Live { address, live })
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        match observed {
            Observed::NoSuchType => {
                let holds = format!("the server has no resource type {:?}", self.target.resource.kind);
                let holds = Assessment::holds(holds).with_recheck(context.now + DISCOVERY_INTERVAL);
                Assessment { recheck_before_ready: true, ..holds }
            }
            Observed::Gone(address) => Assessment::holds(format!("{address} does not exist")),
            Observed::Live { address, live } if live.is_terminating() => not_gone(&address, &live).into(),
            Observed::Live { address, live } => match self.find_holder(&address, &live) {
                Some(reason) => reason.into(),
                None => {
                    let holds = Assessment::holds(format!("{address} does not exist"));
                    let write = Write::delete(&live);
                    holds.with_changes([Change::new(
                        address,
                        "Deleted",
                        vec!["- delete".into()],
                        "deleted",
                        write,
                    )])
                }
            },
        }
    }
}

impl Absent {
    pub fn new(target: Target, configured: &Arc<BTreeSet<Key>>) -> Self {
        Self { kind: TypeLookup::new(&target.resource), target, configured: configured.clone() }
    }

    /// The reason not to delete the object, if an apply step holds it or something that would go with it.
    fn find_holder(&self, address: &ObjectRef, live: &Object) -> Option<Reason> {
        let own = Key::of(address);
        let goes_with_it = |key: &&Key| {
            key.is_at(address)
                || (own.is("", "Namespace") && key.namespace == own.name && !key.is_global())
                || (own.is_definition() && key.is(live.text("/spec/group"), live.text("/spec/names/kind")))
        };
        Some(object_held(address, self.configured.iter().find(goes_with_it)?))
    }
}

fn object_held(object: &ObjectRef, held: &Key) -> Reason {
    let held = if held.is_at(object) { "it".into() } else { format!("{held}, which would go with it") };
    let remedy = "take it out of that step's manifests";
    ReasonKind::Blocked
        .reason("object-held", format!("{object} is not deleted, as an apply step holds {held}"), remedy)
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
