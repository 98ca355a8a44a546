//! Which objects a companion checks.

use std::sync::Arc;

use crate::api::resource::{ApiResource, ObjectRef};
use crate::config::ResourceName;
use crate::graph::{Reader, Reason};
use crate::health::KINDS_WITH_HEALTH;
use crate::helm::Target;
use crate::manifests::{Bundle, Entry, Key, Patch};
use crate::site::Site;
use crate::steps::inventory::InventoryAccess;
use crate::steps::lookup::TypeLookup;
use crate::steps::patch::restart;

#[derive(Clone)]
pub struct Subjects {
    source: Source,
    /// The step's `health_except`.
    exceptions: Vec<ResourceName>,
    /// The step creates a missing object again. Otherwise only those that exist are checked.
    must_exist: bool,
}

#[derive(Clone)]
enum Source {
    Manifests(Arc<Bundle>),
    /// The inventory has its objects.
    Release(Key),
    Patch {
        patch: Arc<Patch>,
        kind: TypeLookup,
        restarted: Vec<ObjectRef>,
    },
}

pub struct Subject {
    pub key: Key,
    pub api_version: String,
    pub must_exist: bool,
    /// From the inventory, if that has the object.
    pub uid: String,
    pub job_end: Option<String>,
}

pub struct ListedSubjects {
    /// Only those whose kind can be unhealthy.
    pub subjects: Vec<Subject>,
    /// The exceptions that match no object.
    pub unmatched_exceptions: Vec<String>,
}

fn can_be_unhealthy(key: &Key) -> bool {
    key.is_custom() || KINDS_WITH_HEALTH.contains(&key.kind.as_str())
}

impl Subjects {
    /// It is `None` if the step is disabled, has `health = false`, or has nothing but `remove` or an empty patch.
    pub fn of_step(site: &Site, step: &str) -> Option<Self> {
        let (source, is_checked, exceptions, must_exist) = match step.split_once('.')? {
            ("apply", name) => {
                let step = site.apply.get(name)?;
                let table = &step.table;
                (
                    Source::Manifests(step.content.clone()),
                    table.health && !table.remove,
                    &table.health_except,
                    !table.once,
                )
            }
            ("helm", name) => {
                let table = &site.helm.get(name)?.table;
                (
                    Source::Release(Key::of_release(table)),
                    table.health && !table.remove,
                    &table.health_except,
                    !table.once,
                )
            }
            (_, name) => {
                let step = site.patch.get(name)?;
                let source = Source::Patch {
                    patch: step.content.clone(),
                    kind: TypeLookup::new(&step.content.target.resource),
                    restarted: restart::workloads(&step.content, &step.table.restart),
                };
                (source, step.table.health && !step.content.body.is_null(), &step.table.health_except, false)
            }
        };
        is_checked.then(|| Self { source, exceptions: exceptions.clone(), must_exist })
    }

    /// The release, if a plan would have deployed it by now. Its objects are then not known.
    pub fn planned_release(&self, reader: &Reader) -> Option<ObjectRef> {
        let Source::Release(Key { namespace, name, .. }) = &self.source else { return None };
        Some(Target::address_of(namespace, name)).filter(|release| reader.is_planned(release))
    }

    pub async fn list(
        &mut self,
        reader: &Reader,
        inventory: &InventoryAccess,
    ) -> Result<ListedSubjects, Reason> {
        let must_exist = self.must_exist;
        let subject = |key: &Key, api_version: String, entry: Option<&Entry>| Subject {
            key: key.clone(),
            api_version,
            must_exist,
            uid: entry.map(|entry| entry.uid.clone()).unwrap_or_default(),
            job_end: entry.and_then(|entry| entry.end.clone()),
        };
        let mut all = Vec::new();
        match &mut self.source {
            Source::Manifests(bundle) => {
                let snapshot = inventory.read(reader).await?;
                if bundle.objects.keys().any(Key::is_job) {
                    snapshot.wake_on_steps(reader, |_| true);
                }
                let objects = bundle.api_versions().into_iter();
                all.extend(
                    objects.map(|(key, api_version)| subject(key, api_version, snapshot.inventory.get(key))),
                );
            }
            Source::Release(release) => {
                let snapshot = inventory.read(reader).await?;
                snapshot.wake_on_charts(reader);
                let id = release.release_id();
                let entries = snapshot
                    .inventory
                    .of_charts()
                    .filter(|(_, entry)| entry.release == id && entry.is_desired());
                all.extend(entries.map(|(key, entry)| subject(key, entry.api_version(key), Some(entry))));
            }
            Source::Patch { patch, kind, restarted } => {
                let at = |resource: ApiResource| resource.object(&patch.target.namespace, &patch.target.name);
                let target = kind.find(reader).await?.map(at).filter(|target| !restarted.contains(target));
                let objects = target.iter().chain(&*restarted);
                all.extend(objects.map(|at| subject(&Key::of(at), at.resource.api_version.clone(), None)));
            }
        }
        let is_unmatched =
            |exception: &&ResourceName| !all.iter().any(|subject| subject.key.matches(exception));
        let unmatched_exceptions =
            self.exceptions.iter().filter(is_unmatched).map(ToString::to_string).collect();
        all.retain(|Subject { key, .. }| {
            can_be_unhealthy(key) && !self.exceptions.iter().any(|exception| key.matches(exception))
        });
        Ok(ListedSubjects { subjects: all, unmatched_exceptions })
    }
}
