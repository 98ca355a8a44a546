//! What an upgrade, an uninstall or the clean-up of hooks would delete. Each spares what prune spares.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::api::wire::outline::release_of;
use crate::change::release::Preparation;
use crate::change::{Change, Write};
use crate::graph::{MAX_CONCURRENT_READS, Reader};
use crate::helm::{Hook, Revision, Rewrite};
use crate::input::text;
use crate::manifests::rendering::{self, Edit};
use crate::manifests::{Bundle, Entry, Key, Manifest};
use crate::steps::apply::prune::why_never_deleted;
use crate::steps::served_types::ServedTypes;
use crate::steps::site_steps::SiteSteps;

#[derive(Default)]
pub struct Deletions {
    /// Helm deletes these.
    pub changes: Vec<Change>,
    /// These are taken out of the stored manifest first, so that Helm leaves them.
    spared: BTreeSet<Key>,
    /// Hooks that we delete, each with its uid.
    stale_hooks: Vec<(ObjectRef, String)>,
    /// Hooks that exist and must not be replaced. Helm 4 can leave those out of its run.
    pub kept_hooks: BTreeSet<Key>,
    /// For people: each object that stays, and why.
    left: BTreeSet<String>,
}

/// One release, as its deletions are looked into.
pub struct DeletionReader<'a> {
    pub reader: &'a Reader,
    pub release: &'a Key,
    pub shared: &'a SiteSteps,
    /// The release's entry in the inventory.
    pub entry: &'a Entry,
}

impl DeletionReader<'_> {
    /// `old` is the stored manifest. `new` is the next one, and is empty for an uninstall.
    pub async fn read_objects(&self, old: &Bundle, new: &Bundle) -> Result<Deletions, Error> {
        let types = ServedTypes::of(self.reader, &old.api_versions()).await?;
        let mut deletions = Deletions::default();
        let mut dropped = Vec::new();
        for (key, desired) in &old.objects {
            match types.address(&desired.api_version, key) {
                // Helm cannot even read a manifest that has it.
                None => _ = deletions.spared.insert(key.clone()),
                Some(address) if !new.objects.contains_key(key) => dropped.push((key, address)),
                Some(_) => {}
            }
        }
        let reads = stream::iter(dropped)
            .map(async |(key, address)| Ok::<_, Error>((self.reader.read(&address).await?, key, address)));
        for (live, key, address) in reads.buffered(MAX_CONCURRENT_READS).try_collect::<Vec<_>>().await? {
            match (self.why_spared(key, &address, live.as_ref()), live) {
                (Some(why), live) => {
                    deletions.spared.insert(key.clone());
                    deletions.left.extend(live.map(|_| format!("{address}, because {why}")));
                }
                (None, Some(live)) => {
                    let diff = vec!["- delete, because the release no longer has it".into()];
                    deletions.changes.push(Change::new(
                        address,
                        "Deleted",
                        diff,
                        "deleted",
                        Write::delete(&live),
                    ));
                }
                (None, None) => {}
            }
        }
        Ok(deletions)
    }

    fn why_spared(&self, key: &Key, address: &ObjectRef, live: Option<&Object>) -> Option<&'static str> {
        if self.shared.keys.iter().any(|held| held.is_at(address)) {
            return Some("an apply step has it");
        }
        if self.shared.rollback().is_some() && self.entry.taken_over.contains(key) {
            return Some("the failed generation only adopted it");
        }
        let Some(live) = live else { return key.why_kept() };
        let is_foreign = release_of(live) != Some(self.release.release_id());
        why_never_deleted(key, live).or(is_foreign.then_some("it is not this release's"))
    }

    /// For a release whose last run has failed. `failed` are the hooks of that run, and `next` those of the next, if they are known.
    pub async fn read_hooks(
        &self,
        failed: &[Hook],
        next: &[Manifest],
        deletions: &mut Deletions,
    ) -> Result<(), Error> {
        let left_over = failed
            .iter()
            .filter(|hook| hook.is_left_over)
            .map(|hook| (&hook.api_version, self.key_of(hook), true));
        let unreplaced =
            next.iter().filter(|hook| !is_replaced(hook)).map(|hook| (&hook.api_version, hook.key(), false));
        let hooks = Vec::from_iter(left_over.chain(unreplaced));
        let versions =
            Vec::from_iter(hooks.iter().map(|(api_version, key, _)| (key, api_version.to_string())));
        let types = ServedTypes::of(self.reader, &versions).await?;
        for (api_version, key, is_left_over) in hooks {
            let Some(address) = types.address(api_version, &key) else { continue };
            let live = self.reader.read(&address).await?;
            let Some(live) = live.filter(|live| live.annotation("helm.sh/hook").is_some()) else { continue };
            match why_never_deleted(&key, &live) {
                Some(why) => {
                    deletions.left.insert(format!("the hook {address}, because {why}"));
                    deletions.kept_hooks.insert(key);
                }
                None if is_left_over => {
                    deletions.stale_hooks.push((address, live.text("/metadata/uid").into()))
                }
                None => {}
            }
        }
        Ok(())
    }

    fn key_of(&self, Hook { api_version, kind, namespace, name, .. }: &Hook) -> Key {
        Key {
            group: api_version.split_once('/').map_or("", |(group, _)| group).into(),
            kind: kind.clone(),
            namespace: if namespace.is_empty() { &self.release.namespace } else { namespace }.clone(),
            name: name.clone(),
        }
    }
}

/// Whether Helm deletes the hook before it creates it. That is its default.
fn is_replaced(hook: &Manifest) -> bool {
    hook.annotation("helm.sh/hook-delete-policy")
        .is_none_or(|policies| policies.contains("before-hook-creation"))
}

impl Deletions {
    pub fn spares_any(&self) -> bool {
        !self.spared.is_empty()
    }

    /// `rewritten` is the revision that has the old manifest.
    pub fn preparation(&self, rewritten: Option<&Revision>) -> Preparation {
        let sparing = rewritten.map(|revision| {
            let spared = self.spared.clone();
            let namespace = revision.secret.namespace.clone();
            let rewrite: Rewrite = Arc::new(move |manifest| {
                let edit = |object: &mut Manifest| {
                    Ok(if spared.contains(&object.key()) { Edit::Removed } else { Edit::Kept })
                };
                rendering::rewrite(manifest, &namespace, edit)
            });
            (revision.clone(), rewrite)
        });
        Preparation { stale_hooks: self.stale_hooks.clone(), sparing, ..Preparation::default() }
    }

    pub fn warning(&self) -> Option<String> {
        text::non_empty(text::some_of(&self.left, "; ")).map(|left| format!("not deleted: {left}"))
    }
}
