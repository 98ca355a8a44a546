//! What the other steps know of the apply steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::api::wire::outline::APPLIED_ANNOTATION;
use crate::config::Settings;
use crate::manifests::record::Record;
use crate::manifests::standing::{Bid, Standing};
use crate::manifests::{Bundle, Content, Desired, Key, Patch, patch_fields};
use crate::template::facts::Used;

#[derive(Clone)]
pub struct ApplyStep {
    pub name: String,
    pub bundle: Arc<Bundle>,
    pub revision: u64,
    pub is_once: bool,
    /// The facts that its objects were rendered with.
    pub facts: Used,
}

pub struct ApplySteps {
    pub by_name: BTreeMap<String, ApplyStep>,
    /// The objects of all of them.
    pub keys: Arc<BTreeSet<Key>>,
}

impl ApplySteps {
    /// Takes the manifests out of `content`.
    pub fn take_from(settings: &Settings, content: &mut Content) -> Self {
        let keys = Arc::new(content.objects().map(|(_, manifest)| manifest.key()).collect());
        let mut by_name = BTreeMap::new();
        let applies = std::mem::take(&mut content.applies).into_values();
        for ((name, table), manifests) in settings.apply.iter().zip(applies) {
            let name = format!("apply.{name}");
            let facts = content.facts_named(&manifests.recipe.facts).unwrap_or_default();
            let bundle = Arc::new(Bundle::of(manifests, &table.ignore));
            let step = ApplyStep { name, bundle, revision: table.revision, is_once: table.once, facts };
            by_name.insert(step.name.clone(), step);
        }
        Self { by_name, keys }
    }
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
    pub fn will_change(&self, record: Option<&Record>, agent: &str, at: &ObjectRef, live: &Object) -> bool {
        // This step may not have stored its version yet, as at a rollback.
        let bid = Bid { agent, version: &self.bundle.version, revision: self.revision, is_news: true };
        if self.is_once || record.is_some_and(|record| record.standing(&bid) == Standing::StandsDown) {
            return false;
        }
        self.desired_at(at).is_some_and(|desired| {
            live.annotation(APPLIED_ANNOTATION) != Some(desired.mark(at))
                && !record.is_some_and(|record| has_applied(record, desired))
        })
    }

    /// Whether an apply of the object writes the whole patch. It does not if the patch sets an ignored field.
    pub fn writes_all_of(&self, patch: &Patch, address: &ObjectRef) -> bool {
        let Some(Desired { ignored, manifest, .. }) = self.desired_at(address) else { return false };
        !ignored.iter().any(|path| patch_fields::touches(&patch.body, &path.0, manifest.schema()))
    }

    /// The key of an object without a namespace has whichever one its manifest or its step gave.
    fn desired_at(&self, address: &ObjectRef) -> Option<&Desired> {
        match address.resource.namespaced {
            true => self.bundle.objects.get(&Key::of(address)),
            false => self.bundle.objects.values().find(|desired| desired.key.is_at(address)),
        }
    }
}
