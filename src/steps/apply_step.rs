//! What a patch or a wait knows of the apply step that has its object.

use std::sync::Arc;

use crate::api::resource::Address;
use crate::api::wire::object::Object;
use crate::api::wire::outline::APPLIED_ANNOTATION;
use crate::manifests::record::Record;
use crate::manifests::standing::{Bid, Standing};
use crate::manifests::{Bundle, Key, Patch, Wanted, patch_fields};

#[derive(Clone)]
pub struct ApplyStep {
    pub name: String,
    pub bundle: Arc<Bundle>,
    pub revision: u64,
    pub is_once: bool,
}

fn has_applied(record: &Record, wanted: &Wanted) -> bool {
    record.objects.get(&wanted.key).is_some_and(|entry| entry.applied && entry.digest == wanted.digest)
}

/// Each `record` is this step's own.
impl ApplyStep {
    /// Whether another agent's manifests are in force. It is for a step that comes after this one.
    pub fn stands_down(&self, record: &Record, agent: &str) -> bool {
        let bid = Bid { agent, version: &self.bundle.version, revision: self.revision, is_news: false };
        record.standing(&bid) == Standing::StandsDown
    }

    /// Whether this step has yet to apply its manifest to the live object.
    pub fn will_change(
        &self,
        record: Option<&Record>,
        agent: &str,
        address: &Address,
        live: &Object,
    ) -> bool {
        // This step may not have stored its version yet, as at a rollback.
        let bid = Bid { agent, version: &self.bundle.version, revision: self.revision, is_news: true };
        if self.is_once || record.is_some_and(|record| record.standing(&bid) == Standing::StandsDown) {
            return false;
        }
        self.wanted_at(address).is_some_and(|wanted| {
            live.annotation(APPLIED_ANNOTATION) != Some(wanted.mark(address))
                && !record.is_some_and(|record| has_applied(record, wanted))
        })
    }

    /// For a plan: whether this step has yet to write the patch, so that the plan shows it already.
    pub fn will_write(&self, record: &Record, patch: &Patch, address: &Address) -> bool {
        self.wanted_at(address).is_some_and(|wanted| {
            let is_patched = |path: &[_]| patch_fields::touches(&patch.body, path, wanted.manifest.schema());
            !has_applied(record, wanted) && !wanted.ignored.iter().any(|path| is_patched(&path.0))
        })
    }

    /// The key of an object without a namespace has whichever one its manifest or its step gave.
    fn wanted_at(&self, address: &Address) -> Option<&Wanted> {
        match address.resource.namespaced {
            true => self.bundle.objects.get(&Key::of(address)),
            false => self.bundle.objects.values().find(|wanted| wanted.key.is_at(address)),
        }
    }
}
