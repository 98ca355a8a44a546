//! One step in a run. It carries out the effects of the step's state machine, and turns their results into events.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::lock::Mutex;

use super::assessment::{Assessment, Decision};
use super::context::{Context, Trigger};
use super::dependency::Dependency;
use super::lifecycle::{Effect, Event, Known, Phase, Tick};
use super::order::StepSpec;
use super::peers::{Peer, Peers};
use super::progress::{Observer, State, StepStatus};
use super::reader::Reader;
use super::reason::{Reason, ReasonKind};
use super::step::{AnyStep, Role, WriteResult};
use super::writer::Writer;
use crate::api::Error;
use crate::api::retry::MAX_RETRY_INTERVAL;
use crate::cache::Cluster;
use crate::change::{Change, Outcome};
use crate::clock::{self, Instant};
use crate::input::text;
use crate::random;
use crate::site::LoaderRequest;

/// A step that computes for longer than this, as one over thousands of nodes does, rests before it is
/// assessed again. Otherwise a change to every node would cost time in the square of their number.
const SLOW_ASSESSMENT: Duration = Duration::from_millis(1);
const MAX_REST: Duration = Duration::from_secs(1);
/// How many queued changes are searched for one that the writer has room for.
const WRITE_LOOKAHEAD: usize = 64;
/// A server that is starting refuses everything for a moment, so a missing right blocks only after this long.
const MISSING_RIGHT_GRACE_PERIOD: Duration = Duration::from_secs(2);
const WOKEN_BY_TIMER: &str = "its timer";

/// The effect that is being carried out. The state machine gets a decision only once no dependency is busy.
enum Task {
    None,
    Deciding(Rc<Reader>, LocalBoxFuture<'static, Assessment>),
    Decided(Decision),
    Writing(Wave),
    Sleeping { until: Option<Instant>, wakes_on_change: bool },
    Exiting(Error),
}

/// Changes that go out side by side.
#[derive(Default)]
struct Wave {
    /// The writer has had no room for these yet.
    queued: VecDeque<Change>,
    /// The state machine gets these once no dependency is busy.
    results: VecDeque<Result<(), Reason>>,
}

struct PendingWrite {
    result: LocalBoxFuture<'static, WriteResult>,
    /// The step has stopped since. The write is still finished, so that it is reported and counted.
    is_abandoned: bool,
    /// The step has restarted since, and must not hear of a write to the old cluster.
    is_from_before_restart: bool,
}

pub struct StepRun {
    pub status: StepStatus,
    /// The runner sets its `holdup`. The other fields are kept here.
    pub context: Context,
    /// What the other steps see of this one.
    pub peer: Rc<Peer>,
    pub dependencies: Vec<Box<dyn Dependency>>,
    /// The runner takes it, and passes it on to the loader.
    pub request: Option<LoaderRequest>,
    spec: Arc<StepSpec>,
    /// An assessment holds the lock. It can be cancelled, and the step must survive that.
    step: Rc<Mutex<Box<dyn AnyStep>>>,
    phase: Phase,
    task: Task,
    writes: Vec<PendingWrite>,
    /// The step gets these before its next assessment.
    write_results: Vec<WriteResult>,
    recheck_at: Option<Instant>,
    rechecks_before_ready: bool,
    /// Why the runner wants another assessment, if it does.
    wake_request: Option<&'static str>,
    /// What started the present assessment, for the debug log.
    woken_by: String,
    rests_until: Instant,
    cluster: Rc<Cluster>,
    writer: Rc<Writer>,
    peers: Rc<Peers>,
}

impl StepRun {
    pub fn new(spec: Arc<StepSpec>, cluster: &Rc<Cluster>, writer: &Rc<Writer>, peers: &Rc<Peers>) -> Self {
        Self {
            status: StepStatus::pending(&spec.name, spec.optional),
            context: Context { needs_watches: spec.needs_every_right, ..Context::new(Trigger::Start) },
            request: None,
            peer: Rc::default(),
            dependencies: Vec::new(),
            step: Rc::new(spec.step.boxed_clone().into()),
            spec,
            phase: Phase::Pending,
            task: Task::None,
            writes: Vec::new(),
            write_results: Vec::new(),
            recheck_at: None,
            rechecks_before_ready: false,
            wake_request: None,
            woken_by: String::new(),
            rests_until: clock::now(),
            cluster: cluster.clone(),
            writer: writer.clone(),
            peers: peers.clone(),
        }
    }

