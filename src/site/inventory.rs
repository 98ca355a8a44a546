//! The one inventory: which objects the site holds, and through which step. Its entries are spread over pages.
//!
//! A step changes single entries, each only if it is still as the step read it. So steps and agents that share a page never
//! undo each other.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use futures::future::LocalBoxFuture;

use super::content::Site;
use super::store::{self, Page, SiteSecret, SiteSecrets, Stored, UnreadableSecret};
use crate::api::Error;
use crate::cache::{Cluster, Store};
use crate::change::apply_request::Preconditions;
use crate::change::{Change, Outcome, Transaction};
use crate::input::text;
use crate::manifests::{Entries, Entry, Key};

/// A quarter of what a Secret holds, as every write sends a whole page.
const PAGE_SIZE: usize = 256 << 10;
/// About the most that an entry takes, apart from its key and its steps' names.
const ENTRY_SIZE: usize = 300;
const MAX_ATTEMPTS: usize = 8;
/// The number of a page that only a plan has.
const PLAN_ONLY_PAGE_NUMBER: usize = usize::MAX;

struct StoredPage {
    page: Arc<Page>,
    step_hashes: BTreeMap<String, u64>,
    preconditions: Option<Preconditions>,
}

/// The inventory at one time. If two agents have put an entry on different pages, the lower page counts.
#[derive(Default)]
pub struct Inventory(BTreeMap<usize, StoredPage>);

impl Inventory {
    /// A page that has been deleted still counts, until the step `site` has put it back.
    pub fn of(store: &Store<SiteSecret>) -> Result<Self, UnreadableSecret> {
        let live = store.items(|secret| !secret.is_head());
        Self::of_secrets(live.iter().map(Rc::as_ref).chain(&store::deleted(store)))
    }

    pub fn of_secrets<'a>(secrets: impl Iterator<Item = &'a SiteSecret>) -> Result<Self, UnreadableSecret> {
        let mut pages = BTreeMap::new();
        for (number, secret) in secrets.filter_map(|secret| Some((secret.page_number()?, secret))) {
            if let Stored::Page(page, step_hashes) = secret.stored()?.clone() {
                pages.insert(
                    number,
                    StoredPage { page, step_hashes, preconditions: secret.preconditions.clone() },
                );
            }
        }
        Ok(Self(pages))
    }

    /// For a plan: adds entries that count wherever no page has one.
    pub fn add_planned(&mut self, entries: &Entries) {
        if let Stored::Page(page, step_hashes) = Stored::page(Page { objects: entries.clone() }) {
            self.0.insert(PLAN_ONLY_PAGE_NUMBER, StoredPage { page, step_hashes, preconditions: None });
        }
    }

    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.0.values().find_map(|stored| stored.page.get(key))
    }

    /// The number of the stored page that has this entry.
    pub fn page_of(&self, key: &Key) -> Option<usize> {
        let mut pages = self.0.range(..PLAN_ONLY_PAGE_NUMBER);
        pages.find_map(|(number, stored)| stored.page.get(key).map(|_| *number))
    }

    /// The entries of the steps that `is_wanted` picks.
    pub fn of_steps(&self, is_wanted: impl Fn(&str) -> bool) -> Entries {
        self.entries(&is_wanted).map(|(key, entry)| (key.clone(), entry.clone())).collect()
    }

    /// The Helm releases that generations after this one installed, by their steps. Those that `site` has are left out.
    pub fn releases_added_since(&self, generation: u64, site: &Site) -> BTreeMap<String, Key> {
        let added = self.entries(|step| step.starts_with("helm.")).filter(|(key, entry)| {
            key.is_release() && entry.added_in > generation && !site.has_release(&key.release_id())
        });
        added.map(|(key, entry)| (entry.step.clone(), key.clone())).collect()
    }

    /// The entries of the charts' objects.
    pub fn of_charts(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries(|step| step.starts_with("helm.")).filter(|(_, entry)| !entry.release.is_empty())
    }

    fn entries(&self, is_wanted: impl Fn(&str) -> bool + Copy) -> impl Iterator<Item = (&Key, &Entry)> {
        let pages =
            self.0.values().filter(move |stored| stored.step_hashes.keys().any(|step| is_wanted(step)));
        let counts = |key, entry| self.get(key).is_some_and(|first| std::ptr::eq(first, entry));
        let entries = pages.flat_map(|stored| &stored.page.objects);
        entries.filter(move |&(key, entry)| is_wanted(&entry.step) && counts(key, entry))
    }

    /// A test for a page that the watch brings later: whether those steps' entries in it have changed, or it cannot be read.
    pub fn changes_for<F: Fn(&str) -> bool>(&self, is_wanted: F) -> impl Fn(&SiteSecret) -> bool + use<F> {
        let hashes = move |all: &BTreeMap<String, u64>| {
            Vec::from_iter(all.iter().filter(|(step, _)| is_wanted(step)).map(|(_, hash)| *hash))
        };
        let known =
            BTreeMap::from_iter(self.0.iter().map(|(number, stored)| (*number, hashes(&stored.step_hashes))));
        move |secret| match (secret.page_number(), &secret.content) {
            (None, _) => false,
            (Some(number), Ok(Stored::Page(_, now))) => {
                hashes(now) != known.get(&number).map_or(&[][..], Vec::as_slice)
            }
            (Some(_), _) => true,
        }
    }

    /// The pages that the edits change, by their numbers. An edit whose entry is no longer as it was read is left out.
    fn edited_pages(&self, edits: &[Edit]) -> BTreeMap<usize, Page> {
        let mut sizes = BTreeMap::from_iter(self.0.iter().map(|(number, stored)| {
            (*number, stored.page.objects.iter().map(|(key, entry)| size(key, entry)).sum::<usize>())
        }));
        let mut edited = BTreeMap::<usize, Page>::new();
        let mut seen = BTreeSet::new();
        for Edit { key, before, after } in
            edits.iter().filter(|edit| self.get(&edit.key) == edit.before.as_ref() && seen.insert(&edit.key))
        {
            let holders = self.0.iter().filter(|(_, stored)| stored.page.get(key).is_some());
            let mut numbers = Vec::from_iter(holders.map(|(number, _)| *number));
            if let (None, Some(entry)) = (before, after) {
                numbers.push(reserve(&mut sizes, size(key, entry)));
            }
            let mut entry = after.clone();
            for number in numbers {
                let stored = || self.0.get(&number).map(|stored| (*stored.page).clone()).unwrap_or_default();
                let objects = &mut edited.entry(number).or_insert_with(stored).objects;
                match entry.take() {
                    Some(entry) => objects.insert(key.clone(), entry),
                    None => objects.remove(key),
                };
            }
        }
        edited
    }
}

