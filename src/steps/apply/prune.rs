//! An orphan is an object that the record has and the manifests no longer do. It is deleted unless a filter spares it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::{StreamExt, stream};

use super::watcher::{WatchedObject, WatchedObjects};
use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::summary::Summary;
use crate::change::{CachePrecondition, Change, Write};
use crate::graph::{MAX_CONCURRENT_READS, Reader};
use crate::manifests::Key;
use crate::manifests::record::{Record, RecordEntry, Stored};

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

/// A record's entry for an object that has the name of an orphan.
struct Holder {
    /// It is `None` for this step's own record.
    record: Option<String>,
    key: Key,
    uid: String,
    is_desired: bool,
}

pub struct Pruner<'a> {
    record_name: &'a str,
    record: &'a Record,
    agent: &'a str,
    watched: &'a WatchedObjects,
    /// Why this agent deletes nothing, if so.
    skip_reason: Option<String>,
    /// These two are by the names of the orphans.
    holders: BTreeMap<&'a str, Vec<Holder>>,
    configured: BTreeMap<&'a str, Vec<&'a Key>>,
}

/// Why the object is never deleted, if so.
pub fn why_never_deleted(key: &Key, live: &Object) -> Option<&'static str> {
    let takes_claims = live.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete";
    key.why_kept().or(takes_claims.then_some("its claims would go with it"))
}

impl<'a> Pruner<'a> {
    /// `records` are those of all steps, and `configured` the objects of all this agent's.
    pub fn new(
        (record_name, record): (&'a str, &'a Record),
        agent: &'a str,
        records: &[Rc<Stored>],
        configured: &'a BTreeSet<Key>,
        watched: &'a WatchedObjects,
        skip_reason: Option<&str>,
    ) -> Self {
        let others = records.iter().filter(|other| other.name != record_name);
        let unreadable = others.clone().find(|other| other.record.is_err());
        let skip_reason = skip_reason
            .map(str::to_owned)
            .or(unreadable.map(|other| format!("the record {} cannot be read", other.name)));
        let mut pruner = Self {
            record_name,
            record,
            agent,
            watched,
            skip_reason,
            holders: BTreeMap::new(),
            configured: BTreeMap::new(),
        };
        pruner.holders = pruner.orphans().map(|(key, ..)| (key.name.as_str(), Vec::new())).collect();
        let readable = others.filter_map(|other| Some((Some(&other.name), other.record.as_deref().ok()?)));
        for (name, record) in readable.chain([(None, record)]) {
            for (key, entry) in record.objects.iter().filter(|(_, entry)| entry.gone.is_none()) {
                if let Some(holders) = pruner.holders.get_mut(key.name.as_str()) {
                    holders.push(Holder {
                        record: name.cloned(),
                        key: key.clone(),
                        uid: entry.uid.clone(),
                        is_desired: entry.is_desired(),
                    });
                }
            }
        }
        for key in configured.iter().filter(|key| pruner.holders.contains_key(key.name.as_str())) {
            pruner.configured.entry(&key.name).or_default().push(key);
        }
        pruner
    }

