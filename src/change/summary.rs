//! As much of an applied object as tells whether it may have changed. All but Jobs need only metadata.

use serde_json::{Value, json};

use super::fields::{self, MANAGED_FIELDS, Manager};
use crate::api::resource::{ApiResource, Decoded, Item};
use crate::api::wire::object::Object;
use crate::api::wire::outline::{APPLIED_ANNOTATION, release_of};
use crate::input::text;

#[derive(Clone, PartialEq)]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The value of [`APPLIED_ANNOTATION`], or nothing.
    pub mark: String,
    /// A digest of the uid, the mark and our entry in `managedFields`, if we have one. Whoever changes
    /// or removes one of our fields takes it out of that entry. An apply of a Secret's `stringData` does not,
    /// so the entries of such applies count too.
    pub stamp: Option<String>,
    /// The same for Helm's entries.
    helm_stamp: Option<String>,
    /// The Helm release that its annotations name, as `NAMESPACE/NAME`.
    pub release: Option<String>,
    pub generation: Option<u64>,
    /// Changes with anything that a manifest can set, and if possible not with the status.
    pub state: String,
    pub is_terminating: bool,
    /// Client-side `kubectl apply` owns some of it.
    pub is_kubectls: bool,
    /// How a Job ended: `Complete` or `Failed`.
    pub end: Option<String>,
    is_job: bool,
}

impl Summary {
    pub fn of(object: &Object) -> Self {
        let metadata = |field: &str| object.0.pointer(&format!("/metadata/{field}"));
        let digest = |mut value: Value| {
            value.sort_all_objects();
            text::fingerprint(&value.to_string())
        };
        let uid = object.text("/metadata/uid");
        let mark = object.annotation(APPLIED_ANNOTATION).unwrap_or_default();
        let generation = metadata("generation").and_then(Value::as_u64);
        let progress = metadata(if generation.is_some() { "generation" } else { "resourceVersion" });
        let release = release_of(object);
        let helms =
            Vec::from_iter(object.list(MANAGED_FIELDS).iter().filter(|entry| Manager::Helm.has(entry)));
        let stamp = |manager: Manager, mut parts: Vec<Value>| {
            let has_string_data = |entry: &&Value| entry.pointer("/fieldsV1/f:stringData").is_some();
            let others = object.list(MANAGED_FIELDS).iter().filter(|entry| !manager.has(entry));
            parts.extend(others.filter(has_string_data).cloned());
            digest(parts.into())
        };
        // The items of a list have no kind.
        let is_job =
            object.0.pointer("/spec/backoffLimit").is_some() && (!mark.is_empty() || release.is_some());
        let has = |end: &&str| object.condition(end, "True").is_some();
        Self {
            namespace: object.text("/metadata/namespace").into(),
            name: object.text("/metadata/name").into(),
            uid: uid.into(),
            mark: mark.into(),
            stamp: fields::our_entry(object)
                .map(|ours| stamp(Manager::Nodestrap, vec![json!(uid), json!(mark), json!(ours)])),
            helm_stamp: (!helms.is_empty()).then(|| stamp(Manager::Helm, vec![json!(uid), json!(helms)])),
            release,
            generation,
            state: digest(json!([uid, progress, metadata("labels"), metadata("annotations")])),
            is_terminating: object.is_terminating(),
            is_kubectls: fields::has_client_side_entry(object),
            end: ["Complete", "Failed"].into_iter().find(has).filter(|_| is_job).map(str::to_owned),
            is_job,
        }
    }

    /// For Helm, the stamp is that of its own entries, and there is no mark.
    pub fn for_manager(self, manager: Manager) -> Self {
        if manager.is_helm() {
            Self { stamp: self.helm_stamp.clone(), mark: String::new(), ..self }
        } else {
            self
        }
    }
}

impl Item for Summary {
    type Wire = Value;

    fn is_metadata(resource: &ApiResource) -> bool {
        (resource.group(), resource.kind.as_str()) != ("batch", "Job")
    }

    /// A Job can finish and be cleaned up between two looks.
    fn outlives_deletion(&self, is_last_state: bool) -> bool {
        self.is_job && (is_last_state || self.end.is_some())
    }

    fn unpack(wire: Value) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, item } = Object::unpack(wire)?;
        Some(Decoded { kind, meta, item: Self::of(&item) })
    }
}
