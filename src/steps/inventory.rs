//! Reading and storing a step's record, and doing without where that is refused.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::retry::{Backoff, Policy};
use crate::change::apply_request::Preconditions;
use crate::change::{CachePrecondition, Change, Write};
use crate::clock::Instant;
use crate::graph::{Context, Reader, Reason, ReasonKind, Trigger, View, WriteResult};
use crate::manifests::Bundle;
use crate::manifests::record::{self, Record, Stored};
use crate::manifests::standing::{Bid, Standing};

/// How long a missing right is taken to stay missing.
const AFTER_REFUSAL: Policy = Policy::seconds(5, 4.0, 300);

/// The record as one decision finds it.
pub struct InventorySnapshot {
    pub stored: Option<Stored>,
    /// What is stored or, if that has been deleted, what was.
    pub shared: Option<Arc<Record>>,
    /// Why it cannot be told what is stored, if so.
    pub unreadable: Option<String>,
    /// Every step's record, if they may be listed.
    pub all: Option<Rc<View<Stored>>>,
}

impl InventorySnapshot {
    fn preconditions(&self) -> Option<&Preconditions> {
        self.stored.as_ref().map(|stored| &stored.preconditions)
    }

    pub fn record(&self) -> Record {
        self.shared.as_deref().cloned().unwrap_or_default()
    }

    pub fn is_damaged(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.record.is_err())
    }
}

/// Another step's record, from the watch.
pub async fn watch_record(reader: &Reader, address: &ObjectRef) -> Result<Option<Rc<Stored>>, Error> {
    let name = address.name.clone();
    Ok(reader.view(&record::all(), move |stored: &Stored| stored.name == name).await?.get(address))
}

pub fn record_unreadable(record: &ObjectRef, cause: &str) -> Reason {
    let cause = format!("nothing is written without the record {record}: {cause}");
    ReasonKind::Rejected
        .reason("record-unreadable", cause, "upgrade, grant the right to read it, or delete it")
        .about([record])
}

#[derive(Clone)]
pub struct StepInventory {
    pub address: ObjectRef,
    /// The record has shown that this process carries its version.
    pub was_shown: bool,
    /// The same, but it outlives new credentials and a new cluster.
    was_ever_shown: Arc<AtomicBool>,
    has_checkpoint: bool,
    may_not_list: bool,
    may_not_read: bool,
    /// Why the server will not store the record, if so.
    pub write_refusal: Option<String>,
    /// When what was refused is tried again.
    refusal_backoff: Option<Backoff>,
    is_retrying_refusals: bool,
    /// The last direct read, with what the watch had at the time. It counts until the watch has news.
    last_read: Option<(Option<Stored>, Option<Preconditions>)>,
    last_seen: Option<Arc<Record>>,
    /// It stands in for a record that cannot be stored.
    pub private: Option<Arc<Record>>,
}

impl StepInventory {
    pub fn new(step: &str) -> Self {
        Self {
            address: record::address(step),
            was_shown: false,
            was_ever_shown: Arc::default(),
            has_checkpoint: false,
            may_not_list: false,
            may_not_read: false,
            write_refusal: None,
            refusal_backoff: None,
            is_retrying_refusals: false,
            last_read: None,
            last_seen: None,
            private: None,
        }
    }

    /// Starts an observation. Returns whether it is time to try again what was refused.
    pub async fn begin(&mut self, reader: &Reader, context: &Context) -> Result<bool, Reason> {
        if !self.has_checkpoint || reader.own_name().is_err() {
            reader.checkpoint().await?;
            self.has_checkpoint = true;
        }
        self.is_retrying_refusals =
            self.refusal_backoff.as_ref().is_some_and(|backoff| backoff.until <= context.now);
        if self.is_retrying_refusals {
            self.may_not_list = false;
            self.write_refusal = None;
        }
        Ok(self.is_retrying_refusals)
    }

    /// Ends an assessment. `has_more` is whether the step has met refusals of its own.
    pub fn retry_refusals_at(&mut self, now: Instant, has_more: bool) -> Option<Instant> {
        let earlier = self.refusal_backoff.take();
        if has_more || self.may_not_list || self.may_not_read || self.write_refusal.is_some() {
            let backoff =
                self.refusal_backoff.insert(earlier.unwrap_or_else(|| Backoff::new(AFTER_REFUSAL, now)));
            if backoff.retries == 0 || self.is_retrying_refusals {
                backoff.pause(now);
            }
        }
        self.refusal_backoff.as_ref().map(|backoff| backoff.until)
    }

    pub fn bid<'a>(&mut self, agent: &'a str, version: &'a str, revision: u64, shared: &Record) -> Bid<'a> {
        let bid = Bid { agent, version, revision, is_news: !self.was_ever_shown.load(Relaxed) };
        if shared.shows(&bid) {
            self.was_ever_shown.store(true, Relaxed);
            self.was_shown = true;
        }
        bid
    }

    /// For a step with no objects of its own: puts its version into the record, in force if it wins.
    pub fn enter_version(
        &mut self,
        agent: &str,
        version: &str,
        revision: u64,
        record: &mut Record,
    ) -> Standing {
        let bid = self.bid(agent, version, revision, record);
        let standing = record.standing(&bid);
        match standing {
            Standing::Wins => record.put_in_force(&bid, &Bundle::default(), 0),
            Standing::InForce if self.was_shown => {}
            _ => record.note_carried(&bid),
        }
        standing
    }

