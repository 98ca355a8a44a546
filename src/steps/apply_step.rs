//! What the other steps know of an apply step.

use std::sync::Arc;

use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::api::wire::outline::APPLIED_ANNOTATION;
use crate::manifests::{Bundle, Desired, Key, Patch, patch_fields};
use crate::site::Site;
use crate::site::inventory::Inventory;

#[derive(Clone)]
pub struct ApplyStep {
    pub name: String,
    pub bundle: Arc<Bundle>,
    pub is_once: bool,
}

impl ApplyStep {
    /// `name` is such as `apply.cni`.
    pub fn named(site: &Site, name: &str) -> Option<Self> {
        let step = site.apply_step(name)?;
        Some(Self { name: name.into(), bundle: step.content.clone(), is_once: step.table.once })
    }

    pub fn all(site: &Site) -> impl Iterator<Item = Self> {
        site.apply.keys().filter_map(|name| Self::named(site, &format!("apply.{name}")))
    }

    /// Whether this step has yet to apply its manifest to the live object.
    pub fn will_change(&self, inventory: &Inventory, at: &ObjectRef, live: &Object) -> bool {
        let Some(desired) = self.desired_at(at).filter(|_| !self.is_once) else { return false };
        let entry = inventory.get(&desired.key);
        live.annotation(APPLIED_ANNOTATION) != Some(desired.mark(at))
            && !entry.is_some_and(|entry| entry.applied && entry.digest == desired.digest)
    }

    /// Whether an apply of the object writes the whole patch. It does not if the patch sets an ignored field.
    pub fn writes_all_of(&self, patch: &Patch, address: &ObjectRef) -> bool {
        let Some(desired) = self.desired_at(address) else { return false };
        let Ok((body, _)) = patch.body_for(&desired.manifest()) else { return false };
        !desired.ignored.iter().any(|path| patch_fields::touches(&body, &path.0, desired.schema()))
    }

    /// The key of an object without a namespace has whichever one its manifest or its step gave.
    fn desired_at(&self, address: &ObjectRef) -> Option<&Desired> {
        match address.resource.namespaced {
            true => self.bundle.objects.get(&Key::of(address)),
            false => self.bundle.objects.values().find(|desired| desired.key.is_at(address)),
        }
    }
}
