//! An agent that applies nothing: another version is in force, or `once` is over.

use super::round::{Findings, Outcome};
use super::survey::Sightings;
use super::trace;
use crate::graph::StepContext;
use crate::manifests::record::Record;
use crate::steps::standby::{STANDBY_GRACE_PERIOD, Standby};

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
    for (key, entry) in record.objects.iter_mut().filter(|(_, entry)| entry.is_desired()) {
        match sightings.get(key) {
            Some(Ok(Some(sighting))) => {
                let seen = entry.marks.last().and_then(|mark| trace::end_seen(sighting, entry, mark));
                entry.end = entry.end.take().or(seen);
                let is_there = sighting.live.as_ref().is_some_and(|live| !live.is_terminating);
                census.has_living |= entry.end.is_none() && sighting.is_watched && sighting.live.is_some();
                if entry.end.is_none() && !is_there {
                    census.missing.push(sighting.address.to_string());
                    if !sighting.is_watched {
                        context.recheck_in(STANDBY_GRACE_PERIOD);
                    }
                }
            }
            Some(Ok(None)) => {
                census.missing.push(key.to_string());
                context.recheck_in(STANDBY_GRACE_PERIOD);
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

pub fn stand_down(
    standby: &Standby,
    context: &StepContext,
    record: &mut Record,
    sightings: &Sightings,
    own_revision: u64,
) -> Outcome {
    let Census { mut findings, missing, .. } = census(context, record, sightings);
    let text = standby.judge(context, record, own_revision, &missing).unwrap_or_else(|reason| {
        findings.failure.get_or_insert(reason);
        String::new()
    });
    Outcome { findings, text, is_final: false }
}
