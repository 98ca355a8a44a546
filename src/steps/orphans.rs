//! `orphans`: lists what the inventory has from tables that the site no longer has. It deletes nothing.

use super::api::API;
use super::apply::prune::{PruneDecision, Pruner};
use super::inventory::Snapshot;
use super::patch::edit_log;
use super::site_steps::SiteSteps;
use super::watcher::{WatchedObjects, Watcher};
use crate::graph::{Assessment, Context, Reader, Reason, Role, Step, StepSpec};
use crate::helm::{History, Revision};
use crate::input::text;
use crate::manifests::{Entries, Key};
use crate::site::Site;

pub const ORPHANS: &str = "orphans";

pub fn step(shared: &SiteSteps) -> StepSpec {
    shared
        .fenced(ORPHANS, &[API], Orphans { shared: shared.clone(), watcher: Watcher::new(&shared.keys) })
        .placed(&[], true)
}

#[derive(Clone)]
struct Orphans {
    shared: SiteSteps,
    watcher: Watcher,
}

struct Observed {
    snapshot: Snapshot,
    entries: Entries,
    watched: WatchedObjects,
    /// Each release among the entries, and whether it is still installed.
    releases: Vec<(Key, bool)>,
}

/// Whether an apply step of this name looks after what it has dropped. One whose template gives nothing does not.
fn is_at_work(site: &Site, step: &str) -> bool {
    site.apply_step(step).is_some_and(|step| step.table.remove || !step.content.objects.is_empty())
}

impl Step for Orphans {
    type Observed = Observed;

    const ROLE: Role = Role::Chore;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let SiteSteps { site, keys, inventory, .. } = &self.shared;
        let snapshot = inventory.read(reader).await?;
        let own_site = site.clone();
        snapshot.wake_on_steps(reader, move |step| !is_at_work(&own_site, step));
        let mut entries = snapshot.inventory.of_steps(|step| !is_at_work(site, step));
        entries.retain(|key, entry| match key.is_release() {
            true => !key.namespace.is_empty() && !self.shared.has_step_for_release(&key.release_id()),
            false if entry.undo.is_some() || entry.step == edit_log::STEP || self.shared.undoes(entry) => {
                false
            }
            false => !keys.contains(key) && !self.shared.has_step_for_release(&entry.release),
        });

        // A release is listed in the place of its objects.
        let watched = self
            .watcher
            .find(reader, &entries, |key, entry| !key.is_release() && entry.release.is_empty())
            .await;
        let mut releases = Vec::new();
        for key in entries.keys().filter(|key| key.is_release()) {
            let history = History::new(reader.watch(&Revision::query(&key.namespace, &key.name)).await?);
            releases.push((key.clone(), history.is_installed()));
        }
        Ok(Observed { snapshot, entries, watched, releases })
    }

    fn assess(
        &mut self,
        Observed { snapshot, entries, watched, releases }: Observed,
        context: &Context,
    ) -> Assessment {
        let mut decisions =
            Pruner::new(&entries, &snapshot.inventory, &self.shared.keys, &watched, false).decide(&[].into());
        let is_installed =
            |id: &str| releases.iter().any(|(key, is_installed)| *is_installed && key.release_id() == id);
        let uninstalled =
            entries.iter().filter(|(_, entry)| !entry.release.is_empty() && !is_installed(&entry.release));
        decisions.extend(uninstalled.map(|(key, _)| (key.clone(), String::new(), PruneDecision::Gone)));
        for (key, is_installed) in releases {
            let name = format!("release/{}/{}", key.namespace, key.name);
            decisions.push((
                key,
                name,
                if is_installed { PruneDecision::Skip("") } else { PruneDecision::Gone },
            ));
        }
        let mut draft = entries.clone();
        let mut names = Vec::new();
        for (key, name, decision) in decisions {
            // If the table comes back, neither a finished Job nor a step with `once` may run again.
            let is_remembered = entries.get(&key).is_some_and(|entry| {
                entry.end.is_some() || entry.once || self.shared.site.disabled.contains_key(&entry.step)
            });
            if !is_remembered {
                decision.update_entry(&mut draft, &key, context.unix_seconds());
            }
            names.extend(matches!(decision, PruneDecision::Skip(_)).then_some(name));
        }
        let listed = text::non_empty(text::some_of(names, ", "));
        let holds = listed.map(|names| format!("orphaned, because no step has them any more: {names}"));
        Assessment::holds(holds.unwrap_or_default()).with_changes(self.shared.inventory.store(
            &entries,
            draft,
            context.unix_seconds(),
        ))
    }
}
