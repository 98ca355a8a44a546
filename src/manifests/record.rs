//! A step's record, as it is stored in a Secret. `docs/architecture.md` describes the format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bundle::Stamp;
use super::key::Key;
use crate::api::resource::{ApiResource, Decoded, Item, ListParams, ObjectRef};
use crate::api::wire::object::Object;
use crate::change::apply_request::Preconditions;
use crate::input::text;

const FORMAT: u32 = 1;
const NAMESPACE: &str = "kube-system";
/// A Secret's type cannot be changed, so no record can drop out of the watch.
const TYPE: &str = "nodestrap/record";
const DATA_KEY: &str = "record.json";
/// A Secret holds 1 MiB. The rest is for the versions and the agents.
const ROOM_FOR_OBJECTS: usize = 960 << 10;
/// The most that an entry takes, apart from its key.
const ENTRY_SIZE: usize = 260;

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    /// The version in force, with its revision and the agent that put it in force.
    pub version: String,
    pub revision: u64,
    pub agent: String,
    /// Every object of that version has been applied.
    pub complete: bool,
    /// That has been so for some version.
    pub ever_complete: bool,
    /// The latest comes last.
    pub superseded: Vec<String>,
    /// The version that each agent last ran with.
    pub carried: BTreeMap<String, String>,
    /// For each version that has left objects behind, the agents that carried it when it was superseded.
    pub may_prune: BTreeMap<String, BTreeSet<String>>,
    pub objects: BTreeMap<Key, RecordEntry>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub adopted: Option<Adopted>,
}

/// A revision of a Helm release that someone else made. Helm does not store subcharts, so only this shows
/// that ours have changed since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Adopted {
    pub uid: String,
    /// The digest of our chart at the time.
    pub chart: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordEntry {
    /// The version of its type, without the group.
    pub api: String,
    /// Of its manifest. Empty once the version in force no longer has it.
    #[serde(skip_serializing_if = "is_unset")]
    pub digest: String,
    /// If so, the last version that had it.
    #[serde(skip_serializing_if = "is_unset")]
    pub last_in: String,
    /// The values of `nodestrap/applied` that we have given it, the latest last.
    pub marks: Vec<String>,
    /// Empty while it has only been noted.
    #[serde(skip_serializing_if = "is_unset")]
    pub uid: String,
    /// The manifest with that digest has been applied.
    #[serde(skip_serializing_if = "is_unset")]
    pub applied: bool,
    /// The object's stamp when the server last found that it carries the manifest.
    #[serde(skip_serializing_if = "is_unset")]
    pub stamp: Option<Stamp>,
    /// How the Job of that manifest ended.
    #[serde(skip_serializing_if = "is_unset")]
    pub end: Option<String>,
    /// `kubectl apply` had a share in it before it was recorded, and still has.
    #[serde(skip_serializing_if = "is_unset")]
    pub kubectl: bool,
    /// The annotations that call for a patch's restart, kept here while the object is being recreated.
    #[serde(skip_serializing_if = "is_unset")]
    pub restarts: BTreeMap<String, String>,
    /// When an object that is no longer wanted was found gone, in seconds since 1970.
    #[serde(skip_serializing_if = "is_unset")]
    pub gone: Option<u64>,
}

impl RecordEntry {
    pub fn is_desired(&self) -> bool {
        !self.digest.is_empty()
    }

    pub fn api_version(&self, key: &Key) -> String {
        if key.group.is_empty() { self.api.clone() } else { format!("{}/{}", key.group, self.api) }
    }
}

/// Where a step's record is. A name that a Secret cannot have gets a digest to keep it apart.
pub fn address(step: &str) -> ObjectRef {
    let plain = step.to_lowercase().replace('_', "-").replace(".-", ".0-");
    let name = match plain == step && !plain.ends_with('-') {
        true => format!("nodestrap.{step}"),
        false => format!("nodestrap.{plain}0.{}", text::fingerprint(step)),
    };
    named(&name)
}

