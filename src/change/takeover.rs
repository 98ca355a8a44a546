//! Moving fields to our manager before an apply, so that the apply ends where `kubectl apply` would.
//!
//! Server-side apply removes a field only if we own it and nobody else does. So a field that a playbook's
//! tool has set, or that the server has filled in, would stay when the manifest drops it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::field_set::{self, SetPath};
use super::fields::{self, MANAGED_FIELDS, MANAGER, Manager, Taken, is_client_side, is_our_apply, set, text};
use crate::api::schema::{Field, Type};
use crate::api::wire::object::Object;
use crate::config::field::{FieldPath, Part};

/// These send a whole object.
const CREATING_TOOLS: [&str; 2] = ["kubectl-create", "kubectl-replace"];
/// These may have made the object, or only have patched it. The first two are the names of Python's client,
/// which Ansible's kubernetes.core.k8s uses. The third is `kubectl apply --server-side`, or any kubectl of 1.18.
const OTHER_TOOLS: [&str; 3] = ["OpenAPI-Generator", "Swagger-Codegen", "kubectl"];

/// How much is taken from a playbook's tools.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// All their fields, so that those which the manifest lacks go.
    AllFields,
    /// Only the fields that the manifest has, or had when we last applied it.
    ManifestFields,
}

/// What is known of the object's past.
#[derive(Clone, Copy)]
pub struct ObjectHistory {
    /// The record does not have this object yet, so whatever a playbook's tool has set is from before our time.
    pub is_unrecorded: bool,
    /// The record says that client-side `kubectl apply` had fields in it before our first apply.
    pub had_kubectl: bool,
}

impl ObjectHistory {
    fn predates_us(self, entry: &Value) -> bool {
        self.is_unrecorded || (self.had_kubectl && is_client_side(entry))
    }
}

pub struct Takeover {
    /// The other managers' entries, as they will be. Each comes with its index in the live `managedFields`.
    others: Vec<(usize, Value)>,
    ours: Value,
    /// By index, the entries of the playbook's tools that wrote before us. Each says whether it has written only then.
    predecessors: BTreeMap<usize, bool>,
    /// The fields that our apply owns now.
    applied_fields: Vec<FieldPath>,
    /// The fields that the apply will remove, unless another manager owns them.
    dropped: Vec<SetPath>,
    is_first_apply: bool,
}

fn is_playbook_tool(entry: &Value) -> bool {
    let is_known = CREATING_TOOLS.iter().chain(&OTHER_TOOLS).any(|tool| text(entry, "manager") == *tool);
    is_client_side(entry) || (is_known && text(entry, "subresource").is_empty())
}

/// Commands such as `kubectl edit` only change an object, and so do controllers that write its metadata or status.
fn may_have_made_it(entry: &Value) -> bool {
    let manager = text(entry, "manager");
    let is_editor = manager.starts_with("kubectl-") && !is_playbook_tool(entry);
    let has_content =
        field_set::children(set(entry)).any(|(key, _)| key != "f:metadata" && key != "f:status");
    has_content
        && !is_editor
        && text(entry, "subresource").is_empty()
        && manager.split('@').next() != Some(MANAGER)
}

fn is_apply(entry: &Value) -> bool {
    text(entry, "operation") == "Apply"
}

/// Our Update entry, which a folded patch makes when it patches the live object.
fn is_our_patch(entry: &Value) -> bool {
    text(entry, "manager") == MANAGER && !is_apply(entry)
}