    /// Forgets everything, as the cluster or the Node was replaced.
    pub fn restart(&mut self) {
        self.handle(Event::Restart);
        self.step = Rc::new(self.spec.step.boxed_clone().into());
        self.context.has_held = false;
        self.context.is_before_ready = false;
        self.write_results.clear();
        self.request = None;
        self.writes.iter_mut().for_each(|write| write.is_from_before_restart = true);
    }

    /// Returns whether it was running.
    pub fn stop(&mut self) -> bool {
        let is_running = self.phase.known().is_some();
        if is_running {
            self.handle(Event::DependencyLost);
        }
        is_running
    }

    pub fn set_loader_reason(&mut self, reason: Reason) {
        if self.context.loader_reason.replace(reason.clone()) != Some(reason) {
            self.wake_request = Some("the loader");
        }
    }

    /// Makes the step read from the API what it has known only from watches.
    pub fn recheck_for_goal(&mut self) {
        self.dependencies.iter().for_each(|dependency| dependency.invalidate());
        if self.rechecks_before_ready {
            self.context.is_before_ready = true;
            self.wake_request = Some("the last check before ready");
        }
    }

    /// Shows its status to the other steps. `is_unsure` is set while a dependency is being asked again.
    pub fn publish(&self, is_unsure: bool, now: Instant) {
        if self.peer.wants_relist.take() {
            self.dependencies.iter().for_each(|dependency| dependency.invalidate());
        }
        self.peer.publish(&self.status, !is_unsure && !self.is_busy(now));
    }

    /// Lets the assessment and the writes go on. Returns whether any of them has finished.
    pub fn poll(&mut self, observer: &mut dyn Observer, cx: &mut task::Context<'_>) -> bool {
        let mut writes = std::mem::take(&mut self.writes);
        let before = writes.len();
        writes.retain_mut(|write| {
            let polled = write.result.poll_unpin(cx);
            polled.map(|result| self.finish_write(write, result, observer)).is_pending()
        });
        self.writes = writes;
        self.poll_assessment(cx) || self.writes.len() < before
    }

    fn finish_write(&mut self, write: &PendingWrite, result: WriteResult, observer: &mut dyn Observer) {
        let step = &self.status.name;
        let outcome = result.output.as_ref().map(|output| output.outcome);
        if outcome == Ok(Outcome::Shown) && !result.change.is_bookkeeping() {
            observer.changed(step, &result.change);
            if self.writer.limiter.borrow_mut().is_repair(step, &result.change) {
                observer.repaired(step);
            }
        }
        let words = outcome.map_or_else(Reason::text, |outcome| outcome.describe().into());
        tracing::debug!("{step}: write to {}: {words}", result.change.object);
        if let (Task::Writing(wave), false) = (&mut self.task, write.is_abandoned) {
            let failure = outcome.err().filter(|_| !result.is_skipped);
            wave.results.push_back(failure.cloned().map_or(Ok(()), Err));
        }
        if !write.is_from_before_restart {
            self.write_results.push(result);
        }
    }

    fn poll_assessment(&mut self, cx: &mut task::Context<'_>) -> bool {
        let Task::Deciding(reader, work) = &mut self.task else { return false };
        let began = clock::now();
        let Poll::Ready(mut assessment) = work.poll_unpin(cx) else { return false };
        let cost = clock::since(began);
        if cost > SLOW_ASSESSMENT && assessment.changes.is_empty() {
            self.rests_until = clock::now() + (cost * 4).min(MAX_REST);
        }
        // The old dependencies are dropped only now, which keeps their watches open during the assessment.
        self.dependencies = reader.take_dependencies();
        self.recheck_at = assessment.recheck_at;
        self.rechecks_before_ready = assessment.recheck_before_ready;
        self.context.is_before_ready &= self.wake_request.is_some();
        self.status.drifted = assessment.notes.iter().filter(|note| note.is_drift).count();
        self.status.unhealthy = assessment.unhealthy;
        self.request = assessment.request.take().filter(|_| assessment.changes.is_empty());
        let decision = assessment.into_decision();
        self.log_decision(&decision);
        self.task = Task::Decided(decision);
        true
    }

