//! `health.STEP`: the objects of an apply, helm or patch step are healthy. This is that step's companion.
//!
//! `subjects.rs` says which objects those are. `observe.rs` reads each and judges it by the rules in `crate::health`.
//! `boot.rs` finds a status that is left over from before a reboot. `decide.rs` adds the times: the grace after ready,
//! a Deployment's progress deadline, and the time for which pods without a probe must stay up.

mod boot;
pub(super) mod decide;
pub(super) mod observe;
mod subjects;

use super::idle::Idle;
use super::node::NODE;
use super::site_steps::SiteSteps;
use crate::config::Untaint;
use crate::graph::{Assessment, Context, Reader, Reason, Role, Step, StepSpec};
use crate::site::companion_of;
use decide::HealthTimer;
use observe::{HealthObserver, Observed};
use subjects::Subjects;

/// Every such step gets a companion, so that `after` can name it. One that checks nothing is not listed.
pub fn steps(shared: &SiteSteps, untaint: &Untaint) -> Vec<StepSpec> {
    let site = &shared.site;
    let enabled = site.steps().map(|(step, _, optional)| (step, optional));
    let disabled = site.disabled.keys().map(|step| (step.clone(), true));
    let companion = |(step, optional): (String, bool)| {
        let name = companion_of(&step)?;
        let spec = match Subjects::of_step(site, &step).filter(|_| site.health.enabled) {
            Some(subjects) => {
                let observer = HealthObserver::new(subjects, shared, untaint);
                let has_changed =
                    shared.generation.as_ref().is_some_and(|active| active.health.unproven.contains(&step));
                let timer = HealthTimer::new(site.health.grace, has_changed);
                StepSpec::new(&name, &[&step, NODE], Companion { observer, timer })
            }
            None => StepSpec::new(&name, &[&step], Idle("")).with_role(Role::Chore),
        };
        Some(spec.placed(&[], optional))
    };
    enabled.chain(disabled).filter_map(companion).collect()
}

#[derive(Clone)]
struct Companion {
    observer: HealthObserver,
    timer: HealthTimer,
}

impl Step for Companion {
    type Observed = Observed;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        self.observer.observe(reader).await
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        self.timer.assess(observed, context)
    }
}
