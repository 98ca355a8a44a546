//! The state that everything in one simulation shares: the server, its past, and the first violation.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Notify, SetOnce};

use super::model::{Model, Objects, Request, Response};
use super::scenario::{EDITIONS, Scenario};
use super::{facts, site};
use crate::clock::{self, Instant};

/// etcd's revision at the start. It is that of a cluster that has run for a while.
const FIRST_REVISION: u64 = 1_000_000;

pub struct State {
    pub since: Instant,
    pub objects: Rc<Objects>,
    /// The JSON in the head and in the inventory's one page.
    pub head: Rc<Value>,
    pub page: Rc<Value>,
    /// That of the active generation.
    pub edition: Option<usize>,
    /// Some node says which generation its agent runs.
    pub has_reports: bool,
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
    /// How many requests have broken a rule with an excuse, and the objects that those went to.
    pub excuses: Cell<u64>,
    pub excused_paths: RefCell<BTreeSet<String>>,
    /// The index of the state in which someone last deleted the inventory.
    pub page_deleted_at: Cell<Option<usize>>,
    /// The objects that the inventory has lost by that, so that nobody need prune them.
    pub unlisted: RefCell<BTreeSet<String>>,
    /// A push with `--allow-downgrade` has begun.
    pub has_forced_push: Cell<bool>,
    /// Each edition's digest.
    digests: Vec<String>,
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
            states: vec![State {
                since: clock::now(),
                objects: Rc::default(),
                head: Rc::default(),
                page: Rc::default(),
                edition: None,
                has_reports: false,
            }]
            .into(),
            changed: Notify::new(),
            replaced_at: Cell::new(0),
            excuses: Cell::new(0),
            excused_paths: RefCell::default(),
            page_deleted_at: Cell::default(),
            unlisted: RefCell::default(),
            has_forced_push: Cell::new(false),
            digests: (0..EDITIONS)
                .filter(|_| scenario.has_add_ons)
                .map(|edition| scenario.blueprint(Some(edition)).files.offer.digest)
                .collect(),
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

    pub fn edition_of(&self, digest: &Value) -> Option<usize> {
        self.digests.iter().position(|known| digest == known)
    }

    pub fn digest_of(&self, edition: usize) -> &str {
        &self.digests[edition]
    }

    /// That of the active generation.
    pub fn edition(&self) -> Option<usize> {
        self.states.borrow().last().unwrap().edition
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
        let last = states.last().unwrap();
        if !Rc::ptr_eq(&objects, &last.objects) {
            let read = |path: String, known: &Rc<Value>| match objects.get(&path).zip(last.objects.get(&path))
            {
                Some((new, old)) if Rc::ptr_eq(new, old) => known.clone(),
                _ => site::content(objects.get(&path)),
            };
            let head = read(site::head_path(), &last.head);
            let page = read(site::page_path(), &last.page);
            let edition = self.edition_of(&site::active(&head)["digest"]);
            let has_reports = facts::nodes(&objects)
                .any(|node| node["metadata"]["annotations"]["nodestrap/site"].is_string());
            states.push(State { since: clock::now(), objects, head, page, edition, has_reports });
            self.changed.notify_waiters();
        }
    }
}
