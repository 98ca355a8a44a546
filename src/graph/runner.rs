//! Runs the steps side by side, each as soon as its dependencies hold and again when it must.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::time::sleep_until;

use super::fight::Ledger;
use super::slot::{Gate, Slot};
use super::{Graph, Observer, Progress, Role, State};
use crate::api::Error;
use crate::cache::Cluster;
use crate::clock::{self, Instant};

/// Why [`Runner::run`] returned.
pub enum End {
    Ready,
    /// A step that the goal needs is blocked.
    Blocked,
    Fatal(Error),
}

pub struct Runner {
    slots: Vec<Slot>,
    cluster: Rc<Cluster>,
    ledger: Rc<Ledger>,
    epoch: u64,
}

impl Runner {
    pub fn new(graph: Graph, cluster: Rc<Cluster>) -> Self {
        let ledger = Rc::default();
        let slots = graph.0.into_iter().map(|entry| Slot::new(entry, &cluster, &ledger)).collect();
        Self { slots, epoch: cluster.epoch(), cluster, ledger }
    }

    /// With `once`, returns when the graph is ready or blocked. It may be cancelled and called again.
    pub async fn run(&mut self, observer: &mut dyn Observer, once: bool) -> End {
        let cluster = self.cluster.clone();
        loop {
            observer.progress(&self.progress());
            if let Some(end) = self.end(once) {
                return end;
            }
            // A single run needs a watch only if it waits, or if optional steps outlast the goal.
            let lingers = |slot: &Slot| match slot.status.state {
                State::Satisfied => slot.entry.role == Role::Goal,
                state => matches!(state, State::Waiting | State::Blocked),
            };
            if !once || self.slots.iter().any(lingers) {
                cluster.follow();
            }
            let now = clock::now();
            self.ledger.forget_settled(now);
            // An alarm that has passed belongs to a step that waits for a dependency to answer.
            let alarms = self.slots.iter().enumerate().filter(|&(at, _)| self.gate(at) != Gate::Unsure);
            let alarm =
                alarms.filter_map(|(_, slot)| slot.alarm()).fold(now + observer.pulse(), Instant::min);
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.turn(observer, cx)) => tokio::task::coop::consume_budget().await,
                () = cluster.changed() => {}
                () = sleep_until(alarm) => {}
            }
        }
    }

    pub fn progress(&self) -> Progress {
        let listed = |slot: &&Slot| {
            slot.entry.role != Role::Chore || !matches!(slot.status.state, State::Pending | State::Satisfied)
        };
        Progress {
            node: self.cluster.own_name().ok().map(|name| name.to_string()),
            ready: self
                .goal()
                .filter(|goal| goal.status.state == State::Satisfied)
                .map(|goal| goal.status.reason.clone()),
            steps: self.slots.iter().filter(listed).map(|slot| slot.status.clone()).collect(),
        }
    }

    fn goal(&self) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.entry.role == Role::Goal)
    }

    fn end(&self, once: bool) -> Option<End> {
        if let Some(error) = self.slots.iter().find_map(|slot| slot.fatal.clone()) {
            return Some(End::Fatal(error));
        }
        // Optional steps get their turn, and a verdict is stored, before a single run ends.
        let finishing =
            |slot: &Slot| slot.is_busy() && (slot.status.state != State::Waiting || slot.conclusive);
        let goal = self.goal().filter(|_| once && !self.slots.iter().any(finishing))?;
        let mut needed = goal.entry.ancestors.iter().filter_map(|&at| self.slots.get(at)).chain([goal]);
        if goal.status.state == State::Satisfied {
            return Some(End::Ready);
        }
        needed.any(|slot| slot.status.state == State::Blocked).then_some(End::Blocked)
    }

    /// Gives every step a turn, dependencies first, so that each sees their latest word.
    fn turn(&mut self, observer: &mut dyn Observer, cx: &mut Context<'_>) -> Poll<()> {
        let mut moved = false;
        for at in 0..self.slots.len() {
            // The bound leaves room for the report when a step needs no I/O to keep going.
            for _ in 0..8 {
                let gate = self.gate(at);
                let Some(slot) = self.slots.get_mut(at) else { break };
                let before = slot.status.state;
                let advanced = slot.advance(&gate, observer, cx);
                moved |= advanced || slot.status.state != before;
                if self.epoch != self.cluster.epoch() {
                    self.epoch = self.cluster.epoch();
                    self.slots.iter_mut().for_each(Slot::restart);
                    return Poll::Ready(());
                }
                if !advanced {
                    break;
                }
            }
        }
        if moved {
            return Poll::Ready(());
        }
        self.cluster.age();
        Poll::Pending
    }

    fn gate(&self, at: usize) -> Gate {
        let positions = self.slots.get(at).into_iter().flat_map(|slot| &slot.entry.ancestors);
        let ancestors = positions.filter_map(|&at| self.slots.get(at));
        if ancestors.clone().all(|slot| slot.status.state == State::Satisfied) {
            return if ancestors.clone().any(Slot::is_busy) { Gate::Unsure } else { Gate::Open };
        }
        let in_state = |state| ancestors.clone().find(|slot| slot.conclusive && slot.status.state == state);
        Gate::Closed(
            in_state(State::Blocked).or_else(|| in_state(State::Waiting)).map(|slot| slot.status.clone()),
        )
    }
}