    pub fn unreadable(&self, snapshot: &InventorySnapshot) -> Option<Reason> {
        Some(record_unreadable(&self.address, snapshot.unreadable.as_ref()?))
    }

    /// With `watch_all_records`, a change to another step's record wakes this step too.
    pub async fn open(
        &mut self,
        reader: &Reader,
        context: &Context,
        watch_all_records: bool,
    ) -> Result<InventorySnapshot, Reason> {
        match self.watched(reader, watch_all_records).await? {
            snapshot if context.trigger == Trigger::Written && snapshot.all.is_some() => {
                self.read(reader, snapshot.all).await
            }
            snapshot => Ok(snapshot),
        }
    }

    async fn watched(
        &mut self,
        reader: &Reader,
        watch_all_records: bool,
    ) -> Result<InventorySnapshot, Reason> {
        let name = self.address.name.clone();
        let mut all = None;
        if !self.may_not_list {
            match reader
                .view(&record::all(), move |stored: &Stored| watch_all_records || stored.name == name)
                .await
            {
                Err(error) if error.is_forbidden() => self.may_not_list = true,
                view => all = Some(Rc::new(view?)),
            }
        }
        let Some(view) = all.clone().filter(|_| !self.may_not_read) else {
            return self.read(reader, all).await;
        };
        let watched = view.get(&self.address).map(|stored| (*stored).clone());
        let last_read = self
            .last_read
            .clone()
            .filter(|(_, then)| then.as_ref() == watched.as_ref().map(|stored| &stored.preconditions));
        self.snapshot(reader, last_read.map_or(watched, |(stored, _)| stored), all).await
    }

    async fn read(
        &mut self,
        reader: &Reader,
        all: Option<Rc<View<Stored>>>,
    ) -> Result<InventorySnapshot, Reason> {
        let watched = all.as_ref().and_then(|view| view.get(&self.address));
        // A server that is starting refuses everything for a moment. So a refusal to read is never taken
        // to last, and does not free an agent from a record that it has seen.
        let secret = reader.read(&self.address).await;
        self.may_not_read = secret.as_ref().is_err_and(Error::is_forbidden) && self.last_seen.is_none();
        if self.may_not_read {
            let unreadable = Some("reading it is forbidden".to_owned());
            return Ok(InventorySnapshot { stored: None, shared: None, unreadable, all });
        }
        let stored = secret?.as_ref().map(Stored::of);
        self.last_read = Some((stored.clone(), watched.map(|stored| stored.preconditions.clone())));
        self.snapshot(reader, stored, all).await
    }

    async fn snapshot(
        &mut self,
        reader: &Reader,
        stored: Option<Stored>,
        all: Option<Rc<View<Stored>>>,
    ) -> Result<InventorySnapshot, Reason> {
        match stored.as_ref().map(|stored| &stored.record) {
            Some(Ok(record)) => self.last_seen = Some(record.clone()),
            Some(Err(cause)) => {
                return Ok(InventorySnapshot {
                    unreadable: Some((*cause).into()),
                    stored,
                    shared: None,
                    all,
                });
            }
            // A deleted record is put back, or the oldest agent might win. But it must not get into a new cluster.
            None if self.last_seen.is_some() => {
                reader.checkpoint().await?;
                reader.reread_nodes(None).await?;
                reader.own_node().await?;
            }
            None => {}
        }
        Ok(InventorySnapshot { stored, shared: self.last_seen.clone(), unreadable: None, all })
    }

    /// If the step `may_write`, this reads the record again. It returns what it read, if `snapshot` is out of date.
    pub async fn newer_than(
        &mut self,
        reader: &Reader,
        snapshot: &InventorySnapshot,
        may_write: bool,
    ) -> Result<Option<InventorySnapshot>, Reason> {
        if !may_write {
            return Ok(None);
        }
        let fresh = self.read(reader, snapshot.all.clone()).await?;
        Ok((fresh.preconditions() != snapshot.preconditions() || fresh.unreadable != snapshot.unreadable)
            .then_some(fresh))
    }

    /// It holds until the watch shows a version or revision in force that is neither its present one nor that of `snapshot`.
    pub fn cache_precondition(&self, snapshot: &InventorySnapshot) -> CachePrecondition {
        let in_force = |record: &Record| (record.version.clone(), record.revision);
        let view = snapshot.all.clone();
        let address = self.address.clone();
        let watched = move || Some(in_force(view.as_ref()?.get(&address)?.record.as_ref().ok()?));
        let known = [watched(), snapshot.shared.as_deref().map(in_force)];
        Rc::new(move || known.contains(&watched()))
    }

    /// The change that stores the record, unless that is what is stored. The step can do without it.
    pub fn store(&self, snapshot: &InventorySnapshot, record: &Record) -> Option<Change> {
        if snapshot.stored.is_some() && snapshot.shared.as_deref() == Some(record) {
            return None;
        }
        let write = Write::Record {
            secret: record.to_secret(&self.address),
            preconditions: snapshot.preconditions().cloned(),
        };
        Some(Change {
            is_optional: true,
            ..Change::new(self.address.clone(), "Recorded", Vec::new(), "updated the record", write)
        })
    }

    pub fn on_written(&mut self, result: &WriteResult) {
        if result.change.is_bookkeeping() && result.is_skipped {
            self.write_refusal = result.skipped_because();
        }
    }
}
