//! During a trial, a patch step notes in the inventory how to take back each write, before it makes that write.

use serde_json::{Value, json};

use crate::api::resource::ObjectRef;
use crate::api::wire::object::{Object, merge, merge_patch};
use crate::change::{Change, Write};
use crate::graph::{Assessment, Context, Reader, Reason};
use crate::helm::values;
use crate::manifests::{Entries, Entry, Key, Undo, UndoAction};
use crate::steps::inventory::Snapshot;
use crate::steps::patch::restart::RESTARTED;
use crate::steps::site_steps::SiteSteps;

/// The step that has these entries.
pub const STEP: &str = "rollback.patches";

pub struct UndoRecorder {
    shared: SiteSteps,
    snapshot: Snapshot,
    /// An entry from this generation or an earlier one is left over from a trial that has been passed.
    last_healthy: u64,
    /// The patch's annotation for restarts.
    annotation: String,
    /// The steps that may write the patched object after a rollback.
    writers: Vec<String>,
}

impl UndoRecorder {
    /// It is `None` unless the generation has yet to pass its trial.
    pub async fn read(
        reader: &Reader,
        shared: &SiteSteps,
        annotation: &str,
        writers: Vec<String>,
    ) -> Result<Option<Self>, Reason> {
        let Some(generation) = shared.generation.as_ref().filter(|_| shared.undoable_generation().is_some())
        else {
            return Ok(None);
        };
        let snapshot = shared.inventory.read(reader).await?;
        let head = snapshot.head_on(reader, generation);
        let last_healthy = head
            .and_then(|head| Some(head.last_healthy()?.number))
            .filter(|&number| number < generation.number);
        Ok(last_healthy.map(|last_healthy| Self {
            shared: shared.clone(),
            snapshot,
            last_healthy,
            annotation: annotation.into(),
            writers,
        }))
    }

    /// `live` is the patched object.
    pub fn record(&self, assessment: &mut Assessment, live: &Object, context: &Context) {
        let mut stored = Entries::new();
        let mut draft = Entries::new();
        for change in &mut assessment.changes {
            let Some((uid, mut action)) = self.action_for(change, live) else { continue };
            let key = key_of(&change.object, &action);
            let earlier = self.snapshot.inventory.get(&key);
            stored.extend(earlier.map(|entry| (key.clone(), entry.clone())));
            let earlier = earlier.filter(|entry| entry.added_in > self.last_healthy && entry.uid == uid);
            // Of two values for one field, the first is that of the healthy generation.
            if let (UndoAction::Patch(patch), Some(UndoAction::Patch(first))) =
                (&mut action, earlier.and_then(|entry| Some(&entry.undo.as_ref()?.action)))
            {
                values::overlay(patch, first.clone());
            }
            let undo = Some(Undo { object: change.object.clone(), action }.into());
            let entry = Entry {
                step: STEP.into(),
                uid,
                added_in: self.shared.generation_number(),
                undo,
                ..Entry::default()
            };
            draft.insert(key.clone(), entry.clone());
            self.snapshot.require_entry(change, &key, move |now| *now == entry);
        }
        assessment.changes.splice(..0, self.shared.inventory.store(&stored, draft, context.unix_seconds()));
    }

    /// It also returns the uid of the object that the change goes to.
    fn action_for(&self, change: &Change, live: &Object) -> Option<(String, UndoAction)> {
        match &change.write {
            Write::UserPatch(request, dry_run) => {
                let patch =
                    merge_patch(&without_server_fields(&dry_run.result), &without_server_fields(live));
                Some((request.preconditions.uid.clone(), UndoAction::Patch(patch)))
            }
            Write::Patch { preconditions, goal, .. } if change.reason == RESTARTED => {
                let action = UndoAction::Restart {
                    annotation: self.annotation.clone(),
                    token: goal.clone(),
                    after: self.writers.clone(),
                };
                Some((preconditions.uid.clone(), action))
            }
            _ => None,
        }
    }
}

/// No object has this group.
fn key_of(object: &ObjectRef, action: &UndoAction) -> Key {
    let part = if let UndoAction::Restart { annotation, .. } = action { annotation } else { "fields" };
    let key = Key::of(object);
    Key { group: "nodestrap".into(), kind: format!("{}.{}/{part}", key.kind, key.group), ..key }
}

/// The items of a list also come without their type.
fn without_server_fields(object: &Object) -> Value {
    let mut fields = object.0.clone();
    let metadata = json!({ "managedFields": null, "generation": null, "resourceVersion": null });
    let removal = json!({ "apiVersion": null, "kind": null, "status": null, "metadata": metadata });
    merge(&mut fields, &removal);
    fields
}
