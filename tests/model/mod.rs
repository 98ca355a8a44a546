//! A model of the API server, for the simulation: Nodes, DaemonSets, Deployments, ConfigMaps and Secrets, with revisions,
//! guarded writes, dry runs, finalizers and watches.
//! `tests/e2e/conformance.rs` holds it against the real one.

// The simulation and that test each use a part of this.
#![allow(dead_code, unused_imports)]

mod ownership;

use std::collections::BTreeMap;
use std::rc::Rc;

pub use ownership::owners;
use serde_json::{Value, json};

pub const NODES: &str = "/api/v1/nodes";
pub const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const SYSTEM_CONFIGMAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
pub const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
pub const DAEMONSETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// The path, the API version, the kind and the namespace.
const COLLECTIONS: [(&str, &str, &str, Option<&str>); 6] = [
    (DEPLOYMENTS, "apps/v1", "Deployment", Some("default")),
    (SYSTEM_CONFIGMAPS, "v1", "ConfigMap", Some("kube-system")),
    (SECRETS, "v1", "Secret", Some("kube-system")),
    (NODES, "v1", "Node", None),
    (CONFIGMAPS, "v1", "ConfigMap", Some("default")),
    (DAEMONSETS, "apps/v1", "DaemonSet", Some("kube-system")),
];

/// By path.
pub type Objects = BTreeMap<String, Rc<Value>>;
pub type Response = (u16, Rc<Value>);

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub uri: String,
    pub content_type: String,
    pub body: Value,
}

impl Request {
    pub fn new(method: &str, uri: &str, content_type: &str, body: Value) -> Self {
        Self { method: method.into(), uri: uri.into(), content_type: content_type.into(), body }
    }

    pub fn path(&self) -> &str {
        self.uri.split('?').next().unwrap()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.uri.split_once('?')?.1.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && self.parameter("dryRun").is_none()
    }

    /// Whether a list or a watch takes in the object. Selectors are single equalities.
    fn selects(&self) -> impl Fn(&str, &Value) -> bool {
        let (labels, fields) = (self.parameter("labelSelector"), self.parameter("fieldSelector"));
        move |path, object| {
            let has_label = |(key, value)| object["metadata"]["labels"][key] == value;
            let has_field =
                |(field, value): (&str, &str)| field.split('.').fold(object, |at, key| &at[key]) == value;
            path.rsplit_once('/').unwrap().0 == self.path()
                && labels.as_ref().is_none_or(|label| has_label(label.split_once('=').unwrap()))
                && fields.as_ref().is_none_or(|field| has_field(field.split_once('=').unwrap()))
        }
    }
}

struct Event {
    revision: u64,
    kind: &'static str,
    path: String,
    object: Rc<Value>,
}

#[derive(Default)]
pub struct Model {
    pub objects: Rc<Objects>,
    pub revision: u64,
    events: Vec<Event>,
    /// A watch from before this revision has expired.
    compacted: u64,
    uids: u64,
}

pub fn status(code: u16) -> Response {
    (code, json!({ "kind": "Status", "code": code, "message": "refused" }).into())
}

impl Model {
    /// Forgets its events, as a server that restarts does.
    pub fn compact(&mut self) {
        self.events.clear();
        self.compacted = self.revision;
    }

    /// Takes another etcd. Uids go on being unique.
    pub fn replace(&mut self, objects: Rc<Objects>, revision: u64) {
        self.objects = objects;
        self.revision = revision;
        self.compact();
    }

    pub fn handle(&mut self, request: &Request) -> Response {
        let is_status = request.path().ends_with("/status");
        let path = request.path().trim_end_matches("/status");
        let collection = COLLECTIONS.iter().find(|(prefix, ..)| path == *prefix);
        match (request.method.as_str(), collection, self.objects.get(path).cloned()) {
            ("GET", ..) if path == "/api/v1" => {
                let maps = json!({ "name": "configmaps", "kind": "ConfigMap", "namespaced": true });
                (200, json!({ "resources": [maps] }).into())
            }
            ("GET", ..) if path == "/apis/apps/v1" => {
                let describe = |kind: &str| json!({ "name": format!("{}s", kind.to_lowercase()), "kind": kind, "namespaced": true });
                (200, json!({ "resources": [describe("DaemonSet"), describe("Deployment")] }).into())
            }
            ("GET", ..) if path == "/apis" => (200, json!({ "groups": [] }).into()),
            ("GET", Some((_, _, kind, _)), _) => self.list(request, kind),
            ("POST", Some(_), _) => self
                .create(&format!("{path}/{}", request.body["metadata"]["name"].as_str().unwrap()), request),
            ("PATCH", _, None) if request.content_type == APPLY => {
                match request.body["metadata"].get("uid") {
                    Some(_) => status(409),
                    None => self.create(path, request),
                }
            }
            (_, _, None) => status(404),
            ("GET", _, Some(object)) => (200, object),
            ("PATCH", _, Some(object)) => self.patch(path, &object, request, is_status),
            ("DELETE", _, Some(object)) => self.delete(path, &object, request),
            _ => status(405),
        }
    }

    /// The events for a watch after `revision`, or `None` if that has expired. A revision in the future
    /// is no error: the watch just stays silent.
    pub fn events_after(&self, request: &Request, revision: u64) -> Option<Vec<Value>> {
        let (first, selects) =
            (self.events.partition_point(|event| event.revision <= revision), request.selects());
        let events = self.events[first..].iter().filter(|event| selects(&event.path, &event.object));
        (revision >= self.compacted)
            .then(|| events.map(|event| json!({ "type": event.kind, "object": event.object })).collect())
    }

