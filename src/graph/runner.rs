//! Runs the steps side by side, each as soon as its dependencies hold and again when it must.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::sleep_until;

use super::dependency::Dependency;
use super::order::{Graph, StepSpec};
use super::peers::Peers;
use super::progress::{Observer, Progress, State, StepStatus};
use super::reason::Reason;
use super::run::StepRun;
use super::step::Role;
use super::writer::Writer;
use crate::api::Error;
use crate::cache::Cluster;
use crate::clock::{self, Instant};
use crate::site::LoaderRequest;

/// Leaves room for the report and for signals when a step needs no I/O to keep going.
const EVENTS_PER_TURN: usize = 16;
/// The Node's report lists them.
const MAX_UNMET_STEPS: usize = 100;
const STOP_TIMEOUT: Duration = Duration::from_millis(300);

/// Why [`Runner::run`] returned.
pub enum End {
    Ready,
    /// A step that the goal needs is blocked.
    Blocked,
    Fatal(Error),
    /// The run goes on once the loader has this.
    Needs(LoaderRequest),
}

/// What a step's dependencies allow, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gate {
    Open,
    /// They hold, but one is being asked again. Nothing new may start or count until it has answered.
    Unsure,
    Closed,
}

pub struct Runner {
    graph: Graph,
    /// There is one for each step of the graph, with its gate as of the last turn.
    runs: Vec<(StepRun, Gate)>,
    reporter: Option<StepRun>,
    /// Stopped steps of an earlier generation, until their writes have ended. Helm is not killed halfway.
    retired: Vec<StepRun>,
    writer: Rc<Writer>,
    peers: Rc<Peers>,
    /// These keep the watches of stopped steps open until no step has work, so that a new graph can take them over.
    inherited: Vec<Box<dyn Dependency>>,
    cluster: Rc<Cluster>,
    generation: u64,
}

impl Runner {
    pub fn new(graph: Graph, cluster: Rc<Cluster>) -> Self {
        let writer = Writer::new(&cluster);
        let peers = Rc::default();
        let run = |spec: &Arc<StepSpec>| StepRun::new(spec.clone(), &cluster, &writer, &peers);
        let runs = graph.specs().iter().map(|spec| (run(spec), Gate::Closed)).collect();
        let reporter = graph.reporter.as_ref().map(run);
        let runner = Self {
            graph,
            runs,
            reporter,
            retired: Vec::new(),
            writer,
            peers,
            inherited: Vec::new(),
            generation: cluster.generation(),
            cluster,
        };
        runner.register_peers();
        runner
    }

    fn register_peers(&self) {
        let peers = self.runs.iter().map(|(run, _)| (run.status.name.clone(), run.peer.clone()));
        self.peers.by_name.replace(peers.collect());
    }

    /// Stops every step. Writes that are under way get a moment to finish, so that they are reported.
    pub async fn stop(&mut self, observer: &mut dyn Observer) {
        self.inherited.extend(self.runs.iter_mut().flat_map(|(run, _)| run.dependencies.drain(..)));
        let stopped = poll_fn(|cx| {
            let mut has_work = false;
            for run in self.all_runs() {
                run.stop();
                run.poll(observer, cx);
                has_work |= run.has_work(clock::now());
            }
            if has_work { Poll::Pending } else { Poll::Ready(()) }
        });
        let _ = tokio::time::timeout(STOP_TIMEOUT, stopped).await;
    }

    /// After [`Self::stop`], it runs this graph. A watch stays open if one of the new steps needs it.
    pub fn switch_to(&mut self, graph: Graph, cluster: Rc<Cluster>) {
        // What the last graph has read back is no fresh read for this one.
        cluster.age_reads();

        *self = Self { inherited: std::mem::take(&mut self.inherited), ..Self::new(graph, cluster) };
    }

    /// Runs a graph of the same configuration. A step that both graphs have, with the same `continuity_key`, goes on.
    pub fn switch_generation(&mut self, graph: Graph) {
        let mut old = BTreeMap::from_iter(self.runs.drain(..).map(|(run, _)| (run.status.name.clone(), run)));
        let new_run =
            |spec: &Arc<StepSpec>| StepRun::new(spec.clone(), &self.cluster, &self.writer, &self.peers);
        for spec in graph.specs() {
            let continues = old.get(&spec.name).is_some_and(|run| run.continues_as(spec));
            let kept = continues.then(|| old.remove(&spec.name)).flatten();
            self.runs.push((kept.unwrap_or_else(|| new_run(spec)), Gate::Closed));
        }
        let old_reporter = std::mem::replace(&mut self.reporter, graph.reporter.as_ref().map(new_run));
        for mut run in old.into_values().chain(old_reporter) {
            self.inherited.append(&mut run.dependencies);
            self.writer.limiter.borrow_mut().forget_step(&run.status.name);
            run.stop();
            self.retired.push(run);
        }
        self.graph = graph;
        self.register_peers();
    }

