//! From format 1, which kept a record for each step, to generation 1. `docs/architecture.md` describes both.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::params::Patch;
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::Files;
use super::inventory::{self, Edit, Inventory};
use super::store::{self, SiteSecrets, Unreadable, UnreadableSecret};
use crate::api::Error;
use crate::api::resource::{Decoded, Item, ListParams, ObjectRef};
use crate::api::wire::object::Object;
use crate::cache::Cluster;
use crate::change::apply_request::Preconditions;
use crate::change::{Outcome, fields, write};
use crate::input::{PublicWords, text};
use crate::manifests::{Adopted, Entries, Entry, Key};

const TYPE: &str = "nodestrap/record";
const DATA_KEY: &str = "record.json";
/// In a record that has been closed: the `revision` that it had.
const REVISION_KEY: &str = "revision";
/// An agent of format 1 stands down from a higher revision than its own.
const CLOSED: u64 = u64::MAX;
/// While there is a record that it cannot read, an agent of format 1 deletes nothing.
const MARKER: &str = "nodestrap.migrated";

pub fn query() -> ListParams {
    store::of_type(TYPE)
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: String,
    revision: u64,
    /// Who put that version in force.
    agent: String,
    complete: bool,
    ever_complete: bool,
    superseded: Vec<String>,
    carried: BTreeMap<String, String>,
    may_prune: BTreeMap<String, BTreeSet<String>>,
    objects: BTreeMap<Key, RecordEntry>,
    adopted: Option<Adopted>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordEntry {
    #[serde(default)]
    last_in: String,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Clone, PartialEq)]
pub struct RecordSecret {
    address: ObjectRef,
    preconditions: Preconditions,
    json: Vec<u8>,
    is_closed: bool,
    pub record: Result<Record, Unreadable>,
}

impl RecordSecret {
    pub fn of(secret: &Object) -> Self {
        let json = store::data_of(secret, DATA_KEY).unwrap_or_default();
        let mut record = store::parse::<Record>(&json, 1);
        let own_revision =
            store::data_of(secret, REVISION_KEY).and_then(|text| serde_json::from_slice(&text).ok());
        let mut is_closed = false;
        if let (Ok(record @ Record { revision: CLOSED, .. }), Some(own_revision)) =
            (&mut record, own_revision)
        {
            record.revision = own_revision;
            is_closed = true;
        }
        let address = store::address(secret.text("/metadata/name"));
        Self { address, preconditions: Preconditions::of(secret), json, is_closed, record }
    }

    /// Whether an agent of format 1 may still go by it.
    pub fn is_open(&self) -> bool {
        !self.is_closed && self.address.name != MARKER
    }
}

impl Item for RecordSecret {
    type Wire = Value;

    fn unpack(wire: Value) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, item } = Object::unpack(wire)?;
        Some(Decoded { kind, meta, item: Self::of(&item) })
    }
}

/// A step whose name does not fit a Secret's has a digest added.
fn record_name(step: &str) -> String {
    let plain = step.to_lowercase().replace('_', "-").replace(".-", ".0-");
    match plain == step && !plain.ends_with('-') {
        true => format!("nodestrap.{step}"),
        false => format!("nodestrap.{plain}0.{}", text::fingerprint(step)),
    }
}

/// Why this agent may not make generation 1.
pub enum Obstacle {
    Unreadable(UnreadableSecret),
    /// It has each such record, with the agent that put its version in force.
    NotCarried(Vec<(ObjectRef, String)>),
}

pub struct Migration {
    /// Each with its step's name.
    records: Vec<(String, Rc<RecordSecret>)>,
    pub entries: Entries,
    has_marker: bool,
}

impl Migration {
    /// It is `None` if the cluster has no records. `agent` is this node's name, by which the records know it.
    pub fn plan(secrets: &[Rc<RecordSecret>], files: &Files, agent: &str) -> Result<Option<Self>, Obstacle> {
        let steps = files.record_versions.keys().chain(files.site.disabled.keys());
        let steps = BTreeMap::from_iter(steps.map(|step| (record_name(step), step.clone())));
        let has_marker = secrets.iter().any(|secret| secret.address.name == MARKER);
        let mut migration = Self { records: Vec::new(), entries: Entries::new(), has_marker };
        let mut not_carried = Vec::new();
        for secret in secrets.iter().filter(|secret| secret.address.name != MARKER) {
            let name = &secret.address.name;
            let unreadable =
                |&cause| Obstacle::Unreadable(UnreadableSecret::new(secret.address.clone(), cause));
            let record = secret.record.as_ref().map_err(unreadable)?;
            let step =
                steps.get(name).cloned().unwrap_or_else(|| name.trim_start_matches("nodestrap.").into());
            if files.site.version.is_none() && !record.is_carried(&step, files, agent) {
                not_carried.push((secret.address.clone(), record.agent.clone()));
            }
            for (key, entry) in record.entries(&step, files, agent) {
                // The record of a step that was renamed or dropped may still have an old entry for the object.
                let rank = |entry: &Entry| (files.site.has_in(&entry.step, &key), entry.is_desired());
                if migration.entries.get(&key).is_none_or(|other| rank(other) < rank(&entry)) {
                    migration.entries.insert(key, entry);
                }
            }
            migration.records.push((step, secret.clone()));
        }
        if !not_carried.is_empty() {
            return Err(Obstacle::NotCarried(not_carried));
        }
        Ok((!migration.records.is_empty()).then_some(migration))
    }

