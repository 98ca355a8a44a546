//! Jobs that have finished and been cleaned up. A wait on one stays done, by the word of the record.

use std::rc::Rc;

use serde_json::json;

use crate::api::Error;
use crate::api::resource::{ListParams, ObjectRef};
use crate::api::wire::object::Object;
use crate::api::wire::outline::Outline;
use crate::config;
use crate::graph::StepContext;
use crate::manifests::record::{self, Record, Stored};
use crate::manifests::standing::{Bid, Standing};
use crate::manifests::{Bundle, Desired, Key};
use crate::scheduling::label::LabelMap;
use crate::scheduling::selector::Selector;

/// A Job in one of this agent's `[apply.NAME]`.
pub struct AppliedJob {
    record: ObjectRef,
    key: Key,
    digest: String,
    labels: LabelMap,
    /// Of its step.
    version: String,
    revision: u64,
    is_once: bool,
}

impl AppliedJob {
    pub fn of(step: &str, table: &config::Apply, bundle: &Bundle, desired: &Desired) -> Option<Self> {
        let (key, manifest) = (Some(&desired.key).filter(|key| key.is_job())?.clone(), &desired.manifest);
        let labels = |at| serde_json::from_value::<LabelMap>(manifest.body.pointer(at)?.clone()).ok();
        // A Job without labels gets those of its pods.
        let own = labels("/metadata/labels").filter(|labels| !labels.is_empty());
        let labels = own.or_else(|| labels("/spec/template/metadata/labels")).unwrap_or_default();
        Some(Self {
            record: record::address(step),
            key,
            digest: desired.digest.clone(),
            labels,
            version: bundle.version.clone(),
            revision: table.revision,
            is_once: table.once,
        })
    }

    /// The end of another manifest's Job counts only if this agent will not apply its own.
    fn end_in<'a>(&self, record: &'a Record, agent: &str) -> Option<&'a String> {
        let bid = Bid { agent, version: &self.version, revision: self.revision, is_news: true };
        let is_final =
            (self.is_once && record.ever_complete) || record.standing(&bid) == Standing::StandsDown;
        record.objects.get(&self.key).filter(|entry| is_final || entry.digest == self.digest)?.end.as_ref()
    }
}

/// Adds those of `jobs` that the wait covers, that are not among `found`, and whose end is recorded.
pub async fn add_cleaned_up(
    context: &StepContext,
    jobs: &[AppliedJob],
    (query, selector): (&ListParams, Option<&Selector>),
    mut found: Vec<Rc<Outline>>,
) -> Result<Vec<Rc<Outline>>, Error> {
    for job in jobs {
        let address = job.key.address(&query.resource);
        let is_covered = job.key.is_at(&address)
            && ListParams { labels: String::new(), ..query.clone() }.covers(&address)
            && selector.is_none_or(|selector| selector.matches(&job.labels));
        if !is_covered || found.iter().any(|live| live.open().text("/metadata/name") == job.key.name) {
            continue;
        }
        let name = job.record.name.clone();
        let stored = match context.view(&record::all(), move |stored: &Stored| stored.name == name).await {
            Err(error) if error.is_forbidden() => break,
            records => records?.get(&job.record),
        };
        let (record, agent) =
            (stored.as_ref().and_then(|stored| stored.record.as_deref().ok()), context.own_name()?);
        if let Some(end) = record.and_then(|record| job.end_in(record, &agent)) {
            let metadata = json!({ "name": address.name, "namespace": address.namespace });
            let status = json!({ "conditions": [{ "type": end, "status": "True" }] });
            found.push(Outline::of(&Object(json!({ "metadata": metadata, "status": status }))).into());
        }
    }
    Ok(found)
}