    /// Gives the step of this name the reason for which the loader waits.
    pub fn set_loader_reason(&mut self, step: &str, reason: Reason) {
        if let Some(run) = self.all_runs().find(|run| run.status.name == step) {
            run.set_loader_reason(reason);
        }
    }

    fn all_runs(&mut self) -> impl Iterator<Item = &mut StepRun> {
        self.runs.iter_mut().map(|(run, _)| run).chain(&mut self.reporter).chain(&mut self.retired)
    }

    /// With `once`, returns when the graph is ready or blocked. It may be cancelled and called again.
    pub async fn run(&mut self, observer: &mut dyn Observer, once: bool) -> End {
        self.all_runs().for_each(|run| run.context.is_service = !once);
        // A report costs time for each step, and a thousand steps have news a thousand times.
        let report_gap = Duration::from_millis(20) * u32::try_from(self.runs.len() / 100).unwrap_or(u32::MAX);
        let mut reported_at = clock::now();
        let mut reported_ready = self.is_ready();
        let mut next_report = reported_at;
        let mut timer = pin!(sleep_until(next_report));
        poll_fn(|cx| {
            self.cluster.wakeup().register(cx.waker());
            let moved = self.turn(observer, cx);
            // No report comes first, as a switch of generation takes no time.
            if let Some(request) = self.runs.iter_mut().find_map(|(run, _)| run.request.take()) {
                return Poll::Ready(End::Needs(request));
            }
            let now = clock::now();
            let end = if moved { None } else { self.end(once, now) };
            if moved {
                next_report = next_report.min(reported_at + report_gap);
            }
            if next_report <= now || self.is_ready() != reported_ready || end.is_some() {
                observer.progress(&self.progress());
                reported_at = now;
                reported_ready = self.is_ready();
                next_report = now + observer.report_interval();
            }
            if let Some(end) = end {
                return Poll::Ready(end);
            }
            if moved {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if !once || self.has_to_wait() {
                self.cluster.follow();
            }
            if !self.inherited.is_empty() && !self.all_runs().any(|run| run.has_work(now)) {
                self.inherited.clear();
            }
            self.cluster.age_reads();
            timer.as_mut().reset(self.alarms().fold(next_report, Instant::min));
            if timer.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }

    /// Gives every step a turn, dependencies first. Returns whether anything happened.
    fn turn(&mut self, observer: &mut dyn Observer, cx: &mut Context<'_>) -> bool {
        let mut moved = false;
        for run in self.all_runs() {
            moved |= run.poll(observer, cx);
        }
        self.retired.retain(StepRun::is_writing);
        moved |= self.restart_if_replaced();
        self.peers.has_been_ready.set(self.goal().is_some_and(|goal| goal.context.has_held));
        if self.peers.goal_wants_relist.take() {
            let needed = self.runs.iter_mut().enumerate().filter(|(at, _)| self.graph.needed().contains(at));
            needed.for_each(|(_, (run, _))| run.recheck_for_goal());
        }

        // Once the stores have changed, the earlier steps' answers may be out of date. The later steps
        // then wait for the next turn.
        let changes = self.cluster.wakeup().count();
        let now = clock::now();
        let mut gates: Vec<Gate> = Vec::with_capacity(self.runs.len());
        for (spec, (run, gate)) in self.graph.specs().iter().zip(&mut self.runs) {
            let parents = spec.parents.iter().filter_map(|&parent| gates.get(parent));
            *gate = parents.copied().max().unwrap_or(Gate::Open);
            moved |= match gate {
                Gate::Open => advance(run, &self.cluster, changes, now, observer, cx),
                Gate::Unsure => false,
                Gate::Closed => {
                    self.inherited.append(&mut run.dependencies);
                    run.stop()
                }
            };
            run.publish(*gate == Gate::Unsure, now);
            gates.push((*gate).max(match run.status.state {
                State::Satisfied if run.is_busy(now) => Gate::Unsure,
                State::Satisfied => Gate::Open,
                _ => Gate::Closed,
            }));
        }

        let holdup = self.holdup();
        let unmet = self.counting().filter(|run| run.status.state != State::Changing).take(MAX_UNMET_STEPS);
        let unmet_steps = Vec::from_iter(unmet.map(|run| run.status.name.clone()));
        if let Some(reporter) = &mut self.reporter {
            let summary = |holdup: &Option<StepStatus>| {
                let step = holdup.as_ref()?;
                let message = (!step.root_cause().is_empty()).then(|| step.reason.clone());
                Some((step.name.clone(), step.state, message))
            };
            if summary(&holdup) != summary(&reporter.context.holdup)
                || unmet_steps != reporter.context.unmet_steps
            {
                moved |= reporter.stop();
            }
            reporter.context.holdup = holdup;
            reporter.context.unmet_steps = unmet_steps;
            moved |= reporter.context.holdup.is_some()
                && advance(reporter, &self.cluster, changes, now, observer, cx);
        }
        moved || self.cluster.wakeup().count() != changes
    }

    fn restart_if_replaced(&mut self) -> bool {
        let generation = self.cluster.generation();
        if std::mem::replace(&mut self.generation, generation) == generation {
            return false;
        }
        self.all_runs().for_each(StepRun::restart);
        true
    }

    fn goal(&self) -> Option<&StepRun> {
        self.runs.get(self.graph.goal?).map(|(run, _)| run)
    }

    fn is_ready(&self) -> bool {
        self.goal().is_some_and(|goal| goal.status.state == State::Satisfied)
    }

    /// The steps that the goal depends on, directly or not.
    fn needed(&self) -> impl Iterator<Item = &StepRun> + Clone {
        self.graph.needed().iter().filter_map(|&at| self.runs.get(at)).map(|(run, _)| run)
    }

    /// The needed steps that count against the node by now.
    fn counting(&self) -> impl Iterator<Item = &StepRun> {
        let now = clock::now();
        self.needed().filter(move |run| run.counts_from(now).is_some_and(|at| at <= now))
    }

    /// The step that the Node condition should name.
    fn holdup(&self) -> Option<StepStatus> {
        let first = |state| self.counting().find(|run| run.status.state == state);
        [State::Blocked, State::Waiting, State::Changing].into_iter().find_map(first).map(StepRun::as_holdup)
    }

    fn alarms(&self) -> impl Iterator<Item = Instant> {
        let now = clock::now();
        // A step whose gate is not open gets its turn when a dependency answers.
        let free = self.runs.iter().filter(|(_, gate)| *gate == Gate::Open).map(|(run, _)| run);
        let grace_ends = self.needed().filter_map(move |run| run.counts_from(now).filter(|&at| at > now));
        free.chain(&self.reporter).filter_map(StepRun::alarm).chain(grace_ends)
    }

    /// A single run needs watches only if a step waits, or if optional steps outlast the goal.
    fn has_to_wait(&self) -> bool {
        self.is_ready()
            || self.runs.iter().any(|(run, _)| matches!(run.status.state, State::Waiting | State::Blocked))
    }

    fn end(&self, once: bool, now: Instant) -> Option<End> {
        let mut all = self.runs.iter().map(|(run, _)| run).chain(&self.reporter).chain(&self.retired);
        if let Some(error) = all.clone().find_map(StepRun::fatal_error) {
            return Some(End::Fatal(error.clone()));
        }
        // Optional steps get their turn, and a condition is stored, before a single run ends.
        if !once || all.any(|run| run.has_work(now)) {
            return None;
        }
        let goal = self.goal()?;
        if goal.status.state == State::Satisfied {
            return Some(End::Ready);
        }
        self.needed().chain([goal]).any(|run| run.status.state == State::Blocked).then_some(End::Blocked)
    }

    pub fn progress(&self) -> Progress {
        let steps = self.graph.specs().iter().zip(&self.runs).filter_map(|(spec, (run, _))| {
            let is_idle =
                matches!(run.status.state, State::Pending | State::Satisfied) && run.status.reason.is_empty();
            (spec.role != Role::Chore || !is_idle).then(|| run.status.clone())
        });
        let ready = self.goal().filter(|goal| goal.status.state == State::Satisfied);
        let client = self.cluster.client();
        Progress {
            node: self.cluster.own_name().ok().map(|name| name.to_string()),
            ready: ready.map(|goal| goal.status.reason.clone()),
            steps: steps.collect(),
            site: self.graph.site.clone(),
            credentials_expire: client.validity().map(|validity| validity.end),
            warning: client.warning().map(|lapse| lapse.to_string()),
        }
    }
}

/// Takes a step as far as it gets without waiting, or until the stores have more than `changes`.
fn advance(
    run: &mut StepRun,
    cluster: &Cluster,
    changes: u64,
    now: Instant,
    observer: &mut dyn Observer,
    cx: &mut Context<'_>,
) -> bool {
    let mut events = 0;
    while events < EVENTS_PER_TURN && cluster.wakeup().count() == changes && run.advance(now) {
        run.poll(observer, cx);
        events += 1;
    }
    events > 0
}
