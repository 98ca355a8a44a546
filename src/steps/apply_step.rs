//! What a patch or a wait knows of the apply step that has its object.

use std::sync::Arc;

use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::api::wire::outline::APPLIED_ANNOTATION;
use crate::manifests::record::Record;
use crate::manifests::standing::{Bid, Standing};
use crate::manifests::{Bundle, Desired, Key, Patch, patch_fields};

#[derive(Clone)]
pub struct ApplyStep {
    pub name: String,
    pub bundle: Arc<Bundle>,
    pub revision: u64,
    pub is_once: bool,
}

fn has_applied(record: &Record, desired: &Desired) -> bool {
    record.objects.get(&desired.key).is_some_and(|entry| entry.applied && entry.digest == desired.digest)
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
        address: &ObjectRef,
        live: &Object,
    ) -> bool {
        // This step may not have stored its version yet, as at a rollback.
        let bid = Bid { agent, version: &self.bundle.version, revision: self.revision, is_news: true };
        if self.is_once || record.is_some_and(|record| record.standing(&bid) == Standing::StandsDown) {
            return false;
        }
        self.desired_at(address).is_some_and(|desired| {
            live.annotation(APPLIED_ANNOTATION) != Some(desired.mark(address))
                && !record.is_some_and(|record| has_applied(record, desired))
        })
    }

    /// For a plan: whether this step has yet to write the patch, so that the plan shows it already.
    pub fn will_write(&self, record: &Record, patch: &Patch, address: &ObjectRef) -> bool {
        self.desired_at(address).is_some_and(|desired| {
            let is_patched = |path: &[_]| patch_fields::touches(&patch.body, path, desired.manifest.schema());
            !has_applied(record, desired) && !desired.ignored.iter().any(|path| is_patched(&path.0))
        })
    }

    /// The key of an object without a namespace has whichever one its manifest or its step gave.
    fn desired_at(&self, address: &ObjectRef) -> Option<&Desired> {
        match address.resource.namespaced {
            true => self.bundle.objects.get(&Key::of(address)),
            false => self.bundle.objects.values().find(|desired| desired.key.is_at(address)),
        }
    }
}
