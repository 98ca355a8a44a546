//! The life of one step in a run: decide, make the changes, decide again, and back off on failure.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::context::Basis;
use super::fight::Ledger;
use super::reason::{Kind, Reason};
use super::step::AnyStep;
use super::{Decision, Entry, Observer, Role, State, StepContext, StepStatus, Trigger, Wording};
use crate::api::Error;
use crate::api::retry::{self, Backoff};
use crate::cache::Cluster;
use crate::change::Change;
use crate::change::write::Outcome;
use crate::clock::{self, Instant};
use crate::input::text;

/// A failure that lasts this long is a finding, and no longer a passing state.
const LASTING: Duration = Duration::from_secs(5);
/// A step that computes for longer than this, as one over thousands of nodes does, rests before it is
/// asked again. Otherwise a change to every node would cost time in the square of their number.
const COSTLY: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_secs(1);

/// What a step's dependencies allow.
#[derive(Clone, PartialEq)]
pub enum Gate {
    Open,
    /// They hold, but one is being asked again. Nothing new may start or count until it has answered.
    Unsure,
    /// One does not hold. If that is a finding about the cluster, not a passing state, here it is.
    Closed(Option<StepStatus>),
}

type Decided = (Result<Decision, Reason>, Basis);

enum Phase {
    Idle,
    Deciding(LocalBoxFuture<'static, Decided>),
    Decided(Box<Decided>),
    /// Between two changes of a decision.
    Queued,
    Writing(LocalBoxFuture<'static, (Change, Result<Outcome, Reason>)>),
}

pub struct Slot {
    pub entry: Entry,
    pub status: StepStatus,
    /// The state says something about the cluster, rather than that we could not or need not tell.
    pub conclusive: bool,
    /// Set when waiting is pointless.
    pub fatal: Option<Error>,
    cluster: Rc<Cluster>,
    ledger: Rc<Ledger>,
    phase: Phase,
    /// `None` until the step has been asked since its gate opened.
    basis: Option<Basis>,
    /// The dependency that the goal was last asked about.
    holdup: Option<StepStatus>,
    queue: VecDeque<Change>,
    setbacks: Vec<Reason>,
    wrote: bool,
    retry: Option<Backoff>,
    step: Rc<dyn AnyStep>,
    done: bool,
    rested: Instant,
}

impl Slot {
    pub fn new(entry: Entry, cluster: &Rc<Cluster>, ledger: &Rc<Ledger>) -> Self {
        let (name, optional) = (entry.name.clone(), entry.optional);
        Self {
            status: StepStatus {
                name,
                state: State::Pending,
                reason: String::new(),
                wording: None,
                since: clock::wall(),
                optional,
            },
            conclusive: false,
            fatal: None,
            cluster: cluster.clone(),
            ledger: ledger.clone(),
            phase: Phase::Idle,
            basis: None,
            holdup: None,
            queue: VecDeque::new(),
            setbacks: Vec::new(),
            wrote: false,
            retry: None,
            step: entry.step.fresh(),
            done: false,
            rested: clock::now(),
            entry,
        }
    }

    pub fn is_latched(&self) -> bool {
        self.done
    }

    /// Whether work is under way or due.
    pub fn is_busy(&self) -> bool {
        !matches!(self.phase, Phase::Idle) || self.basis.as_ref().is_some_and(Basis::is_outdated)
    }

    /// When it next needs a turn, if nothing else happens.
    pub fn alarm(&self) -> Option<Instant> {
        let basis = self.basis.as_ref().filter(|_| matches!(self.phase, Phase::Idle))?;
        if basis.is_outdated() { Some(self.rested) } else { basis.expires }
    }

    /// Forgets the last decision. A write that is under way is seen through, so that it is counted.
    pub fn reset(&mut self) {
        if !matches!(self.phase, Phase::Writing(_)) {
            self.phase = Phase::Idle;
        }
        (self.basis, self.holdup) = (None, None);
        self.queue.clear();
        self.setbacks.clear();
        self.retry = None;
        self.enter(State::Pending, "", false);
    }

    pub fn restart(&mut self) {
        (self.step, self.done) = (self.entry.step.fresh(), false);
        self.reset();
    }

    /// Takes the step one phase further if it can. Returns whether it did.
    pub fn advance(&mut self, gate: &Gate, observer: &mut dyn Observer, cx: &mut Context<'_>) -> bool {
        if self.is_latched() {
            return false;
        }
        let holdup = match gate {
            Gate::Closed(holdup) if self.entry.role == Role::Goal => holdup.clone(),
            _ => None,
        };
        let may_act = *gate == Gate::Open || holdup.is_some();
        let gist = |holdup: &Option<StepStatus>| holdup.as_ref().map(|step| (step.name.clone(), step.state));
        if gist(&holdup) != gist(&self.holdup) || (matches!(gate, Gate::Closed(_)) && !may_act) {
            self.reset();
        }
        self.holdup = holdup;
        let is_due = |basis: &Basis| basis.is_outdated() && self.rested <= clock::now();
        match &mut self.phase {
            Phase::Idle if may_act && self.basis.as_ref().is_none_or(is_due) => self.ask(cx),
            Phase::Deciding(work) => match work.poll_unpin(cx) {
                Poll::Ready(decided) => self.phase = Phase::Decided(Box::new(decided)),
                Poll::Pending => return false,
            },
            Phase::Decided(_) | Phase::Queued if may_act => {
                match std::mem::replace(&mut self.phase, Phase::Idle) {
                    Phase::Decided(decided) => self.accept(*decided),
                    _ => self.next_change(),
                }
            }
            Phase::Writing(work) => match work.poll_unpin(cx) {
                Poll::Ready((change, result)) => self.written(&change, result, observer),
                Poll::Pending => return false,
            },
            _ => return false,
        }
        true
    }

    fn ask(&mut self, cx: &mut Context<'_>) {
        let trigger = match (&self.basis, self.status.state) {
            (None, _) => Trigger::Start,
            (_, State::Satisfied) => Trigger::Recheck,
            _ => Trigger::Retry,
        };
        let mut view = StepContext::new(&self.cluster, trigger);
        view.holdup.clone_from(&self.holdup);
        let step = self.step.clone();
        let (began, mut work) =
            (clock::now(), async move { (step.decide(&view).await, view.into_basis()) }.boxed_local());
        let Poll::Ready(decided) = work.poll_unpin(cx) else {
            self.phase = Phase::Deciding(work);
            return;
        };
        if clock::since(began) > COSTLY && !matches!(decided.0, Ok(Decision::Changes(_))) {
            self.rested = clock::now() + (clock::since(began) * 4).min(LONGEST_REST);
        }
        self.phase = Phase::Decided(Box::new(decided));
    }

    fn accept(&mut self, (decision, basis): Decided) {
        // The old basis is dropped only now, which keeps its watches open across the decision.
        self.basis = Some(basis);
        match decision {
            Err(reason) => return self.fail(reason),
            Ok(Decision::Changes(changes)) => {
                if matches!(self.status.state, State::Pending | State::Satisfied) {
                    self.enter(
                        State::Changing,
                        &text::some_of(changes.iter().map(|change| &change.object), ", "),
                        false,
                    );
                }
                (self.queue, self.wrote, self.phase) = (changes.into(), false, Phase::Queued);
                return;
            }
            Ok(Decision::Holds(what)) => self.enter(State::Satisfied, &what, true),
            Ok(Decision::Done(what)) => {
                self.enter(State::Satisfied, &what, true);
                self.done = true;
            }
        }
        self.retry = None;
        if self.is_latched() {
            self.basis = None;
        }
    }

    fn next_change(&mut self) {
        let Some(change) = self.queue.pop_front() else { return self.conclude() };
        let (cluster, ledger, remedy) = (self.cluster.clone(), self.ledger.clone(), self.step.fight_remedy());
        self.phase = Phase::Writing(Box::pin(async move {
            let result = attempt(&change, &cluster, &ledger, remedy).await;
            (change, result)
        }));
    }

    fn written(&mut self, change: &Change, result: Result<Outcome, Reason>, observer: &mut dyn Observer) {
        if matches!(result, Ok(Outcome::Shown)) {
            observer.changed(&self.entry.name, change);
        }
        if self.basis.is_none() {
            self.phase = Phase::Idle;
            return;
        }
        self.phase = Phase::Queued;
        match result {
            Ok(_) => self.wrote = true,
            Err(setback) => self.setbacks.push(setback),
        }
    }

    /// All changes of a decision have been tried. The gravest setback sets the state.
    fn conclude(&mut self) {
        match self.setbacks.drain(..).max_by_key(Reason::kind).filter(|_| !self.wrote) {
            Some(reason) => self.fail(reason),
            None => self.expire_at(clock::now()),
        }
    }

    fn fail(&mut self, reason: Reason) {
        let (now, kind, wording) = (clock::now(), reason.kind(), Wording::of(&reason));
        let mut backoff = self.retry.take().unwrap_or(Backoff::new(now));
        let conclusive =
            if kind == Kind::Failed { now - backoff.since >= LASTING } else { kind != Kind::Settling };
        self.enter(if kind.blocks() { State::Blocked } else { State::Waiting }, &wording.text, conclusive);
        self.status.wording = Some(wording).filter(|_| self.holdup.is_none());
        self.fatal = reason.error().filter(|_| kind == Kind::Fatal).cloned();
        let pause = match kind {
            Kind::Rejected => retry::SLOW,
            Kind::Failed => {
                let pause = crate::random::jitter(backoff.pause(self.step.pace(), now));
                self.retry = Some(backoff);
                pause * if reason.error().and_then(Error::code) == Some(401) { 10 } else { 1 }
            }
            _ => return reason.ends_at().into_iter().for_each(|at| self.expire_at(at)),
        };
        self.basis = Some(Basis { sightings: Vec::new(), expires: Some(now + pause.min(retry::SLOW)) });
    }

    fn expire_at(&mut self, at: Instant) {
        if let Some(basis) = &mut self.basis {
            basis.expires = Some(basis.expires.map_or(at, |earlier| earlier.min(at)));
        }
    }

    fn enter(&mut self, state: State, reason: &str, conclusive: bool) {
        // While it is held up, the goal only keeps the record, and stays pending itself.
        let (state, reason) = if self.holdup.is_some() { (State::Pending, "") } else { (state, reason) };
        if self.status.state != state {
            (self.status.state, self.status.since) = (state, clock::wall());
        }
        self.status.wording = None;
        (self.status.reason, self.conclusive) = (text::one_line(reason), conclusive);
    }
}

async fn attempt(
    change: &Change,
    cluster: &Cluster,
    ledger: &Ledger,
    remedy: &'static str,
) -> Result<Outcome, Reason> {
    if let Some(reason) = Reason::against(change) {
        return Err(reason);
    }
    if let Some(fight) = ledger.standoff(change, cluster, remedy).await? {
        return Err(Reason::Fight(fight));
    }
    let outcome = cluster
        .write(change)
        .await
        .map_err(|error| Reason::WriteFailed { object: change.object.clone(), error })?;
    if outcome != Outcome::Outdated {
        ledger.note(change, outcome, clock::now());
    }
    Ok(outcome)
}
