//! The decisions that a run would carry out, without the writes.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::context::{Note, StepContext, Trigger};
use super::order::{Graph, StepSpec};
use super::progress::State;
use super::reason::{Kind, Reason};
use super::step::{Decision, Role};
use super::wording::Wording;
use crate::cache::Cluster;
use crate::change::{Change, write};
use crate::input::{Withheld, text};

pub struct Planned {
    pub name: String,
    pub optional: bool,
    /// Where the step would stand once its changes are made.
    pub state: State,
    pub reason: String,
    /// Of a wait or a block.
    pub code: Option<&'static str>,
    pub changes: Vec<Change>,
    pub notes: Vec<Note>,
    /// The cluster could not be read, so the plan is incomplete.
    pub failed: bool,
    /// Only with `--show-secrets`.
    pub withheld: Vec<Withheld>,
}

pub async fn plan(graph: &Graph, cluster: &Rc<Cluster>, shows_secrets: bool) -> Vec<Planned> {
    let (mut steps, mut passable) = (Vec::new(), BTreeSet::new());
    for spec in graph.specs() {
        let unmet = text::join(spec.after.iter().filter(|name| !passable.contains(name)), ", ");
        let mut step = Planned {
            name: spec.name.clone(),
            optional: spec.optional,
            state: State::Pending,
            reason: format!("after {unmet}"),
            code: None,
            changes: Vec::new(),
            notes: Vec::new(),
            failed: false,
            withheld: Vec::new(),
        };
        if unmet.is_empty() {
            let mut context = StepContext::new(cluster, Trigger::Start);
            context.planning = true;
            context.shows_secrets = shows_secrets;
            let outcome = foresee(spec, &mut context, cluster, &mut step).await;
            context.report_withheld(outcome.as_ref().err().and_then(Reason::withheld));
            step.withheld = context.withheld.take();
            if outcome.as_ref().err().is_none_or(|reason| reason.kind() == Kind::Settling) {
                passable.insert(&spec.name);
            }
            step.conclude(outcome);
        }
        let is_idle = step.changes.is_empty() && matches!(step.state, State::Pending | State::Satisfied);
        if spec.role != Role::Chore || !is_idle {
            steps.push(step);
        }
    }
    steps
}

impl Planned {
    fn conclude(&mut self, outcome: Result<String, Reason>) {
        match outcome {
            Ok(what) => {
                self.state = State::Satisfied;
                self.reason = what;
            }
            Err(reason) => {
                let wording = Wording::of(&reason);
                self.state = if reason.kind().blocks() { State::Blocked } else { State::Waiting };
                self.reason = wording.text;
                self.code = Some(wording.code);
                self.failed = reason.error().is_some();
            }
        }
    }
}

/// Asks the step as a run would, until it wants nothing that is not in the plan already.
async fn foresee(
    spec: &StepSpec,
    context: &mut StepContext,
    cluster: &Rc<Cluster>,
    plan: &mut Planned,
) -> Result<String, Reason> {
    let (step, planned) = (spec.step.fresh(), &mut plan.changes);
    loop {
        let decision = step.decide(context).await;
        let (foreseen, notes) = context.foreseen.take();
        planned.extend(foreseen);
        plan.notes.extend(notes);
        let mut changes = match decision? {
            Decision::Holds(what) | Decision::Done(what) => return Ok(what),
            Decision::Changes(changes) => changes,
        };
        let obstacle = changes.iter().find_map(Reason::against);
        let is_new =
            |new: &Change| !planned.iter().any(|old| old.object == new.object && old.diff == new.diff);
        changes.retain(|change| Reason::against(change).is_none() && is_new(change));
        if changes.is_empty() {
            return obstacle.map_or(Ok(String::new()), Err);
        }
        changes.iter().for_each(|change| write::plan_write(cluster, change));
        planned.append(&mut changes);
        context.trigger = Trigger::Written;
    }
}
