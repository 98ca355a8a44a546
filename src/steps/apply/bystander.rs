//! An agent that applies nothing: another version is in force, or `once` is over.

use std::cell::Cell;
use std::time::Duration;

use super::round::{Findings, Outcome};
use super::survey::Sightings;
use super::trace;
use crate::clock::{self, Instant};
use crate::graph::{Obstacle, StepContext};
use crate::input::text;
use crate::manifests::record::Record;

/// How long another agent may take over an upgrade or a repair before that counts against this node.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Bystander {
    lacking_since: Cell<Option<Instant>>,
}

#[derive(Default)]
struct Census {
    findings: Findings,
    missing: Vec<String>,
    /// Some watched object is there, and has not ended.
    has_living: bool,
}

/// It records the end of a Job too, as this may be the only agent to see it.
fn census(context: &StepContext, record: &mut Record, sightings: &Sightings) -> Census {
    let mut census = Census::default();
    for (key, entry) in record.objects.iter_mut().filter(|(_, entry)| entry.is_wanted()) {
        match sightings.get(key) {
            Some(Ok(Some(sighting))) => {
                let seen = entry.marks.last().and_then(|mark| trace::end_seen(sighting, entry, mark));
                entry.end = entry.end.take().or(seen);
                let is_there = sighting.live.as_ref().is_some_and(|live| !live.is_terminating);
                census.has_living |= entry.end.is_none() && sighting.is_watched && sighting.live.is_some();
                if entry.end.is_none() && !is_there {
                    census.missing.push(sighting.address.to_string());
                    if !sighting.is_watched {
                        context.recheck_in(PATIENCE);
                    }
                }
            }
            Some(Ok(None)) => {
                census.missing.push(key.to_string());
                context.recheck_in(PATIENCE);
            }
            Some(Err(error)) => census.findings.failure = Some(error.clone().into()),
            None => {}
        }
    }
    census
}

pub fn after_once(context: &StepContext, record: &mut Record, sightings: &Sightings) -> Outcome {
    let Census { findings, has_living, .. } = census(context, record, sightings);
    let text = format!("applied once by {}, and left alone since", record.agent);
    Outcome { findings, text, is_final: !has_living }
}

impl Bystander {
    /// It holds only while the version in force has been applied in full, and its objects exist.
    pub fn stand_down(
        &self,
        context: &StepContext,
        record: &mut Record,
        sightings: &Sightings,
        own_revision: u64,
    ) -> Outcome {
        let Census { mut findings, missing, .. } = census(context, record, sightings);
        let Record { agent, revision, .. } = &*record;
        let at = if *revision == own_revision { String::new() } else { format!(" at revision {revision}") };
        // The version itself is not shown: it would let a reader test guesses at a Secret's data.
        let standing = format!("stands down, as the version of {agent}{at} is in force");
        let lack = match record.complete {
            false => Some("it has not been applied in full".to_owned()),
            true => (!missing.is_empty()).then(|| format!("it lacks {}", text::some_of(missing, ", "))),
        };
        self.lacking_since.set(lack.as_ref().map(|_| self.lacking_since.get().unwrap_or_else(clock::now)));
        if let (None, Some((lack, since))) = (&findings.failure, lack.zip(self.lacking_since.get())) {
            let left = PATIENCE.saturating_sub(clock::since(since));
            let is_recent = context.has_held && !left.is_zero();
            if is_recent {
                context.recheck_in(left);
            }
            let (standing, revision) = (standing.clone(), revision.saturating_add(1));
            findings.failure = Some(Obstacle::Superseded { standing, lack, revision, is_recent }.into());
        }
        Outcome { findings, text: standing, is_final: false }
    }
}
