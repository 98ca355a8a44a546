//! An orphan is an object that a step has dropped. With `prune` or `remove` it is deleted, unless a filter spares it.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::change::summary::Summary;
use crate::change::{Change, PRUNED, Write};
use crate::graph::{MAX_CONCURRENT_READS, Reader};
use crate::manifests::{Entries, Entry, Key};
use crate::site::inventory::Inventory;
use crate::steps::watcher::{WatchedObject, WatchedObjects};

pub enum PruneDecision {
    Gone,
    /// Someone else's object has the name. The entry stays as long as for one that is gone, as a late write may still take it over.
    Foreign,
    /// The site holds it under another key, so its entry is dropped.
    Forget,
    /// Nothing can be decided yet.
    Wait,
    /// The text says why it stays.
    Skip(&'static str),
    Delete(Box<Change>),
    Unknown(Error),
}

impl PruneDecision {
    pub fn update_entry(&self, entries: &mut Entries, key: &Key, unix_seconds: u64) {
        match (self, entries.get_mut(key)) {
            (Self::Unknown(_), _) | (_, None) => {}
            (Self::Forget, _) => _ = entries.remove(key),
            (Self::Gone, Some(entry)) => entry.gone = entry.gone.or(Some(unix_seconds)),
            (Self::Foreign, Some(entry)) => {
                let Entry { step, api, marks, gone, added_in, .. } = std::mem::take(entry);
                *entry = Entry {
                    step,
                    api,
                    marks,
                    added_in,
                    gone: gone.or(Some(unix_seconds)),
                    ..Entry::default()
                };
            }
            (_, Some(entry)) => entry.gone = None,
        }
    }
}

/// A direct read of each orphan that no filter spared as the watch had it.
pub type FreshReads = BTreeMap<Key, Result<Option<Object>, Error>>;
/// Each orphan's key, its name for people, and the decision.
pub type Decisions = Vec<(Key, String, PruneDecision)>;

/// An orphan that exists, with all that the filters look at.
pub struct Orphan<'a> {
    pub key: &'a Key,
    pub entry: &'a Entry,
    pub address: &'a ObjectRef,
    pub live: &'a Summary,
    /// The whole object, once it has been read directly.
    pub whole: Option<&'a Object>,
    /// The site's objects of the same kind and name, each with its entry if it has one.
    pub namesakes: &'a [(&'a Key, Option<&'a Entry>)],
    pub may_delete: bool,
}

/// The rules that spare an orphan. The first that applies gives the decision.
const FILTERS: [fn(&Orphan) -> Option<PruneDecision>; 7] = [
    is_being_deleted,
    was_made_by_someone_else,
    is_held_under_another_key,
    may_be_held_under_another_group,
    prune_is_off,
    is_of_a_kept_kind,
    asks_to_be_kept,
];

impl Orphan<'_> {
    pub fn spared(&self) -> Option<PruneDecision> {
        FILTERS.iter().find_map(|filter| filter(self))
    }
}

fn is_being_deleted(orphan: &Orphan) -> Option<PruneDecision> {
    orphan.live.is_terminating.then_some(PruneDecision::Gone)
}

/// The entry's uid is missing or old if an agent was killed just after it created the object. The mark then tells.
fn was_made_by_someone_else(Orphan { entry, live, .. }: &Orphan) -> Option<PruneDecision> {
    let is_ours = live.stamp.is_some() && (live.uid == entry.uid || entry.marks.contains(&live.mark));
    (!is_ours).then_some(PruneDecision::Foreign)
}

/// One object can have two keys: under two groups, or with a namespace that its kind does not use.
fn is_held_under_another_key(Orphan { address, live, namesakes, .. }: &Orphan) -> Option<PruneDecision> {
    let is_it = |(key, entry): &(&Key, Option<&Entry>)| {
        key.is_at(address) || entry.is_some_and(|entry| entry.uid == live.uid)
    };
    namesakes.iter().any(is_it).then_some(PruneDecision::Forget)
}

/// Only its uid tells, so the other step must have found its object first.
fn may_be_held_under_another_group(Orphan { key, namesakes, .. }: &Orphan) -> Option<PruneDecision> {
    let is_unknown = |(other, entry): &(&Key, Option<&Entry>)| {
        other.group != key.group && entry.is_none_or(|entry| entry.uid.is_empty())
    };
    namesakes.iter().any(is_unknown).then_some(PruneDecision::Wait)
}

fn prune_is_off(orphan: &Orphan) -> Option<PruneDecision> {
    (!orphan.may_delete).then_some(PruneDecision::Skip("prune is off"))
}

fn is_of_a_kept_kind(orphan: &Orphan) -> Option<PruneDecision> {
    orphan.key.why_kept().map(PruneDecision::Skip)
}

fn asks_to_be_kept(orphan: &Orphan) -> Option<PruneDecision> {
    why_object_is_kept(orphan.whole?).map(PruneDecision::Skip)
}

