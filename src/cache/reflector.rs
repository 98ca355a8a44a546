//! Keeps a store in step with the server: a list, then one watch after another, with a check between
//! them that the server's history is still the one that we know.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SetOnce};
use tokio::task::JoinHandle;
use tokio::time::{sleep, sleep_until};

use super::store::{Key, Store};
use super::watch::{WATCH_TIMEOUT, Watch};
use crate::api::Error;
use crate::api::client::Client;
use crate::api::resource::{ApiResource, Item, ListParams, PAGE_SIZE};
use crate::api::retry::{Backoff, Policy};
use crate::clock::{self, Instant};
use crate::random;

/// A watch that lasted this long worked, even if a load balancer then cut it.
const MIN_HEALTHY_WATCH: Duration = Duration::from_secs(5);
/// Once the pauses between failures are this long, the store is listed again after each. If watching
/// is forbidden, that turns into slow polling.
const RELIST_BACKOFF_THRESHOLD: Duration = Duration::from_secs(1);
/// Each watch takes a connection. Stores past this many are polled; that of the nodes does not count.
const MAX_WATCHES: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const FRESH_LIST_AGE: Duration = Duration::from_secs(1);

/// What the reflectors of one agent share.
pub struct Shared {
    pub client: Client,
    /// Set when it becomes worth opening watches. A run that never has to wait needs none, and
    /// opening one late loses nothing.
    pub following: SetOnce<()>,
    pub has_written: Cell<bool>,
    watches: Semaphore,
}

impl Shared {
    pub fn new(client: Client) -> Rc<Self> {
        let watches = Semaphore::new(MAX_WATCHES);
        Rc::new(Self { client, following: SetOnce::new(), has_written: Cell::default(), watches })
    }
}

/// Dropping it closes the watch.
pub struct Reflector<T: Item>(Rc<ReflectorState<T>>);

impl<T: Item> Reflector<T> {
    pub fn new(query: ListParams, shared: &Rc<Shared>) -> Rc<Self> {
        Rc::new(Self(Rc::new(ReflectorState {
            query,
            store: Store::new(&shared.client.wakeup),
            shared: shared.clone(),
            follower: RefCell::default(),
            invalidations: Cell::new(0),
            listing: Mutex::new(()),
            listed_at: Cell::default(),
            watch_backoff: Cell::default(),
            just_read: RefCell::default(),
            contradiction: RefCell::default(),
        })))
    }

    /// Lists, unless the store is in step already.
    pub async fn sync(&self) -> Result<(), Error> {
        while !self.is_in_step() {
            let _alone = self.listing.lock().await;
            if self.is_in_step() {
                break;
            }
            let invalidations = self.invalidations.get();
            let version = self.list().await?;
            if self.invalidations.get() == invalidations {
                self.follower.replace(Some(tokio::task::spawn_local(self.0.clone().follow(version))));
            }
        }
        Ok(())
    }

    /// Lists in any case.
    pub async fn relist(&self) -> Result<(), Error> {
        if self.is_in_step() { self.0.relist().await.map(drop) } else { self.sync().await }
    }
}

impl<T: Item> std::ops::Deref for Reflector<T> {
    type Target = ReflectorState<T>;

    fn deref(&self) -> &ReflectorState<T> {
        &self.0
    }
}

impl<T: Item> Drop for Reflector<T> {
    fn drop(&mut self) {
        self.follower.take().inspect(JoinHandle::abort);
    }
}

/// The part of a reflector that its background task shares.
pub struct ReflectorState<T> {
    pub query: ListParams,
    pub store: Store<T>,
    shared: Rc<Shared>,
    /// There is one for as long as the store can be trusted.
    follower: RefCell<Option<JoinHandle<()>>>,
    invalidations: Cell<u64>,
    listing: Mutex<()>,
    listed_at: Cell<Option<Instant>>,
    /// Kept here, so that a new list does not reset it.
    watch_backoff: Cell<Option<Backoff>>,
    /// The last object that was read by itself, until the runner next waits.
    just_read: RefCell<Option<Key>>,
    contradiction: RefCell<Option<Error>>,
}

impl<T: Item> ReflectorState<T> {
    pub fn is_in_step(&self) -> bool {
        self.follower.borrow().is_some()
    }

    pub fn has_been_listed(&self) -> bool {
        self.listed_at.get().is_some()
    }

    /// Whether all that it holds has just been read directly, by a run that has had no need to wait or to write.
    pub fn is_just_listed(&self) -> bool {
        !self.shared.following.initialized()
            && !self.shared.has_written.get()
            && self.listed_at.get().is_some_and(|at| clock::since(at) < FRESH_LIST_AGE)
    }

    /// The store can no longer be trusted. Wakes its readers, the first of which will list again.
    pub fn invalidate(&self) {
        self.follower.take().inspect(JoinHandle::abort);
        self.invalidations.update(|count| count + 1);
        self.store.wake_all();
    }

    /// The evidence, if the server has contradicted the store.
    pub fn contradiction(&self) -> Option<Error> {
        self.contradiction.borrow().clone()
    }

    fn note_contradiction(&self, result: Result<(), Error>) -> Result<(), Error> {
        result.inspect_err(|evidence| {
            self.contradiction.replace(Some(evidence.clone()));
            self.store.clear();
            self.invalidate();
            self.shared.client.wakeup.raise();
        })
    }

    /// Returns the version to watch from. The caller holds `listing`.
    async fn list(&self) -> Result<String, Error> {
        let mark = self.store.mark();
        let pages = self.query.for_each_page(&self.shared.client, |items, version| {
            self.note_contradiction(self.store.accept_revision(version, mark))?;
            let stored = items.into_iter().try_for_each(|read| self.store.accept_listed(read, mark));
            self.note_contradiction(stored)
        });
        let version = pages.await?;
        self.store.finish_list(&version, mark);
        self.listed_at.set(Some(clock::now()));
        Ok(version)
    }

