//! As much of any object as tells whether it is healthy or has a condition, and where a DaemonSet runs.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::object::Object;
use crate::api::resource::{Decoded, Item};

/// Helm puts its release's name and namespace on each object.
pub const RELEASE_ANNOTATIONS: [&str; 2] = ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"];

/// The Helm release that the object's annotations name, as `NAMESPACE/NAME`.
pub fn release_of(object: &Object) -> Option<String> {
    let [name, namespace] = RELEASE_ANNOTATIONS.map(|key| object.annotation(key));
    Some(format!("{}/{}", namespace?, name?))
}

/// Has the fingerprint of the manifest that we applied last. The first release judges by it too.
pub const APPLIED_ANNOTATION: &str = "nodestrap/applied";

/// The scheduler puts this on a claim once a pod needs it.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// An outline has this field in its `spec` if a container counts as available as soon as it has started.
pub const LACKS_PROBE: &str = "lacksProbe";

/// Kept as text, as a wait may cover thousands of nodes.
#[derive(PartialEq)]
pub struct Outline(Box<str>);

impl Outline {
    pub fn of(whole: &Object) -> Self {
        let mut spec = pick(
            whole.0.get("spec"),
            &["replicas", "updateStrategy", "progressDeadlineSeconds", "storageClassName"],
        );
        let mut metadata = vec!["name", "namespace", "generation", "deletionTimestamp"];
        let mut of_condition = vec!["type", "status", "reason", "observedGeneration"];
        // A workload keeps what its diagnosis needs. A Service's selector does not make the pods its own.
        if whole.0.pointer("/spec/template").is_some() {
            spec.extend(pick(
                whole.0.get("spec"),
                &["selector", "parallelism", "completions", "minReadySeconds"],
            ));
            metadata.extend(["uid", "creationTimestamp", "ownerReferences"]);
            of_condition.push("message");
        }
        if lacks_probe(whole) {
            spec.insert(LACKS_PROBE.into(), true.into());
        }
        // A wait passes over a failed pod that its controller replaces.
        if whole.text("/status/phase") == "Failed" {
            metadata.push("ownerReferences");
        }
        if whole.0.pointer("/status/desiredNumberScheduled").is_some() {
            let placement = ["nodeSelector", "affinity", "tolerations", "hostNetwork", "nodeName"];
            let pod_spec = pick(whole.0.pointer("/spec/template/spec"), &placement);
            spec.insert("template".into(), json!({ "spec": pod_spec }));
        }
        let status = whole.0.get("status").and_then(Value::as_object).into_iter().flatten();
        let scalars = status.filter(|(_, value)| value.is_number() || value.is_string());
        let mut status: Map<_, _> = scalars.map(|(key, value)| (key.clone(), value.clone())).collect();
        let conditions = whole.list("/status/conditions").iter();
        let conditions = conditions.map(|found| pick(Some(found), &of_condition));
        status.insert("conditions".into(), conditions.collect());
        let mut metadata = pick(whole.0.get("metadata"), &metadata);
        let annotations = [&RELEASE_ANNOTATIONS[..], &[APPLIED_ANNOTATION, SELECTED_NODE]].concat();
        let marks = pick(whole.0.pointer("/metadata/annotations"), &annotations);
        metadata.extend((!marks.is_empty()).then(|| ("annotations".into(), marks.into())));
        let outline = json!({ "metadata": metadata, "spec": spec, "status": status });
        Self(outline.to_string().into())
    }

    pub fn open(&self) -> Object {
        Object(serde_json::from_str(&self.0).unwrap_or_default())
    }
}

fn lacks_probe(whole: &Object) -> bool {
    let has_delay =
        whole.0.pointer("/spec/minReadySeconds").and_then(Value::as_u64).is_some_and(|delay| delay > 0);
    let has_probe = |container: &Value| {
        ["readinessProbe", "startupProbe"].iter().any(|probe| container[probe].is_object())
    };
    let mut containers =
        whole.list("/spec/template/spec/containers").iter().chain(whole.list("/spec/containers"));
    !has_delay && !containers.all(has_probe)
}

fn pick(map: Option<&Value>, keys: &[&str]) -> Map<String, Value> {
    keys.iter().filter_map(|&key| Some((key.into(), map?.get(key)?.clone()))).collect()
}

impl Item for Outline {
    type Wire = Box<RawValue>;

    fn unpack(wire: Self::Wire) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, item: whole } = Object::unpack(serde_json::from_str(wire.get()).ok()?)?;
        Some(Decoded { kind, meta, item: Self::of(&whole) })
    }
}

/// An outline that leaves nothing out, for a JSONPath.
#[derive(PartialEq)]
pub struct Whole(pub Rc<Outline>);

impl Item for Whole {
    type Wire = Box<RawValue>;

    fn has_same_content(&self, other: &Self) -> bool {
        self == other || self.0.open().has_same_content(&other.0.open())
    }

    fn unpack(wire: Self::Wire) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, .. } = Object::unpack(serde_json::from_str(wire.get()).ok()?)?;
        Some(Decoded { kind, meta, item: Self(Outline(wire.get().into()).into()) })
    }
}

/// An object's metadata and status. The rest is skipped unparsed, as that of a definition can be a megabyte.
#[derive(PartialEq)]
pub struct StatusOnly(pub Object);

#[derive(Deserialize)]
pub struct StatusWire {
    kind: Option<String>,
    metadata: Value,
    #[serde(default)]
    status: Value,
}

impl Item for StatusOnly {
    type Wire = StatusWire;

    fn unpack(StatusWire { kind, metadata, status }: StatusWire) -> Option<Decoded<Self>> {
        let Decoded { meta, item, .. } = Object::unpack(json!({ "metadata": metadata, "status": status }))?;
        Some(Decoded { kind, meta, item: Self(item) })
    }
}
