//! The revisions of a release, from the labels of the Secrets in which Helm stores them.

use std::rc::Rc;
use std::time::SystemTime;

use serde_json::Value;

use crate::api::resource::{ApiResource, Decoded, Item, ListParams, ObjectRef};
use crate::api::wire::object::Object;

/// The number of the revision that we asked Helm for. Helm copies labels to later revisions, whoever makes
/// them, so ours count only where this is the revision's own number.
pub const NUMBER_LABEL: &str = "nodestrap/revision";
pub const CHART_LABEL: &str = "nodestrap/chart";
pub const COMMAND_LABEL: &str = "nodestrap/command";
/// A digest of the patches that are part of the revision, or [`NO_PATCHES`].
pub const PATCHES_LABEL: &str = "nodestrap/patches";
pub const NO_PATCHES: &str = "none";
/// The number of a revision whose manifest we have rewritten, just before an upgrade or an uninstall. It may be anyone's.
pub const REWRITTEN_LABEL: &str = "nodestrap/rewritten";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Status {
    Deployed,
    Superseded,
    Failed,
    Uninstalled,
    /// Helm is at work on it, or was when it ended.
    Pending,
}

#[derive(Clone, PartialEq)]
pub struct Revision {
    pub number: u64,
    pub status: Status,
    /// Helm's own word for that.
    pub status_word: String,
    pub secret: ObjectRef,
    pub uid: String,
    pub resource_version: String,
    /// The digest of the chart, if an agent made this revision.
    pub our_chart: Option<String>,
    /// The value of [`PATCHES_LABEL`], if an agent made this revision. 0.1.0 did not write it.
    pub our_patches: Option<String>,
    pub is_rewritten: bool,
    /// An agent made it with `helm install`.
    is_our_install: bool,
    /// By the server's clock.
    pub written: Option<SystemTime>,
}

impl Revision {
    pub fn query(namespace: &str, release: &str) -> ListParams {
        let labels = format!("owner=helm,name={release}");
        ListParams { namespace: namespace.into(), labels, ..ApiResource::secrets().all() }
    }

    pub fn of(secret: &Object) -> Self {
        let label = |key: &str| secret.0.pointer("/metadata/labels")?.get(key)?.as_str();
        let our_label = |key| label(key).filter(|_| label(NUMBER_LABEL) == label("version"));
        let status_word = label("status").unwrap_or("unknown");
        let times =
            secret.list("/metadata/managedFields").iter().filter_map(|entry| entry.get("time")?.as_str());
        let written = times.max().unwrap_or(secret.text("/metadata/creationTimestamp"));
        Self {
            number: label("version").and_then(|number| number.parse().ok()).unwrap_or_default(),
            status: match status_word {
                "deployed" => Status::Deployed,
                "superseded" => Status::Superseded,
                "failed" => Status::Failed,
                "uninstalled" => Status::Uninstalled,
                _ => Status::Pending,
            },
            status_word: status_word.into(),
            secret: secret.address(&ApiResource::secrets()),
            uid: secret.text("/metadata/uid").into(),
            resource_version: secret.text("/metadata/resourceVersion").into(),
            our_chart: our_label(CHART_LABEL).map(str::to_owned),
            our_patches: our_label(PATCHES_LABEL).map(str::to_owned),
            is_rewritten: label(REWRITTEN_LABEL).is_some_and(|number| label("version") == Some(number)),
            is_our_install: our_label(COMMAND_LABEL) == Some("install"),
            written: humantime::parse_rfc3339(written).ok(),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.our_chart.is_some()
    }
}

impl Item for Revision {
    type Wire = Value;

    fn is_metadata(_: &ApiResource) -> bool {
        true
    }

    fn unpack(wire: Value) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, item } = Object::unpack(wire)?;
        Some(Decoded { kind, meta, item: Self::of(&item) })
    }
}

/// The oldest comes first.
#[derive(Clone, Default, PartialEq)]
pub struct History(pub Vec<Rc<Revision>>);

impl History {
    pub fn new(mut revisions: Vec<Rc<Revision>>) -> Self {
        revisions.sort_by_key(|revision| revision.number);
        Self(revisions)
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.0.last().map(Rc::as_ref)
    }

    pub fn is_installed(&self) -> bool {
        self.latest().is_some_and(|latest| latest.status != Status::Uninstalled)
    }

    pub fn has_deployed(&self) -> bool {
        self.0.iter().any(|revision| revision.status == Status::Deployed)
    }

    pub fn next_number(&self) -> u64 {
        self.latest().map_or(0, |latest| latest.number).saturating_add(1)
    }

    /// The last revision that got through, since any uninstall. An install marks the uninstalled one superseded.
    pub fn last_good(&self) -> Option<&Revision> {
        let is_good = |revision: &&Revision| matches!(revision.status, Status::Deployed | Status::Superseded);
        let is_start =
            |revision: &Revision| revision.status == Status::Uninstalled || revision.is_our_install;
        let mut revisions = self.0.iter().rev().map(Rc::as_ref);
        revisions.find(|revision| is_good(revision) || is_start(revision)).filter(is_good)
    }
}