fn size(key: &Key, entry: &Entry) -> usize {
    key.group.len()
        + key.kind.len()
        + key.namespace.len()
        + key.name.len()
        + 2 * entry.step.len()
        + entry.release.len()
        + entry.undo.as_ref().map_or(0, |undo| serde_json::json!(undo).to_string().len())
        + ENTRY_SIZE
}

/// Returns the number of the first page with room, which may be a new one.
fn reserve(sizes: &mut BTreeMap<usize, usize>, size: usize) -> usize {
    let has_room = |number: &usize| sizes.get(number).is_none_or(|used| used + size <= PAGE_SIZE);
    let number = (0..).find(has_room).unwrap_or_default();
    *sizes.entry(number).or_default() += size;
    number
}

#[derive(Debug, Clone)]
pub struct Edit {
    key: Key,
    before: Option<Entry>,
    after: Option<Entry>,
}

impl Edit {
    pub fn between(before: &Entries, after: &Entries) -> Vec<Self> {
        let keys = after.keys().chain(before.keys().filter(|key| !after.contains_key(key)));
        let changed = keys.filter(|key| before.get(key) != after.get(key));
        changed
            .map(|key| Self {
                key: key.clone(),
                before: before.get(key).cloned(),
                after: after.get(key).cloned(),
            })
            .collect()
    }
}

/// The steps of one graph share it. Their edits go out one batch at a time, so they do not conflict with each other.
pub struct InventoryWriter {
    queued: Mutex<Vec<Edit>>,
    /// Whoever holds it stores all that is queued. It has the result of the last batch.
    turn: futures::lock::Mutex<Result<Outcome, Error>>,
}

impl Default for InventoryWriter {
    fn default() -> Self {
        Self { queued: Mutex::default(), turn: Ok(Outcome::Outdated).into() }
    }
}

impl InventoryWriter {
    /// It is `None` if there are no edits.
    pub fn change(self: &Arc<Self>, edits: Vec<Edit>) -> Option<Change> {
        let goal = text::fingerprint(&format!("{edits:?}"));
        let has_edits = !edits.is_empty();
        let update = Update { writer: self.clone(), edits };
        has_edits.then(|| Change::bookkeeping(store::page_address(0), goal, update))
    }

    fn queued(&self) -> std::sync::MutexGuard<'_, Vec<Edit>> {
        self.queued.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Update {
    writer: Arc<InventoryWriter>,
    edits: Vec<Edit>,
}

impl Transaction for Update {
    fn carry_out<'a>(&'a self, cluster: &'a Cluster) -> LocalBoxFuture<'a, Result<Outcome, Error>> {
        Box::pin(async {
            self.writer.queued().extend(self.edits.iter().cloned());
            let mut last_result = self.writer.turn.lock().await;
            let batch = std::mem::take(&mut *self.writer.queued());
            if !batch.is_empty() {
                *last_result = store_edits(cluster, &batch).await;
            }
            last_result.clone()
        })
    }
}

/// After a conflict, the edits are made again on the page as it is then.
pub(super) async fn store_edits(cluster: &Cluster, edits: &[Edit]) -> Result<Outcome, Error> {
    let secrets = SiteSecrets::open(cluster).await?;
    let mut outcome = Outcome::Outdated;
    for _ in 0..MAX_ATTEMPTS {
        let Ok(inventory) = Inventory::of(secrets.store()) else { return Ok(Outcome::Outdated) };
        let mut has_conflict = false;
        for (number, page) in inventory.edited_pages(edits) {
            let preconditions = inventory.0.get(&number).and_then(|stored| stored.preconditions.as_ref());
            match secrets.put(&store::page_address(number), &Stored::page(page), preconditions).await? {
                Outcome::Outdated => has_conflict = true,
                Outcome::Ignored => return Ok(Outcome::Ignored),
                Outcome::Shown | Outcome::Undone => outcome = Outcome::Shown,
            }
        }
        if !has_conflict {
            return Ok(outcome);
        }
    }
    Ok(Outcome::Outdated)
}

#[cfg(test)]
mod tests;
