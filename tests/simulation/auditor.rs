//! Checks one graph of one agent after each of its writes and each of its reports.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::facts::{self, CONTROL_PLANE, INFRA, has_taint, label, list};
use super::model::{NODES, Objects, Request, SECRETS};
use super::scenario::Fault;
use super::world::World;
use super::{manifests, patches, removals};
use crate::clock::{self, Instant};
use crate::graph::{Progress, State};

const MINUTE: Duration = Duration::from_secs(60);
/// Three at once and one a minute, and the first once more if it went with a new claim.
const REPEATS_A_MINUTE: usize = 5;
/// Far more than any honest process needs. They end a loop that lets no time pass.
const MOST_REQUESTS: usize = 10_000;
const MOST_REPORTS: usize = 100_000;

pub struct Auditor {
    world: Rc<World>,
    pub node: String,
    pub edition: usize,
    first_state: usize,
    /// Any read on which a claim of ready can rest was answered in this state or a later one.
    pub basis: Cell<usize>,
    /// The state in which each request that is still under way was sent.
    pub under_way: RefCell<BTreeMap<usize, usize>>,
    pub requests: Cell<usize>,
    /// Each can hide one write from the agent's own count, or hold up one read.
    pub faults: Cell<usize>,
    pub is_ready: Cell<bool>,
    pub is_dead: Cell<bool>,
    has_been_ready: Cell<bool>,
    may_not_record: Cell<bool>,
    may_not_read_record: Cell<bool>,
    reports: Cell<usize>,
    /// When it made each edit, by the node's uid and the edit.
    edits: RefCell<BTreeMap<String, Vec<(Instant, usize)>>>,
}

impl Auditor {
    pub fn new(world: &Rc<World>, node: String, edition: usize) -> Rc<Self> {
        Rc::new(Self {
            world: world.clone(),
            node,
            edition,
            first_state: world.now(),
            basis: world.now().into(),
            under_way: RefCell::default(),
            requests: Cell::new(0),
            faults: Cell::new(0),
            is_ready: Cell::new(false),
            is_dead: Cell::new(false),
            has_been_ready: Cell::new(false),
            may_not_record: Cell::new(false),
            may_not_read_record: Cell::new(false),
            reports: Cell::new(0),
            edits: RefCell::default(),
        })
    }

    fn check(&self, holds: bool, violation: impl FnOnce() -> String) {
        self.world.check(holds, || format!("{} {}", self.node, violation()));
    }

    /// Returns the request's number.
    pub fn count_request(&self) -> usize {
        self.requests.update(|count| count + 1);
        self.check(self.requests.get() < MOST_REQUESTS, || "sends requests without end".into());
        self.requests.get()
    }

    pub fn report(&self, progress: &Progress) {
        self.reports.update(|count| count + 1);
        assert!(self.reports.get() < MOST_REPORTS, "{} spins", self.node);
        if progress
            .steps
            .iter()
            .any(|step| step.name != "ready" && !step.optional && step.state != State::Satisfied)
        {
            self.check(progress.ready.is_none(), || "is ready while a step does not hold".into());
            self.basis.set(self.under_way.borrow().values().copied().min().unwrap_or(self.world.now()));
        }
        let was_ready = self.is_ready.replace(progress.ready.is_some());
        if self.is_ready.get() && !was_ready {
            self.check_claim("reported ready", self.basis.get(), !self.has_been_ready.replace(true));
            let has_verdict =
                |objects: &Objects| facts::node(objects, &self.node).is_some_and(facts::says_bootstrapped);
            self.check(self.held_since(self.basis.get(), &has_verdict), || {
                "reported ready with no verdict stored".into()
            });
        } else if self.is_ready.get() {
            self.check_staleness();
        }
    }

    fn held_since(&self, state: usize, fact: &dyn Fn(&Objects) -> bool) -> bool {
        self.world.states.borrow()[state..].iter().rev().any(|state| fact(&state.objects))
    }

    fn check_claim(&self, claim: &str, basis: usize, is_new: bool) {
        let scenario = &self.world.scenario;
        let read = if is_new {
            facts::guarded(scenario, &self.node, self.edition)
        } else {
            facts::always_read(&self.node)
        };
        for (what, fact) in read {
            self.check(self.held_since(basis, &fact), || {
                format!("{claim}, but no fresh read can have shown that {what}")
            });
        }
        let states = self.world.states.borrow();
        let uid =
            |objects: &Objects| facts::node(objects, &self.node).map(|node| node["metadata"]["uid"].clone());
        let uids: Vec<_> = states[basis..].iter().filter_map(|state| uid(&state.objects)).collect();
        let registered =
            states.iter().position(|state| uid(&state.objects).is_some_and(|uid| uids.contains(&uid)));
        for (what, fact) in facts::found_once(scenario) {
            let held = self.held_since(registered.unwrap_or(basis).max(self.first_state), &fact);
            self.check(held, || format!("{claim}, but it has never been true for this Node that {what}"));
        }
        // Only agents remove this taint, so each removal that follows the last restore is one of ours.
        let is_tainted =
            |objects: &Objects| facts::node(objects, &self.node).map(|node| has_taint(node, CONTROL_PLANE));
        let mut pairs = states[self.world.replaced_at.get()..].windows(2);
        let untainted = pairs.rfind(|pair| {
            (is_tainted(&pair[0].objects), is_tainted(&pair[1].objects)) == (Some(true), Some(false))
        });
        let has_settled =
            untainted.is_none_or(|pair| clock::since(pair[1].since).as_millis() >= scenario.settle_ms.into());
        self.check(has_settled, || format!("{claim} inside the settle window"));
    }