    fn orphans(
        &self,
    ) -> impl Iterator<Item = (&'a Key, &'a RecordEntry, &'a Result<Option<WatchedObject>, Error>)> + use<'a>
    {
        let watched = self.watched;
        let orphans = self.record.objects.iter().filter(|(_, entry)| !entry.is_desired());
        orphans.filter_map(move |(key, entry)| Some((key, entry, watched.get(key)?)))
    }

    pub async fn read_candidates(&self, reader: &Reader) -> FreshReads {
        let candidates = self.orphans().filter_map(|(key, entry, found)| {
            let WatchedObject { address, live, .. } = found.as_ref().ok()?.as_ref()?;
            self.filter(key, entry, address, live.as_deref()).is_none().then_some((key, address))
        });
        let reads =
            stream::iter(candidates).map(async |(key, address)| (key.clone(), reader.read(address).await));
        reads.buffered(MAX_CONCURRENT_READS).collect().await
    }

    /// Each orphan with its name for people.
    pub fn decide(
        &self,
        reads: &FreshReads,
        cache_precondition: &CachePrecondition,
    ) -> Vec<(Key, String, PruneDecision)> {
        let decide = |(key, entry, found): (&Key, _, &Result<Option<WatchedObject>, Error>)| match found {
            Ok(Some(WatchedObject { address, live, .. })) => {
                let spared = self.filter(key, entry, address, live.as_deref());
                let decision = spared.unwrap_or_else(|| match reads.get(key) {
                    Some(Ok(Some(live))) => self.decide_fresh(key, entry, address, live, cache_precondition),
                    Some(Ok(None)) => PruneDecision::Gone,
                    Some(Err(error)) => PruneDecision::Unknown(error.clone()),
                    None => PruneDecision::Wait,
                });
                (key.clone(), address.to_string(), decision)
            }
            Ok(None) => (key.clone(), key.to_string(), PruneDecision::Gone),
            Err(error) => (key.clone(), key.to_string(), PruneDecision::Unknown(error.clone())),
        };
        // If nothing may be deleted anyway, a failed read is no failure of the step.
        let matters = |(.., decision): &(_, _, _)| {
            self.skip_reason.is_none() || !matches!(decision, PruneDecision::Unknown(_))
        };
        self.orphans().map(decide).filter(matters).collect()
    }

    fn decide_fresh(
        &self,
        key: &Key,
        entry: &RecordEntry,
        address: &ObjectRef,
        live: &Object,
        cache_precondition: &CachePrecondition,
    ) -> PruneDecision {
        let spared = self.filter(key, entry, address, Some(&Summary::of(live)));
        spared.or(why_never_deleted(key, live).map(|why| PruneDecision::Skip(why.into()))).unwrap_or_else(
            || {
                let diff = vec!["- delete, as the manifests no longer have it".into()];
                let write = Write::delete(live, cache_precondition.clone());
                PruneDecision::Delete(
                    Change::new(
                        address.clone(),
                        "Pruned",
                        diff,
                        "deleted, as the manifests no longer have it",
                        write,
                    )
                    .into(),
                )
            },
        )
    }

    /// The rules that spare an orphan. The first that applies gives the decision.
    fn filter(
        &self,
        key: &Key,
        entry: &RecordEntry,
        address: &ObjectRef,
        live: Option<&Summary>,
    ) -> Option<PruneDecision> {
        let Some(live) = live.filter(|live| !live.is_terminating) else { return Some(PruneDecision::Gone) };
        let is_configured =
            self.configured.get(key.name.as_str()).into_iter().flatten().any(|other| other.is_at(address));
        // One object can have two keys: under two groups, or with a namespace that its kind does not use.
        let holders = self.holders.get(key.name.as_str()).into_iter().flatten();
        let holders = holders.filter(|holder| holder.key.is_at(address) || holder.uid == live.uid);
        let not_carried = (!self.record.lets_prune(self.agent, entry))
            .then_some("this agent did not carry the version that had it");
        let skip_reason = self.skip_reason.as_deref().or(not_carried);

        let has_moved = |holder: &Holder| holder.is_desired && (holder.record.is_none() || is_configured);
        // If two records have dropped it, one of them lets go, so that the other can prune it.
        let is_pruned_by_other = |holder: &Holder| {
            !holder.is_desired
                && skip_reason.is_none()
                && holder.record.as_deref().is_some_and(|other| other < self.record_name)
        };
        // The uid is missing or old if an agent was killed between creating the object and recording that.
        let is_ours = live.stamp.is_some() && (live.uid == entry.uid || entry.marks.contains(&live.mark));
        if !is_ours || holders.clone().any(|holder| has_moved(holder) || is_pruned_by_other(holder)) {
            return Some(PruneDecision::Release);
        }
        if is_configured {
            return Some(PruneDecision::Wait);
        }
        let shared = holders
            .filter_map(|holder| holder.record.as_ref())
            .next_back()
            .map(|other| format!("the record {other} has it too"));
        skip_reason.or(key.why_kept()).map(str::to_owned).or(shared).map(PruneDecision::Skip)
    }
}
