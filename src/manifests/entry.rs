//! What the inventory knows of one object, or of one Helm release. `docs/architecture.md` describes the fields.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bundle::Stamp;
use super::key::Key;
use crate::api::resource::ObjectRef;

/// How long an entry stays after its object has gone, in seconds. A write of the generation before may still be on its way,
/// and the object that it creates must be pruned too.
const GONE_ENTRY_TTL_SECONDS: u64 = 600;

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    /// The step through which the site holds it, or last did.
    pub step: String,
    /// The version of its type, without the group.
    pub api: String,
    /// Of its manifest, or of a release's chart and values. It is empty once its step no longer has it.
    #[serde(skip_serializing_if = "is_unset")]
    pub digest: String,
    /// The values of `nodestrap/applied` that we have given it, the latest last.
    pub marks: Vec<String>,
    /// Empty while it has only been noted.
    #[serde(skip_serializing_if = "is_unset")]
    pub uid: String,
    /// What has that digest has been applied.
    #[serde(skip_serializing_if = "is_unset")]
    pub applied: bool,
    /// The object's stamp when the server last found that it carries the manifest.
    #[serde(skip_serializing_if = "is_unset")]
    pub stamp: Option<Stamp>,
    /// How the Job of that manifest ended.
    #[serde(skip_serializing_if = "is_unset")]
    pub end: Option<String>,
    /// `kubectl apply` had a share in it before it was noted, and still has.
    #[serde(skip_serializing_if = "is_unset")]
    pub kubectl: bool,
    /// The annotations that call for a patch's restart, kept here while the object is being recreated.
    #[serde(skip_serializing_if = "is_unset")]
    pub restarts: BTreeMap<String, String>,
    /// When an object that is no longer wanted was found gone, in seconds since 1970.
    #[serde(skip_serializing_if = "is_unset")]
    pub gone: Option<u64>,
    /// Its step's `revision`.
    #[serde(skip_serializing_if = "is_unset")]
    pub revision: u64,
    /// That has been raised, and the object has yet to be taken back from drift.
    #[serde(skip_serializing_if = "is_unset")]
    pub reclaim: bool,
    /// The last step that had it and was applied in full. `once` goes by this.
    #[serde(skip_serializing_if = "is_unset")]
    pub completed_in: String,
    /// Its step has `once`. The entry then outlives its object, even if the step is dropped.
    #[serde(skip_serializing_if = "is_unset")]
    pub once: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub adopted: Option<Adopted>,
    /// For a chart's object: its release, as `NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "is_unset")]
    pub release: String,
    /// For a release: the last generation for which it was found deployed, with all its objects in the inventory.
    #[serde(skip_serializing_if = "is_unset")]
    pub generation: u64,
    /// For a release: the digest of the patches that the site had for its objects then.
    #[serde(skip_serializing_if = "is_unset")]
    pub patches: Option<String>,
    /// For a release: this chart and these values have never been deployed, as someone else's revision stays.
    #[serde(skip_serializing_if = "is_unset")]
    pub undeployed: bool,
    /// The generation that brought it into the site, if that was on trial.
    #[serde(skip_serializing_if = "is_unset")]
    pub added_in: u64,
    /// That generation took it over, and did not create it.
    #[serde(skip_serializing_if = "is_unset")]
    pub existed: bool,
    /// For a release: the objects that it has adopted during such a trial. A rollback does not delete them.
    #[serde(skip_serializing_if = "is_unset")]
    pub taken_over: BTreeSet<Key>,
    /// It is set for an entry that stands for a patch of that generation, and not for an object.
    #[serde(skip_serializing_if = "is_unset")]
    pub undo: Option<Box<Undo>>,
}

/// How a rollback takes back what a patch step has done to one object.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
pub struct Undo {
    pub object: ObjectRef,
    pub action: UndoAction,
}

#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UndoAction {
    /// A merge patch with the earlier values.
    Patch(Value),
    /// The workload was restarted with this token. It is restarted again once the steps in `after` hold, unless one of them has done so.
    Restart { annotation: String, token: String, after: Vec<String> },
}

/// A revision of a Helm release that someone else made. Helm does not store subcharts, so only this shows
/// that ours have changed since.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
pub struct Adopted {
    pub uid: String,
    /// The digest of our chart at the time.
    pub chart: String,
}

pub type Entries = BTreeMap<Key, Entry>;

impl Entry {
    pub fn is_desired(&self) -> bool {
        !self.digest.is_empty()
    }

    pub fn api_version(&self, key: &Key) -> String {
        if key.group.is_empty() { self.api.clone() } else { format!("{}/{}", key.group, self.api) }
    }

    /// Forgets what was known of another manifest. An empty digest says that the step has dropped the object.
    pub fn set_digest(&mut self, digest: &str) {
        if self.digest != digest {
            self.digest = digest.into();
            self.applied = false;
            self.stamp = None;
            self.end = None;
            self.gone = None;
        }
    }

    pub fn has_expired(&self, unix_seconds: u64) -> bool {
        self.gone.is_some_and(|at| at.saturating_add(GONE_ENTRY_TTL_SECONDS) <= unix_seconds)
    }
}
