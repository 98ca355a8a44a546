//! A local copy of the objects that a query matches. It does no I/O.
//!
//! Lists, direct reads and a watch all feed it, and any of them can arrive late. Versions are etcd's
//! revisions, so they say which is the newer, and also when the server's history is no longer ours.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use crate::api::Error;
use crate::api::resource::{Decoded, Item};
use crate::api::wakeup::Wakeup;

/// Namespace and name.
pub type Key = (String, String);

/// A version that is no number, as an aggregated API may give, cannot be compared with any other.
fn revision(version: &str) -> Option<u64> {
    version.parse().ok()
}

struct CachedItem<T> {
    item: Rc<T>,
    uid: String,
    version: String,
    /// The store's tick when this entry arrived.
    arrived: u64,
    /// The tick of the last list that had it.
    listed: u64,
    /// A direct read has not found it, and no list has confirmed that yet.
    may_be_gone: bool,
}

/// What the store knew when a request was sent. An honest answer is at least as new.
#[derive(Clone, Copy)]
pub struct Mark {
    tick: u64,
    complete_to: u64,
    highest: u64,
}

/// One reader's concern for some of the items.
pub struct Interest<T> {
    concerns: Box<dyn Fn(&T) -> bool>,
    /// The first item that changed. Its name is empty if the whole store must be listed again.
    outdated_by: OnceCell<Key>,
}

impl<T> Interest<T> {
    pub fn outdated_by(&self) -> Option<&Key> {
        self.outdated_by.get()
    }
}

pub struct Store<T> {
    entries: RefCell<BTreeMap<Key, CachedItem<T>>>,
    /// The last states that outlive a deletion.
    departed: RefCell<BTreeMap<Key, Rc<T>>>,
    /// Every change up to this revision is in the store.
    complete_to: Cell<u64>,
    /// The highest revision that the server has shown.
    highest: Cell<u64>,
    tick: Cell<u64>,
    last_removal: Cell<u64>,
    interests: RefCell<Vec<Weak<Interest<T>>>>,
    wakeup: Rc<Wakeup>,
    /// It is set while the last request for a watch was forbidden.
    pub watch_refusal: RefCell<Option<Error>>,
}

impl<T: Item> Store<T> {
    pub fn new(wakeup: &Rc<Wakeup>) -> Self {
        Self {
            entries: RefCell::default(),
            departed: RefCell::default(),
            complete_to: Cell::new(0),
            highest: Cell::new(0),
            tick: Cell::new(0),
            last_removal: Cell::new(0),
            interests: RefCell::default(),
            wakeup: wakeup.clone(),
            watch_refusal: RefCell::default(),
        }
    }

    /// In the order of their keys.
    pub fn items(&self, wanted: impl Fn(&T) -> bool) -> Vec<Rc<T>> {
        let entries = self.entries.borrow();
        entries.values().filter(|entry| wanted(&entry.item)).map(|entry| entry.item.clone()).collect()
    }

    /// The item and its resourceVersion.
    pub fn get(&self, namespace: &str, name: &str) -> Option<(Rc<T>, String)> {
        let key = (namespace.to_owned(), name.to_owned());
        self.entries.borrow().get(&key).map(|entry| (entry.item.clone(), entry.version.clone()))
    }