/// The record in the Secret of this name.
pub fn named(secret: &str) -> ObjectRef {
    ApiResource::secrets().object(NAMESPACE, secret)
}

/// The records of all steps.
pub fn all() -> ListParams {
    ListParams { namespace: NAMESPACE.into(), fields: format!("type={TYPE}"), ..ApiResource::secrets().all() }
}

pub fn has_room_for<'a>(keys: impl Iterator<Item = &'a Key>) -> bool {
    let size = |key: &Key| key.group.len() + key.kind.len() + key.namespace.len() + key.name.len();
    keys.map(|key| size(key) + ENTRY_SIZE).sum::<usize>() <= ROOM_FOR_OBJECTS
}

impl Record {
    pub fn to_secret(&self, address: &ObjectRef) -> Value {
        let json = serde_json::to_vec(&Self { format: FORMAT, ..self.clone() }).unwrap_or_default();
        let secret = Secret {
            metadata: ObjectMeta { name: Some(address.name.clone()), ..ObjectMeta::default() },
            type_: Some(TYPE.into()),
            data: Some([(DATA_KEY.into(), ByteString(json))].into()),
            ..Secret::default()
        };
        serde_json::to_value(secret).unwrap_or_default()
    }

    /// The error never quotes the Secret.
    fn from_secret(secret: &Object) -> Result<Self, &'static str> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        const DAMAGED: &str = "it is damaged";
        let data = secret.0.get("data").and_then(|data| data.get(DATA_KEY));
        let data = data.filter(|_| secret.text("/type") == TYPE).ok_or("it is no record")?;
        let ByteString(json) = ByteString::deserialize(data).map_err(|_| DAMAGED)?;
        match serde_json::from_slice(&json).map_err(|_| DAMAGED)? {
            Head { format: FORMAT } => serde_json::from_slice(&json).map_err(|_| DAMAGED),
            Head { .. } => Err("it is from a later release"),
        }
    }
}

/// A record as it was read.
#[derive(Clone, PartialEq)]
pub struct Stored {
    pub name: String,
    pub preconditions: Preconditions,
    pub record: Result<Arc<Record>, &'static str>,
}

impl Stored {
    pub fn of(secret: &Object) -> Self {
        let record = Record::from_secret(secret).map(Arc::new);
        Self { name: secret.text("/metadata/name").into(), preconditions: Preconditions::of(secret), record }
    }
}

impl Item for Stored {
    type Wire = Value;
    /// A watch may not have shown our own last write yet, and a rollback would then be taken for no change.
    const OUTLIVES_GRAPH: bool = false;

    fn unpack(wire: Value) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, item } = Object::unpack(wire)?;
        Some(Decoded { kind, meta, item: Self::of(&item) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::label::is_dns_subdomain;

    #[test]
    fn every_step_has_a_secret_of_its_own() {
        let steps =
            ["a-b", "a_b", "A-b", "a-", "a_", "-a", "_", "-", "0-a"].map(|name| format!("apply.{name}"));
        let names = BTreeSet::from_iter(steps.iter().map(|step| address(step).name));
        assert!(names.len() == steps.len() && names.iter().all(|name| is_dns_subdomain(name)), "{names:?}");
        assert!(names.contains("nodestrap.apply.a-b"));
    }

    #[test]
    fn the_largest_entry_is_within_its_allowance() {
        let digest = text::fingerprint("");
        let entry = RecordEntry {
            api: "v1alpha1".into(),
            digest: digest.clone(),
            last_in: String::new(),
            marks: vec![digest.clone(); 3],
            uid: "u".repeat(36),
            applied: true,
            stamp: Some(Stamp(digest, 999_999)),
            end: Some("Complete".into()),
            kubectl: true,
            restarts: BTreeMap::new(),
            gone: None,
        };
        assert!(serde_json::to_string(&entry).unwrap().len() + r#""///":,"#.len() <= ENTRY_SIZE);
    }
}
