//! `managedFields`: who owns which field of an object.

use kube::core::params::{PatchParams, PostParams};
use serde_json::{Map, Value, json};

use super::field_set;
use crate::api::wire::object::Object;
use crate::cache::Cluster;
use crate::config::field::FieldPath;

/// Every agent and every step applies under this one name.
pub const MANAGER: &str = "nodestrap";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub(super) const MANAGED_FIELDS: &str = "/metadata/managedFields";

/// The field manager under whose name an object is applied.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Manager {
    #[default]
    Nodestrap,
    /// A chart's objects stay Helm's, so that neither our nor a person's next upgrade conflicts with us.
    Helm,
    /// The same, where Helm applies client-side. It then creates with a POST, which lets unknown fields pass.
    HelmClientSide,
}

impl Manager {
    pub fn name(self) -> &'static str {
        if self.is_helm() { "helm" } else { MANAGER }
    }

    pub fn is_helm(self) -> bool {
        self != Self::Nodestrap
    }

    /// Helm has an entry for its updates, and one for its applies.
    pub(super) fn has(self, entry: &Value) -> bool {
        if self.is_helm() { text(entry, "manager") == self.name() } else { is_our_apply(entry) }
    }
}

/// A field that an apply takes from another manager.
#[derive(Clone)]
pub struct Taken {
    pub path: FieldPath,
    pub manager: String,
    /// The index of the manager's entry in `managedFields`.
    pub entry: usize,
}

impl Taken {
    /// Whether the manager is one of our agents, as after a repair by `[tolerate]`.
    pub fn is_ours(&self) -> bool {
        self.manager.split('@').next() == Some(MANAGER)
    }

    pub fn is_helms(&self) -> bool {
        self.manager == Manager::Helm.name()
    }
}

/// Whether anyone but Helm and our agents has set more than the object's status.
pub fn has_other_writers(object: &Object) -> bool {
    let is_known = |entry: &Value| {
        Manager::Helm.has(entry)
            || text(entry, "manager").split('@').next() == Some(MANAGER)
            || text(entry, "subresource") == "status"
    };
    !object.list(MANAGED_FIELDS).iter().all(is_known)
}

/// The `managedFields` in which what we have applied is Helm's. It is `None` if we have not applied the object.
pub fn handed_to_helm(object: &Object) -> Option<Value> {
    let mut handed = our_entry(object)?.clone();
    let is_joined = |entry: &Value| {
        is_our_apply(entry) || (Manager::Helm.has(entry) && text(entry, "operation") == "Apply")
    };
    let fields = handed.as_object_mut()?;
    fields.insert("manager".into(), Manager::Helm.name().into());
    fields.insert("fieldsV1".into(), owned_by(object, is_joined));
    let others = object.list(MANAGED_FIELDS).iter().filter(|entry| !is_joined(entry)).cloned();
    Some(others.chain([handed]).collect())
}

/// Each agent writes under its own name, so that agents that disagree can name each other.
pub fn agent_manager(cluster: &Cluster) -> String {
    cluster
        .own_name()
        .map_or(MANAGER.into(), |node| crate::input::text::clip(&format!("{MANAGER}@{node}"), 128))
}

pub fn agent_patch(cluster: &Cluster) -> PatchParams {
    PatchParams::apply(&agent_manager(cluster))
}

pub fn agent_post(cluster: &Cluster) -> PostParams {
    PostParams { field_manager: Some(agent_manager(cluster)), dry_run: false }
}

pub(super) fn text<'a>(entry: &'a Value, key: &str) -> &'a str {
    entry.get(key).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn set(entry: &Value) -> &Value {
    entry.get("fieldsV1").unwrap_or(&Value::Null)
}

pub(super) fn is_our_apply(entry: &Value) -> bool {
    text(entry, "manager") == MANAGER && text(entry, "operation") == "Apply"
}

