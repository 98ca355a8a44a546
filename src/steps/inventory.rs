//! How the site's steps read the inventory, and store their edits of it.

use std::rc::Rc;
use std::sync::Arc;

use crate::change::Change;
use crate::graph::{Reader, Reason, ReasonKind, View};
use crate::manifests::{Entries, Entry, Key};
use crate::site::inventory::{Edit, Inventory, InventoryWriter};
use crate::site::store::{self, SiteSecret, StoredHead, Unreadable, UnreadableSecret};
use crate::site::{Generation, Head};

/// The steps of one graph share it.
#[derive(Clone, Default)]
pub struct InventoryAccess {
    writer: Arc<InventoryWriter>,
    /// See [`crate::site::Active::migrated`].
    migrated: Arc<Entries>,
}

/// The inventory as one observation finds it.
#[derive(Default)]
pub struct Snapshot {
    pub inventory: Inventory,
    /// The watch that it is from. Table tests have none.
    pub secrets: Option<View<SiteSecret>>,
}

impl InventoryAccess {
    pub fn new(migrated: &Arc<Entries>) -> Self {
        Self { writer: Arc::default(), migrated: migrated.clone() }
    }

    /// Follow it at once with [`Snapshot::wake_on_steps`].
    pub async fn read(&self, reader: &Reader) -> Result<Snapshot, Reason> {
        let secrets = reader.view::<SiteSecret>(&store::query(), |secret| secret.content.is_err()).await?;
        let mut inventory = Inventory::of(secrets.store()).map_err(inventory_unreadable)?;
        if !self.migrated.is_empty() {
            inventory.add_planned(&self.migrated);
        }
        Ok(Snapshot { inventory, secrets: Some(secrets) })
    }

    /// The change that stores a draft, unless it equals what was read. Expired entries go along with other edits.
    pub fn store(&self, read: &Entries, mut draft: Entries, unix_seconds: u64) -> Option<Change> {
        if *read == draft {
            return None;
        }
        draft.retain(|_, entry| !entry.has_expired(unix_seconds));
        self.writer.change(Edit::between(read, &draft))
    }
}

impl Snapshot {
    /// A change to an entry of one of these steps wakes the reader's step.
    pub fn wake_on_steps(&self, reader: &Reader, is_wanted: impl Fn(&str) -> bool + 'static) {
        if let Some(secrets) = &self.secrets {
            reader.wake_on(secrets, self.inventory.changes_for(is_wanted));
        }
    }

    /// The head as the watch has it, if this generation is its active one. A change to it wakes the reader's step.
    pub fn head_on(&self, reader: &Reader, generation: &Generation) -> Option<Arc<Head>> {
        let secrets = self.secrets.as_ref()?;
        reader.wake_on(secrets, SiteSecret::is_head);
        head_on(secrets, generation)
    }

    /// The change is made only if the head then still allows the step to prune.
    pub fn require_prune_allowed(&self, change: &mut Change, generation: &Arc<Generation>, step: &str) {
        let Some(secrets) = self.secrets.clone() else { return };
        let generation = generation.clone();
        let step = step.to_owned();
        change.require(Rc::new(move || allows_prune(head_on(&secrets, &generation).as_deref(), &step)));
    }

    pub fn wake_on_charts(&self, reader: &Reader) {
        self.wake_on_steps(reader, |step| step.starts_with("helm."));
    }

    /// The change is made only if the entry is then stored, and `is_ready`. So a kill leaves no object unlisted.
    pub fn require_entry(&self, change: &mut Change, key: &Key, is_ready: impl Fn(&Entry) -> bool + 'static) {
        let Some(secrets) = self.secrets.clone() else { return };
        change.inventory_page = self.inventory.page_of(key);
        let key = key.clone();
        change.require(Rc::new(move || {
            Inventory::of(secrets.store()).is_ok_and(|now| now.get(&key).is_some_and(&is_ready))
        }));
    }
}

fn head_on(secrets: &View<SiteSecret>, generation: &Generation) -> Option<Arc<Head>> {
    let head = StoredHead::of(secrets.store()).ok()?.head;
    head.active()?.is(generation).then_some(head)
}

pub fn allows_prune(head: Option<&Head>, step: &str) -> bool {
    head.and_then(Head::active).is_some_and(|active| active.allows_prune(step))
}

fn inventory_unreadable(unreadable: UnreadableSecret) -> Reason {
    let remedy = match unreadable.cause {
        Unreadable::LaterRelease => "upgrade nodestrap",
        _ => "restore it from a backup, or delete it",
    };
    let cause = format!("{unreadable}, and nothing is written without the inventory");
    ReasonKind::Blocked.reason("record-unreadable", cause, remedy).about([unreadable.secret])
}