fn why_object_is_kept(live: &Object) -> Option<&'static str> {
    let policy = live.annotation("helm.sh/resource-policy").unwrap_or_default();
    if policy.trim().eq_ignore_ascii_case("keep") {
        return Some("it has helm.sh/resource-policy: keep");
    }
    let takes_claims = live.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete";
    takes_claims.then_some("that would delete its claims")
}

/// Why only `[absent]` ever deletes the object, if so.
pub fn why_never_deleted(key: &Key, live: &Object) -> Option<&'static str> {
    key.why_kept().or_else(|| why_object_is_kept(live))
}

pub struct Pruner<'a> {
    orphans: Vec<(&'a Key, &'a Entry)>,
    watched: &'a WatchedObjects,
    may_delete: bool,
    /// By kind and name.
    namesakes: BTreeMap<(&'a str, &'a str), Namesakes<'a>>,
}

type Namesakes<'a> = Vec<(&'a Key, Option<&'a Entry>)>;

impl<'a> Pruner<'a> {
    /// `entries` are those of one step, and `site_keys` the objects of all apply steps. The inventory has those of the charts.
    pub fn new(
        entries: &'a Entries,
        inventory: &'a Inventory,
        site_keys: &'a BTreeSet<Key>,
        watched: &'a WatchedObjects,
        may_delete: bool,
    ) -> Self {
        let orphans = Vec::from_iter(entries.iter().filter(|(key, _)| !site_keys.contains(key)));
        let mut namesakes =
            BTreeMap::from_iter(orphans.iter().map(|(key, _)| ((&*key.kind, &*key.name), Vec::new())));
        let of_charts =
            inventory.of_charts().filter(|(key, entry)| entry.is_desired() && !entries.contains_key(key));
        for key in site_keys.iter().chain(of_charts.map(|(key, _)| key)).take_while(|_| !orphans.is_empty()) {
            if let Some(found) = namesakes.get_mut(&(&*key.kind, &*key.name)) {
                found.push((key, entries.get(key).or_else(|| inventory.get(key))));
            }
        }
        Self { orphans, watched, may_delete, namesakes }
    }

    pub async fn read_candidates(&self, reader: &Reader) -> FreshReads {
        let candidates = self.orphans.iter().filter_map(|&(key, entry)| {
            let WatchedObject { address, live, .. } = self.watched.get(key)?.as_ref().ok()?.as_ref()?;
            self.orphan(key, entry, address, live.as_ref()?).spared().is_none().then_some((key, address))
        });
        let reads =
            stream::iter(candidates).map(async |(key, address)| (key.clone(), reader.read(address).await));
        reads.buffered(MAX_CONCURRENT_READS).collect().await
    }

    pub fn decide(&self, reads: &FreshReads) -> Decisions {
        let decisions = self.orphans.iter().filter_map(|&(key, entry)| {
            let (name, decision) = match self.watched.get(key)? {
                Ok(Some(WatchedObject { address, live: Some(live), .. })) => {
                    let orphan = self.orphan(key, entry, address, live);
                    (address.to_string(), orphan.spared().unwrap_or_else(|| decide_fresh(&orphan, reads)))
                }
                Ok(_) => (key.to_string(), PruneDecision::Gone),
                // If nothing may be deleted anyway, a failed read is no failure of the step.
                Err(_) if !self.may_delete => return None,
                Err(error) => (key.to_string(), PruneDecision::Unknown(error.clone())),
            };
            Some((key.clone(), name, decision))
        });
        decisions.collect()
    }

    fn orphan<'o>(
        &'o self,
        key: &'o Key,
        entry: &'o Entry,
        address: &'o ObjectRef,
        live: &'o Summary,
    ) -> Orphan<'o> {
        let by_name: &'o BTreeMap<(&'o str, &'o str), Namesakes<'o>> = &self.namesakes;
        let namesakes = by_name.get(&(&*key.kind, &*key.name)).map_or(&[][..], Vec::as_slice);
        Orphan { key, entry, address, live, whole: None, namesakes, may_delete: self.may_delete }
    }
}

/// The filters are asked again about the direct read, and that state is the deletion's precondition.
fn decide_fresh(orphan: &Orphan, reads: &FreshReads) -> PruneDecision {
    let whole = match reads.get(orphan.key) {
        Some(Ok(Some(whole))) => whole,
        Some(Ok(None)) => return PruneDecision::Gone,
        Some(Err(error)) => return PruneDecision::Unknown(error.clone()),
        None => return PruneDecision::Wait,
    };
    Orphan { live: &Summary::of(whole), whole: Some(whole), ..*orphan }.spared().unwrap_or_else(|| {
        let diff = vec!["- delete, because the manifests no longer have it".into()];
        let summary = "deleted, because the manifests no longer have it";
        PruneDecision::Delete(
            Change::new(orphan.address.clone(), PRUNED, diff, summary, Write::delete(whole)).into(),
        )
    })
}