    /// How the last object of this name ended, if its type keeps that and it was seen.
    pub fn departed(&self, namespace: &str, name: &str) -> Option<Rc<T>> {
        self.departed.borrow().get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub fn all_departed(&self) -> Vec<Rc<T>> {
        self.departed.borrow().values().cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    /// The item that changed last, and so the first that a restore would take back.
    pub fn newest(&self) -> Option<Key> {
        let entries = self.entries.borrow();
        entries.iter().max_by_key(|(_, entry)| revision(&entry.version)).map(|(key, _)| key.clone())
    }

    /// It turns outdated when an item that it concerns, before or after, changes in a field that we keep.
    /// So a heartbeat wakes nobody.
    pub fn subscribe(&self, concerns: impl Fn(&T) -> bool + 'static) -> Rc<Interest<T>> {
        let interest = Rc::new(Interest { concerns: Box::new(concerns), outdated_by: OnceCell::new() });
        let mut interests = self.interests.borrow_mut();
        if interests.len() == interests.capacity() {
            interests.retain(|interest| interest.strong_count() > 0);
        }
        interests.push(Rc::downgrade(&interest));
        interest
    }

    pub fn wake_all(&self) {
        self.wake(&Key::default(), |_| true);
    }

    fn wake(&self, key: &Key, is_concerned: impl Fn(&Interest<T>) -> bool) {
        self.interests.borrow_mut().retain(|interest| {
            let Some(interest) = interest.upgrade() else { return false };
            if is_concerned(&interest) {
                interest.outdated_by.get_or_init(|| key.clone());
                self.wakeup.raise();
            }
            interest.outdated_by().is_none()
        });
    }

    fn next_tick(&self) -> u64 {
        self.tick.set(self.tick.get() + 1);
        self.tick.get()
    }

    pub fn mark(&self) -> Mark {
        Mark { tick: self.next_tick(), complete_to: self.complete_to.get(), highest: self.highest.get() }
    }

    /// Takes the revision at which the server answered a list.
    pub fn accept_revision(&self, version: &str, mark: Mark) -> Result<(), Error> {
        match revision(version) {
            Some(now) if now < mark.highest => {
                Err(Error::Replaced(format!("its revision went back from {} to {now}", mark.highest)))
            }
            now => {
                self.highest.update(|highest| highest.max(now.unwrap_or(0)));
                Ok(())
            }
        }
    }

    /// Takes an object from a direct read or a list, unless the watch has overtaken it meanwhile.
    pub fn accept(&self, read: Decoded<T>, mark: Mark) -> Result<(), Error> {
        let key = (read.meta.namespace.clone(), read.meta.name.clone());
        if let Some(theirs) = revision(&read.meta.resource_version) {
            let entries = self.entries.borrow();
            let entry = entries.get(&key);
            let ours = entry.and_then(|entry| revision(&entry.version)).unwrap_or(0);
            let is_ours = entry.is_some_and(|entry| {
                entry.uid == read.meta.uid && ours == theirs && (!T::IS_CANONICAL || *entry.item == read.item)
            });
            let is_overtaken = entry.map_or(self.last_removal.get(), |entry| entry.arrived) > mark.tick;
            // We knew all there was to know up to that revision, and this was not it.
            if theirs <= ours.max(mark.complete_to) && !is_ours && !is_overtaken {
                let name = &read.meta.name;
                return Err(Error::Replaced(format!("{name} is not as it was at its revision {theirs}")));
            }
            // A restored cluster can give the object the same version again, with other content.
            let is_rewritten = is_ours && entry.is_some_and(|entry| !entry.item.has_same_content(&read.item));
            if theirs <= ours.max(self.complete_to.get()) && !is_rewritten {
                drop(entries);
                self.set_may_be_gone(&key, false);
                return Ok(());
            }
        }
        self.put(key, read);
        Ok(())
    }

    /// It lasts until the next read or list that has the item.
    pub fn set_may_be_gone(&self, key: &Key, may_be_gone: bool) {
        if let Some(entry) = self.entries.borrow_mut().get_mut(key) {
            entry.may_be_gone = may_be_gone;
        }
    }

    pub fn may_be_gone(&self, namespace: &str, name: &str) -> bool {
        self.entries
            .borrow()
            .get(&(namespace.to_owned(), name.to_owned()))
            .is_none_or(|entry| entry.may_be_gone)
    }

    /// Takes an item of the list that was sent at `mark`. Only one list may be under way.
    pub fn accept_listed(&self, read: Decoded<T>, mark: Mark) -> Result<(), Error> {
        let key = (read.meta.namespace.clone(), read.meta.name.clone());
        self.accept(read, mark)?;
        if let Some(entry) = self.entries.borrow_mut().get_mut(&key) {
            entry.listed = mark.tick;
        }
        Ok(())
    }

    /// Drops what the list did not have, unless it is newer than the list.
    pub fn finish_list(&self, version: &str, mark: Mark) {
        let is_gone = |(_, entry): &(&Key, &CachedItem<T>)| {
            entry.listed != mark.tick && revision(&entry.version) <= revision(version).or(Some(u64::MAX))
        };
        let gone: Vec<_> = self.entries.borrow().iter().filter(is_gone).map(|(key, _)| key.clone()).collect();
        gone.iter().for_each(|key| self.remove(key));
        self.advance_to(version);
    }

    /// Takes an event from the watch, which may lag behind our own reads.
    pub fn observe(&self, read: Decoded<T>, deleted: bool) {
        let key = (read.meta.namespace.clone(), read.meta.name.clone());
        let version = read.meta.resource_version.clone();
        let ours = self.entries.borrow().get(&key).and_then(|entry| revision(&entry.version)).unwrap_or(0);
        match revision(&version) {
            Some(theirs) if theirs < ours => {}
            _ if deleted => {
                self.remove(&key);
                if read.item.outlives_deletion(true) {
                    self.wake(&key, |interest| (interest.concerns)(&read.item));
                    self.departed.borrow_mut().insert(key, read.item.into());
                }
            }
            Some(theirs) if theirs <= ours.max(self.complete_to.get()) => {}
            _ => self.put(key, read),
        }
        self.advance_to(&version);
    }

    /// Notes that every change up to `version` has been seen.
    pub fn advance_to(&self, version: &str) {
        let now = revision(version).unwrap_or(0);
        self.complete_to.update(|earlier| earlier.max(now));
        self.highest.update(|earlier| earlier.max(now));
    }

    /// Forgets a history that has turned out not to be the server's.
    pub fn clear(&self) {
        self.entries.take();
        self.departed.take();
        self.complete_to.set(0);
        self.highest.set(0);
        self.last_removal.set(self.next_tick());
    }

    /// Changes the copy alone, for a plan.
    pub fn plan_write(&self, name: &str, item: T) {
        if let Some(entry) = self.entries.borrow_mut().get_mut(&(String::new(), name.to_owned())) {
            entry.item = Rc::new(item);
        }
    }

    fn put(&self, key: Key, Decoded { meta, item, .. }: Decoded<T>) {
        self.highest.update(|highest| highest.max(revision(&meta.resource_version).unwrap_or(0)));
        let mut entries = self.entries.borrow_mut();
        let old = entries.get(&key);
        let listed = old.map_or(0, |old| old.listed);
        if old.is_none_or(|old| *old.item != item) {
            self.wake(&key, |interest| {
                (interest.concerns)(&item) || old.is_some_and(|old| (interest.concerns)(&old.item))
            });
        }
        let arrived = self.next_tick();
        let version = meta.resource_version;
        entries.insert(
            key,
            CachedItem { item: Rc::new(item), uid: meta.uid, version, arrived, listed, may_be_gone: false },
        );
    }

    fn remove(&self, key: &Key) {
        self.last_removal.set(self.next_tick());
        if let Some(old) = self.entries.borrow_mut().remove(key) {
            self.wake(key, |interest| (interest.concerns)(&old.item));
            if old.item.outlives_deletion(false) {
                self.departed.borrow_mut().insert(key.clone(), old.item);
            }
        }
    }
}

#[cfg(test)]
mod tests;
