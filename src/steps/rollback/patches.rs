//! `rollback.patches`: puts back the values that the failed generation patched, and restarts what it restarted.
//!
//! Each is done once. Its entry is then dropped, so nothing keeps the old values in force.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::recorder::STEP;
use crate::api::found;
use crate::api::wire::object::Object;
use crate::change::{Change, Outcome, Write};
use crate::clock::Instant;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Role, State, Step, WriteResult};
use crate::manifests::{Entries, Key, Undo, UndoAction};
use crate::steps::patch::restart;
use crate::steps::site_steps::SiteSteps;

const ROLLED_BACK: &str = "RolledBack";

#[derive(Clone)]
pub struct UndoPatches {
    shared: SiteSteps,
    /// The objects whose values this agent has put back. A patch step may have set others since, and is not fought with.
    patched: BTreeSet<String>,
}

#[derive(Default)]
pub struct Observed {
    /// The entries that are to be carried out, or dropped.
    entries: Entries,
    /// Those that are to be carried out, if their objects still exist.
    pending: Vec<PendingUndo>,
}

struct PendingUndo {
    key: Key,
    undo: Undo,
    live: Rc<Object>,
    /// For a restart: a step that has yet to put the older content back.
    awaited_step: Option<String>,
}

impl UndoPatches {
    pub fn new(shared: &SiteSteps) -> Self {
        Self { shared: shared.clone(), patched: BTreeSet::new() }
    }

    /// It is `None` if there is nothing left to do.
    fn change_for(
        &self,
        PendingUndo { undo: Undo { object, action }, live, .. }: &PendingUndo,
    ) -> Option<Change> {
        match action {
            UndoAction::Patch(patch) => {
                let is_done = live.is_patched(patch) || self.patched.contains(&object.to_string());
                let write = Write::patch(live, &[], patch.clone(), ROLLED_BACK);
                let diff = vec!["~ put back what the failed generation patched".into()];
                (!is_done).then(|| {
                    Change::new(
                        object.clone(),
                        ROLLED_BACK,
                        diff,
                        "put back what the failed generation patched",
                        write,
                    )
                })
            }
            UndoAction::Restart { annotation, token, .. } => {
                let new_token = format!("rollback-{}", self.shared.generation_number());
                (restart::token_of(live, annotation) == Some(token))
                    .then(|| restart::roll(object, live, annotation, &new_token))
            }
        }
    }
}

impl Step for UndoPatches {
    type Observed = Observed;

    const ROLE: Role = Role::Chore;

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let snapshot = self.shared.inventory.read(reader).await?;
        snapshot.wake_on_steps(reader, |step| step == STEP);
        let mut entries = snapshot.inventory.of_steps(|step| step == STEP);
        let generation = self.shared.generation.as_ref().filter(|_| !entries.is_empty());
        let last_healthy = match generation.and_then(|generation| snapshot.head_on(reader, generation)) {
            Some(head) => head.last_healthy().map_or(0, |healthy| healthy.number),
            // The generation of a dry run is not in the head.
            None if reader.context.shows_changes => 0,
            None => return Ok(Observed::default()),
        };
        entries.retain(|_, entry| entry.added_in <= last_healthy || self.shared.undoes(entry));
        let mut pending = Vec::new();
        for (key, entry) in entries.iter().filter(|(_, entry)| self.shared.undoes(entry)) {
            let Some(undo) = entry.undo.as_deref().cloned() else { continue };
            let is_at_work = |step: &&String| {
                reader.peer(step).is_some_and(|peer| peer.state != State::Satisfied || !peer.is_settled)
            };
            let awaited_step = match &undo.action {
                UndoAction::Restart { after, .. } => after.iter().find(is_at_work).cloned(),
                UndoAction::Patch(_) => None,
            };
            let live =
                found(reader.list::<Object>(&undo.object.query(), true).await)?.and_then(|mut all| all.pop());
            let live = live.filter(|live| live.text("/metadata/uid") == entry.uid);
            pending.extend(live.map(|live| PendingUndo { key: key.clone(), undo, live, awaited_step }));
        }
        Ok(Observed { entries, pending })
    }

    fn assess(&mut self, Observed { entries, pending }: Observed, context: &Context) -> Assessment {
        let mut assessment = Assessment::holds("");
        let mut draft = Entries::new();
        let mut restarts = Vec::new();
        for undo in &pending {
            let Some(change) = self.change_for(undo) else { continue };
            draft.extend(entries.get(&undo.key).map(|entry| (undo.key.clone(), entry.clone())));
            match (&undo.undo.action, &undo.awaited_step) {
                (UndoAction::Patch(_), _) => assessment.changes.push(change),
                (_, None) => restarts.push(change),
                (_, Some(step)) => {
                    let cause = format!("{} is restarted once {step} is satisfied", change.object);
                    let reason =
                        ReasonKind::Settling.reason("restart-due", cause, format!("look at the step {step}"));
                    assessment.defer(reason, [change]);
                }
            }
        }
        // The new pods must find the old values.
        if assessment.changes.is_empty() {
            assessment.changes = restarts;
        }
        assessment.with_changes(self.shared.inventory.store(&entries, draft, context.unix_seconds()))
    }

    fn on_written(&mut self, WriteResult { change, output, .. }: WriteResult, _: Instant) {
        if change.reason == ROLLED_BACK
            && output.is_ok_and(|output| matches!(output.outcome, Outcome::Shown | Outcome::Undone))
        {
            self.patched.insert(change.object.to_string());
        }
    }
}
