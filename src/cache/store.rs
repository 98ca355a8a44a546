//! A local copy of the objects that a query matches, shared by the steps that read it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;

use crate::api::Error;
use crate::api::client::Client;
use crate::api::resource::{Decoded, Item, Meta, Query};
use crate::api::retry::{Backoff, Pace};
use crate::api::signal::{Signal, Source};

struct Entry<T> {
    item: Rc<T>,
    uid: String,
    version: String,
    /// The store's clock when this entry arrived.
    arrived: u64,
}

impl<T> Entry<T> {
    /// Versions are etcd revisions. One that is no number is never held to be newer.
    fn is_newer_than(&self, meta: &Meta) -> bool {
        matches!((self.version.parse::<u64>(), meta.resource_version.parse::<u64>()), (Ok(ours), Ok(theirs)) if ours > theirs)
    }
}

/// Namespace and name.
type Key = (String, String);

fn key(meta: &Meta) -> Key {
    (meta.namespace.clone(), meta.name.clone())
}

pub struct Store<T> {
    pub(super) query: Query,
    client: Client,
    entries: RefCell<BTreeMap<Key, Entry<T>>>,
    clock: Cell<u64>,
    /// The last object that was read by itself, until the runner next waits.
    just_read: RefCell<Option<Key>>,
    listed: Cell<bool>,
    listing: Mutex<()>,
    follower: RefCell<Option<JoinHandle<()>>>,
    /// Kept here, so that a new list does not reset it.
    watch_retry: Cell<Option<Backoff>>,
    /// Turns true when it becomes worth opening the watch.
    following: watch::Receiver<bool>,
    signal: Signal,
}

impl<T> Source for Store<T> {
    fn signal(&self) -> &Signal {
        &self.signal
    }
}

impl<T> Drop for Store<T> {
    fn drop(&mut self) {
        self.follower.take().inspect(JoinHandle::abort);
    }
}

impl<T: Item> Store<T> {
    pub fn new(query: Query, client: &Client, following: watch::Receiver<bool>) -> Rc<Self> {
        Rc::new(Self {
            query,
            client: client.clone(),
            entries: RefCell::default(),
            clock: Cell::new(0),
            just_read: RefCell::default(),
            listed: Cell::new(false),
            listing: Mutex::new(()),
            follower: RefCell::default(),
            watch_retry: Cell::default(),
            following,
            signal: client.doubt.sibling(),
        })
    }

    /// Lists, unless the copy is in step already. Returns whether this call listed.
    pub async fn sync(self: &Rc<Self>) -> Result<bool, Error> {
        if self.listed.get() {
            return Ok(false);
        }
        let _alone = self.listing.lock().await;
        if self.listed.get() {
            return Ok(false);
        }
        let (items, version) = self.query.list::<T>(&self.client).await?;
        self.entries.borrow_mut().clear();
        for item in items {
            self.put(item);
        }
        self.listed.set(true);
        let follow =
            super::watch::follow(Rc::downgrade(self), self.client.clone(), version, self.following.clone());
        self.follower.replace(Some(tokio::task::spawn_local(follow))).inspect(JoinHandle::abort);
        Ok(true)
    }

    pub(super) fn pause_after_watch(&self, worked: bool) -> Duration {
        let mut backoff = self.watch_retry.get().unwrap_or(Backoff::new(crate::clock::now()));
        let pause = crate::random::jitter(backoff.pause(Pace::Patient, crate::clock::now()));
        self.watch_retry.set((!worked).then_some(backoff));
        if worked { Duration::ZERO } else { pause }
    }

    /// The copy can no longer be trusted: wake its readers, the first of which will list again.
    pub fn invalidate(&self) {
        self.listed.set(false);
        self.signal.raise();
    }

    pub fn items(&self) -> Vec<Rc<T>> {
        self.entries.borrow().values().map(|entry| entry.item.clone()).collect()
    }

    /// The item and its resourceVersion.
    pub fn get(&self, namespace: &str, name: &str) -> Option<(Rc<T>, String)> {
        let entries = self.entries.borrow();
        entries
            .get(&(namespace.to_owned(), name.to_owned()))
            .map(|entry| (entry.item.clone(), entry.version.clone()))
    }

    /// Reads one object from the API into the copy.
    pub async fn reread(&self, namespace: &str, name: &str) -> Result<(), Error> {
        let (began, address) = (self.clock.get(), self.query.resource.object(namespace, name));
        match address.read::<T>(&self.client).await? {
            Some(read) => {
                self.accept(read, began)?;
                self.just_read.replace(Some((address.namespace, address.name)));
                Ok(())
            }
            None => {
                self.remove(&(address.namespace, address.name));
                // A stray 404 would otherwise hide the object until it next changes.
                self.invalidate();
                Ok(())
            }
        }
    }

    /// Whether it was read with no wait since, so that a second read could tell no more.
    pub fn is_fresh(&self, name: &str) -> bool {
        self.just_read.borrow().as_ref().is_some_and(|(_, read)| read == name)
    }

    pub(super) fn age(&self) {
        self.just_read.take();
    }

    /// Reads the objects that `labels` selects into the copy, and returns their names.
    pub async fn reread_labelled(&self, labels: String) -> Result<Vec<String>, Error> {
        let began = self.clock.get();
        let (items, _) = Query { labels, ..self.query.clone() }.list::<T>(&self.client).await?;
        let names = items.iter().map(|read| read.meta.name.clone()).collect();
        items.into_iter().try_for_each(|read| self.accept(read, began))?;
        Ok(names)
    }

    /// A direct read outranks the copy, unless the watch overtook it while it was under way.
    fn accept(&self, read: Decoded<T>, began: u64) -> Result<(), Error> {
        let (overtaken, contradicts) =
            self.entries.borrow().get(&key(&read.meta)).map_or((false, false), |entry| {
                let newer = entry.is_newer_than(&read.meta);
                (newer && entry.arrived > began, newer || entry.uid != read.meta.uid)
            });
        if overtaken {
            return Ok(());
        }
        if contradicts {
            // Recreated, restored from a backup, or another cluster's: only a new list can tell.
            self.invalidate();
            return Err(Error::Replaced(format!("{} is not the object that was listed", read.meta.name)));
        }
        self.put(read);
        Ok(())
    }

    /// Takes an event from the watch, which may lag behind our own reads.
    pub(super) fn observe(&self, read: Decoded<T>, deleted: bool) {
        if self.entries.borrow().get(&key(&read.meta)).is_some_and(|entry| entry.is_newer_than(&read.meta)) {
            return;
        }
        if deleted { self.remove(&key(&read.meta)) } else { self.put(read) }
    }

    /// Changes the copy alone, for a plan.
    pub fn pretend(&self, name: &str, item: T) {
        if let Some(entry) = self.entries.borrow_mut().get_mut(&(String::new(), name.to_owned())) {
            entry.item = Rc::new(item);
        }
    }

    /// Readers wake only if something that we keep has changed, so a heartbeat costs them nothing.
    fn put(&self, Decoded { meta, item, .. }: Decoded<T>) {
        self.clock.set(self.clock.get() + 1);
        let item = Rc::new(item);
        let entry = Entry {
            item: item.clone(),
            uid: meta.uid,
            version: meta.resource_version,
            arrived: self.clock.get(),
        };
        if self
            .entries
            .borrow_mut()
            .insert((meta.namespace, meta.name), entry)
            .is_none_or(|old| old.item != item)
        {
            self.signal.raise();
        }
    }

    fn remove(&self, key: &Key) {
        if self.entries.borrow_mut().remove(key).is_some() {
            self.signal.raise();
        }
    }
}
