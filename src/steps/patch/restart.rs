//! Rolling workloads once after a patch, whichever agent gets to it and wherever one is killed.
//!
//! The write that makes the patch also puts a token on the object. Each pod template then gets that
//! token, which rolls it, and last the object loses it.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::comparison::Comparison;
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::retry::{Backoff, Policy};
use crate::api::wire::object::Object;
use crate::change::{Change, Write, diff};
use crate::clock::Instant;
use crate::config::ResourceName;
use crate::graph::{Assessment, Reader, Reason, ReasonKind};
use crate::manifests::Patch;

/// The reason of a change that restarts a workload.
pub const RESTARTED: &str = "Restarted";
/// How long a patch must hold before the restart. That grows each time that it is made, so a slow rival gets a few
/// restarts, and a quick one none.
const HOLD_BEFORE_RESTART: Policy = Policy::seconds(2, 4.0, 60).reset_after(Duration::from_secs(600));

#[derive(Clone)]
pub struct Restart {
    annotation: String,
    workloads: Vec<ObjectRef>,
    /// The last token that was seen, and how long its patch must hold. That time ends at `backoff.until`.
    last_token: Option<(String, Duration)>,
    backoff: Option<Backoff>,
}

#[derive(Default)]
pub struct ObservedRestart {
    /// They are read only if a restart is due, or may become so.
    pub workloads: Vec<(ObjectRef, Result<Option<Object>, Error>)>,
    /// Once the patch has held long enough, its object is listed after the workloads. That shows that no later
    /// restart has come before their preconditions.
    pub fresh_target: Option<Result<Vec<Rc<Object>>, Error>>,
}

/// A proxy can make up a 404, and the restart would then be lost. So a list must confirm it, if we may list.
async fn read_workload(reader: &Reader, workload: &ObjectRef) -> Result<Option<Object>, Error> {
    if let Some(live) = reader.read(workload).await? {
        return Ok(Some(live));
    }
    match reader.list::<Object>(&workload.query(), true).await {
        Err(error) if error.is_forbidden() => Ok(None),
        listed => Ok(listed?.pop().map(Rc::unwrap_or_clone)),
    }
}

/// The addresses of those that the patch's `restart` names.
pub fn workloads(patch: &Patch, restart: &[ResourceName]) -> Vec<ObjectRef> {
    let address = |workload: &ResourceName| {
        let resource = ApiResource::workload(workload.workload()?);
        Some(resource.object(&patch.target.namespace, workload.name.as_ref()?))
    };
    restart.iter().filter_map(address).collect()
}

impl Restart {
    pub fn new(patch: &Patch, restart: &[ResourceName]) -> Self {
        let workloads = workloads(patch, restart);
        Self { annotation: patch.restart_annotation.clone(), workloads, last_token: None, backoff: None }
    }

    pub async fn observe(&self, reader: &Reader, comparison: &Comparison) -> ObservedRestart {
        let token = comparison.live.annotation(&self.annotation);
        let mut observed = ObservedRestart::default();
        for workload in self.workloads.iter().filter(|_| token.is_some() || comparison.dry_run.is_some()) {
            observed.workloads.push((workload.clone(), read_workload(reader, workload).await));
        }
        let is_known = self.last_token.as_ref().is_some_and(|(known, _)| Some(known.as_str()) == token);
        if is_known && self.backoff.as_ref().is_some_and(|backoff| backoff.until <= reader.context.now) {
            observed.fresh_target = Some(reader.list(&comparison.address.query(), true).await);
        }
        observed
    }

    /// The restarts that will follow a patch that is about to be made.
    pub fn rolls_after_patch(&self, observed: &ObservedRestart) -> impl Iterator<Item = Change> {
        let workloads = observed.workloads.iter();
        workloads.filter_map(|(workload, live)| {
            Some(roll(workload, live.as_ref().ok()?.as_ref()?, &self.annotation, ""))
        })
    }

    /// The next writes of a restart, if one is due. The object must have the patch.
    pub fn assess(&mut self, comparison: &Comparison, observed: ObservedRestart, now: Instant) -> Assessment {
        let Comparison { address, live, .. } = comparison;
        let Some(token) = live.annotation(&self.annotation) else { return Assessment::default() };
        let backoff = self.backoff.get_or_insert_with(|| Backoff::new(HOLD_BEFORE_RESTART, now));
        self.last_token.take_if(|(known, _)| known != token);
        let (_, window) = self.last_token.get_or_insert_with(|| (token.into(), backoff.pause(now)));
        let window = humantime::format_duration(*window);
        let cause = format!("the patch of {address} must stay in place for {window} before the restart");
        let not_yet = ReasonKind::Settling.reason("restart-due", cause, "give it a moment").about([address]);
        let not_yet = not_yet.until(Some(backoff.until).filter(|_| observed.fresh_target.is_none()));

        let mut rolls = Vec::new();
        let mut summary = "finished the restart".to_owned();
        for (workload, found) in observed.workloads {
            match found {
                Ok(Some(live)) if token_of(&live, &self.annotation) == Some(token) => {}
                Ok(Some(live)) => rolls.push(roll(&workload, &live, &self.annotation, token)),
                Ok(None) => summary.push_str(&format!("; {workload} does not exist")),
                Err(error) => return Reason::from(error).into(),
            }
        }
        let is_same = |fresh: &Rc<Object>| {
            fresh.annotation(&self.annotation) == Some(token) && diff::between(live, fresh).is_empty()
        };
        if let Some(Err(error)) = observed.fresh_target {
            return Reason::from(error).into();
        }
        let Some(fresh) = observed.fresh_target.into_iter().flatten().flatten().find(is_same) else {
            return Assessment::default().with_delay(not_yet, rolls);
        };
        if !rolls.is_empty() {
            return Assessment::changing(rolls);
        }
        let patch = json!({ "metadata": { "annotations": { &self.annotation: Value::Null } } });
        let write = Write::patch(&fresh, &["metadata", "annotations"], patch, token);
        let diff = vec![format!("- annotation {}", self.annotation)];
        Assessment::changing([Change::new(address.clone(), "Recorded", diff, &summary, write)])
    }
}

/// The token of the workload's last restart.
pub fn token_of<'a>(workload: &'a Object, annotation: &str) -> Option<&'a str> {
    workload.0.pointer("/spec/template/metadata/annotations")?.get(annotation)?.as_str()
}

pub fn roll(workload: &ObjectRef, live: &Object, annotation: &str, token: &str) -> Change {
    let patch = json!({ "spec": { "template": { "metadata": { "annotations": { annotation: token } } } } });
    let write = Write::patch(live, &["spec", "template", "metadata", "annotations"], patch, token);
    Change::new(workload.clone(), RESTARTED, vec!["~ restart".into()], "restarted", write)
        .with_warning("its pods will restart".to_owned())
}
