//! `absent.NAME`: an object is gone, and stays so.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::lookup::TypeLookup;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::apply_request::Preconditions;
use crate::change::{Change, Write};
use crate::config::Target;
use crate::graph::{Decision, Obstacle, Reason, Step, StepContext, Trigger};
use crate::manifests::Key;
use crate::manifests::record::{self, Stored};

/// No watch tells of a new type.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Absent {
    target: Target,
    kind: TypeLookup,
    /// The objects of this agent's apply steps, which may not be in a record yet.
    configured: Arc<BTreeSet<Key>>,
}

impl Step for Absent {
    const FIGHT_REMEDY: &'static str = "stop whatever creates it";

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let Target { resource, namespace, name } = &self.target;
        let address = match self.kind.resource(context).await {
            Err(Reason::TypeNotServed { .. }) if !context.may_be_misspelt(&resource.kind).await? => {
                context.recheck_in(DISCOVERY_INTERVAL);
                context.recheck_before_ready();
                return Ok(Decision::Holds(format!("the server has no resource type {:?}", resource.kind)));
            }
            found => found?.object(namespace, name),
        };
        let live = match context.trigger {
            Trigger::Written => context.relist::<Object>(&address.query()).await,
            _ => context.watch(&address.query()).await,
        };
        let Some(live) = live.map_err(|error| self.kind.explain(error))?.pop() else {
            return Ok(Decision::Holds(format!("{address} does not exist")));
        };
        if live.is_terminating() {
            let finalizers =
                ["/metadata/finalizers", "/spec/finalizers"].into_iter().flat_map(|at| live.list(at));
            let finalizers = finalizers.filter_map(|name| Some(name.as_str()?.to_owned())).collect();
            return Err(Obstacle::NotGone { object: address, finalizers }.into());
        }
        self.check_holders(context, &address, &live).await?;
        Ok(Decision::Changes(vec![Change {
            object: address,
            reason: "Deleted",
            diff: vec!["- delete".into()],
            summary: "deleted".into(),
            warning: None,
            write: Write::Delete {
                preconditions: Preconditions::of(&live),
                cache_precondition: Rc::new(|| true),
            },
        }]))
    }
}

impl Absent {
    pub fn new(target: Target, configured: &Arc<BTreeSet<Key>>) -> Self {
        Self { kind: TypeLookup::new(&target.resource), target, configured: configured.clone() }
    }

    /// An agent records an object before it creates it. So a list that follows the read has any holder.
    async fn check_holders(
        &self,
        context: &StepContext,
        address: &ObjectRef,
        live: &Object,
    ) -> Result<(), Reason> {
        let own = Key::of(address);
        let goes_with_it = |key: &Key| {
            key.is_at(address)
                || (own.is("", "Namespace") && key.namespace == own.name && !key.is_global())
                || (own.is_definition() && key.is(live.text("/spec/group"), live.text("/spec/names/kind")))
        };
        let held = |holder: String, key: &Key| {
            let lost =
                if key.is_at(address) { "it".into() } else { format!("{key}, which would go with it") };
            Err(Obstacle::Held { object: address.clone(), holder, lost }.into())
        };
        for stored in context.relist::<Stored>(&record::all()).await? {
            let record = stored.record.as_ref().map_err(|cause| Obstacle::RecordUnreadable {
                record: record::all().resource.object(&record::all().namespace, &stored.name),
                cause: (*cause).into(),
            })?;
            let mut wanted = record.objects.iter().filter(|(_, entry)| entry.is_desired());
            if let Some((key, _)) = wanted.find(|(key, _)| goes_with_it(key)) {
                return held(format!("the record {}", stored.name), key);
            }
        }
        self.configured
            .iter()
            .find(|key| goes_with_it(key))
            .map_or(Ok(()), |key| held("an apply step".into(), key))
    }
}
