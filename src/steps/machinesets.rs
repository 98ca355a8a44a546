//! `machinesets`: the autoscaler's annotation on each MachineSet lists the set's taints.

use std::iter::repeat;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use super::node::NODE;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::machineset;
use crate::api::wire::object::Object;
use crate::change::{Change, Write};
use crate::clock::Instant;
use crate::config::Settings;
use crate::graph::{Assessment, Context, Reader, Reason, Step, StepSpec};
use crate::input::text;
use crate::scheduling::machineset::{ANNOTATION, MachineSet, STEP};
use crate::scheduling::owned;

/// How often to ask whether the types have been installed since.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(600);

pub fn step(settings: &Settings) -> Option<StepSpec> {
    let table = Some(&settings.machinesets).filter(|table| table.mirror_taints)?;
    Some(StepSpec::new(STEP, &[NODE], MirrorTaints::default()).placed(&table.after, table.optional))
}

#[derive(Clone, Default)]
struct MirrorTaints {
    /// The types of MachineSet that the server has, and when to look them up again.
    types: Option<(Vec<ApiResource>, Instant)>,
}

fn change(object: ObjectRef, live: &Object, set: &MachineSet, agent: &str) -> Option<Change> {
    let (entries, record) = set.mirrored(agent)?;
    let value = entries.join(",");
    let annotations =
        json!({ ANNOTATION: (!value.is_empty()).then_some(&value), owned::ANNOTATION: record.render() });
    // An edit of the spec is a new goal, even if it goes back to earlier taints.
    let goal = live.0.pointer("/metadata/generation").map(ToString::to_string).unwrap_or_default();
    let patch = json!({ "metadata": { "annotations": annotations } });
    let write = Write::patch(live, &["metadata", "annotations", ANNOTATION], patch, &goal);
    let diff = vec![format!("~ annotation {ANNOTATION}={value}")];
    let summary = format!("set the autoscaler's taints to {value:?}");
    Some(Change::new(object, "MirroredTaints", diff, &summary, write))
}

impl Step for MirrorTaints {
    /// Our name, and each type with its objects.
    type Observed = (Rc<str>, Vec<(ApiResource, Vec<Rc<Object>>)>);

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        // The types are kept only if all of them can be listed, as one that fails may have been removed.
        let known = self.types.take().filter(|(_, expiry)| reader.context.now < *expiry);
        let (mut types, expiry) =
            known.clone().unwrap_or((Vec::new(), reader.context.now + DISCOVERY_INTERVAL));
        for name in machineset::TYPES.into_iter().filter(|_| known.is_none()) {
            types.extend(reader.find_type(name).await?);
        }
        let mut objects = Vec::new();
        for resource in &types {
            objects.push((resource.clone(), reader.watch(&resource.all()).await?));
        }
        self.types = Some((types, expiry));
        Ok((reader.own_name()?, objects))
    }

    fn assess(&mut self, (agent, types): Self::Observed, _: &Context) -> Assessment {
        let mut changes = Vec::new();
        let mut faults = Vec::new();
        let mut total = 0;
        for (resource, live) in types.iter().flat_map(|(resource, all)| repeat(resource).zip(all)) {
            let Some(set) = machineset::read(resource, live) else { continue };
            let address = live.address(resource);
            total += 1;
            faults.extend(set.malformed.first().map(|fault| format!("{address} ({fault})")));
            if set.owned.unreadable.is_some() {
                faults.push(format!("{address} (its {} is unreadable)", owned::ANNOTATION));
            } else {
                changes.extend(change(address, live, &set, &agent));
            }
        }
        let mirrored = format!("mirrored on {}", text::count(total, "MachineSet"));
        let holds = match text::non_empty(text::some_of(faults, ", ")) {
            _ if types.is_empty() => "this cluster has no MachineSet resources".into(),
            Some(faults) => format!("{mirrored}, apart from {faults}"),
            None => mirrored,
        };
        let expiry = self.types.as_ref().map(|(_, expiry)| *expiry);
        Assessment::holds(holds).with_changes(changes).with_recheck(expiry)
    }
}
