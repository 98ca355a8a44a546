//! Which edits an object's texts have had. A pattern that matches nothing is an error, unless that is because it has been replaced.
//!
//! The log is an entry of the inventory. An annotation would not do, as kubeadm drops those when it rewrites a ConfigMap.

use crate::api::resource::ObjectRef;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind};
use crate::manifests::{EditError, Entries, Entry, Fit, Key, TextEdit};
use crate::steps::inventory::{InventoryAccess, Snapshot};

/// No step has this name, so an entry outlives a step that is renamed or switched off.
pub const STEP: &str = "edits";
/// One object can have as many patches.
const EDITS_KEPT: usize = 100;

pub struct EditLog {
    inventory: InventoryAccess,
    snapshot: Snapshot,
    key: Key,
    digest: String,
}

impl EditLog {
    pub async fn read(
        reader: &Reader,
        inventory: &InventoryAccess,
        object: &ObjectRef,
        edit: &TextEdit,
    ) -> Result<Self, Reason> {
        let snapshot = inventory.read(reader).await?;
        snapshot.wake_on_steps(reader, |step| step == STEP);
        // No object has this group.
        let key = Key {
            group: "nodestrap".into(),
            kind: format!("{}/{STEP}", object.resource.kind),
            ..Key::of(object)
        };
        Ok(Self { inventory: inventory.clone(), snapshot, key, digest: edit.digest() })
    }

    pub fn has_edit(&self) -> bool {
        self.snapshot.inventory.get(&self.key).is_some_and(|entry| entry.marks.contains(&self.digest))
    }

    /// Notes the edit before the assessment's changes are made, so that a kill cannot come between them.
    pub fn record(&self, assessment: &mut Assessment, context: &Context) {
        if self.has_edit() {
            return;
        }
        let stored = Entries::from_iter(
            self.snapshot.inventory.get(&self.key).map(|entry| (self.key.clone(), entry.clone())),
        );
        let mut marks = stored.get(&self.key).map(|entry| entry.marks.clone()).unwrap_or_default();
        marks.drain(..marks.len().saturating_sub(EDITS_KEPT - 1));
        marks.push(self.digest.clone());
        for change in &mut assessment.changes {
            let digest = self.digest.clone();
            self.snapshot.require_entry(change, &self.key, move |entry| entry.marks.contains(&digest));
        }
        let draft =
            Entries::from([(self.key.clone(), Entry { step: STEP.into(), marks, ..Entry::default() })]);
        assessment.changes.splice(..0, self.inventory.store(&stored, draft, context.unix_seconds()));
    }
}

/// Why the edit blocks its step, if it does.
pub fn refusal(
    object: &ObjectRef,
    edit: &TextEdit,
    fit: &Result<Fit, EditError>,
    was_made: bool,
) -> Option<Reason> {
    let error = match fit {
        Ok(Fit::Yes) => return None,
        Ok(Fit::IfMadeBefore) if was_made => return None,
        Ok(_) => EditError::NoMatch(edit.key.clone()),
        Err(error) => error.clone(),
    };
    let cause = format!("cannot edit {object}: {error}");
    let reason = match error {
        EditError::Unstable(_) => ReasonKind::Blocked.reason("edit-unstable", cause, error.remedy()),
        _ => ReasonKind::Blocked.reason("edit-unfit", cause, error.remedy()),
    };
    Some(reason.about([object]))
}
