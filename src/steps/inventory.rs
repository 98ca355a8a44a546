//! Reading and storing a step's record, and doing without where that is refused.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::change::apply_request::Preconditions;
use crate::change::{CachePrecondition, Change, Write};
use crate::clock::{self, Instant};
use crate::graph::{Obstacle, Reason, StepContext, Trigger, View};
use crate::manifests::record::{self, Record, Stored};
use crate::manifests::standing::Bid;

/// How long a missing right is taken to stay missing: at first, and at most.
const REFUSALS_LAST: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(300)];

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

    pub fn is_damaged(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.record.is_err())
    }
}

#[derive(Clone, Default)]
struct Memory {
    may_not_list: bool,
    may_not_read: bool,
    write_refusal: Option<String>,
    /// The last direct read, with what the watch had at the time. It counts until the watch has news.
    direct: Option<(Option<Stored>, Option<Preconditions>)>,
    last_seen: Option<Arc<Record>>,
    /// Stands in for a record that cannot be stored.
    private: Option<Arc<Record>>,
}

#[derive(Clone)]
pub struct StepInventory {
    pub address: ObjectRef,
    memory: RefCell<Memory>,
    /// The record has shown that this process carries its version. Unlike the rest, this outlives new credentials.
    was_ever_shown: Arc<AtomicBool>,
    pub was_shown: Cell<bool>,
    is_bound: Cell<bool>,
    /// When to try what was refused again, and how long that pause is.
    refusals_end: Cell<Option<(Instant, Duration)>>,
}

impl StepInventory {
    pub fn new(step: &str) -> Self {
        Self {
            address: record::address(step),
            memory: RefCell::default(),
            was_ever_shown: Arc::default(),
            was_shown: Cell::default(),
            is_bound: Cell::default(),
            refusals_end: Cell::default(),
        }
    }

    /// Starts a decision. If it is time to try again what was refused, it returns the pause that has ended.
    pub async fn begin(&self, context: &StepContext) -> Result<Option<Duration>, Reason> {
        if !self.is_bound.get() || context.own_name().is_err() {
            context.checkpoint().await?;
            self.is_bound.set(true);
        }
        let ended = self.refusals_end.get().filter(|(at, _)| *at <= clock::now());
        if ended.is_some() {
            let mut memory = self.memory.borrow_mut();
            (memory.may_not_list, memory.write_refusal) = (false, None);
        }
        Ok(ended.map(|(_, pause)| pause))
    }

    /// Ends it. `has_more` is whether the step has met refusals of its own.
    pub fn time_refusals(&self, context: &StepContext, ended: Option<Duration>, has_more: bool) {
        let ([first, longest], memory) = (REFUSALS_LAST, self.memory.borrow());
        let pause = ended.map_or(first, |pause| (pause * 4).min(longest));
        let end =
            self.refusals_end.get().filter(|_| ended.is_none()).unwrap_or((clock::now() + pause, pause));
        let has_refusals =
            has_more || memory.may_not_list || memory.may_not_read || memory.write_refusal.is_some();
        self.refusals_end.set(has_refusals.then_some(end));
        if let Some((at, _)) = self.refusals_end.get() {
            context.recheck_in(at.saturating_duration_since(clock::now()));
        }
    }

    pub fn bid<'a>(&self, agent: &'a str, version: &'a str, revision: u64, shared: &Record) -> Bid<'a> {
        let bid = Bid { agent, version, revision, is_news: !self.was_ever_shown.load(Relaxed) };
        if shared.shows(&bid) {
            self.was_ever_shown.store(true, Relaxed);
            self.was_shown.set(true);
        }
        bid
    }

    pub fn unreadable(&self, cause: &str) -> Reason {
        Obstacle::RecordUnreadable { record: self.address.clone(), cause: cause.into() }.into()
    }

    /// `is_nosy` makes the other steps' records wake this one too.
    pub async fn open(
        &self,
        context: &StepContext,
        watch_all_records: bool,
    ) -> Result<InventorySnapshot, Reason> {
        match self.watched(context, watch_all_records).await? {
            snapshot if context.trigger == Trigger::Written && snapshot.all.is_some() => {
                self.read(context, snapshot.all).await
            }
            snapshot => Ok(snapshot),
        }
    }

