//! The things that a step has read. A change to one of them wakes the step.

use std::rc::Rc;

use crate::api::resource::Item;
use crate::cache::{Cluster, Interest, Reflector};

pub trait Dependency {
    fn is_outdated(&self) -> bool;

    /// What has changed, for the debug log.
    fn describe_change(&self) -> String;

    /// Makes the step read it from the API again.
    fn invalidate(&self) {}
}

/// The API's health, until the next sign of an outage.
pub struct ApiHealth {
    pub cluster: Rc<Cluster>,
    pub outage_signs: u64,
}

impl Dependency for ApiHealth {
    fn is_outdated(&self) -> bool {
        self.cluster.client().outage_signs() != self.outage_signs
    }

    fn describe_change(&self) -> String {
        "a request that failed".into()
    }
}

/// Some items of a store. Holding this keeps its watch open.
pub struct WatchedItems<T: Item> {
    pub reflector: Rc<Reflector<T>>,
    pub interest: Rc<Interest<T>>,
    /// It is listed again before ready.
    pub is_confirmed: bool,
}

impl<T: Item> Dependency for WatchedItems<T> {
    fn is_outdated(&self) -> bool {
        self.interest.outdated_by().is_some()
    }

    fn describe_change(&self) -> String {
        let resource = &self.reflector.query.resource;
        match self.interest.outdated_by().filter(|(_, name)| !name.is_empty()) {
            Some((namespace, name)) => format!("a change to {}", resource.object(namespace, name)),
            None => format!("the need to list {} again", resource.plural),
        }
    }

    fn invalidate(&self) {
        // There may be thousands of nodes, so the goal itself reads just those that matter.
        if self.is_confirmed && !self.reflector.holds_nodes() && !self.reflector.is_just_listed() {
            self.reflector.invalidate();
        }
    }
}
