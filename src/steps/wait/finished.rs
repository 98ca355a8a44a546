//! Jobs that have finished and been cleaned up. A wait on one stays done, as the inventory has its end.

use std::rc::Rc;

use serde_json::json;

use crate::api::resource::ListParams;
use crate::api::wire::object::Object;
use crate::api::wire::outline::Outline;
use crate::graph::{Reader, Reason};
use crate::manifests::Key;
use crate::scheduling::label::LabelMap;
use crate::scheduling::selector::Selector;
use crate::site::inventory::Inventory;
use crate::steps::apply_step::ApplyStep;
use crate::steps::inventory::InventoryAccess;

/// A Job in one of the site's `[apply.NAME]`.
pub struct AppliedJob {
    is_once: bool,
    key: Key,
    digest: String,
    labels: LabelMap,
}

impl AppliedJob {
    pub fn all_of(step: &ApplyStep) -> Vec<Self> {
        let jobs = step.bundle.objects.values().filter(|desired| desired.key.is_job());
        jobs.map(|desired| {
            let manifest = desired.manifest();
            let labels = |at| serde_json::from_value::<LabelMap>(manifest.pointer(at)?.clone()).ok();
            // A Job without labels gets those of its pods.
            let own = labels("/metadata/labels").filter(|labels| !labels.is_empty());
            let labels = own.or_else(|| labels("/spec/template/metadata/labels")).unwrap_or_default();
            Self { is_once: step.is_once, key: desired.key.clone(), digest: desired.digest.clone(), labels }
        })
        .collect()
    }

    /// The end of another manifest's Job counts only if this one will not be applied.
    fn end_in<'a>(&self, inventory: &'a Inventory) -> Option<&'a String> {
        let entry = inventory.get(&self.key)?;
        let is_final = self.is_once && !entry.completed_in.is_empty();
        entry.end.as_ref().filter(|_| is_final || entry.digest == self.digest)
    }
}

/// Adds those of `jobs` that the wait covers, that are not among `found`, and whose end is in the inventory.
pub async fn add_cleaned_up(
    reader: &Reader,
    inventory: &InventoryAccess,
    jobs: &[AppliedJob],
    query: &ListParams,
    selector: Option<&Selector>,
    mut found: Vec<Rc<Outline>>,
) -> Result<Vec<Rc<Outline>>, Reason> {
    for job in jobs {
        let address = job.key.address(&query.resource);
        let is_covered = job.key.is_at(&address)
            && ListParams { labels: String::new(), ..query.clone() }.covers(&address)
            && selector.is_none_or(|selector| selector.matches(&job.labels));
        if !is_covered || found.iter().any(|live| live.open().text("/metadata/name") == job.key.name) {
            continue;
        }
        let snapshot = inventory.read(reader).await?;
        snapshot.wake_on_steps(reader, |_| true);
        if let Some(end) = job.end_in(&snapshot.inventory) {
            let metadata = json!({ "name": address.name, "namespace": address.namespace });
            let status = json!({ "conditions": [{ "type": end, "status": "True" }] });
            found.push(Outline::of(&Object(json!({ "metadata": metadata, "status": status }))).into());
        }
    }
    Ok(found)
}
