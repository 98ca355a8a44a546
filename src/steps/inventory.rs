//! Reading and storing a step's record, and doing without where that is refused.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::retry::{Backoff, Policy};
use crate::change::apply_request::Preconditions;
use crate::change::{Change, Write};
use crate::clock::Instant;
use crate::graph::{Assessment, Reader, Reason, ReasonKind, Trigger, View, WriteResult};
use crate::manifests::Bundle;
use crate::manifests::record::{self, Record, Stored};
use crate::manifests::standing::{Bid, Standing};

/// How long a missing right is taken to stay missing.
const AFTER_REFUSAL: Policy = Policy::seconds(5, 4.0, 300);

/// The record as one observation finds it.
pub struct Snapshot {
    pub address: ObjectRef,
    pub stored: Option<Stored>,
    /// What is stored or, if that has been deleted, what was.
    pub shared: Option<Arc<Record>>,
    /// The draft: a copy of that, which the step edits and then stores.
    pub record: Record,
    /// Why it cannot be told what is stored, if so.
    pub unreadable: Option<&'static str>,
    /// Every step's record, if they may be listed.
    pub all: AllRecords,
    /// What the watch had before the record was read.
    pub watched: Option<Rc<Stored>>,
}

type AllRecords = Option<Rc<View<Stored>>>;

impl Snapshot {
    pub fn unread(address: ObjectRef, all: AllRecords) -> Self {
        let watched = all.as_ref().and_then(|view| view.get(&address));
        let record = Record::default();
        Self { address, stored: None, shared: None, record, unreadable: None, all, watched }
    }

    pub fn preconditions(&self) -> Option<&Preconditions> {
        self.stored.as_ref().map(|stored| &stored.preconditions)
    }

    pub fn unreadable_reason(&self) -> Option<Reason> {
        Some(record_unreadable(&self.address, self.unreadable?))
    }

    /// Nothing is written while the record is damaged, or is from a later release.
    pub fn check_intact(&self) -> Result<(), Reason> {
        self.unreadable_reason().filter(|_| self.stored.is_some()).map_or(Ok(()), Err)
    }

    pub fn mark_complete(&mut self) {
        self.record.complete = true;
        self.record.ever_complete = true;
    }

    /// The change that stores the record, unless that is what is stored. The step can do without it.
    pub fn store(&self) -> Option<Change> {
        let is_unchanged = self.stored.is_some() && self.shared.as_deref() == Some(&self.record);
        if self.unreadable.is_some() || is_unchanged {
            return None;
        }
        let secret = self.record.to_secret(&self.address);
        let write = Write::Record { secret, preconditions: self.preconditions().cloned() };
        let change = Change::new(self.address.clone(), "Recorded", Vec::new(), "updated the record", write);
        Some(Change { is_optional: true, ..change })
    }

