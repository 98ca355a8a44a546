//! The decisions that a run would carry out, without the writes.

use std::rc::Rc;

use super::{Decision, Entry, Graph, Role, State, View};
use crate::api::Error;
use crate::cache::Cluster;
use crate::change::Change;
use crate::input::text;

pub struct Planned {
    pub name: String,
    pub optional: bool,
    /// Where the step would stand once its changes are made.
    pub state: State,
    pub reason: String,
    pub changes: Vec<Change>,
    /// The cluster could not be read, so the plan is incomplete.
    pub failed: bool,
    /// The steps after it can be planned.
    passable: bool,
}

pub async fn plan(graph: &Graph, cluster: &Rc<Cluster>) -> Vec<Planned> {
    let mut steps: Vec<Planned> = Vec::new();
    for entry in graph.entries() {
        let unmet = steps.iter().filter(|step| entry.after.contains(&step.name) && !step.passable);
        let unmet = text::join(unmet.map(|step| &step.name), ", ");
        let mut step = Planned {
            name: entry.name.clone(),
            optional: entry.optional,
            state: State::Pending,
            reason: format!("after {unmet}"),
            changes: Vec::new(),
            failed: false,
            passable: false,
        };
        if unmet.is_empty()
            && let Err(error) = foresee(entry, cluster, &mut step).await
        {
            (step.state, step.reason, step.failed) = (State::Waiting, error.to_string(), true);
        }
        steps.push(step);
    }
    let idle_chore = |step: &Planned, entry: &Entry| {
        entry.role == Role::Chore
            && step.changes.is_empty()
            && matches!(step.state, State::Pending | State::Satisfied)
    };
    steps
        .into_iter()
        .zip(graph.entries())
        .filter(|(step, entry)| !idle_chore(step, entry))
        .map(|(step, _)| step)
        .collect()
}

/// Asks the step as a run would, until it wants nothing that is not in the plan already.
async fn foresee(entry: &Entry, cluster: &Rc<Cluster>, step: &mut Planned) -> Result<(), Error> {
    let mut view = View::new(cluster);
    view.planning = true;
    (step.state, step.reason, step.passable) = loop {
        match entry.step.decide(&view).await? {
            Decision::Satisfied(what) => break (State::Satisfied, what, true),
            Decision::Settling(why) => break (State::Waiting, why, true),
            Decision::Waiting(why) => break (State::Waiting, why, false),
            Decision::Blocked { reason, remedy } => {
                break (State::Blocked, format!("{reason}; {remedy}"), false);
            }
            Decision::Changes(mut changes) => {
                let restraint = changes.iter().find_map(Change::restraint);
                let planned = |new: &Change| {
                    step.changes.iter().any(|old| old.object == new.object && old.diff == new.diff)
                };
                changes.retain(|change| change.restraint().is_none() && !planned(change));
                if changes.is_empty() {
                    break restraint
                        .map_or((State::Satisfied, String::new(), true), |why| (State::Waiting, why, false));
                }
                changes.iter().try_for_each(|change| cluster.pretend(change))?;
                step.changes.append(&mut changes);
                view.first = false;
            }
        }
    };
    Ok(())
}
