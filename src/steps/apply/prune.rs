//! An orphan is an object that the record has and the manifests no longer do. It is deleted unless a filter spares it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::{StreamExt, stream};

use super::watcher::{WatchedObject, WatchedObjects};
use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::summary::Summary;
use crate::change::{Change, Write};
use crate::graph::{MAX_CONCURRENT_READS, Reader};
use crate::manifests::Key;
use crate::manifests::record::{Record, RecordEntry, Stored};
use crate::steps::inventory::Snapshot;

pub enum PruneDecision {
    Gone,
    /// It is someone else's now, so the record lets go of it.
    Release,
    /// Nothing is decided yet, as when another step of this agent has it and has yet to record that.
    Wait,
    /// The text says why it stays.
    Skip(String),
    Delete(Box<Change>),
    Unknown(Error),
}

impl PruneDecision {
    pub fn update_record(&self, record: &mut Record, key: &Key, unix_seconds: u64) {
        match (self, record.objects.get_mut(key)) {
            (Self::Unknown(_), _) | (_, None) => {}
            (Self::Release, _) => _ = record.objects.remove(key),
            (Self::Gone, Some(entry)) => entry.gone = entry.gone.or(Some(unix_seconds)),
            (_, Some(entry)) => entry.gone = None,
        }
    }
}

/// A direct read of each orphan that no filter spared as the watch had it.
pub type FreshReads = BTreeMap<Key, Result<Option<Object>, Error>>;

/// Each orphan's key, its name for people, and the decision.
pub type Decisions = Vec<(Key, String, PruneDecision)>;

pub struct PruneScope<'a> {
    /// This step's record.
    pub snapshot: &'a Snapshot,
    pub agent: &'a str,
    pub watched: &'a WatchedObjects,
    /// The objects of all this agent's apply steps.
    pub configured: &'a BTreeSet<Key>,
}

/// A record's entry for an object that has the name of an orphan.
struct Holder {
    /// It is `None` for this step's own record.
    record: Option<String>,
    key: Key,
    entry: RecordEntry,
}

/// What else has the name of an orphan.
#[derive(Default)]
struct Namesakes<'a> {
    holders: Vec<Holder>,
    configured: Vec<&'a Key>,
}

struct Orphan<'a> {
    key: &'a Key,
    entry: &'a RecordEntry,
    address: &'a ObjectRef,
}

pub struct Pruner<'a> {
    scope: PruneScope<'a>,
    /// Why this agent deletes nothing, if so.
    skip_reason: Option<String>,
    namesakes: BTreeMap<&'a str, Namesakes<'a>>,
}

/// Why the object is never deleted, if so.
pub fn why_never_deleted(key: &Key, live: &Object) -> Option<&'static str> {
    let takes_claims = live.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete";
    key.why_kept().or(takes_claims.then_some("its claims would go with it"))
}

fn orphans(record: &Record) -> impl Iterator<Item = (&Key, &RecordEntry)> {
    record.objects.iter().filter(|(_, entry)| !entry.is_desired())
}

impl<'a> Pruner<'a> {
    /// `records` are those of all steps.
    pub fn new(scope: PruneScope<'a>, records: &[Rc<Stored>], skip_reason: Option<&str>) -> Self {
        let own = &scope.snapshot.record;
        let others = records.iter().filter(|other| other.name != scope.snapshot.address.name);
        let unreadable = others.clone().find(|other| other.record.is_err());
        let unreadable = unreadable.map(|other| format!("the record {} cannot be read", other.name));
        let mut namesakes =
            BTreeMap::from_iter(orphans(own).map(|(key, _)| (&*key.name, Namesakes::default())));
        let readable = others.filter_map(|other| Some((Some(&other.name), other.record.as_deref().ok()?)));
        for (name, record) in readable.chain([(None, own)]) {
            for (key, entry) in record.objects.iter().filter(|(_, entry)| entry.gone.is_none()) {
                if let Some(found) = namesakes.get_mut(key.name.as_str()) {
                    let holder = Holder { record: name.cloned(), key: key.clone(), entry: entry.clone() };
                    found.holders.push(holder);
                }
            }
        }
        for key in scope.configured {
            namesakes.entry(&key.name).and_modify(|found| found.configured.push(key));
        }
        Self { scope, skip_reason: skip_reason.map(str::to_owned).or(unreadable), namesakes }
    }