    async fn watched(
        &self,
        context: &StepContext,
        watch_all_records: bool,
    ) -> Result<InventorySnapshot, Reason> {
        let (name, mut all) = (self.address.name.clone(), None);
        if !self.memory.borrow().may_not_list {
            match context
                .view(&record::all(), move |stored: &Stored| watch_all_records || stored.name == name)
                .await
            {
                Err(error) if error.is_forbidden() => self.memory.borrow_mut().may_not_list = true,
                view => all = Some(Rc::new(view?)),
            }
        }
        let may_not_read = self.memory.borrow().may_not_read;
        let Some(view) = all.clone().filter(|_| !may_not_read) else { return self.read(context, all).await };
        let watched = view.get(&self.address).map(|stored| (*stored).clone());
        let direct = self.memory.borrow().direct.clone();
        let direct =
            direct.filter(|(_, then)| then.as_ref() == watched.as_ref().map(|stored| &stored.preconditions));
        self.snapshot(context, direct.map_or(watched, |(stored, _)| stored), Some(view)).await
    }

    /// From a direct read.
    async fn read(
        &self,
        context: &StepContext,
        all: Option<Rc<View<Stored>>>,
    ) -> Result<InventorySnapshot, Reason> {
        let watched = all.as_ref().and_then(|view| view.get(&self.address));
        // A server that is starting refuses everything for a moment. So a refusal to read is never taken
        // to last, and does not free an agent from a record that it has seen.
        let secret = context.read(&self.address).await;
        let is_refused =
            secret.as_ref().is_err_and(Error::is_forbidden) && self.memory.borrow().last_seen.is_none();
        self.memory.borrow_mut().may_not_read = is_refused;
        if is_refused {
            let unreadable = Some("reading it is forbidden".to_owned());
            return Ok(InventorySnapshot { stored: None, shared: None, unreadable, all });
        }
        let stored = secret?.as_ref().map(Stored::of);
        self.memory.borrow_mut().direct =
            Some((stored.clone(), watched.map(|stored| stored.preconditions.clone())));
        self.snapshot(context, stored, all).await
    }

    async fn snapshot(
        &self,
        context: &StepContext,
        stored: Option<Stored>,
        all: Option<Rc<View<Stored>>>,
    ) -> Result<InventorySnapshot, Reason> {
        let (mut shared, mut unreadable) = (None, None);
        match stored.as_ref().map(|stored| &stored.record) {
            Some(Ok(record)) => shared = Some(record.clone()),
            Some(Err(cause)) => unreadable = Some((*cause).into()),
            // Without it the agents would race, and the oldest might win. But it must not get into a new cluster.
            None if self.memory.borrow().last_seen.is_some() => {
                context.checkpoint().await?;
                context.reread_nodes(None).await?;
                context.own_node().await?;
                shared = self.memory.borrow().last_seen.clone();
            }
            None => {}
        }
        if shared.is_some() {
            self.memory.borrow_mut().last_seen.clone_from(&shared);
        }
        Ok(InventorySnapshot { stored, shared, unreadable, all })
    }

    /// The page from a direct read, if that shows that `page` is out of date.
    pub async fn newer_than(
        &self,
        context: &StepContext,
        snapshot: &InventorySnapshot,
    ) -> Result<Option<InventorySnapshot>, Reason> {
        let fresh = self.read(context, snapshot.all.clone()).await?;
        Ok((fresh.preconditions() != snapshot.preconditions() || fresh.unreadable != snapshot.unreadable)
            .then_some(fresh))
    }

    /// Holds until the watch shows another version or revision in force than it does now or than `page` does.
    pub fn cache_precondition(&self, snapshot: &InventorySnapshot) -> CachePrecondition {
        let in_force = |record: &Record| (record.version.clone(), record.revision);
        let (view, address) = (snapshot.all.clone(), self.address.clone());
        let watched = move || Some(in_force(view.as_ref()?.get(&address)?.record.as_ref().ok()?));
        let known = [watched(), snapshot.shared.as_deref().map(in_force)];
        Rc::new(move || known.contains(&watched()))
    }

    /// `None` if that is what is stored.
    pub fn change(&self, snapshot: &InventorySnapshot, record: &Record) -> Option<Change> {
        let is_stored = snapshot.stored.is_some() && snapshot.shared.as_deref() == Some(record);
        (!is_stored).then(|| Change {
            object: self.address.clone(),
            reason: "Recorded",
            diff: Vec::new(),
            summary: "updated the record".into(),
            warning: None,
            write: Write::Record {
                secret: record.to_secret(&self.address),
                preconditions: snapshot.preconditions().cloned(),
            },
        })
    }

    pub fn private(&self) -> Option<Arc<Record>> {
        self.memory.borrow().private.clone()
    }

    pub fn keep_privately(&self, record: Option<Record>) {
        self.memory.borrow_mut().private = record.map(Arc::new);
    }

    pub fn write_refusal(&self) -> Option<String> {
        self.memory.borrow().write_refusal.clone()
    }

    /// The step does without a record that the server will not store.
    pub fn works_around(&self, change: &Change, refusal: &str) -> bool {
        if change.is_bookkeeping() {
            self.memory.borrow_mut().write_refusal = Some(refusal.into());
        }
        change.is_bookkeeping()
    }
}
