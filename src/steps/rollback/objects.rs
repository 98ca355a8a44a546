//! `rollback.objects`: deletes the objects that only the failed generation created. It spares what prune spares.

use crate::graph::{Assessment, Context, Reader, Reason, Role, Step};
use crate::input::text;
use crate::manifests::Entries;
use crate::steps::apply::prune::{FreshReads, PruneDecision, Pruner};
use crate::steps::inventory::Snapshot;
use crate::steps::site_steps::SiteSteps;
use crate::steps::watcher::{WatchedObjects, Watcher};

#[derive(Clone)]
pub struct UndoObjects {
    shared: SiteSteps,
    watcher: Watcher,
}

pub struct Observed {
    snapshot: Snapshot,
    /// All that the failed generation added.
    entries: Entries,
    /// Those among them that it created.
    watched: WatchedObjects,
    reads: FreshReads,
}

impl UndoObjects {
    pub fn new(shared: &SiteSteps) -> Self {
        Self { shared: shared.clone(), watcher: Watcher::new(&shared.keys) }
    }

    fn pruner<'a>(&'a self, Observed { snapshot, entries, watched, .. }: &'a Observed) -> Pruner<'a> {
        Pruner::new(entries, &snapshot.inventory, &self.shared.keys, watched, true)
    }
}

impl Step for UndoObjects {
    type Observed = Observed;

    const ROLE: Role = Role::Chore;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let snapshot = self.shared.inventory.read(reader).await?;
        snapshot.wake_on_steps(reader, |_| true);
        let mut entries = snapshot.inventory.of_steps(|step| step.starts_with("apply."));
        entries.retain(|key, entry| self.shared.undoes(entry) && !self.shared.keys.contains(key));
        let watched = self.watcher.find(reader, &entries, |_, entry| !entry.existed).await;
        let mut observed = Observed { snapshot, entries, watched, reads: FreshReads::new() };
        observed.reads = self.pruner(&observed).read_candidates(reader).await;
        Ok(observed)
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        let mut assessment = Assessment::default();
        let mut draft = observed.entries.clone();
        // An object that it only took over is not ours to prune later either.
        draft.retain(|_, entry| !entry.existed);
        let mut spared = Vec::new();
        for (key, name, decision) in self.pruner(&observed).decide(&observed.reads) {
            match decision {
                PruneDecision::Delete(mut change) => {
                    change.summary = "deleted, because only the failed generation had it".into();
                    assessment.changes.push(*change);
                }
                PruneDecision::Unknown(error) => assessment.fail(error.into()),
                PruneDecision::Skip(why) => spared.push(format!("{name}, because {why}")),
                // As for a stranger's object, the entry forgets its uid and a Job's end. So corrected files create it anew.
                PruneDecision::Gone => {
                    PruneDecision::Foreign.update_entry(&mut draft, &key, context.unix_seconds())
                }
                other => other.update_entry(&mut draft, &key, context.unix_seconds()),
            }
        }
        let spared = text::non_empty(text::some_of(spared, "; "));
        assessment
            .with_changes(self.shared.inventory.store(&observed.entries, draft, context.unix_seconds()))
            .or_holds(
                spared.map(|spared| format!("left from the failed generation: {spared}")).unwrap_or_default(),
            )
    }
}