    /// It holds until the watch shows a version or revision in force that this snapshot does not know.
    fn is_still_in_force(&self) -> Rc<dyn Fn() -> bool> {
        let in_force = |record: &Record| (record.version.clone(), record.revision);
        let of_watch = move |stored: Option<Rc<Stored>>| stored?.record.as_deref().ok().map(in_force);
        let known = [of_watch(self.watched.clone()), self.shared.as_deref().map(in_force)];
        let view = self.all.clone();
        let address = self.address.clone();
        Rc::new(move || known.contains(&of_watch(view.as_ref().and_then(|view| view.get(&address)))))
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

#[derive(Clone, Default)]
pub struct StepInventory {
    step: String,
    /// The stored record says that this process carries its version.
    pub is_version_recorded: bool,
    /// The same, but it outlives new credentials and a new cluster.
    was_version_ever_recorded: Arc<AtomicBool>,
    has_checkpoint: bool,
    may_not_list: bool,
    may_not_read: bool,
    /// Why the server will not store the record, if so.
    pub write_refusal: Option<String>,
    /// The step may not watch some types. That is tried again along with the refusals above.
    pub has_forbidden_watches: bool,
    /// When what was refused is tried again.
    refusal_backoff: Option<Backoff>,
    pub is_retrying_refusals: bool,
    /// The last direct read, with what the watch had at the time. It counts until the watch has news.
    last_read: Option<(Option<Stored>, Option<Preconditions>)>,
    last_seen: Option<Arc<Record>>,
    /// The last draft, while it cannot be stored.
    pub unsaved: Option<Arc<Record>>,
}

impl StepInventory {
    pub fn new(step: &str) -> Self {
        Self { step: step.into(), ..Self::default() }
    }

    /// Starts an observation. With `watch_all_records`, a change to another step's record wakes this step too.
    pub async fn open(&mut self, reader: &Reader, watch_all_records: bool) -> Result<Snapshot, Reason> {
        if !self.has_checkpoint || reader.own_name().is_err() {
            reader.checkpoint().await?;
            self.has_checkpoint = true;
        }
        let retry_at = self.refusal_backoff.as_ref().map(|backoff| backoff.until);
        self.is_retrying_refusals = retry_at.is_some_and(|at| at <= reader.context.now);
        if self.is_retrying_refusals {
            self.may_not_list = false;
            self.write_refusal = None;
        }
        let address = record::address(&self.step);
        let name = address.name.clone();
        let concerns = move |stored: &Stored| watch_all_records || stored.name == name;
        let mut all = None;
        if !self.may_not_list {
            match reader.view(&record::all(), concerns).await {
                Err(error) if error.is_forbidden() => self.may_not_list = true,
                view => all = Some(Rc::new(view?)),
            }
        }
        let mut snapshot = Snapshot::unread(address, all);
        if snapshot.all.is_none() || self.may_not_read || reader.context.trigger == Trigger::Written {
            return self.read(reader, snapshot).await;
        }
        let state = snapshot.watched.as_ref().map(|stored| &stored.preconditions);
        let last_read = self.last_read.clone().filter(|(_, then)| then.as_ref() == state);
        snapshot.stored = last_read.map_or(snapshot.watched.as_deref().cloned(), |(stored, _)| stored);
        self.parse(reader, snapshot).await
    }

    /// Ends an assessment. No change of it is made once another version is in force, and what was refused is tried again.
    pub fn close(&mut self, snapshot: &Snapshot, mut assessment: Assessment, now: Instant) -> Assessment {
        let is_still_in_force = snapshot.is_still_in_force();
        for change in assessment.changes.iter_mut().filter(|change| !change.is_bookkeeping()) {
            change.cache_precondition = Some(is_still_in_force.clone());
        }
        let earlier = self.refusal_backoff.take();
        if self.has_forbidden_watches
            || self.may_not_list
            || self.may_not_read
            || self.write_refusal.is_some()
        {
            let backoff = self.refusal_backoff.insert(earlier.unwrap_or(Backoff::new(AFTER_REFUSAL, now)));
            if backoff.retries == 0 || self.is_retrying_refusals {
                backoff.pause(now);
            }
            assessment.recheck_by(Some(backoff.until));
        }
        assessment
    }

    /// The change that stores the draft, if it `can_be_stored`. Otherwise the draft is kept in memory, until a write succeeds.
    pub fn store_or_keep(&mut self, snapshot: &Snapshot, can_be_stored: bool) -> Option<Change> {
        let store = snapshot.store().filter(|_| can_be_stored);
        let is_unsaved = !can_be_stored || (self.unsaved.is_some() && store.is_some());
        self.unsaved = is_unsaved.then(|| snapshot.record.clone().into());
        store
    }

    /// Why the record cannot be stored, if so.
    pub fn why_unstored(&self, snapshot: &Snapshot) -> Option<String> {
        snapshot.unreadable.map(str::to_owned).or(self.write_refusal.clone())
    }

    pub fn bid<'a>(&mut self, agent: &'a str, version: &'a str, revision: u64, shared: &Record) -> Bid<'a> {
        let bid = Bid { agent, version, revision, is_news: !self.was_version_ever_recorded.load(Relaxed) };
        if shared.shows(&bid) {
            self.was_version_ever_recorded.store(true, Relaxed);
            self.is_version_recorded = true;
        }
        bid
    }

    /// For a step with no objects of its own: puts its version into the record, in force if it wins.
    pub fn bid_for(&mut self, record: &mut Record, agent: &str, version: &str, revision: u64) -> Standing {
        let bid = self.bid(agent, version, revision, record);
        let standing = record.standing(&bid);
        match standing {
            Standing::Wins => record.put_in_force(&bid, &Bundle::default(), 0),
            Standing::InForce if self.is_version_recorded => {}
            _ => record.note_carried(&bid),
        }
        standing
    }

    async fn read(&mut self, reader: &Reader, mut snapshot: Snapshot) -> Result<Snapshot, Reason> {
        // A server that is starting refuses everything for a moment. So a refusal to read is never taken
        // to last, and does not free an agent from a record that it has seen.
        let secret = reader.read(&snapshot.address).await;
        self.may_not_read = secret.as_ref().is_err_and(Error::is_forbidden) && self.last_seen.is_none();
        if self.may_not_read {
            return Ok(Snapshot { unreadable: Some("reading it is forbidden"), ..snapshot });
        }
        snapshot.stored = secret?.as_ref().map(Stored::of);
        let watched = snapshot.watched.as_ref().map(|stored| stored.preconditions.clone());
        self.last_read = Some((snapshot.stored.clone(), watched));
        self.parse(reader, snapshot).await
    }

    /// Fills in the fields that follow from `snapshot.stored`.
    async fn parse(&mut self, reader: &Reader, mut snapshot: Snapshot) -> Result<Snapshot, Reason> {
        match snapshot.stored.as_ref().map(|stored| &stored.record) {
            Some(Ok(record)) => self.last_seen = Some(record.clone()),
            Some(Err(cause)) => return Ok(Snapshot { unreadable: Some(*cause), ..snapshot }),
            // A deleted record is put back, or the oldest agent might win. But it must not get into a new cluster.
            None if self.last_seen.is_some() => {
                reader.checkpoint().await?;
                reader.reread_nodes(None).await?;
                reader.own_node().await?;
            }
            None => {}
        }
        snapshot.shared = self.last_seen.clone();
        snapshot.record = self.last_seen.as_deref().cloned().unwrap_or_default();
        Ok(snapshot)
    }

    /// Reads the record again. If `snapshot` is out of date, it is replaced, and the result is true.
    pub async fn reread(&mut self, reader: &Reader, snapshot: &mut Snapshot) -> Result<bool, Reason> {
        let fresh =
            self.read(reader, Snapshot::unread(snapshot.address.clone(), snapshot.all.clone())).await?;
        let is_newer =
            fresh.preconditions() != snapshot.preconditions() || fresh.unreadable != snapshot.unreadable;
        if is_newer {
            *snapshot = fresh;
        }
        Ok(is_newer)
    }

    pub fn on_written(&mut self, result: &WriteResult) {
        if result.change.is_bookkeeping() && result.is_skipped {
            self.write_refusal = result.skipped_because();
        }
    }
}
