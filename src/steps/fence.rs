//! No step writes for a generation that is no longer active.
//!
//! Kubernetes cannot make a write depend on a second object. So the head is read after the step has read its objects,
//! and each write is guarded by its object as it was read. A write then never lands over one of a later generation.
//!
//! The pages with those objects' entries are read again too, as a restore of etcd may have taken them back.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use crate::api::retry::Policy;
use crate::cache::Store;
use crate::clock::{self, Instant};
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Role, Step, View, WriteResult};
use crate::site::Generation;
use crate::site::store::{self, SiteSecret, StoredHead};

#[derive(Clone)]
pub struct Fenced<S> {
    pub step: S,
    pub generation: Arc<Generation>,
}

fn is_active(generation: &Generation, secrets: &Store<SiteSecret>) -> bool {
    StoredHead::of(secrets)
        .is_ok_and(|stored| stored.head.active().is_some_and(|active| active.is(generation)))
}

async fn reread_pages(
    reader: &Reader,
    secrets: &View<SiteSecret>,
    assessment: &Assessment,
) -> Result<(), Reason> {
    let numbers = BTreeSet::from_iter(assessment.changes.iter().filter_map(|change| change.inventory_page));
    for page in numbers.into_iter().map(store::page_address) {
        secrets.reread(&page).await?;
        if secrets.get(&page).is_none() {
            reader.wake_on(secrets, |_| true);
            let cause = format!("{page} is gone, and is being put back");
            return Err(ReasonKind::Settling.reason("inventory-missing", cause, "look at the step site"));
        }
    }
    Ok(())
}

impl<S: Step> Step for Fenced<S> {
    /// The inner step's assessment, which says whether the head must be read.
    type Observed = Assessment;

    const ROLE: Role = S::ROLE;
    const RETRY_POLICY: Policy = S::RETRY_POLICY;
    const WAKES_WHILE_FAILING: bool = S::WAKES_WHILE_FAILING;
    const FIGHT_REMEDY: &'static str = S::FIGHT_REMEDY;

    async fn observe(&mut self, reader: &Reader) -> Result<Assessment, Reason> {
        let observed = self.step.observe(reader).await?;
        let mut assessment =
            self.step.assess(observed, &Context { now: clock::now(), ..reader.context.clone() });
        let head = store::head_address();
        if assessment.changes.is_empty() || reader.is_planned(&head) {
            return Ok(assessment);
        }
        let secrets = reader.view::<SiteSecret>(&store::query(), |_| false).await?;
        secrets.reread(&head).await?;
        if !is_active(&self.generation, secrets.store()) {
            reader.wake_on(&secrets, SiteSecret::is_head);
            let cause = format!("{} is no longer active", self.generation.title());
            return Err(ReasonKind::Settling.reason("generation-replaced", cause, "look at the step site"));
        }
        reread_pages(reader, &secrets, &assessment).await?;
        let generation = self.generation.clone();
        let is_still_active: Rc<dyn Fn() -> bool> = Rc::new(move || {
            is_active(&generation, secrets.store())
                && !secrets.store().may_be_gone(&head.namespace, &head.name)
        });
        assessment.changes.iter_mut().for_each(|change| change.require(is_still_active.clone()));
        Ok(assessment)
    }

    fn assess(&mut self, assessment: Assessment, _: &Context) -> Assessment {
        assessment
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        self.step.on_written(result, now);
    }
}