/// kubectl knows its former self by the annotation, as the manager's name has changed over time.
pub(super) fn is_client_side(entry: &Value) -> bool {
    let annotations = set(entry).pointer("/f:metadata/f:annotations");
    text(entry, "operation") == "Update"
        && text(entry, "subresource").is_empty()
        && annotations.is_some_and(|annotations| annotations.get(format!("f:{LAST_APPLIED}")).is_some())
}

pub fn our_entry(object: &Object) -> Option<&Value> {
    object.list(MANAGED_FIELDS).iter().find(|entry| is_our_apply(entry))
}

pub fn is_tracked(object: &Object) -> bool {
    !object.list(MANAGED_FIELDS).is_empty()
}

pub fn has_client_side_entry(object: &Object) -> bool {
    object.list(MANAGED_FIELDS).iter().any(is_client_side)
}

/// The outermost members of `set` that `without` lacks and, if it is given, `within` has.
fn collect(set: &Value, without: &Value, within: Option<&Value>, at: &FieldPath, found: &mut Vec<FieldPath>) {
    for (key, inner) in field_set::children(set) {
        let within = match within.map(|within| within.get(key)) {
            Some(None) => continue,
            within => within.flatten(),
        };
        // The members of a set have no path of their own.
        let path = field_set::part(key).map_or_else(|| at.clone(), |part| at.child(part));
        let is_leaf = |set: &Value| set.as_object().is_none_or(Map::is_empty);
        match without.get(key) {
            None if is_leaf(inner) || within.is_some_and(is_leaf) => found.push(path),
            without => collect(inner, without.unwrap_or(&Value::Null), within, &path, found),
        }
    }
}

/// The fields that pass from other managers to us between two states. Without force they are conflicts.
pub fn taken(manager: Manager, before: &Object, after: &Object) -> Vec<Taken> {
    lost_within(manager, before, after, Some(&owned_by(after, |entry| manager.has(entry))))
}

/// The fields that other managers lose between two states, as they are changed or removed.
pub fn lost(before: &Object, after: &Object) -> Vec<Taken> {
    lost_within(Manager::Nodestrap, before, after, None)
}

fn lost_within(own: Manager, before: &Object, after: &Object, within: Option<&Value>) -> Vec<Taken> {
    let mut taken = Vec::new();
    for (at, entry) in before.list(MANAGED_FIELDS).iter().enumerate().filter(|(_, entry)| !own.has(entry)) {
        let is_same = |other: &&Value| {
            ["manager", "operation", "subresource", "apiVersion"]
                .iter()
                .all(|key| text(other, key) == text(entry, key))
        };
        let kept = after.list(MANAGED_FIELDS).iter().find(is_same).map_or(&Value::Null, set);
        let mut paths = Vec::new();
        collect(set(entry), kept, within, &FieldPath::default(), &mut paths);
        let manager = text(entry, "manager");
        taken.extend(paths.into_iter().map(|path| Taken { path, manager: manager.into(), entry: at }));
    }
    taken
}

/// The fields that we own in `after` and did not in `before`.
pub fn gained(manager: Manager, before: &Object, after: &Object) -> Vec<FieldPath> {
    let [before, after] = [before, after].map(|object| owned_by(object, |entry| manager.has(entry)));
    let mut paths = Vec::new();
    collect(&after, &before, None, &FieldPath::default(), &mut paths);
    paths
}

/// All that the object's managers own, as one set.
pub fn all_owned(object: &Object) -> Value {
    owned_by(object, |_| true)
}

/// What Kubernetes' own controllers own, and whoever scales the object.
pub fn controlled(object: &Object) -> Value {
    owned_by(object, |entry| {
        text(entry, "manager") == "kube-controller-manager" || !text(entry, "subresource").is_empty()
    })
}

fn owned_by(object: &Object, is_meant: impl Fn(&Value) -> bool) -> Value {
    let mut all = json!({});
    let entries = object.list(MANAGED_FIELDS).iter().filter(|entry| is_meant(entry));
    entries.for_each(|entry| field_set::unite(&mut all, set(entry)));
    all
}
