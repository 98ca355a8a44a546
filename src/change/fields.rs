//! `managedFields`: who owns which field of an object.

use serde_json::{Map, Value, json};

use crate::api::wire::object::{Object, merge};
use crate::cache::Cluster;
use crate::config::field::{self, FieldPath, Part};

/// Every agent and every step applies under this one name.
pub const MANAGER: &str = "nodestrap";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const ENTRIES: &str = "/metadata/managedFields";

/// A field that an apply takes from another manager.
#[derive(Clone)]
pub struct Taken {
    pub path: FieldPath,
    pub manager: String,
    /// The manager is a client-side `kubectl apply`.
    pub is_client_side: bool,
}

impl Taken {
    /// Whether the manager is one of our agents, as after a repair by `[tolerate]`.
    pub fn is_ours(&self) -> bool {
        self.manager.split('@').next() == Some(MANAGER)
    }
}

/// Each agent writes under its own name, so that agents that disagree can name each other.
pub fn agent_manager(cluster: &Cluster) -> String {
    cluster.own_name().map_or_else(
        |_| "nodestrap".into(),
        |node| crate::input::text::clip(&format!("nodestrap@{node}"), 128),
    )
}

fn text<'a>(entry: &'a Value, key: &str) -> &'a str {
    entry.get(key).and_then(Value::as_str).unwrap_or_default()
}

fn set(entry: &Value) -> &Value {
    entry.get("fieldsV1").unwrap_or(&Value::Null)
}

fn is_our_apply(entry: &Value) -> bool {
    text(entry, "manager") == MANAGER && text(entry, "operation") == "Apply"
}

/// kubectl knows its former self by the annotation, as the manager's name has changed over time.
fn is_client_side(entry: &Value) -> bool {
    let annotations = set(entry).pointer("/f:metadata/f:annotations");
    text(entry, "operation") == "Update"
        && text(entry, "subresource").is_empty()
        && annotations.is_some_and(|annotations| annotations.get(format!("f:{LAST_APPLIED}")).is_some())
}

pub fn our_entry(object: &Object) -> Option<&Value> {
    object.list(ENTRIES).iter().find(|entry| is_our_apply(entry))
}

pub fn is_tracked(object: &Object) -> bool {
    !object.list(ENTRIES).is_empty()
}

pub fn has_client_side_entry(object: &Object) -> bool {
    object.list(ENTRIES).iter().any(is_client_side)
}

fn part(key: &str) -> Option<Part> {
    match key.split_once(':')? {
        ("f", name) => Some(Part::Key(name.into())),
        ("i", index) => index.parse().ok().map(Part::Index),
        ("k", json) => {
            let values = serde_json::from_str::<Map<_, _>>(json).ok()?.into_iter();
            Some(Part::Items(values.map(|(key, value)| (key, field::plain(&value))).collect()))
        }
        _ => None,
    }
}

/// The outermost members of `set` that `without` lacks and, if it is given, `within` has.
fn collect(set: &Value, without: &Value, within: Option<&Value>, at: &FieldPath, found: &mut Vec<FieldPath>) {
    for (key, inner) in set.as_object().into_iter().flatten().filter(|(key, _)| *key != ".") {
        let within = match within.map(|within| within.get(key)) {
            Some(None) => continue,
            within => within.flatten(),
        };
        // The members of a set have no path of their own.
        let path = part(key).map_or_else(|| at.clone(), |part| at.child(part));
        let is_leaf = |set: &Value| set.as_object().is_none_or(Map::is_empty);
        match without.get(key) {
            None if is_leaf(inner) || within.is_some_and(is_leaf) => found.push(path),
            without => collect(inner, without.unwrap_or(&Value::Null), within, &path, found),
        }
    }
}

/// The fields that pass from other managers to us between two states. Without force they are conflicts.
pub fn taken(before: &Object, after: &Object) -> Vec<Taken> {
    let Some(ours) = our_entry(after) else { return Vec::new() };
    let mut taken = Vec::new();
    for entry in before.list(ENTRIES).iter().filter(|entry| !is_our_apply(entry)) {
        let is_same = |other: &&Value| {
            ["manager", "operation", "subresource", "apiVersion"]
                .iter()
                .all(|key| text(other, key) == text(entry, key))
        };
        let (kept, mut paths) =
            (after.list(ENTRIES).iter().find(is_same).map_or(&Value::Null, set), Vec::new());
        collect(set(entry), kept, Some(set(ours)), &FieldPath::default(), &mut paths);
        let (manager, is_client_side) = (text(entry, "manager"), is_client_side(entry));
        taken.extend(paths.into_iter().map(|path| Taken { path, manager: manager.into(), is_client_side }));
    }
    taken
}

/// The fields that we own in `after` and did not in `before`.
pub fn gained(before: &Object, after: &Object) -> Vec<FieldPath> {
    let [before, after] = [before, after].map(|object| our_entry(object).map_or(&Value::Null, set));
    let mut paths = Vec::new();
    collect(after, before, None, &FieldPath::default(), &mut paths);
    paths
}

/// The entries with client-side apply's fields made ours, so that our next apply removes those that the
/// manifest lacks. `kubectl apply --server-side` does the same. `None` if there is no such entry.
pub fn taken_over(object: &Object) -> Option<Value> {
    let (theirs, mut entries): (Vec<_>, Vec<_>) =
        object.list(ENTRIES).iter().cloned().partition(is_client_side);
    let mut ours = entries.extract_if(.., |entry| is_our_apply(entry)).next().or(theirs.first().cloned())?;
    // Paths from another version of the type may mean something else.
    for entry in &theirs {
        if text(entry, "apiVersion") == text(&ours, "apiVersion") {
            unite(ours.get_mut("fieldsV1")?, set(entry));
        }
    }
    merge(&mut ours, &json!({ "manager": MANAGER, "operation": "Apply" }));
    entries.push(ours);
    (!theirs.is_empty()).then(|| entries.into())
}

fn unite(set: &mut Value, other: &Value) {
    let (Some(members), Some(others)) = (set.as_object_mut(), other.as_object()) else { return };
    for (key, inner) in others {
        match members.get_mut(key) {
            Some(known) => unite(known, inner),
            None => drop(members.insert(key.clone(), inner.clone())),
        }
    }
}
