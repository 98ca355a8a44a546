//! Tells the runner that something a step has read is no longer as it was.

use std::cell::Cell;
use std::rc::Rc;

use super::wakeup::Wakeup;

/// Anything that a decision can rest on.
pub trait Source {
    fn signal(&self) -> &Signal;
}

pub struct Signal {
    version: Cell<u64>,
    bell: Rc<Wakeup>,
}

impl Signal {
    pub fn new(bell: &Rc<Wakeup>) -> Self {
        Self { version: Cell::new(0), bell: bell.clone() }
    }

    /// A new signal that rings the same bell.
    pub fn sibling(&self) -> Self {
        Self::new(&self.bell)
    }

    pub fn raise(&self) {
        self.version.set(self.version.get() + 1);
        self.bell.raise();
    }

    pub fn version(&self) -> u64 {
        self.version.get()
    }
}

impl Source for Signal {
    fn signal(&self) -> &Signal {
        self
    }
}

/// A source as a step last saw it. Holding one keeps the source's watch open.
pub struct Sighting {
    source: Rc<dyn Source>,
    version: u64,
}

impl Sighting {
    pub fn of(source: Rc<dyn Source>) -> Self {
        Self { version: source.signal().version(), source }
    }

    pub fn is_outdated(&self) -> bool {
        self.source.signal().version() != self.version
    }

    pub fn is_of_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.source, &other.source)
    }
}
