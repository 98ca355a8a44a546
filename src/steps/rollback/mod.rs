//! After a rollback out of a trial: takes back what the failed generation added, as the older content does not mention it.
//!
//! These steps wait for no other. What the failed generation added, such as a webhook, may be what keeps the others from holding.

mod objects;
mod patches;
pub(super) mod recorder;

use super::api::API;
use super::site_steps::SiteSteps;
use crate::graph::StepSpec;

pub fn steps(shared: &SiteSteps) -> Vec<StepSpec> {
    let is_rollback = shared.rollback().is_some();
    // In any other generation, this one only drops the notes of a trial that has been passed.
    let patches =
        shared.fenced(recorder::STEP, &[API], patches::UndoPatches::new(shared)).placed(&[], !is_rollback);
    let objects =
        is_rollback.then(|| shared.fenced("rollback.objects", &[API], objects::UndoObjects::new(shared)));
    objects.into_iter().chain([patches]).collect()
}
