//! The manifests of each edition, and the rules for a write to their objects.

use std::time::Duration;

use serde_json::{Value, json};

use super::model::{CONFIGMAPS, Objects, owners};
use super::world::{State, World};
use super::{removals, site, workloads};
use crate::clock;

pub const NAMES: [&str; 4] = ["site", "only-0", "only-1", "only-2"];
/// The longest that a write can be on its way after the decision.
const IN_FLIGHT: Duration = Duration::from_secs(90);

pub fn of(edition: usize) -> [Value; 2] {
    let data = json!({ "edition": edition.to_string() });
    [NAMES[0], NAMES[1 + edition]].map(
        |name| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data }),
    )
}

pub fn path(name: &str) -> String {
    format!("{CONFIGMAPS}/{name}")
}

pub fn live<'a>(objects: &'a Objects, name: &str) -> Option<&'a Value> {
    objects.get(&path(name)).map(|map| &**map)
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn exist(objects: &Objects, name: &str) -> bool {
    live(objects, name).is_some_and(|map| !is_terminating(map))
}

fn is_ours(object: &Value) -> bool {
    owners(object).contains_key("nodestrap")
}

fn is_listed(state: &State, name: &str) -> bool {
    state.page["objects"][format!("/ConfigMap/default/{name}")].is_object()
}

/// Whether the object was a stranger's during a trial that was rolled back. A rollback deletes only what the failed generation created.
fn was_only_taken_over(states: &[State], name: &str, map: &Value) -> bool {
    let has = |state: &State, field: &str| site::active(&state.head)["health"][field].is_object();
    let is_theirs = |state: &State| {
        live(&state.objects, name)
            .is_some_and(|then| then["metadata"]["uid"] == map["metadata"]["uid"] && !is_ours(then))
    };
    let mut since = states.iter().skip_while(|state| !(has(state, "trial") && is_theirs(state)));
    since.any(|state| has(state, "rollback"))
}

/// The first object that is not as the edition wants it, unless an excuse covers it.
pub fn shortfall(world: &World, edition: usize) -> Option<String> {
    let objects = world.objects();
    let mut names = NAMES.into_iter().filter(|name| !world.excused_paths.borrow().contains(&path(name)));
    names.find_map(|name| match (name == NAMES[0] || name == NAMES[1 + edition], live(&objects, name)) {
        (true, map) => map
            .is_none_or(|map| map["data"]["edition"] != edition.to_string().as_str())
            .then(|| format!("{name} is applied")),
        (false, map) => (map
            .is_some_and(|map| is_ours(map) && !was_only_taken_over(&world.states.borrow(), name, map))
            && !world.unlisted.borrow().contains(name))
        .then(|| format!("{name} is pruned")),
    })
}

/// What is wrong with the last write, if it went to one of these objects.
pub fn fault_in_write(world: &World, path: &str) -> Option<String> {
    let states = world.states.borrow();
    let [.., before, after] = &states[..] else { return None };
    let name = path.strip_prefix(CONFIGMAPS)?.trim_start_matches('/');
    let old = live(&before.objects, name);
    // No write can be guarded by the head. But a guard on the object shows that nobody had touched it since the
    // writer read it. So a generation that wants this write must have been active at some time since then.
    let past = states.windows(2).rev().take_while(|pair| match old {
        Some(_) => live(&pair[0].objects, name) == old,
        None => clock::since(pair[1].since) < IN_FLIGHT,
    });
    let past = Vec::from_iter(past.map(|pair| &pair[0]));
    let was_active =
        |is_meant: &dyn Fn(usize) -> bool| past.iter().any(|state| state.edition.is_some_and(is_meant));
    let Some(new) = live(&after.objects, name).filter(|new| !is_terminating(new)) else {
        if was_active(&|edition| removals::is_removed(world, edition, name)) {
            return None;
        }
        if !is_ours(old?) {
            return Some(format!("deleted {name}, which someone else has made"));
        }
        let is_dropped = |edition| name != NAMES[0] && name != NAMES[1 + edition];
        if !was_active(&is_dropped) {
            return Some(format!("deleted {name}, which the active generation has"));
        }
        let may_prune = |state: &&State| {
            state.edition.is_some_and(is_dropped) && workloads::allows_prune(world, &states, state)
        };
        return (!past.iter().any(may_prune))
            .then(|| format!("pruned {name} before its generation was healthy"));
    };
    let written = new["data"]["edition"].as_str()?.parse::<usize>().ok()?;
    if !was_active(&|edition| edition == written) {
        return Some(format!("wrote {name} for a generation that is not active"));
    }
    if is_listed(after, name) {
        return None;
    }
    // Someone may have deleted the inventory, though not before the writer had looked.
    let was_deleted =
        world.page_deleted_at.get().is_some_and(|at| states[..at].iter().any(|state| is_listed(state, name)));
    world.unlisted.borrow_mut().insert(name.into());
    (!was_deleted).then(|| format!("wrote {name}, which the inventory lacks"))
}
