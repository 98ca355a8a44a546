//! One step in a run: it carries out the effects of the step's state machine, and turns what comes of
//! them into events.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::context::{StepContext, Trigger};
use super::dependency::Dependencies;
use super::lifecycle::{Effect, Event, Known, Phase};
use super::order::StepSpec;
use super::progress::{Observer, State, StepStatus};
use super::reason::Reason;
use super::step::{AnyStep, Decision};
use super::wording::Wording;
use super::writer::{Attempt, Writer};
use crate::api::Error;
use crate::api::retry::MAX_RETRY_INTERVAL;
use crate::cache::Cluster;
use crate::change::Change;
use crate::clock::{self, Instant};
use crate::input::text;
use crate::random;

/// A step that computes for longer than this, as one over thousands of nodes does, rests before it is
/// asked again. Otherwise a change to every node would cost time in the square of their number.
const SLOW_ASSESSMENT: Duration = Duration::from_millis(1);
const MAX_REST: Duration = Duration::from_secs(1);
const WRITE_LOOKAHEAD: usize = 64;

/// The effect that is being carried out.
enum Task {
    None,
    Deciding(Rc<StepContext>, LocalBoxFuture<'static, Result<Decision, Reason>>),
    Writing(Wave),
    /// The machine gets the event once no dependency is busy.
    Finished(Event),
    Sleeping {
        until: Option<Instant>,
        wakes_on_change: bool,
    },
    Exiting(Error),
}

/// Changes that go out side by side.
#[derive(Default)]
struct Wave {
    /// Until the writer has room for them.
    queued: VecDeque<Change>,
    under_way: Vec<LocalBoxFuture<'static, Attempt>>,
    /// The machine gets them once no dependency is busy.
    results: VecDeque<Result<(), Reason>>,
}

pub struct StepRun {
    pub status: StepStatus,
    /// For the run that records what holds the goal up.
    pub holdup: Option<StepStatus>,
    /// Set when the step wants its dependencies to read anew.
    pub distrusts_watches: Rc<Cell<bool>>,
    phase: Phase,
    has_held: bool,
    task: Task,
    /// Writes that were under way at a stop. They are seen through, so that they are counted.
    abandoned: Vec<LocalBoxFuture<'static, Attempt>>,
    step: Rc<dyn AnyStep>,
    basis: Dependencies,
    rests_until: Instant,
    cluster: Rc<Cluster>,
    writer: Rc<Writer>,
}

impl StepRun {
    pub fn new(spec: &StepSpec, cluster: &Rc<Cluster>, writer: &Rc<Writer>) -> Self {
        let status = StepStatus {
            name: spec.name.clone(),
            state: State::Pending,
            reason: String::new(),
            wording: None,
            since: clock::wall(),
            optional: spec.optional,
            drifted: 0,
        };
        Self {
            status,
            holdup: None,
            distrusts_watches: Rc::default(),
            phase: Phase::Pending,
            has_held: false,
            task: Task::None,
            abandoned: Vec::new(),
            step: spec.step.fresh(),
            basis: Dependencies::default(),
            rests_until: clock::now(),
            cluster: cluster.clone(),
            writer: writer.clone(),
        }
    }

    /// Forgets everything, as the cluster or the Node was replaced.
    pub fn restart(&mut self, spec: &StepSpec) {
        self.step = spec.step.fresh();
        self.has_held = false;
        self.handle(Event::Restart);
    }

    /// Returns whether it was running.
    pub fn stop(&mut self) -> bool {
        let is_running = self.phase.known().is_some();
        if is_running {
            self.handle(Event::DependencyLost);
        }
        is_running
    }

    /// Lets a decision or a write make headway. Returns whether it has finished.
    pub fn poll(&mut self, observer: &mut dyn Observer, cx: &mut Context<'_>) -> bool {
        let before = self.abandoned.len();
        self.abandoned.retain_mut(|work| poll_write(&self.status.name, work, observer, cx).is_pending());
        let has_freed_room = self.abandoned.len() < before;
        let event = match &mut self.task {
            Task::Deciding(context, work) => {
                let began = clock::now();
                let Poll::Ready(decided) = work.poll_unpin(cx) else { return has_freed_room };
                let cost = clock::since(began);
                if cost > SLOW_ASSESSMENT && !matches!(decided, Ok(Decision::Changes(_))) {
                    self.rests_until = clock::now() + (cost * 4).min(MAX_REST);
                }
                // The old basis is dropped only now, which keeps its watches open across the decision.
                self.basis = context.take_dependencies();
                self.status.drifted = context.drifted.get();
                Event::Decided(decided)
            }
            Task::Writing(Wave { under_way, results, .. }) => {
                let before = results.len();
                under_way.retain_mut(|work| {
                    poll_write(&self.status.name, work, observer, cx)
                        .map(|result| results.push_back(result))
                        .is_pending()
                });
                return has_freed_room || results.len() > before;
            }
            _ => return has_freed_room,
        };
        self.task = Task::Finished(event);
        true
    }

    /// Takes the step one event further, if it has one. All its dependencies must hold, and be at rest.
    pub fn advance(&mut self, now: Instant) -> bool {
        let event = match std::mem::replace(&mut self.task, Task::None) {
            Task::None if matches!(self.phase, Phase::Pending) => Event::Start,
            Task::Finished(event) => event,
            Task::Writing(mut wave) => {
                let result = wave.results.pop_front();
                let has_started = result.is_none() && self.start_next(&mut wave);
                self.task = Task::Writing(wave);
                let Some(result) = result else { return has_started };
                Event::Written(result)
            }
            task => {
                self.task = task;
                match &self.task {
                    Task::Deciding(context, _) if let Some(reason) = context.take_failure() => {
                        Event::ReadFailed(reason)
                    }
                    _ if self.alarm().is_some_and(|at| at <= now) => Event::Wake,
                    _ => return false,
                }
            }
        };
        self.handle(event);
        true
    }

