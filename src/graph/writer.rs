//! Makes the steps' changes: one at a time to an object, a few at a time to a type, and none that
//! has been undone too often.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::LocalBoxFuture;

use super::fights::{CHANGE_DROPPED, FightLimiter};
use super::order::StepSpec;
use super::reason::Reason;
use super::step::WriteResult;
use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::cache::Cluster;
use crate::change::{Change, Outcome, Write, WriteOutput, write};
use crate::clock;

/// These are fewer than the client lets through, so that reads need not queue behind slow writes. The runner
/// offers room in the graph's order, so a thousand rules cannot keep the untaint waiting.
const WRITES_PER_TYPE: usize = 6;
const WRITES_APART_FROM_NODES: usize = 10;

/// What a write goes to. The condition counts apart from its Node, as it must be able to report a write that hangs.
#[derive(Clone, PartialEq)]
struct WriteTarget {
    object: ObjectRef,
    is_node: bool,
    is_condition: bool,
}

impl WriteTarget {
    fn of(change: &Change) -> Self {
        let is_condition = change.write.is_to_condition();
        Self { object: change.object.clone(), is_node: change.node_name().is_some(), is_condition }
    }
}

pub struct Writer {
    cluster: Rc<Cluster>,
    pub limiter: RefCell<FightLimiter>,
    under_way: RefCell<Vec<WriteTarget>>,
}

impl Writer {
    pub fn new(cluster: &Rc<Cluster>) -> Rc<Self> {
        Rc::new(Self { cluster: cluster.clone(), limiter: RefCell::default(), under_way: RefCell::default() })
    }

    pub fn has_room(&self, change: &Change) -> bool {
        // The steps' edits of the inventory are merged, so they must be under way together.
        if matches!(change.write, Write::Store { .. }) {
            return true;
        }
        let target = WriteTarget::of(change);
        let under_way = self.under_way.borrow();
        let mut same_type = under_way.iter().filter(|other| {
            other.is_condition == target.is_condition && other.object.resource == change.object.resource
        });
        (target.is_node || under_way.iter().filter(|other| !other.is_node).count() < WRITES_APART_FROM_NODES)
            && same_type.clone().count() < WRITES_PER_TYPE
            && same_type.all(|other| other.object != change.object)
    }

    /// There must be room for the change. The future must be polled to its end.
    pub fn send(self: Rc<Self>, step: Arc<StepSpec>, change: Change) -> LocalBoxFuture<'static, WriteResult> {
        let target = (!matches!(change.write, Write::Store { .. })).then(|| WriteTarget::of(&change));
        self.under_way.borrow_mut().extend(target.clone());
        Box::pin(async move {
            let output = self.attempt(&step, &change).await;
            self.under_way.borrow_mut().retain(|other| Some(other) != target.as_ref());
            // A heartbeat that fails must not withdraw ready.
            let is_heartbeat = matches!(change.write, Write::Heartbeat { .. });
            let is_skipped = output
                .as_ref()
                .is_err_and(|reason| is_heartbeat || (change.is_optional && is_refusal(reason)));
            WriteResult { change, output, is_skipped }
        })
    }

    async fn attempt(&self, step: &StepSpec, change: &Change) -> Result<WriteOutput, Reason> {
        if let Some(reason) = Reason::against(change) {
            return Err(reason);
        }
        if write::is_outdated(&self.cluster, change) {
            return Ok(Outcome::Outdated.into());
        }
        let fight = self.limiter.borrow().check(&step.name, change, clock::now());
        if let Some(mut fight) = fight {
            if fight.needs_rivals() {
                let rivals = write::rivals(&self.cluster, &change.object, &fight.field.path).await?;
                self.limiter.borrow_mut().note_rivals(&mut fight, rivals);
            }
            return Err(fight.reason(&change.object, step.fight_remedy));
        }
        let output = write::write(&self.cluster, change).await;
        let output = output.map_err(|error| Reason::write_failed(&change.object, error))?;
        if output.outcome != Outcome::Outdated {
            self.limiter.borrow_mut().note(&step.name, change, output.outcome, clock::now());
        }
        Ok(output)
    }
}

/// Whether the server will not store a change, as with an admission policy against it.
fn is_refusal(reason: &Reason) -> bool {
    reason.is_forbidden() || matches!(reason.error, Some(Error::Invalid(_))) || reason.code == CHANGE_DROPPED
}