    pub(super) fn revisions(&self) -> BTreeMap<String, u64> {
        let revision = |(step, secret): &(String, Rc<RecordSecret>)| {
            Some((step.clone(), secret.record.as_ref().ok()?.revision))
        };
        self.records.iter().filter_map(revision).collect()
    }

    /// Closes the records, and then copies their entries. Any agent can repeat it after a kill.
    pub(super) async fn carry_out(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        for (_, secret) in self.records.iter().filter(|(_, secret)| !secret.is_closed) {
            match close(cluster, secret).await? {
                Outcome::Shown => {}
                outcome => {
                    return cluster.reflector::<RecordSecret>(&query()).relist().await.map(|()| outcome);
                }
            }
        }
        if !self.has_marker {
            create_marker(cluster).await?;
        }
        let secrets = SiteSecrets::open(cluster).await?;
        let missing = || {
            let inventory = Inventory::of(secrets.store()).unwrap_or_default();
            let mut entries = self.entries.clone();
            entries.retain(|key, _| inventory.get(key).is_none());
            Edit::between(&Entries::new(), &entries)
        };
        inventory::store_edits(cluster, &missing()).await?;
        Ok(if missing().is_empty() { Outcome::Shown } else { Outcome::Ignored })
    }
}

impl Record {
    /// Whether the files cannot take the step back: they give the version in force, or follow it on a node that ran it.
    fn is_carried(&self, step: &str, files: &Files, agent: &str) -> bool {
        let own = files.record_versions.get(step);
        let is_once = files.site.apply_step(step).is_some_and(|step| step.table.once)
            || helm_step(step, files).is_some_and(|step| step.table.once);
        let has_run_it = self.carried.get(agent) == Some(&self.version);
        own == Some(&self.version)
            || (is_once && self.ever_complete)
            || (has_run_it && own.is_none_or(|own| !self.superseded.contains(own)))
    }

    fn entries(&self, step: &str, files: &Files, agent: &str) -> Entries {
        let completed_in = if self.ever_complete { step } else { "" };
        let of_step = |entry| Entry {
            step: step.into(),
            revision: self.revision,
            completed_in: completed_in.into(),
            ..entry
        };
        let mut entries = Entries::new();
        for (key, RecordEntry { last_in, entry }) in &self.objects {
            let mut entry = of_step(entry.clone());
            // With no step, it is listed as orphaned and never pruned, as this agent would not have pruned it.
            if !entry.is_desired()
                && !self.may_prune.get(last_in).is_some_and(|agents| agents.contains(agent))
            {
                entry.step.clear();
            }
            entries.insert(key.clone(), entry);
        }
        if let Some(chart) = helm_step(step, files)
            && let Some(release) = &*chart.content
        {
            let applied = self.complete && files.record_versions.get(step) == Some(&self.version);
            let entry = Entry {
                digest: release.digest(),
                applied,
                adopted: self.adopted.clone(),
                ..Entry::default()
            };
            entries.insert(Key::of_release(&chart.table), of_step(entry));
        } else if step.starts_with("helm.") {
            let entry = Entry { applied: self.complete, adopted: self.adopted.clone(), ..Entry::default() };
            entries.insert(Key::of_unnamed_release(step), of_step(entry));
        }
        entries
    }
}

fn helm_step<'a>(
    step: &str,
    files: &'a Files,
) -> Option<&'a super::content::SiteStep<crate::config::Helm, Option<crate::manifests::Release>>> {
    files.site.helm.get(step.strip_prefix("helm.")?)
}

/// All else in the record stays, so its agents stand down and are still ready.
async fn close(cluster: &Cluster, secret: &RecordSecret) -> Result<Outcome, Error> {
    let mut record: Value = serde_json::from_slice(&secret.json).unwrap_or_default();
    let revision = record.get_mut("revision").map(|revision| std::mem::replace(revision, CLOSED.into()));
    let [record, revision] =
        [record, revision.unwrap_or_default()].map(|json| BASE64_STANDARD.encode(json.to_string()));
    let patch =
        secret.preconditions.added_to(json!({ "data": { DATA_KEY: record, REVISION_KEY: revision } }));
    let request = secret.address.patch("close", &fields::agent_patch(cluster), &Patch::Merge(patch));
    let sent = cluster.client().send(&request.confidential(&PublicWords::All)).await;
    let now = cluster.read(&secret.address).await?.as_ref().map(RecordSecret::of);
    write::judge(sent.map(drop), now.map(|now| (now.is_closed, now.preconditions != secret.preconditions)))
}

async fn create_marker(cluster: &Cluster) -> Result<(), Error> {
    let address = store::address(MARKER);
    let secret =
        store::secret(&address, TYPE, DATA_KEY, json!({ "format": store::FORMAT }).to_string().as_bytes());
    let request = address.create(format!("create {address}"), &fields::agent_post(cluster), &secret);
    let sent = cluster.client().send(&request).await;
    match cluster.read(&address).await? {
        Some(_) => Ok(()),
        None => Err(sent.err().unwrap_or_else(|| request.unexpected_response())),
    }
}
