//! Makes the steps' changes: one at a time to an object, a few at a time to a type, and none that
//! has been undone too often.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::LocalBoxFuture;

use super::limiter::UndoLimiter;
use super::reason::{FightCause, Reason};
use super::step::AnyStep;
use super::wording::cause;
use crate::api::resource::ObjectRef;
use crate::cache::Cluster;
use crate::change::{Change, Outcome, Write, write};
use crate::clock;

/// Fewer than the client lets through, so that reads need not queue behind slow writes. The runner
/// offers room in the graph's order, so a thousand rules cannot keep the untaint waiting.
const WRITES_PER_TYPE: usize = 6;
const WRITES_APART_FROM_NODES: usize = 10;

pub struct Attempt {
    /// The change, if it was made and read back.
    pub shown: Option<Box<Change>>,
    /// It was shown, and puts back what someone had undone.
    pub is_repair: bool,
    pub result: Result<(), Reason>,
}

/// What a write goes to. The condition has a lane of its own, as it must be able to report a write that hangs.
#[derive(Clone, PartialEq)]
struct Target {
    object: ObjectRef,
    is_node: bool,
    is_condition: bool,
}

impl Target {
    fn of(change: &Change) -> Self {
        let is_condition = matches!(change.write, Write::Condition { .. });
        Self { object: change.object.clone(), is_node: change.node_name().is_some(), is_condition }
    }
}

pub struct Writer {
    cluster: Rc<Cluster>,
    limiter: RefCell<UndoLimiter>,
    under_way: RefCell<Vec<Target>>,
}

impl Writer {
    pub fn new(cluster: &Rc<Cluster>) -> Rc<Self> {
        Rc::new(Self { cluster: cluster.clone(), limiter: RefCell::default(), under_way: RefCell::default() })
    }

    pub fn has_room(&self, change: &Change) -> bool {
        let (target, under_way) = (Target::of(change), self.under_way.borrow());
        let mut same_type = under_way.iter().filter(|other| {
            other.is_condition == target.is_condition && other.object.resource == change.object.resource
        });
        (target.is_node || under_way.iter().filter(|other| !other.is_node).count() < WRITES_APART_FROM_NODES)
            && same_type.clone().count() < WRITES_PER_TYPE
            && same_type.all(|other| other.object != change.object)
    }

    /// There must be room for it. The future must be polled to its end.
    pub fn start(
        self: &Rc<Self>,
        name: &str,
        step: &Rc<dyn AnyStep>,
        change: Change,
    ) -> LocalBoxFuture<'static, Attempt> {
        let (target, change) = (Target::of(&change), Box::new(change));
        self.under_way.borrow_mut().push(target.clone());
        let (writer, name, step) = (self.clone(), name.to_owned(), step.clone());
        Box::pin(async move {
            let outcome = match writer.attempt(&name, &*step, &change).await {
                Err(reason) if reason.is_refusal() && step.works_around(&change, &cause(&reason)) => {
                    Ok(Outcome::Outdated)
                }
                outcome => outcome,
            };
            writer.under_way.borrow_mut().retain(|other| *other != target);
            let shown = (outcome == Ok(Outcome::Shown)).then_some(change);
            let is_repair =
                shown.as_ref().is_some_and(|change| writer.limiter.borrow_mut().is_repair(&name, change));
            Attempt { shown, is_repair, result: outcome.map(drop) }
        })
    }

    async fn attempt(&self, name: &str, step: &dyn AnyStep, change: &Change) -> Result<Outcome, Reason> {
        if let Some(reason) = Reason::against(change) {
            return Err(reason);
        }
        if write::is_outdated(&self.cluster, change) {
            return Ok(Outcome::Outdated);
        }
        let refusal = self.limiter.borrow().check(name, change, clock::now());
        if let Some(mut refusal) = refusal {
            if let FightCause::Undone { rivals, remedy } = &mut refusal.fight.cause {
                *remedy = step.fight_remedy();
                if !refusal.knows_rivals {
                    *rivals =
                        write::rivals(&self.cluster, &change.object, &refusal.written_field.field).await?;
                    self.limiter.borrow_mut().note_rivals(name, change, &refusal.written_field, rivals);
                }
            }
            return Err(Reason::Fight(refusal.fight.into()));
        }
        let outcome = write::write(&self.cluster, change).await;
        let outcome =
            outcome.map_err(|error| Reason::WriteFailed { object: change.object.clone().into(), error })?;
        if outcome != Outcome::Outdated {
            self.limiter.borrow_mut().note(name, change, outcome, clock::now());
        }
        Ok(outcome)
    }
}
