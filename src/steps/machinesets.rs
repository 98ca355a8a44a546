//! `machinesets`: the autoscaler's annotation on each MachineSet lists the set's taints.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::json;

use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::machineset;
use crate::api::wire::object::Object;
use crate::change::{Change, Write};
use crate::clock::{self, Instant};
use crate::graph::{Decision, Reason, Step, StepContext};
use crate::input::text;
use crate::scheduling::machineset::{ANNOTATION, MachineSet};
use crate::scheduling::owned;

/// How often to ask whether the types have been installed since.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Mirror {
    types: RefCell<Option<(Instant, Vec<ApiResource>)>>,
}

async fn discover(context: &StepContext) -> Result<(Instant, Vec<ApiResource>), Reason> {
    let mut types = Vec::new();
    for name in machineset::TYPES {
        types.extend(context.find_type(name).await?);
    }
    Ok((clock::now(), types))
}

fn change(object: ObjectRef, live: &Object, set: &MachineSet, agent: &str) -> Option<Change> {
    let (entries, record) = set.mirrored(agent)?;
    let value = entries.join(",");
    let annotations =
        json!({ ANNOTATION: (!value.is_empty()).then_some(&value), owned::ANNOTATION: record.render() });
    Some(Change {
        object,
        reason: "MirroredTaints",
        diff: vec![format!("~ annotation {ANNOTATION}={value}")],
        summary: format!("set the autoscaler's taints to {value:?}"),
        warning: None,
        write: Write::patch(
            live,
            &["metadata", "annotations", ANNOTATION],
            json!({ "metadata": { "annotations": annotations } }),
            // An edit of the spec is a new goal, even if it goes back to earlier taints.
            &live.0.pointer("/metadata/generation").map(ToString::to_string).unwrap_or_default(),
        ),
    })
}

impl Step for Mirror {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let agent = context.own_name()?;
        // Taken, and put back only on success: a type that fails may have been removed.
        let (since, types) =
            match self.types.take().filter(|(since, _)| clock::since(*since) < DISCOVERY_INTERVAL) {
                Some(known) => known,
                None => discover(context).await?,
            };
        context.recheck_in(DISCOVERY_INTERVAL.saturating_sub(clock::since(since)));
        let (mut changes, mut total, mut faults) = (Vec::new(), 0, Vec::new());
        for resource in &types {
            for live in context.watch::<Object>(&resource.all()).await? {
                let (Some(set), address) = (machineset::read(resource, &live), live.address(resource)) else {
                    continue;
                };
                total += 1;
                faults.extend(set.malformed.first().map(|fault| format!("{address} ({fault})")));
                if set.owned.unreadable.is_some() {
                    faults.push(format!("{address} (its {} is unreadable)", owned::ANNOTATION));
                } else {
                    changes.extend(change(address, &live, &set, &agent));
                }
            }
        }
        let said = match (types.is_empty(), text::some_of(faults, ", ")) {
            (true, _) => "this cluster has no MachineSet resources".into(),
            (false, faults) if faults.is_empty() => {
                format!("mirrored on {}", text::count(total, "MachineSet"))
            }
            (false, faults) => {
                format!("mirrored on {}, apart from {faults}", text::count(total, "MachineSet"))
            }
        };
        self.types.replace(Some((since, types)));
        Ok(Decision::changes_or_holds(changes, said))
    }
}
