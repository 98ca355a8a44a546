//! The state that everything in one simulation shares: the server, its past, and the first violation.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Notify, SetOnce};

use super::model::{Model, Objects, Request, Response};
use super::scenario::Scenario;
use crate::clock::{self, Instant};

/// etcd's revision at the start. It is that of a cluster that has run for a while.
const FIRST_REVISION: u64 = 1_000_000;

pub struct State {
    pub since: Instant,
    pub objects: Rc<Objects>,
}

pub struct World {
    pub scenario: Scenario,
    pub model: RefCell<Model>,
    /// Every state that the server has been in.
    pub states: RefCell<Vec<State>>,
    /// Rung at each new state, and whenever watches should look around.
    pub changed: Notify,
    /// The index of the first state since the last wipe or restore.
    pub replaced_at: Cell<usize>,
    /// Some agent has written a manifest past the record, with an excuse. That may leave drift or an orphan.
    pub has_excused_write: Cell<bool>,
    /// A process has put its version in force with a write that landed after its death.
    pub has_late_version: Cell<bool>,
    pub down_until: Cell<Instant>,
    pub violation: SetOnce<String>,
    /// Kept only for a replay.
    pub history: Option<RefCell<Vec<String>>>,
    noise: RefCell<fastrand::Rng>,
    start: Instant,
}

impl World {
    pub fn new(scenario: &Scenario, keeps_history: bool) -> Rc<Self> {
        let mut model = Model::default();
        model.replace(Rc::default(), FIRST_REVISION);
        Rc::new(Self {
            scenario: scenario.clone(),
            model: model.into(),
            states: vec![State { since: clock::now(), objects: Rc::default() }].into(),
            changed: Notify::new(),
            replaced_at: Cell::new(0),
            has_late_version: Cell::new(false),
            has_excused_write: Cell::new(false),
            down_until: clock::now().into(),
            violation: SetOnce::new(),
            history: keeps_history.then(RefCell::default),
            noise: fastrand::Rng::with_seed(scenario.noise).into(),
            start: clock::now(),
        })
    }

    pub fn note(&self, line: impl FnOnce() -> String) {
        if let Some(history) = self.history.as_ref().filter(|_| !self.violation.initialized()) {
            history.borrow_mut().push(format!("{:8.3}  {}", clock::since(self.start).as_secs_f64(), line()));
        }
    }

    pub fn check(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            let violation = violation();
            self.note(|| format!("VIOLATION: {violation}"));
            let _ = self.violation.set(violation);
        }
    }

    /// Waits between 1 and `most` milliseconds.
    pub async fn dawdle(&self, most: u64) {
        let pause = self.noise.borrow_mut().u64(1..=most);
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }

    pub fn objects(&self) -> Rc<Objects> {
        self.model.borrow().objects.clone()
    }

    pub fn get(&self, path: &str) -> Option<Rc<Value>> {
        self.model.borrow().objects.get(path).cloned()
    }

    /// Whether a version that no agent runs can have come into force: by a restore, or by a dead process.
    pub fn may_strand_a_version(&self) -> bool {
        self.replaced_at.get() > 0 || self.has_late_version.get()
    }

    /// The index of the present state.
    pub fn now(&self) -> usize {
        self.states.borrow().len() - 1
    }

    pub fn handle(&self, request: &Request) -> Response {
        let response = self.model.borrow_mut().handle(request);
        self.record_state();
        response
    }

    pub fn replace(&self, objects: Rc<Objects>, revision: u64) {
        self.model.borrow_mut().replace(objects, revision);
        self.record_state();
        self.replaced_at.set(self.now());
    }

    fn record_state(&self) {
        let (objects, mut states) = (self.objects(), self.states.borrow_mut());
        if !Rc::ptr_eq(&objects, &states.last().unwrap().objects) {
            states.push(State { since: clock::now(), objects });
            self.changed.notify_waiters();
        }
    }
}
