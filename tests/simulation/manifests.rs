//! The manifests of each edition, and the rules for a write to them or to their record.

use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::model::{CONFIGMAPS, Objects, SECRETS};
use super::world::{State, World};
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

pub fn live<'a>(objects: &'a Objects, name: &str) -> Option<&'a Value> {
    objects.get(&format!("{CONFIGMAPS}/{name}")).map(|map| &**map)
}

fn record(objects: &Objects) -> Value {
    read_record(objects, "nodestrap.apply.site")
}

pub fn read_record(objects: &Objects, name: &str) -> Value {
    let decode = |secret: &Value| {
        let ByteString(json) = serde_json::from_value(secret["data"]["record.json"].clone()).unwrap();
        serde_json::from_slice(&json).unwrap()
    };
    objects.get(&format!("{SECRETS}/{name}")).map(|secret| decode(secret)).unwrap_or_default()
}

fn entry<'a>(record: &'a Value, name: &str) -> &'a Value {
    &record["objects"][format!("/ConfigMap/default/{name}")]
}

pub fn in_force(objects: &Objects) -> Option<usize> {
    let record = record(objects);
    NAMES[1..].iter().position(|name| entry(&record, name)["digest"].is_string())
}

pub fn has_just_changed(world: &World, in_force: fn(&Objects) -> Option<usize>) -> bool {
    matches!(&world.states.borrow()[..], [.., before, after] if in_force(&before.objects) != in_force(&after.objects))
}

pub fn are_carried(objects: &Objects, edition: usize) -> bool {
    let is_carried = |manifest: &Value| {
        live(objects, manifest["metadata"]["name"].as_str().unwrap())
            .is_some_and(|map| map["data"] == manifest["data"])
    };
    of(edition).iter().all(is_carried)
}

/// Nobody carried a stranded version to its end, so its objects may stay, as long as the record has them.
pub fn are_pruned(objects: &Objects, edition: usize, may_be_stranded: bool) -> bool {
    let record = record(objects);
    let is_stranded = |name| {
        entry(&record, name)["lastIn"].as_str().is_some_and(|version| record["mayPrune"][version].is_null())
    };
    let mut others = NAMES[1..].iter().filter(|name| **name != NAMES[1 + edition]);
    others.all(|name| live(objects, name).is_none() || (may_be_stranded && is_stranded(name)))
}

pub fn fault_in_record([old, new]: &[Value; 2], agent: &str) -> Option<String> {
    let goes_back = old["version"] != new["version"]
        && old["superseded"].as_array().is_some_and(|superseded| superseded.contains(&new["version"]));
    let may = old["carried"][agent] == old["version"] || new["revision"].as_u64() > old["revision"].as_u64();
    (goes_back && !may).then(|| "put a superseded version in force, and that was no rollback".into())
}

/// What is wrong with the last write, which `agent` made to `path` while it ran `edition`.
pub fn fault_in_write(world: &World, agent: &str, edition: usize, path: &str) -> Option<String> {
    let states = world.states.borrow();
    let [.., before, after] = &states[..] else { return None };
    if path.starts_with(SECRETS) {
        return fault_in_record(&[record(&before.objects), record(&after.objects)], agent);
    }
    let name = path.strip_prefix(CONFIGMAPS)?.trim_start_matches('/');
    let (old, new) = (live(&before.objects, name), live(&after.objects, name));
    // No write can be guarded by the record. But a guard on the object shows that no later version had
    // touched it, so the writer's must have been in force at some time since it was as the writer found it.
    let was_current = |state: &State| in_force(&state.objects) == Some(edition);
    let mut past = states.windows(2).rev().take_while(|pair| match old {
        Some(_) => live(&pair[0].objects, name) == old,
        None => clock::since(pair[1].since) < IN_FLIGHT,
    });
    let is_own = of(edition).iter().any(|manifest| manifest["metadata"]["name"] == name);
    match () {
        () if !past.any(|pair| was_current(&pair[0])) => {
            Some(format!("wrote {name} for a version that is not in force"))
        }
        () if new.is_none() && is_own => Some(format!("deleted {name}, which its version has")),
        () if entry(&record(&after.objects), name).is_null() => {
            Some(format!("wrote {name}, which the record lacks"))
        }
        () => None,
    }
}