    fn check_staleness(&self) {
        let limit = MINUTE + Duration::from_secs(10) * self.faults.get() as u32;
        for state in self.world.states.borrow().iter().rev() {
            if facts::node(&state.objects, &self.node).is_some_and(facts::is_in_order) {
                return;
            }
            self.check(clock::since(state.since) < limit, || {
                "is still ready, a minute after its node stopped being so".into()
            });
        }
    }

    /// An agent that may not read or write the record does without it, as the manual says.
    pub fn note_record_request(&self, request: &Request, fault: Option<Fault>) {
        let is_forbidden = matches!(fault, Some(Fault::Status(403)));
        if request.is_write() && (is_forbidden || matches!(fault, Some(Fault::Drop))) {
            self.may_not_record.set(true);
        } else if request.method == "GET" && request.path() != SECRETS {
            self.may_not_read_record.set(is_forbidden);
        }
    }

    /// A write that was on its way at a restore or a wipe lands in a cluster with another record.
    pub fn check_manifests(&self, path: &str) {
        let is_excused = self.may_not_record.get()
            || self.may_not_read_record.get()
            || self.first_state < self.world.replaced_at.get();
        let (world, edition) = (&*self.world, self.edition);
        let versions = [manifests::in_force, patches::in_force];
        if self.is_dead.get()
            && versions.into_iter().any(|in_force| manifests::has_just_changed(world, in_force))
        {
            world.has_late_version.set(true);
        }
        let fault = manifests::fault_in_write(world, &self.node, edition, path)
            .filter(|_| !removals::is_fair(world, edition, path))
            .or_else(|| patches::fault_in_write(world, &self.node, edition, path));
        if let Some(fault) = fault {
            self.check(is_excused, || fault);
            world.has_excused_write.set(true);
        }
        if let Some(fault) = patches::fault_in_restart(world, path) {
            self.check(self.first_state < world.replaced_at.get(), || fault.into());
        }
    }

    /// The server has stored a write, which was sent when the basis was `basis`.
    pub fn stored(&self, request: &Request, before: &Value, after: &Value, basis: usize) {
        if facts::says_bootstrapped(&request.body) {
            self.check(facts::is_in_order(after), || {
                "stored its verdict on a node that is not in order".into()
            });
            self.check_claim("stored its verdict", basis, true);
        }
        if request.path() == removals::path() {
            return;
        }
        if !request.path().starts_with(NODES) {
            let tolerations =
                |object: &Value| list(&object["spec"]["template"]["spec"]["tolerations"]).to_vec();
            let lost_own = tolerations(before)
                .iter()
                .any(|own| own.get("key").is_none() && !tolerations(after).contains(own));
            return self.check(!lost_own, || "removed a toleration of the DaemonSet's own".into());
        }
        let name = after["metadata"]["name"].as_str().unwrap();
        let [taints_before, taints_after] = [before, after].map(|node| list(&node["spec"]["taints"]));
        self.check(taints_after.iter().all(|taint| taints_before.contains(taint)), || {
            format!("brought a taint back to {name}")
        });
        for taint in taints_before.iter().filter(|taint| !taints_after.contains(taint)) {
            let key = taint["key"].as_str().unwrap();
            self.check(name == self.node && [CONTROL_PLANE, "maintenance"].contains(&key), || {
                format!("lost the taint {key} on {name}")
            });
            self.count_edit(after, format!("removed the taint {key}"));
        }
        for (key, value) in before["metadata"]["labels"].as_object().into_iter().flatten() {
            let is_kept =
                label(after, key) == value.as_str() || (key == "pool" && label(after, key).is_some());
            self.check(is_kept || key == INFRA, || format!("lost the label {key} on {name}"));
        }
        if label(before, "armada").is_none() && label(after, "armada").is_some() {
            self.count_edit(after, "added the label armada".into());
        }
        if label(before, INFRA).is_none() && label(after, INFRA).is_some() {
            self.check(before["spec"]["unschedulable"] != true, || {
                format!("gave the infra label to {name}, which is cordoned")
            });
        }
    }

    fn count_edit(&self, node: &Value, edit: String) {
        let mut edits = self.edits.borrow_mut();
        let times = edits.entry(format!("{} {edit}", node["metadata"]["uid"])).or_default();
        times.push((clock::now(), self.world.now()));
        times.retain(|&(at, state)| clock::since(at) < MINUTE && state >= self.world.replaced_at.get());
        self.check(times.len() <= REPEATS_A_MINUTE + self.faults.get(), || {
            format!("{edit} {} times in a minute", times.len())
        });
    }
}
