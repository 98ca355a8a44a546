//! Checks one graph of one agent after each of its writes and each of its reports.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::facts::{self, CONTROL_PLANE, INFRA, has_taint, label, list};
use super::model::{DAEMONSETS, NODES, Objects, Request};
use super::site::Proposer;
use super::world::World;
use super::{manifests, patches, removals, site, workloads};
use crate::clock::{self, Instant};
use crate::graph::{Progress, State};

const MINUTE: Duration = Duration::from_secs(60);
pub const HEARTBEAT_SECONDS: u64 = 300;
/// Three at once and one a minute, and the first once more if it went with a new claim.
const REPEATS_A_MINUTE: usize = 5;
/// Far more than any honest process needs. They end a loop that lets no time pass.
const MOST_REQUESTS: usize = 10_000;
const MOST_REPORTS: usize = 100_000;

/// What the process knew when it sent a request.
pub struct Sent {
    at: Instant,
    basis: usize,
    edition: Option<usize>,
    head_read_in: usize,
    infra_read_in: usize,
}

pub struct Auditor {
    world: Rc<World>,
    pub node: String,
    /// The edition of its files, and that of the generation which it runs.
    files: Option<usize>,
    edition: Cell<Option<usize>>,
    proposer: Proposer,
    /// The states in which its last reads of the head and of the infra nodes were answered.
    head_read_in: Cell<usize>,
    infra_read_in: Cell<usize>,
    first_state: usize,
    /// Any read on which a claim of ready can rest was answered in this state or a later one.
    pub basis: Cell<usize>,
    /// The state in which each request that is still under way was sent.
    pub under_way: RefCell<BTreeMap<usize, usize>>,
    pub requests: Cell<usize>,
    /// Each can hide one write from the agent's own count, or hold up one read.
    pub faults: Cell<usize>,
    pub is_ready: Cell<bool>,

    has_been_ready: Cell<bool>,

    reports: Cell<usize>,
    /// When it made each edit, by the node's uid and the edit.
    edits: RefCell<BTreeMap<String, Vec<(Instant, usize)>>>,
}

impl Auditor {
    pub fn new(world: &Rc<World>, node: String, files: Option<usize>, proposer: Proposer) -> Rc<Self> {
        Rc::new(Self {
            world: world.clone(),
            node,
            files,
            edition: Cell::new(None),
            proposer,
            head_read_in: world.now().into(),
            infra_read_in: world.now().into(),
            first_state: world.now(),
            basis: world.now().into(),
            under_way: RefCell::default(),
            requests: Cell::new(0),
            faults: Cell::new(0),
            is_ready: Cell::new(false),

            has_been_ready: Cell::new(false),

            reports: Cell::new(0),
            edits: RefCell::default(),
        })
    }

    fn check(&self, holds: bool, violation: impl FnOnce() -> String) {
        self.world.check(holds, || format!("{} {}", self.node, violation()));
    }

    /// Only reads from now on are fresh.
    pub fn start_now(&self) {
        self.basis.set(self.world.now());
    }

    /// Ready on the new generation is a new claim.
    pub fn runs(&self, edition: Option<usize>) {
        self.edition.set(edition);
        self.is_ready.set(false);
        self.has_been_ready.set(false);
    }

    pub fn sent(&self) -> Sent {
        Sent {
            at: clock::now(),
            basis: self.basis.get(),
            edition: self.edition.get(),
            head_read_in: self.head_read_in.get(),
            infra_read_in: self.infra_read_in.get(),
        }
    }

    /// The reply has reached the process.
    pub fn note_answer(&self, request: &Request, state: usize) {
        if request.method == "GET" && request.path() == site::head_path() {
            self.head_read_in.update(|last| last.max(state));
        }
        if request.parameter("labelSelector").is_some() && request.path() == NODES {
            self.infra_read_in.update(|last| last.max(state));
        }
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
            self.check_claim("reported ready", &self.sent(), !self.has_been_ready.replace(true));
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

    fn check_claim(&self, claim: &str, &Sent { basis, edition, .. }: &Sent, is_new: bool) {
        let scenario = &self.world.scenario;
        let read = if is_new {
            facts::guarded(&self.world, &self.node, self.files, edition)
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
        self.check(edition.is_some() || self.files.is_none() || !scenario.has_add_ons, || {
            format!("{claim} on no generation")
        });
        for (what, fact) in facts::found_once(scenario).into_iter().filter(|_| edition.is_some()) {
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

    /// There is one excuse, and it covers one request: the cluster was restored or wiped after the sender last read the head.
    pub fn check_site(&self, request: &Request, sent: &Sent) {
        let world = &*self.world;
        let path = match request.method.as_str() {
            "POST" => &format!("{}/{}", request.path(), request.body["metadata"]["name"].as_str().unwrap()),
            _ => request.path(),
        };
        let read_after = sent.at - Duration::from_secs(1 + 10 * self.faults.get() as u64);
        let fault = manifests::fault_in_write(world, path)
            .or_else(|| workloads::fault_in_failure(world, read_after))
            .or_else(|| patches::fault_in_write(world, path))
            .or_else(|| patches::fault_in_restart(world, path).map(str::to_owned))
            .or_else(|| site::fault_in_write(world, &self.proposer, path));
        if let Some(fault) = fault {
            world.note(|| format!("{} {fault}", self.node));
            self.check(sent.head_read_in < world.replaced_at.get(), || fault);
            world.excuses.update(|count| count + 1);
            world.excused_paths.borrow_mut().insert(path.into());
        }
    }

    /// The server has stored a write, and the object existed before it.
    pub fn stored(&self, request: &Request, before: &Value, after: &Value, sent: &Sent) {
        if facts::says_bootstrapped(&request.body) {
            self.check(facts::is_in_order(after), || {
                "stored its verdict on a node that is not in order".into()
            });
            self.check_claim("stored its verdict", sent, true);
        }
        if facts::is_heartbeat(&request.body) {
            self.check_heartbeat(before, after);
        }
        if request.path() == removals::path() {
            return;
        }
        if !request.path().starts_with(NODES) && !request.path().starts_with(DAEMONSETS) {
            return;
        }
        if request.path().starts_with(DAEMONSETS) {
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
        if label(before, INFRA).is_some() && label(after, INFRA).is_none() {
            let has_heir = |objects: &Objects| {
                facts::nodes(objects)
                    .any(|node| node["metadata"]["name"] != name && facts::serves_infra(node))
            };
            self.check(self.held_since(sent.infra_read_in, &has_heir), || {
                format!("took the infra label from {name} before another node had it")
            });
        }
        if label(before, INFRA).is_none() && label(after, INFRA).is_some() {
            self.check(before["spec"]["unschedulable"] != true, || {
                format!("gave the infra label to {name}, which is cordoned")
            });
        }
    }

    fn check_heartbeat(&self, before: &Value, after: &Value) {
        let gap = facts::heartbeat_time(after).zip(facts::heartbeat_time(before)).map(|(new, old)| new - old);
        let has_new_report = before["metadata"]["annotations"] != after["metadata"]["annotations"];
        self.check(gap.is_some_and(|seconds| seconds >= HEARTBEAT_SECONDS || has_new_report), || {
            format!("sent a heartbeat {gap:?} seconds after the last")
        });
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
