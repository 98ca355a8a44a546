//! The Deployment of each edition, its controller, and the rules for a trial.

use std::time::Duration;

use serde_json::{Value, json};

use super::facts::{self, list};
use super::model::{DEPLOYMENTS, Objects};
use super::world::{State, World};
use super::{manifests, site};
use crate::clock::{self, Instant};

/// They are short, so that trials end within a scenario.
pub const TIMEOUT: Duration = Duration::from_secs(8);
const GRACE: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy)]
pub struct Workloads {
    /// This edition's pods never turn Ready.
    pub bad_edition: Option<usize>,
    pub rolls_back: bool,
}

impl Workloads {
    pub fn table(self) -> String {
        let (timeout, grace) = (TIMEOUT.as_secs(), GRACE.as_secs());
        format!("health = {{ timeout = '{timeout}s', grace = '{grace}s', rollback = {} }}", self.rolls_back)
    }
}

pub fn manifest(edition: usize) -> Value {
    let template = json!({ "metadata": { "annotations": { "edition": edition.to_string() } } });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "app" }, "spec": { "template": template } })
}

pub fn status_path() -> String {
    format!("{DEPLOYMENTS}/app/status?fieldManager=controller")
}

fn live(objects: &Objects) -> Option<&Value> {
    objects.get(&format!("{DEPLOYMENTS}/app")).map(|deployment| &**deployment)
}

fn edition_of(deployment: &Value) -> Option<usize> {
    deployment["spec"]["template"]["metadata"]["annotations"]["edition"].as_str()?.parse().ok()
}

fn is_observed(deployment: &Value) -> bool {
    deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]
}

/// Whether this edition's pod runs.
pub fn is_healthy(objects: &Objects, edition: usize) -> bool {
    live(objects).is_some_and(|app| {
        edition_of(app) == Some(edition) && is_observed(app) && app["status"]["readyReplicas"] == 1
    })
}

/// A patch of the status.
pub fn with_ready_pods(count: u8) -> Value {
    json!({ "status": { "readyReplicas": count, "availableReplicas": count } })
}

/// The controller's next patch of the status. It sees a change first, and the pod turns Ready in a later write.
pub fn next_status(world: &World) -> Option<Value> {
    let objects = world.objects();
    let app = live(&objects)?;
    if !is_observed(app) {
        let conditions = json!([{ "type": "Available", "status": "True" }]);
        let generation = &app["metadata"]["generation"];
        return Some(json!({ "status": {
            "observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 0,
            "availableReplicas": 0, "conditions": conditions,
        } }));
    }
    let can_run = edition_of(app) != world.scenario.workloads?.bad_edition;
    (can_run && app["status"]["readyReplicas"] != 1).then(|| with_ready_pods(1))
}

/// Whether the state's generation may delete what it has dropped.
pub fn allows_prune(world: &World, earlier: &[State], state: &State) -> bool {
    let health = &site::active(&state.head)["health"];
    let has_run = |edition| earlier.iter().any(|state| is_healthy(&state.objects, edition));
    let is_proven = world.scenario.workloads.is_none() || state.edition.is_some_and(has_run);
    health["trial"].is_null() && (is_proven || health["rollback"].is_object())
}

/// Whether no step of the edition has anything to wait for.
fn is_in_order(world: &World, objects: &Objects, edition: usize) -> bool {
    let daemonset = facts::daemonset(objects).unwrap_or(&Value::Null);
    let has_rolled_out = is_observed(daemonset)
        && daemonset["status"]["numberAvailable"] == facts::nodes(objects).count()
        && daemonset["status"]["numberAvailable"] == daemonset["status"]["desiredNumberScheduled"];
    let is_applied = |name| {
        manifests::live(objects, name)
            .is_some_and(|map| map["data"]["edition"] == edition.to_string().as_str())
    };
    has_rolled_out
        && [manifests::NAMES[0], manifests::NAMES[1 + edition]].into_iter().all(is_applied)
        && facts::of_site(world, edition).iter().all(|(_, fact)| fact(objects))
}

/// What is wrong with the last write, if it has ended a trial as failed. The reads on which it rests were made after `read_after`.
pub fn fault_in_failure(world: &World, read_after: Instant) -> Option<String> {
    let states = world.states.borrow();
    let [.., before, after] = &states[..] else { return None };
    let (tried, edition) = (site::active(&before.head), before.edition?);
    let is_tried = |kept: &&Value| kept["number"] == tried["number"] && kept["digest"] == tried["digest"];
    let failure = &list(&after.head["generations"]).iter().find(is_tried)?["health"]["failure"];
    let step = failure["step"].as_str().filter(|_| tried["health"]["failure"].is_null())?;
    if tried["wasReady"] == true || tried["health"]["trial"].is_null() {
        return Some(format!("failed edition {edition}, which was not on trial"));
    }
    let first_recent = states.partition_point(|state| state.since <= read_after).saturating_sub(1);
    let recent = &states[first_recent..states.len() - 1];
    let is_healthy = |state: &State| match step {
        "health.apply.site" if world.scenario.workloads.is_some() => is_healthy(&state.objects, edition),
        _ => is_in_order(world, &state.objects, edition),
    };
    // Requests that fail for a whole timeout are a cause too, whatever the cluster holds.
    let blames_requests = failure["cause"].as_str().is_some_and(|cause| cause.contains("cannot "));
    if recent.iter().all(is_healthy) && !blames_requests {
        return Some(format!("failed edition {edition} for {step}, although it was healthy"));
    }
    let began = states.iter().find(|state| is_tried(&site::active(&state.head)))?.since;
    (step.starts_with("health.") && clock::since(began) < TIMEOUT)
        .then(|| format!("failed edition {edition} before its time was up"))
}