    async fn relist(&self) -> Result<String, Error> {
        let _alone = self.listing.lock().await;
        self.list().await
    }

    /// Reads one object from the API into the store. It must be one that the query matches.
    pub async fn reread(&self, namespace: &str, name: &str) -> Result<(), Error> {
        let mark = self.store.mark();
        let address = self.query.resource.object(namespace, name);
        let before = self.store.get(namespace, name).map(|(_, version)| version);
        if let Some(read) = address.read::<T>(&self.shared.client).await? {
            self.note_contradiction(self.store.accept(read, mark))?;
            self.just_read.replace(Some((address.namespace, address.name)));
        } else if self.store.get(namespace, name).is_some() {
            // A 404 has no revision, and a proxy may have made it up. A list has one.
            self.store.set_may_be_gone(&(namespace.into(), name.into()), true);
            self.relist().await?;
            if self.store.get(namespace, name).is_some_and(|(_, version)| Some(version) == before) {
                return Err(Error::UnexpectedResponse { action: format!("read {address}") });
            }
        }
        Ok(())
    }

    /// Reads the objects that `labels` selects into the store, and returns their names.
    pub async fn reread_labelled(&self, labels: String) -> Result<Vec<String>, Error> {
        let mark = self.store.mark();
        let (items, version) =
            ListParams { labels, ..self.query.clone() }.list::<T>(&self.shared.client).await?;
        let names = items.iter().map(|read| read.meta.name.clone()).collect();
        self.note_contradiction(self.store.accept_revision(&version, mark))?;
        self.note_contradiction(items.into_iter().try_for_each(|read| self.store.accept(read, mark)))?;
        Ok(names)
    }

    /// Learns the server's present revision, which must not be below any that it has shown before.
    pub async fn check_revision(&self) -> Result<(), Error> {
        let mark = self.store.mark();
        let version = self.query.revision::<T>(&self.shared.client).await?;
        self.note_contradiction(self.store.accept_revision(&version, mark))
    }

    /// Whether it was read with no wait since, so that a second read could tell no more.
    pub fn is_fresh(&self, name: &str) -> bool {
        self.just_read.borrow().as_ref().is_some_and(|(_, read)| read == name)
    }

    pub fn age_reads(&self) {
        self.just_read.take();
    }

    pub fn holds_nodes(&self) -> bool {
        self.query == ApiResource::nodes().all()
    }

    async fn follow(self: Rc<Self>, version: String) {
        self.shared.following.wait().await;
        // Polling would miss the end of a Job that is cleaned up at once.
        let must_watch = self.holds_nodes() || self.query.resource.kind == "Job";
        let permit = (!must_watch).then(|| self.shared.watches.try_acquire());
        match permit {
            Some(Err(_)) => sleep(random::jitter(POLL_INTERVAL)).await,
            _ => self.watch_until_stale(version).await,
        }
        self.invalidate();
    }

    async fn watch_until_stale(&self, version: String) {
        let mut watch = Watch { query: &self.query, store: &self.store, version };
        let mut checked_at = clock::now();
        loop {
            let (lasted, error) = watch.run(&self.shared.client).await;
            // An early end is a failure even without an error, or an empty answer would spin this loop.
            let pause = self
                .pause_after(lasted >= MIN_HEALTHY_WATCH && !matches!(error, Some(Error::TimedOut { .. })));
            let resume_at = error.as_ref().and_then(Error::held_until).unwrap_or_else(clock::now);
            // The readers should say that they are held up, rather than go on with an old copy.
            if resume_at > clock::now() + MIN_HEALTHY_WATCH {
                return;
            }
            sleep_until(resume_at.max(clock::now() + pause)).await;
            if pause > RELIST_BACKOFF_THRESHOLD || error.as_ref().and_then(Error::code) == Some(410) {
                return;
            }
            // A server that has lost its etcd goes on serving watches, with no events. Only a list shows that.
            if clock::since(checked_at) >= MIN_HEALTHY_WATCH {
                match self.check_history().await {
                    Ok(Some(version)) => watch.version = version,
                    Ok(None) => {}
                    Err(_) => return,
                }
                checked_at = clock::now();
            }
        }
    }

    fn pause_after(&self, worked: bool) -> Duration {
        let earlier = self.watch_backoff.take();
        if worked {
            return Duration::ZERO;
        }
        let mut backoff = earlier.unwrap_or_else(|| Backoff::new(Policy::REQUEST, clock::now()));
        let pause = backoff.pause(clock::now());
        self.watch_backoff.set(Some(backoff));
        random::jitter(pause)
    }

    /// A server that was restored accepts a watch from a version in its future, and sends nothing.
    /// Returns a new version to watch from, if it listed.
    async fn check_history(&self) -> Result<Option<String>, Error> {
        // A list may come from a server's cache that outlived the restore. A read of one object does not.
        if let Some((namespace, name)) = self.store.newest().filter(|_| self.holds_nodes()) {
            self.reread(&namespace, &name).await?;
            self.age_reads();
        }
        // On average that is a page for each watch, however large the store is.
        let further_pages = u32::try_from(self.store.len() / PAGE_SIZE).unwrap_or(u32::MAX);
        if self.listed_at.get().is_some_and(|at| clock::since(at) < WATCH_TIMEOUT * further_pages) {
            return self.check_revision().await.map(|()| None);
        }
        self.relist().await.map(Some)
    }
}