    fn list(&self, request: &Request, kind: &str) -> Response {
        let (selects, limit) = (
            request.selects(),
            request.parameter("limit").map_or(usize::MAX, |limit| limit.parse().unwrap()),
        );
        let items = self.objects.iter().filter(|(path, object)| selects(path, object)).take(limit).map(
            |(_, object)| {
                let mut item = (**object).clone();
                item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
                item
            },
        );
        let mut list = json!({ "kind": format!("{kind}List"), "metadata": { "resourceVersion": self.revision.to_string() } });
        list["items"] = items.collect();
        (200, list.into())
    }

    fn create(&mut self, path: &str, request: &Request) -> Response {
        let mut object = request.body.clone();
        if self.objects.contains_key(path) {
            return status(409);
        }
        let &(_, version, kind, namespace) =
            COLLECTIONS.iter().find(|(prefix, ..)| path.starts_with(prefix)).unwrap();
        self.uids += 1;
        let metadata = json!({ "uid": format!("uid-{}", self.uids), "namespace": namespace });
        merge(&mut object, &json!({ "apiVersion": version, "kind": kind, "metadata": metadata }));
        if kind == "Node" {
            let mut taints = object["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.push(json!({ "key": NOT_READY, "effect": "NoSchedule" }));
            object["spec"]["taints"] = taints.into();
        } else if kind == "DaemonSet" {
            object["metadata"]["generation"] = 1.into();
            object["status"] = json!({ "desiredNumberScheduled": 0 });
        } else if kind == "Deployment" {
            object["metadata"]["generation"] = 1.into();
        }
        omit_empty(&mut object);
        ownership::track(&Value::Null, &mut object, request);
        (201, if request.is_write() { self.commit("ADDED", path, object) } else { object.into() })
    }

    fn patch(&mut self, path: &str, before: &Rc<Value>, request: &Request, is_status: bool) -> Response {
        let mut after = (**before).clone();
        merge(&mut after, &request.body);
        if let (STRATEGIC, Some(changes)) =
            (request.content_type.as_str(), request.body["status"]["conditions"].as_array())
        {
            after["status"]["conditions"] = merge_by_type(&before["status"]["conditions"], changes);
        }
        let differs = |field: &str| after["metadata"][field] != before["metadata"][field];
        let taints = after["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
        let slot = |taint: &Value| (taint["key"].clone(), taint["effect"].clone());
        let has_twins = taints
            .iter()
            .enumerate()
            .any(|(at, taint)| taints[..at].iter().any(|other| slot(other) == slot(taint)));
        if differs("resourceVersion") {
            return status(409);
        }
        if differs("uid") || (has_twins && !is_status) {
            return status(422);
        }
        let untouched = if is_status { "spec" } else { "status" };
        if let Some(kept) = before.get(untouched) {
            after[untouched] = kept.clone();
        }
        omit_empty(&mut after);
        if !ownership::track(before, &mut after, request) {
            return (
                409,
                json!({ "kind": "Status", "code": 409, "details": { "causes": [{ "reason": "FieldManagerConflict" }] } }).into(),
            );
        }
        if let Some(generation) =
            before["metadata"]["generation"].as_u64().filter(|_| after["spec"] != before["spec"])
        {
            after["metadata"]["generation"] = (generation + 1).into();
        }
        let is_stored = request.is_write() && after != **before;
        let metadata = &after["metadata"];
        if is_stored && metadata["deletionTimestamp"].is_string() && metadata["finalizers"].is_null() {
            self.commit("DELETED", path, (**before).clone());
            return (200, after.into());
        }
        (200, if is_stored { self.commit("MODIFIED", path, after) } else { after.into() })
    }

    fn delete(&mut self, path: &str, object: &Value, request: &Request) -> Response {
        let mut conditions = request.body["preconditions"].as_object().into_iter().flatten();
        if conditions.any(|(field, value)| object["metadata"][field] != *value) {
            return status(409);
        }
        let mut object = object.clone();
        if object["metadata"]["finalizers"].is_null() {
            self.commit("DELETED", path, object);
        } else if object["metadata"]["deletionTimestamp"].is_null() {
            let generation = object["metadata"]["generation"].as_u64().map(|generation| generation + 1);
            let mark = json!({ "deletionTimestamp": "2030-01-01T00:00:00Z", "generation": generation });
            merge(&mut object["metadata"], &mark);
            self.commit("MODIFIED", path, object);
        }
        (200, json!({ "kind": "Status" }).into())
    }

    fn commit(&mut self, kind: &'static str, path: &str, mut object: Value) -> Rc<Value> {
        self.revision += 1;
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        let (object, objects) = (Rc::new(object), Rc::make_mut(&mut self.objects));
        if kind == "DELETED" {
            objects.remove(path)
        } else {
            objects.insert(path.into(), object.clone())
        };
        self.events.push(Event { revision: self.revision, kind, path: path.into(), object: object.clone() });
        object
    }
}

fn merge(target: &mut Value, patch: &Value) {
    let Some(changes) = patch.as_object() else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, change) in changes {
        if change.is_null() {
            target.as_object_mut().unwrap().remove(key);
        } else {
            merge(&mut target[key], change);
        }
    }
}

fn merge_by_type(conditions: &Value, changes: &[Value]) -> Value {
    let mut conditions = conditions.as_array().cloned().unwrap_or_default();
    for change in changes {
        match conditions.iter_mut().find(|condition| condition["type"] == change["type"]) {
            Some(condition) => merge(condition, change),
            None => conditions.push(change.clone()),
        }
    }
    conditions.into()
}

/// The server stores no empty map or list, and no `false`.
fn omit_empty(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(omit_empty);
        fields.retain(|_, field| *field != json!({}) && *field != json!([]) && *field != false);
    }
}