    /// Some steps look again every few seconds. While that changes nothing, only `-vv` shows it.
    fn log_decision(&self, decision: &Decision) {
        let is_same = match decision {
            Decision::Holds(what) => *what == self.status.reason,
            Decision::Unmet(reason) => reason.text() == self.status.reason,
            _ => false,
        };
        if is_same && self.woken_by == WOKEN_BY_TIMER {
            tracing::trace!("{}: woken by {}: {decision}", self.status.name, self.woken_by);
        } else {
            tracing::debug!("{}: woken by {}: {decision}", self.status.name, self.woken_by);
        }
    }

    /// Takes the step one event further, if it has one. All its dependencies must hold, and be at rest.
    pub fn advance(&mut self, now: Instant) -> bool {
        let may_start = self.spec.role != Role::Placeholder || self.context.loader_reason.is_some();
        let is_due = self.alarm().is_some_and(|at| at <= now);
        let event = match &mut self.task {
            Task::None if may_start && matches!(self.phase, Phase::Pending) => Event::Start,
            Task::Deciding(reader, _) if let Some(reason) = reader.take_failure() => {
                Event::ReadFailed(reason)
            }
            Task::Decided(decision) => {
                Event::Decided(std::mem::replace(decision, Decision::Write(Vec::new())))
            }
            Task::Writing(wave) => match wave.results.pop_front() {
                Some(result) => Event::Written(result),
                None => return self.start_next_write(),
            },
            _ if is_due => Event::Wake,
            _ => return false,
        };
        self.handle(event);
        true
    }

    /// Starts the first change for which the writer has room, among the next few.
    fn start_next_write(&mut self) -> bool {
        let Task::Writing(wave) = &mut self.task else { return false };
        let at = wave.queued.iter().take(WRITE_LOOKAHEAD).position(|change| self.writer.has_room(change));
        let Some(change) = at.and_then(|at| wave.queued.remove(at)) else { return false };
        let result = self.writer.clone().send(self.spec.clone(), change);
        self.writes.push(PendingWrite { result, is_abandoned: false, is_from_before_restart: false });
        true
    }

    fn handle(&mut self, event: Event) {
        let now = clock::now();
        let tick = Tick { now, retry_policy: self.spec.retry_policy };
        let (phase, effect) = std::mem::take(&mut self.phase).next(event, tick);
        self.phase = phase;
        self.update_status();
        self.context.has_held |= self.status.state == State::Satisfied;
        let earliest = |at: Option<Instant>| at.into_iter().chain(self.recheck_at).min();
        self.task = match effect {
            None => return,
            Some(Effect::Decide(trigger)) => self.start_assessment(trigger),
            Some(Effect::Write(changes)) => Task::Writing(Wave { queued: changes.into(), ..Wave::default() }),
            Some(Effect::Watch { until }) => Task::Sleeping { until: earliest(until), wakes_on_change: true },
            Some(Effect::Retry { pause, not_before }) => {
                let at = (now + random::jitter(pause).min(MAX_RETRY_INTERVAL)).max(not_before.unwrap_or(now));
                Task::Sleeping { until: earliest(Some(at)), wakes_on_change: self.spec.wakes_while_failing }
            }
            Some(Effect::Stop) => {
                self.dependencies.clear();
                self.rechecks_before_ready = false;
                self.writes.iter_mut().for_each(|write| write.is_abandoned = true);
                Task::None
            }
            Some(Effect::Exit(error)) => Task::Exiting(error),
        };
    }

    fn start_assessment(&mut self, trigger: Trigger) -> Task {
        let changed = self.dependencies.iter().find(|dependency| dependency.is_outdated());
        self.woken_by = match (trigger, self.wake_request.take(), changed) {
            (Trigger::Start, ..) => "its start".into(),
            (Trigger::Written, ..) => "the end of its writes".into(),
            (_, Some(request), _) => request.into(),
            (_, _, Some(changed)) => changed.describe_change(),
            _ => WOKEN_BY_TIMER.into(),
        };
        let results = std::mem::take(&mut self.write_results);
        self.context.trigger = trigger;
        let reader = Reader::new(self.cluster.clone(), self.context.renewed(), self.peers.clone());
        let reader = Rc::new(reader);
        let step = self.step.clone();
        let shared_reader = reader.clone();
        let work = async move {
            let mut step = step.lock().await;
            results.into_iter().for_each(|result| step.on_written(result));
            step.evaluate(&shared_reader).await
        };
        Task::Deciding(reader, Box::pin(work))
    }