    /// Starts the first change for which the writer has room, among the next few.
    fn start_next(&self, wave: &mut Wave) -> bool {
        let at = wave.queued.iter().take(WRITE_LOOKAHEAD).position(|change| self.writer.has_room(change));
        let change = at.and_then(|at| wave.queued.remove(at));
        change
            .map(|change| wave.under_way.push(self.writer.start(&self.status.name, &self.step, change)))
            .is_some()
    }

    fn handle(&mut self, event: Event) {
        let now = clock::now();
        let (phase, effect) = std::mem::take(&mut self.phase).next(event, now, self.step.retry_policy());
        self.phase = phase;
        self.update_status();
        self.has_held |= self.status.state == State::Satisfied;
        let earliest = |at: Option<Instant>| at.into_iter().chain(self.basis.expires).min();
        self.task = match effect {
            None => return,
            Some(Effect::Decide(trigger)) => self.decide(trigger),
            Some(Effect::Write(changes)) => Task::Writing(Wave { queued: changes.into(), ..Wave::default() }),
            Some(Effect::Watch { until }) => Task::Sleeping { until: earliest(until), wakes_on_change: true },
            Some(Effect::Retry { pause, not_before }) => {
                let at = (now + random::jitter(pause).min(MAX_RETRY_INTERVAL)).max(not_before.unwrap_or(now));
                Task::Sleeping {
                    until: earliest(Some(at)),
                    wakes_on_change: self.step.repairs_while_failing(),
                }
            }
            Some(Effect::Stop) => {
                self.basis = Dependencies::default();
                if let Task::Writing(wave) = std::mem::replace(&mut self.task, Task::None) {
                    self.abandoned.extend(wave.under_way);
                }
                Task::None
            }
            Some(Effect::Exit(error)) => Task::Exiting(error),
        };
    }

    fn decide(&self, trigger: Trigger) -> Task {
        let mut context = StepContext::new(&self.cluster, trigger);
        context.has_held = self.has_held;
        context.holdup.clone_from(&self.holdup);
        context.distrusts_watches = self.distrusts_watches.clone();
        let (context, step) = (Rc::new(context), self.step.clone());
        Task::Deciding(context.clone(), Box::pin(async move { step.decide(&context).await }))
    }

    fn update_status(&mut self) {
        let (state, reason, wording) = match (&self.phase, self.phase.known()) {
            (Phase::Done(what), _) | (_, Some(Known::Holds(what))) => {
                (State::Satisfied, text::one_line(what), None)
            }
            (_, None | Some(Known::Nothing)) => (State::Pending, String::new(), None),
            (_, Some(Known::Changing { objects, .. })) => {
                (State::Changing, text::one_line(&text::some_of(objects.iter(), ", ")), None)
            }
            (_, Some(known @ (Known::Failing(reason, _) | Known::Unmet(reason)))) => {
                let is_blocked = matches!(known, Known::Unmet(_)) && reason.kind().blocks();
                let wording = Wording::of(reason);
                (
                    if is_blocked { State::Blocked } else { State::Waiting },
                    wording.text.clone(),
                    Some(wording),
                )
            }
        };
        if self.status.state != state {
            self.status.state = state;
            self.status.since = clock::wall();
        }
        self.status.reason = reason;
        self.status.wording = wording;
    }

    /// When a sleeping step is due.
    pub fn alarm(&self) -> Option<Instant> {
        let Task::Sleeping { until, wakes_on_change } = self.task else { return None };
        if wakes_on_change && self.basis.is_outdated() { Some(self.rests_until) } else { until }
    }

    /// Whether its answer may be about to change: work is under way, or something that it read has changed.
    pub fn is_busy(&self, now: Instant) -> bool {
        match self.task {
            Task::None | Task::Exiting(_) => false,
            Task::Sleeping { until, wakes_on_change } => {
                (wakes_on_change && self.basis.is_outdated()) || until.is_some_and(|at| at <= now)
            }
            _ => true,
        }
    }

    /// Whether a single run should wait for it. It does not wait for the retries of a failure.
    pub fn has_work(&self, now: Instant) -> bool {
        let is_retrying =
            matches!(self.phase.known(), Some(Known::Failing(_, backoff)) if backoff.retries > 0);
        (self.is_busy(now) && !is_retrying) || !self.abandoned.is_empty()
    }

    /// From when on it counts against the node.
    pub fn counts_from(&self, now: Instant) -> Option<Instant> {
        self.phase.counts_from(now)
    }

    /// Its status, as the Node condition should tell it.
    pub fn as_holdup(&self) -> StepStatus {
        let mut status = self.status.clone();
        if let Some(Known::Changing { objects, .. }) = self.phase.known() {
            status.reason = Wording::of(&Reason::StillChanging { objects: objects.clone() }).text;
        }
        status
    }

    pub fn distrust_watches(&self) {
        self.basis.dependencies.iter().for_each(|dependency| dependency.distrust());
    }

    pub fn fatal_error(&self) -> Option<&Error> {
        if let Task::Exiting(error) = &self.task { Some(error) } else { None }
    }
}

fn poll_write(
    step: &str,
    work: &mut LocalBoxFuture<'static, Attempt>,
    observer: &mut dyn Observer,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Reason>> {
    work.poll_unpin(cx).map(|Attempt { shown, is_repair, result }| {
        shown.filter(|change| !change.is_bookkeeping()).inspect(|change| observer.changed(step, change));
        if is_repair {
            observer.repaired(step);
        }
        result
    })
}
