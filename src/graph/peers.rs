//! What a step can see of the other steps in its graph.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::dependency::Dependency;
use super::progress::{State, StepStatus};
use super::reason::Reason;

#[derive(Clone, Default)]
pub struct PeerStatus {
    pub state: State,
    /// Why it waits or is blocked.
    pub reason: Option<Reason>,
    /// Neither it nor a dependency is being assessed or is writing, so `state` is up to date.
    pub is_settled: bool,
}

/// One step's status, as its run publishes it.
#[derive(Default)]
pub(super) struct Peer {
    status: RefCell<PeerStatus>,
    /// It goes up when the state, the reason's code or `is_settled` changes.
    version: Cell<u64>,
    /// Another step has asked that this one list what it watches again.
    pub wants_relist: Cell<bool>,
}

impl Peer {
    pub fn publish(&self, status: &StepStatus, is_settled: bool) {
        let mut shown = self.status.borrow_mut();
        let code = |reason: &Option<Reason>| reason.as_ref().map(|reason| reason.code);
        if (shown.state, code(&shown.reason), shown.is_settled)
            != (status.state, code(&status.detail), is_settled)
        {
            self.version.update(|version| version + 1);
        }
        shown.state = status.state;
        shown.is_settled = is_settled;
        if shown.reason != status.detail {
            shown.reason.clone_from(&status.detail);
        }
    }
}

#[derive(Default)]
pub(super) struct Peers {
    pub by_name: RefCell<BTreeMap<String, Rc<Peer>>>,
    /// The goal has held in this graph, on this cluster and Node.
    pub has_been_ready: Cell<bool>,
    /// The goal has asked that all its dependencies list again.
    pub goal_wants_relist: Cell<bool>,
}

impl Peers {
    /// The step's status, with a dependency on it. It is `None` if the graph has no such step.
    pub fn read(&self, name: &str) -> Option<(PeerStatus, WatchedPeer)> {
        let peer = self.by_name.borrow().get(name)?.clone();
        let status = peer.status.borrow().clone();
        Some((status, WatchedPeer { name: name.into(), version: peer.version.get(), peer }))
    }

    pub fn request_relist(&self, name: &str) {
        if let Some(peer) = self.by_name.borrow().get(name) {
            peer.wants_relist.set(true);
            peer.status.borrow_mut().is_settled = false;
        }
    }
}

pub(super) struct WatchedPeer {
    name: String,
    peer: Rc<Peer>,
    version: u64,
}

impl Dependency for WatchedPeer {
    fn is_outdated(&self) -> bool {
        self.peer.version.get() != self.version
    }

    fn describe_change(&self) -> String {
        format!("the step {}", self.name)
    }
}