    fn update_status(&mut self) {
        let (state, text, detail) = match (&self.phase, self.phase.known()) {
            (Phase::Done(what), _) | (_, Some(Known::Holds(what))) => {
                (State::Satisfied, text::one_line(what), None)
            }
            (_, None | Some(Known::Nothing)) => (State::Pending, String::new(), None),
            (_, Some(Known::Changing { objects, .. })) => {
                (State::Changing, text::one_line(&text::some_of(objects, ", ")), None)
            }
            (_, Some(Known::Unmet(reason))) if reason.kind.blocks() => {
                (State::Blocked, reason.text(), Some(reason))
            }
            (_, Some(Known::Failing(reason, backoff))) if self.lacks_right(reason, backoff.since) => {
                (State::Blocked, reason.clone().showing_remedy().text(), Some(reason))
            }
            (_, Some(Known::Unmet(reason) | Known::Failing(reason, _))) => {
                (State::Waiting, reason.text(), Some(reason))
            }
        };
        if self.status.state != state {
            self.status.state = state;
            self.status.since = clock::wall();
        }
        self.status.reason = text;
        self.status.detail = detail.cloned();
    }

    /// Until kubeadm has bound its administrators' role, even the list of nodes is refused. That is only a wait.
    fn lacks_right(&self, reason: &Reason, failing_since: Instant) -> bool {
        self.spec.needs_every_right
            && reason.is_missing_right()
            && clock::since(failing_since) >= MISSING_RIGHT_GRACE_PERIOD
            && self.cluster.nodes().is_in_step()
    }

    /// Whether it is the same step in another graph.
    pub fn continues_as(&self, next: &StepSpec) -> bool {
        next.continuity_key.is_some() && self.spec.continuity_key == next.continuity_key
    }

    /// Whether it sleeps, and has a cause to wake other than its timer.
    fn is_woken(&self) -> bool {
        let Task::Sleeping { wakes_on_change, .. } = self.task else { return false };
        self.wake_request.is_some()
            || (wakes_on_change && self.dependencies.iter().any(|dependency| dependency.is_outdated()))
    }

    /// When a sleeping step is due.
    pub fn alarm(&self) -> Option<Instant> {
        let Task::Sleeping { until, .. } = self.task else { return None };
        if self.is_woken() { Some(self.rests_until) } else { until }
    }

    /// Whether its answer may be about to change: work is under way, or something that it read has changed.
    pub fn is_busy(&self, now: Instant) -> bool {
        match self.task {
            Task::None | Task::Exiting(_) => false,
            Task::Sleeping { until, .. } => self.is_woken() || until.is_some_and(|at| at <= now),
            _ => true,
        }
    }

    /// Whether `run --once` should wait for it. That does not wait for the retries of a failure.
    pub fn has_work(&self, now: Instant) -> bool {
        let is_retrying = matches!(self.phase.known(), Some(Known::Failing(_, pauses)) if pauses.retries > 0);
        let is_loading = self.status.detail.as_ref().is_some_and(|reason| reason.kind == ReasonKind::Loading);
        (self.is_busy(now) && !is_retrying)
            || is_loading
            || self.writes.iter().any(|write| write.is_abandoned)
    }

    pub fn is_writing(&self) -> bool {
        !self.writes.is_empty()
    }

    /// From when on it counts against the node.
    pub fn counts_from(&self, now: Instant) -> Option<Instant> {
        self.phase.counts_from(now)
    }

    /// Its status, as the Node condition should tell it.
    pub fn as_holdup(&self) -> StepStatus {
        let mut status = self.status.clone();
        if let Some(Known::Changing { objects, .. }) = self.phase.known() {
            status.reason = Reason::still_changing(objects).text();
        }
        status
    }

    pub fn fatal_error(&self) -> Option<&Error> {
        if let Task::Exiting(error) = &self.task { Some(error) } else { None }
    }
}
