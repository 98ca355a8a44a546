//! A patch that is part of a manifest. The apply step writes most of it. The patch step checks the live
//! object, and does what an apply cannot: it sets an ignored field, and removes one that another manager owns.

use std::sync::Arc;

use crate::api::resource::Address;
use crate::manifests::record::Record;
use crate::manifests::standing::{Bid, Standing};
use crate::manifests::{Bundle, Patch, patch_fields};

/// The apply step that holds the patched object.
#[derive(Clone)]
pub struct ApplyStep {
    pub name: String,
    pub bundle: Arc<Bundle>,
    pub revision: u64,
}

impl ApplyStep {
    /// Whether another agent's manifests are in force. `record` is this step's.
    pub fn stands_down(&self, record: &Record, agent: &str) -> bool {
        let bid = Bid { agent, version: &self.bundle.version, revision: self.revision, is_news: false };
        record.standing(&bid) == Standing::StandsDown
    }

    /// For a plan: whether this step has yet to write the patch, so that the plan shows it already.
    pub fn will_write(&self, record: &Record, patch: &Patch, address: &Address) -> bool {
        self.bundle.objects.values().filter(|wanted| wanted.key.is_at(address)).any(|wanted| {
            let entry = record.objects.get(&wanted.key);
            let is_applied = entry.is_some_and(|entry| entry.applied && entry.digest == wanted.digest);
            let mut ignored = wanted.ignored.iter();
            !is_applied
                && !ignored.any(|path| patch_fields::touches(&patch.body, &path.0, wanted.manifest.schema()))
        })
    }
}