impl Takeover {
    pub fn new(live: &Object, manifest: &Value, past: ObjectHistory, scope: Scope) -> Self {
        let entries = live.list(MANAGED_FIELDS);
        let applied = fields::our_entry(live);
        // A later Update becomes the only owner of what it changes, so an Update that shares a field with us is older.
        // A later Apply can share fields with us, so for an Apply we compare the times.
        let is_predecessor = |entry: &Value| {
            let shares = applied.is_some_and(|ours| {
                (!is_apply(entry) || text(entry, "time") <= text(ours, "time"))
                    && field_set::intersect(set(ours), set(entry))
            });
            is_playbook_tool(entry) && (past.predates_us(entry) || shares)
        };
        // A manager has one entry. If it has written since our apply, only the fields that it shares with us are old.
        let is_all_old = |entry: &Value| {
            past.predates_us(entry) || applied.is_some_and(|ours| text(entry, "time") < text(ours, "time"))
        };
        let is_about_manifest = entries
            .iter()
            .any(|entry| is_playbook_tool(entry) && field_set::overlap(set(entry), manifest) > 0);
        let is_moved = |entry: &Value| {
            let has_sent_it_whole = CREATING_TOOLS.contains(&text(entry, "manager"))
                || entries.iter().all(|other| other == entry || !may_have_made_it(other));
            // A Secret's key may be the only copy of a password, and only kubectl apply would remove it.
            let keeps_keys = text(manifest, "kind") == "Secret" && !is_apply(entry);
            scope == Scope::AllFields
                && is_predecessor(entry)
                && (is_client_side(entry) || (is_about_manifest && has_sent_it_whole && !keeps_keys))
        };

        let api_version = text(applied.unwrap_or(manifest), "apiVersion");
        let mut takeover = Self {
            others: Vec::new(),
            ours: applied.cloned().unwrap_or_else(|| {
                json!({ "manager": MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": {} })
            }),
            predecessors: BTreeMap::new(),
            applied_fields: fields::gained(Manager::Nodestrap, &Object(Value::Null), live),
            dropped: Vec::new(),
            is_first_apply: applied.is_none(),
        };
        for (at, entry) in entries.iter().enumerate().filter(|(_, entry)| !is_our_apply(entry)) {
            takeover.predecessors.extend(is_predecessor(entry).then(|| (at, is_all_old(entry))));
            // Paths from another version of the type may mean something else.
            if (is_moved(entry) || is_our_patch(entry)) && text(entry, "apiVersion") == api_version {
                takeover.edit_ours(|ours| field_set::unite(ours, set(entry)));
            } else {
                takeover.others.push((at, entry.clone()));
            }
        }
        takeover.dropped = field_set::lacking(set(&takeover.ours), manifest);
        for path in takeover.dropped.clone() {
            takeover.release(&path, false);
        }
        takeover
    }

    fn edit_ours(&mut self, edit: impl FnOnce(&mut Value)) {
        self.ours.get_mut("fieldsV1").map(edit);
    }

    fn release(&mut self, path: &[String], from_all: bool) {
        let entries = self.others.iter_mut().filter(|(at, _)| from_all || self.predecessors.contains_key(at));
        entries
            .filter_map(|(_, entry)| entry.get_mut("fieldsV1"))
            .for_each(|set| field_set::remove(set, path));
    }

    /// For an apply that the server finds invalid. It also removes what the manifest excludes: a Deployment's
    /// `rollingUpdate` beside `type: Recreate`, or a field that the manifest sets to null. If another manager
    /// owns such a field, the dry run shows that as a conflict.
    pub fn remove_excluded(&mut self, live: &Object, manifest: &Value, schema: Type) {
        for path in excluded(&live.0, manifest, schema, false) {
            self.release(&path, true);
            self.edit_ours(|ours| field_set::insert(ours, &path));
            self.dropped.push(path);
        }
    }

    /// Whether we may overwrite the field without a conflict.
    pub fn overrules(&self, taken: &Taken) -> bool {
        self.predecessors
            .get(&taken.entry)
            .is_some_and(|is_all_old| *is_all_old || self.applied_fields.contains(&taken.path))
    }

    /// The `managedFields` to store, if they differ from the live ones.
    pub fn entries(&self, live: &Object) -> Option<Value> {
        let entries = self.others.iter().map(|(_, entry)| entry).chain([&self.ours]);
        let entries =
            Vec::from_iter(entries.filter(|entry| field_set::children(set(entry)).next().is_some()));
        let before = live.list(MANAGED_FIELDS);
        let is_same = entries.len() == before.len() && entries.iter().all(|entry| before.contains(entry));
        (!is_same).then(|| entries.into_iter().cloned().collect())
    }

    fn owners<'a>(&'a self, path: &'a [String]) -> impl Iterator<Item = &'a str> {
        let entries = self.others.iter().filter(|(_, entry)| field_set::get(set(entry), path).is_some());
        entries.map(|(_, entry)| text(entry, "manager"))
    }

    /// Takes out of `object` what the apply will remove. No dry run of an apply can show that, as a dry run
    /// cannot move fields first.
    pub fn remove_dropped(&self, object: &mut Value) {
        let mut paths = self.dropped.clone();
        while let Some(path) = paths.pop() {
            if self.owners(&path).next().is_none() {
                field_set::remove_member(object, &path);
            } else if let Some(inner) = field_set::get(set(&self.ours), &path) {
                paths.extend(
                    field_set::children(inner)
                        .map(|(key, _)| [&path[..], std::slice::from_ref(key)].concat()),
                );
            }
        }
    }

    /// The fields that the manifest lacks and that stay, as pairs of manager and path. Whole items of lists come first.
    ///
    /// They are those that the manifest has dropped. At the first apply they are also those of any tool that
    /// has set some of the manifest's fields.
    pub fn kept(&self, manifest: &Value) -> Vec<(String, FieldPath)> {
        let mut kept = Vec::new();
        for (_, entry) in &self.others {
            let is_sharing = self.is_first_apply && field_set::overlap(set(entry), manifest) > 0;
            let paths = match is_sharing {
                true => field_set::lacking(set(entry), manifest),
                false => self
                    .dropped
                    .iter()
                    .filter(|path| field_set::get(set(entry), path).is_some())
                    .cloned()
                    .collect(),
            };
            kept.extend(
                paths.iter().map(|path| (text(entry, "manager").to_owned(), field_set::field_path(path))),
            );
        }
        kept.retain(|(_, path)| path.0.first() != Some(&Part::Key("status".into())));
        kept.sort_by_key(|(_, path)| !matches!(path.0.last(), Some(Part::Items(_))));
        kept
    }
}

/// The live fields that the manifest sets to null, or lacks in a map whose keys exclude each other.
fn excluded(live: &Value, manifest: &Value, schema: Type, is_exclusive: bool) -> Vec<SetPath> {
    let mut paths = Vec::new();
    for (name, value) in live.as_object().into_iter().flatten() {
        let key = format!("f:{name}");
        let field = schema.field(name);
        let inner = field.map(Field::inner).unwrap_or_default();
        let is_inner_exclusive = field.is_some_and(Field::retains_keys);
        let mut add = |keys: &[&String], below: Vec<SetPath>| {
            paths.extend(below.into_iter().map(|path| keys.iter().copied().cloned().chain(path).collect()));
        };
        match (manifest.get(name), value) {
            (None, _) if is_exclusive => add(&[&key], vec![Vec::new()]),
            (Some(Value::Null), _) if field.is_some() => add(&[&key], vec![Vec::new()]),
            (Some(Value::Array(wanted)), Value::Array(items))
                if field.and_then(Field::merge_key) == Some("name") =>
            {
                for item in items {
                    let namesake = wanted.iter().find(|other| other.get("name") == item.get("name"));
                    let below = namesake.map(|wanted| excluded(item, wanted, inner, is_inner_exclusive));
                    add(
                        &[&key, &format!("k:{}", json!({ "name": item.get("name") }))],
                        below.unwrap_or_default(),
                    );
                }
            }
            (Some(wanted), _) => add(&[&key], excluded(value, wanted, inner, is_inner_exclusive)),
            (None, _) => {}
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a manager, with the keys of `data` that it owns. Ours is the only one that applies.
    fn live(owners: &str) -> Object {
        let entry = |word: &str| {
            let (manager, keys) = word.split_once('=').unwrap();
            let keys = Value::from_iter(keys.chars().map(|key| (format!("f:{key}"), json!({}))));
            let operation = if manager == MANAGER { "Apply" } else { "Update" };
            json!({ "manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": { "f:data": keys } })
        };
        let entries = Vec::from_iter(owners.split(' ').map(entry));
        Object(json!({ "metadata": { "managedFields": entries }, "data": { "a": "", "b": "", "c": "" } }))
    }

    #[test]
    fn each_history_leaves_the_keys_that_it_should_when_the_manifest_has_only_the_first() {
        for (kind, owners, left, named) in [
            ("ConfigMap", "OpenAPI-Generator=abc", "a", ""),
            ("ConfigMap", "kubectl-create=ab kubectl-replace=c", "a", ""),
            ("ConfigMap", "kubectl-create=ab OpenAPI-Generator=c", "ac", ""),
            ("ConfigMap", "kubectl-create=bc", "abc", ""),
            ("ConfigMap", "kubeadm=b OpenAPI-Generator=ac", "abc", "OpenAPI-Generator data.c"),
            ("ConfigMap", "OpenAPI-Generator=ab kubectl-edit=c", "ac", ""),
            ("ConfigMap", "helm=ab OpenAPI-Generator=c", "abc", "helm data.b"),
            ("Secret", "kubectl-create=abc", "abc", "kubectl-create data.b,kubectl-create data.c"),
            ("ConfigMap", "OpenAPI-Generator=abc nodestrap=ab", "ac", ""),
            ("ConfigMap", "helm=abc nodestrap=ab", "abc", "helm data.b"),
        ] {
            let (mut live, manifest) =
                (live(owners), json!({ "apiVersion": "v1", "kind": kind, "data": { "a": "" } }));
            let is_unrecorded = fields::our_entry(&live).is_none();
            let scope = if is_unrecorded { Scope::AllFields } else { Scope::ManifestFields };
            let takeover =
                Takeover::new(&live, &manifest, ObjectHistory { is_unrecorded, had_kubectl: false }, scope);
            takeover.remove_dropped(&mut live.0);
            let kept =
                takeover.kept(&manifest).into_iter().map(|(manager, path)| format!("{manager} {path}"));
            let keys = String::from_iter(live.0["data"].as_object().unwrap().keys().cloned());
            assert_eq!((keys.len(), &*Vec::from_iter(kept).join(",")), (left.len(), named), "{owners}");
            assert!(left.chars().all(|key| keys.contains(key)), "{owners}: {keys}");
        }
    }
}
