//! A wait is not done on an object that another step is about to change.
//!
//! This is no dependency in the graph. That would wait for the whole step, which may be optional, or may need a
//! type from a step after the wait. And only an object itself says which Helm release it belongs to.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::finished::AppliedJob;
use super::readiness::not_done;
use crate::api::Error;
use crate::api::resource::ApiResource;
use crate::api::wire::object::Object;
use crate::api::wire::outline::{Outline, RELEASE_ANNOTATIONS};
use crate::config;
use crate::graph::{Reader, Reason, RootCause};
use crate::manifests::Release;
use crate::manifests::record::{self, Record};
use crate::manifests::standing::{Bid, Standing};
use crate::steps::apply_step::ApplyStep;
use crate::steps::inventory::watch_record;

/// One of this agent's `[helm.NAME]`.
#[derive(Clone)]
pub struct HelmStep {
    pub name: String,
    /// The release's name and namespace.
    release: [String; 2],
    version: String,
    revision: u64,
    is_once: bool,
}

impl HelmStep {
    pub fn new(name: &str, table: &config::Helm, Release { wanted, recipe }: &Release) -> Self {
        Self {
            name: name.into(),
            release: [wanted.name.clone(), wanted.namespace.clone()],
            version: recipe.digest(),
            revision: table.revision,
            is_once: table.once,
        }
    }

    fn holds(&self, object: &Object) -> bool {
        RELEASE_ANNOTATIONS.iter().zip(&self.release).all(|(key, own)| object.annotation(key) == Some(own))
    }

    fn has_deployed(&self, record: &Record, agent: &str) -> bool {
        let bid = Bid { agent, version: &self.version, revision: self.revision, is_news: true };
        (self.is_once && record.ever_complete) || (record.complete && record.standing(&bid) != Standing::Wins)
    }
}

/// The steps that change what a wait is for, apart from those that the user has put after it.
#[derive(Clone, Default)]
pub struct Holders {
    pub applies: Vec<ApplyStep>,
    /// Any of them may turn out to have the object.
    pub charts: Vec<HelmStep>,
    /// The Jobs of all apply steps. Their records say how one ended that has been cleaned up.
    pub jobs: Arc<[AppliedJob]>,
    /// There is such a step among the applies, patches and tolerations. It may change the object in a way that
    /// the object does not foretell, as with a restart.
    pub may_change_later: bool,
}

/// The holders' records by step. One that cannot be read is left out, and its step is not waited for.
pub type Records = BTreeMap<String, Option<Arc<Record>>>;

impl Holders {
    /// Read the objects after this, not before.
    pub async fn records(&self, reader: &Reader) -> Result<Records, Error> {
        let mut records = Records::new();
        let applies = self.applies.iter().map(|step| &step.name);
        for step in applies.chain(self.charts.iter().map(|step| &step.name)) {
            match watch_record(reader, &record::address(step)).await {
                Err(error) if error.is_forbidden() => break,
                stored => {
                    let record = stored?.map(|stored| stored.record.clone()).transpose();
                    records.extend(record.ok().map(|record| (step.to_owned(), record)));
                }
            }
        }
        Ok(records)
    }

    /// Fails if one of the steps has yet to write one of the objects.
    pub fn check(
        &self,
        agent: &str,
        records: &Records,
        resource: &ApiResource,
        objects: &[Rc<Outline>],
    ) -> Result<(), Reason> {
        for object in objects.iter().map(|outline| outline.open()) {
            let address = object.address(resource);
            let record = |step: &str| records.get(step).map(Option::as_deref);
            let apply = self.applies.iter().find(|step| {
                record(&step.name).is_some_and(|record| step.will_change(record, agent, &address, &object))
            });
            let chart = self.charts.iter().filter(|step| step.holds(&object)).find(|step| {
                record(&step.name)
                    .is_some_and(|record| !record.is_some_and(|record| step.has_deployed(record, agent)))
            });
            if let Some(step) = apply.map(|step| &step.name).or(chart.map(|step| &step.name)) {
                let cause = format!("{step} has yet to write it");
                let root_cause = RootCause::new(cause.clone(), format!("look at the step {step}"));
                return Err(not_done(&[(address.to_string(), cause)], root_cause));
            }
        }
        Ok(())
    }
}
