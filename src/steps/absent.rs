//! `absent.NAME`: an object is gone, and stays so.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::api::API;
use super::apply_step::ApplySteps;
use super::inventory::record_unreadable;
use super::lookup::{TypeLookup, type_not_served};
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::{Change, Write};
use crate::config::{Settings, Target};
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step, StepSpec, Trigger};
use crate::input::text;
use crate::manifests::Key;
use crate::manifests::record::{self, Stored};

/// No watch tells of a new type.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(60);

pub fn steps(settings: &Settings, applies: &ApplySteps) -> impl Iterator<Item = StepSpec> {
    settings.absent.iter().filter_map(|(name, table)| {
        let step = Absent::new(Target::new(table.resource.as_ref(), table.namespace.as_deref())?, applies);
        let spec = StepSpec::new(&format!("absent.{name}"), &[API], step);
        Some(spec.placed(&table.after, table.optional))
    })
}

#[derive(Clone)]
pub struct Absent {
    target: Target,
    kind: TypeLookup,
    /// The objects of this agent's apply steps, which may not be in a record yet.
    configured: Arc<BTreeSet<Key>>,
}

pub enum Observed {
    /// The server lacks the type, and its name is no misspelling of another.
    NoSuchType,
    /// The object does not exist.
    Gone(ObjectRef),
    /// `records` are those of the apply steps, which may hold the object.
    Live { address: ObjectRef, live: Rc<Object>, records: Vec<Rc<Stored>> },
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
        // An agent records an object before it creates it, so the records are listed after the object is read.
        let records =
            if live.is_terminating() { Vec::new() } else { reader.list(&record::all(), true).await? };
        Ok(Observed::Live { address, live, records })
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
            Observed::Live { address, live, records } => match self.find_holder(&address, &live, &records) {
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
    pub fn new(target: Target, applies: &ApplySteps) -> Self {
        Self { kind: TypeLookup::new(&target.resource), target, configured: applies.keys.clone() }
    }

    /// The reason not to delete the object, if an apply step holds it or something that would go with it.
    fn find_holder(&self, address: &ObjectRef, live: &Object, records: &[Rc<Stored>]) -> Option<Reason> {
        let own = Key::of(address);
        let goes_with_it = |key: &&Key| {
            key.is_at(address)
                || (own.is("", "Namespace") && key.namespace == own.name && !key.is_global())
                || (own.is_definition() && key.is(live.text("/spec/group"), live.text("/spec/names/kind")))
        };
        let in_record = |stored: &Rc<Stored>| match &stored.record {
            Err(cause) => Some(record_unreadable(&record::named(&stored.name), cause)),
            Ok(record) => {
                let mut desired =
                    record.objects.iter().filter(|(_, entry)| entry.is_desired()).map(|(key, _)| key);
                let held = desired.find(goes_with_it)?;
                Some(object_held(address, &format!("the record {}", stored.name), held))
            }
        };
        let in_files =
            || Some(object_held(address, "an apply step", self.configured.iter().find(goes_with_it)?));
        records.iter().find_map(in_record).or_else(in_files)
    }
}

fn object_held(object: &ObjectRef, holder: &str, held: &Key) -> Reason {
    let held = if held.is_at(object) { "it".into() } else { format!("{held}, which would go with it") };
    let remedy =
        "take it out of that step's manifests, or delete the record of a step that no node has any more";
    ReasonKind::Blocked
        .reason("object-held", format!("{object} is not deleted, as {holder} holds {held}"), remedy)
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
