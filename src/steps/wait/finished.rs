//! Jobs that have finished and been cleaned up. A wait on one stays done, by the word of the record.

use std::rc::Rc;

use serde_json::json;

use crate::api::Error;
use crate::api::resource::ListParams;
use crate::api::wire::object::Object;
use crate::api::wire::outline::Outline;
use crate::graph::Reader;
use crate::manifests::record::{self, Record};
use crate::manifests::standing::{Bid, Standing};
use crate::manifests::{Desired, Key};
use crate::scheduling::label::LabelMap;
use crate::scheduling::selector::Selector;
use crate::steps::apply_step::ApplyStep;
use crate::steps::inventory::watch_record;

/// A Job in one of this agent's `[apply.NAME]`.
pub struct AppliedJob {
    step: ApplyStep,
    key: Key,
    digest: String,
    labels: LabelMap,
}

impl AppliedJob {
    pub fn all_of(step: &ApplyStep) -> impl Iterator<Item = Self> {
        let jobs = step.bundle.objects.values().filter(|desired| desired.key.is_job());
        jobs.map(|Desired { key, manifest, digest, .. }| {
            let labels = |at| serde_json::from_value::<LabelMap>(manifest.body.pointer(at)?.clone()).ok();
            // A Job without labels gets those of its pods.
            let own = labels("/metadata/labels").filter(|labels| !labels.is_empty());
            let labels = own.or_else(|| labels("/spec/template/metadata/labels")).unwrap_or_default();
            Self { step: step.clone(), key: key.clone(), digest: digest.clone(), labels }
        })
    }

    /// The end of another manifest's Job counts only if this agent will not apply its own.
    fn end_in<'a>(&self, record: &'a Record, agent: &str) -> Option<&'a String> {
        let bid =
            Bid { agent, version: &self.step.bundle.version, revision: self.step.revision, is_news: true };
        let is_final =
            (self.step.is_once && record.ever_complete) || record.standing(&bid) == Standing::StandsDown;
        record.objects.get(&self.key).filter(|entry| is_final || entry.digest == self.digest)?.end.as_ref()
    }
}

/// Adds those of `jobs` that the wait covers, that are not among `found`, and whose end is recorded.
pub async fn add_cleaned_up(
    reader: &Reader,
    jobs: &[AppliedJob],
    query: &ListParams,
    selector: Option<&Selector>,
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
        let stored = match watch_record(reader, &record::address(&job.step.name)).await {
            Err(error) if error.is_forbidden() => break,
            stored => stored?,
        };
        let agent = reader.own_name()?;
        let record = stored.as_ref().and_then(|stored| stored.record.as_deref().ok());
        if let Some(end) = record.and_then(|record| job.end_in(record, &agent)) {
            let metadata = json!({ "name": address.name, "namespace": address.namespace });
            let status = json!({ "conditions": [{ "type": end, "status": "True" }] });
            found.push(Outline::of(&Object(json!({ "metadata": metadata, "status": status }))).into());
        }
    }
    Ok(found)
}
