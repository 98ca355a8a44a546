//! Adds the decisions about single objects up to the step's assessment.

use std::fmt::Display;
use std::time::Duration;

use super::decide::ObjectDecision;
use super::prune::{Decisions, PruneDecision};
use crate::change::Write;
use crate::clock::Instant;
use crate::graph::{AssessedState, Assessment, Context, Note, Reason, ReasonKind};
use crate::input::text;
use crate::manifests::Entries;

/// When an object that failed is tried again, even if another one blocks the step.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// No watch tells when the server can check an object again.
const UNCHECKED_RETRY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Findings {
    pub assessment: Assessment,
    /// What the status says after the first sentence: each heading, with its items.
    mentions: Vec<(String, Vec<String>)>,
}

impl Findings {
    pub fn add(&mut self, object: &dyn Display, decision: ObjectDecision, now: Instant) {
        let with_retry = |reason: Reason| {
            let retry_at = (reason.kind == ReasonKind::Failed).then(|| now + RETRY_INTERVAL);
            reason.until(retry_at)
        };
        match decision {
            ObjectDecision::Keep => {}
            ObjectDecision::Drift(drift) => {
                self.assessment.withheld.extend(drift.withheld);
                self.mention("drift", format!("{object} has {}", drift.fields));
                self.note_drift(
                    object,
                    drift.diff,
                    format!("drift, which is not overwritten: {}", drift.fields),
                );
            }
            ObjectDecision::Unchecked { error, delay } => {
                self.note_drift(object, Vec::new(), format!("it may have drifted: {error}"));
                self.mention("the server could not check for drift", object);
                if self.mentions.iter().all(|(heading, _)| heading != "because") {
                    self.mention("because", &error);
                }
                self.assessment.withheld.extend(error.withheld().cloned());
                self.assessment.recheck_by(Some(now + UNCHECKED_RETRY_INTERVAL));
                delay.into_iter().for_each(|reason| self.assessment.defer(with_retry(reason), None));
            }
            ObjectDecision::Write(change) => self.assessment.changes.push(*change),
            ObjectDecision::Defer(change, reason) => self.assessment.defer(with_retry(reason), [*change]),
            ObjectDecision::HoldUp { reason, diff } => {
                self.assessment.hold_up(object.to_string(), diff, with_retry(reason))
            }
        }
    }

    /// Without `draft`, the desired objects have yet to be applied, and the decisions only show in a plan.
    /// With `awaited`, nothing is deleted until that has happened.
    pub fn add_orphans(
        &mut self,
        decisions: Decisions,
        mut draft: Option<&mut Entries>,
        awaited: Option<&str>,
        context: &Context,
    ) {
        for (key, name, decision) in decisions {
            if let Some(draft) = &mut draft {
                decision.update_entry(draft, &key, context.unix_seconds());
            }
            match decision {
                PruneDecision::Skip(why) => {
                    self.mention(&format!("no longer in the manifests, but not deleted, because {why}"), name)
                }
                PruneDecision::Delete(change) if let Some(awaited) = awaited => {
                    self.mention(&format!("not deleted until {awaited}"), name);
                    self.assessment.deferred.push(*change)
                }
                PruneDecision::Delete(change) if draft.is_some() => self.assessment.changes.push(*change),
                PruneDecision::Delete(change) => self.assessment.deferred.push(*change),
                PruneDecision::Unknown(error) if draft.is_some() => {
                    self.add(&name, Reason::from(error).into(), context.now)
                }
                _ => {}
            }
        }
    }

    fn note_drift(&mut self, object: &dyn Display, diff: Vec<String>, warning: String) {
        self.assessment.notes.push(Note { object: object.to_string(), diff, warning, is_drift: true });
    }

    pub fn mention(&mut self, heading: &str, item: impl Display) {
        let item = item.to_string();
        match self.mentions.iter_mut().find(|(known, _)| known == heading) {
            Some((_, items)) if items.last() == Some(&item) => {}
            Some((_, items)) => items.push(item),
            None => self.mentions.push((heading.into(), vec![item])),
        }
    }

    /// An object that is to be created anew is deleted first. The rest go out wave by wave.
    pub fn sort_changes(&mut self) {
        let changes = &mut self.assessment.changes;
        changes.sort_by_key(|change| change.wave().filter(|_| !matches!(change.write, Write::Delete { .. })));
    }

    /// Unless an object is held up, the state is `holds` followed by the mentions.
    pub fn conclude(mut self, holds: String) -> Assessment {
        if !self.assessment.is_unmet() {
            let mentions = self.mentions.iter();
            let mentions =
                mentions.map(|(heading, items)| format!("{heading}: {}", text::some_of(items, ", ")));
            self.assessment.state =
                AssessedState::Holds(text::join([holds].into_iter().chain(mentions), "; "));
        }
        self.assessment
    }
}
