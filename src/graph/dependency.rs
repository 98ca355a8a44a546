//! What a decision rests on.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::api::resource::Item;
use crate::cache::{Cluster, Interest, Reflector};
use crate::clock::Instant;

/// Something that a step has read.
pub trait Dependency {
    fn is_outdated(&self) -> bool;

    /// Makes the step read it anew.
    fn distrust(&self) {}
}

/// The API's health, until the next sign of an outage.
pub struct Health {
    pub cluster: Rc<Cluster>,
    pub outage_signs: u64,
}

impl Dependency for Health {
    fn is_outdated(&self) -> bool {
        self.cluster.client().outage_signs() != self.outage_signs
    }
}

/// Some items of a store. Holding this keeps its watch open.
pub struct Items<T: Item> {
    pub reflector: Rc<Reflector<T>>,
    pub interest: Rc<Interest<T>>,
}

impl<T: Item> Dependency for Items<T> {
    fn is_outdated(&self) -> bool {
        self.interest.is_outdated()
    }

    fn distrust(&self) {
        // There may be thousands of nodes, so the goal reads just those that matter.
        if !self.reflector.holds_nodes() && !self.reflector.is_just_listed() {
            self.reflector.invalidate();
        }
    }
}

/// Something that a step does not watch, such as the types that the server has.
#[derive(Default)]
pub struct UnwatchedInput(AtomicBool);

impl UnwatchedInput {
    /// Whether the goal has asked for it to be read again.
    pub fn is_due(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Dependency for Arc<UnwatchedInput> {
    fn is_outdated(&self) -> bool {
        self.is_due()
    }

    fn distrust(&self) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
pub struct Dependencies {
    pub dependencies: Vec<Box<dyn Dependency>>,
    pub expires: Option<Instant>,
}

impl Dependencies {
    pub fn is_outdated(&self) -> bool {
        self.dependencies.iter().any(|dependency| dependency.is_outdated())
    }
}