    pub async fn read_candidates(&self, reader: &Reader) -> FreshReads {
        let candidates = orphans(&self.scope.snapshot.record).filter_map(|(key, entry)| {
            let WatchedObject { address, live, .. } = self.scope.watched.get(key)?.as_ref().ok()?.as_ref()?;
            self.filter(&Orphan { key, entry, address }, live.as_deref()).is_none().then_some((key, address))
        });
        let reads =
            stream::iter(candidates).map(async |(key, address)| (key.clone(), reader.read(address).await));
        reads.buffered(MAX_CONCURRENT_READS).collect().await
    }

    pub fn decide(&self, reads: &FreshReads) -> Decisions {
        let decisions = orphans(&self.scope.snapshot.record).filter_map(|(key, entry)| {
            let (name, decision) = match self.scope.watched.get(key)? {
                Ok(Some(WatchedObject { address, live, .. })) => {
                    let orphan = Orphan { key, entry, address };
                    let spared = self.filter(&orphan, live.as_deref());
                    (address.to_string(), spared.unwrap_or_else(|| self.decide_fresh(&orphan, reads)))
                }
                Ok(None) => (key.to_string(), PruneDecision::Gone),
                // If nothing may be deleted anyway, a failed read is no failure of the step.
                Err(_) if self.skip_reason.is_some() => return None,
                Err(error) => (key.to_string(), PruneDecision::Unknown(error.clone())),
            };
            Some((key.clone(), name, decision))
        });
        decisions.collect()
    }

    fn decide_fresh(&self, orphan: &Orphan, reads: &FreshReads) -> PruneDecision {
        let live = match reads.get(orphan.key) {
            Some(Ok(Some(live))) => live,
            Some(Ok(None)) => return PruneDecision::Gone,
            Some(Err(error)) => return PruneDecision::Unknown(error.clone()),
            None => return PruneDecision::Wait,
        };
        let never_deleted = why_never_deleted(orphan.key, live).map(|why| PruneDecision::Skip(why.into()));
        self.filter(orphan, Some(&Summary::of(live))).or(never_deleted).unwrap_or_else(|| {
            let diff = vec!["- delete, as the manifests no longer have it".into()];
            let summary = "deleted, as the manifests no longer have it";
            let change = Change::new(orphan.address.clone(), "Pruned", diff, summary, Write::delete(live));
            PruneDecision::Delete(change.into())
        })
    }

    /// The rules that spare an orphan. The first that applies gives the decision.
    fn filter(&self, orphan: &Orphan, live: Option<&Summary>) -> Option<PruneDecision> {
        let Orphan { key, entry, address } = orphan;
        let Some(live) = live.filter(|live| !live.is_terminating) else { return Some(PruneDecision::Gone) };
        let Some(namesakes) = self.namesakes.get(key.name.as_str()) else { return Some(PruneDecision::Wait) };
        let is_configured = namesakes.configured.iter().any(|other| other.is_at(address));
        // One object can have two keys: under two groups, or with a namespace that its kind does not use.
        let holders =
            namesakes.holders.iter().filter(|other| other.key.is_at(address) || other.entry.uid == live.uid);
        let has_carried = self.scope.snapshot.record.lets_prune(self.scope.agent, entry);
        let not_carried = (!has_carried).then_some("this agent did not carry the version that had it");
        let skip_reason = self.skip_reason.as_deref().or(not_carried);

        let has_moved =
            |other: &Holder| other.entry.is_desired() && (other.record.is_none() || is_configured);
        // If two records have dropped it, one of them lets go, so that the other can prune it.
        let is_pruned_by = |other: &Holder| {
            let goes_first =
                other.record.as_ref().is_some_and(|name| *name < self.scope.snapshot.address.name);
            goes_first && !other.entry.is_desired() && skip_reason.is_none()
        };
        // The uid is missing or old if an agent was killed between creating the object and recording that.
        let is_ours = live.stamp.is_some() && (live.uid == entry.uid || entry.marks.contains(&live.mark));
        if !is_ours || holders.clone().any(|other| has_moved(other) || is_pruned_by(other)) {
            return Some(PruneDecision::Release);
        }
        if is_configured {
            return Some(PruneDecision::Wait);
        }
        let sharer = holders.filter_map(|holder| holder.record.as_ref()).next_back();
        let shared = sharer.map(|other| format!("the record {other} has it too"));
        skip_reason.or(key.why_kept()).map(str::to_owned).or(shared).map(PruneDecision::Skip)
    }
}
