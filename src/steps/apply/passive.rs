//! An agent that applies nothing, as another version is in force or `once` is over.

use super::memory;
use super::watcher::WatchedObjects;
use crate::graph::{Assessment, Context, Reason};
use crate::manifests::record::Record;
use crate::steps::standby::{STANDBY_GRACE_PERIOD, Standby};

pub fn after_once(record: &mut Record, watched: &WatchedObjects, context: &Context) -> Assessment {
    note_job_ends(record, watched);
    let what = format!("applied once by {}, and left alone since", record.agent);
    let has_running_job = record.objects.iter().any(|(key, entry)| {
        matches!(watched.get(key), Some(Ok(Some(job))) if entry.end.is_none() && job.is_watched && job.live.is_some())
    });
    let assessment = if has_running_job { Assessment::holds(what) } else { Assessment::done(what) };
    with_read_failures(assessment, record, watched, context)
}

pub fn stand_by(
    standby: &mut Standby,
    record: &mut Record,
    watched: &WatchedObjects,
    own_revision: u64,
    context: &Context,
) -> Assessment {
    note_job_ends(record, watched);
    let missing = Vec::from_iter(missing(record, watched).map(|(name, _)| name));
    with_read_failures(standby.assess(record, own_revision, &missing, context), record, watched, context)
}

/// This may be the only agent that sees a Job end.
fn note_job_ends(record: &mut Record, watched: &WatchedObjects) {
    for (key, entry) in
        record.objects.iter_mut().filter(|(_, entry)| entry.is_desired() && entry.end.is_none())
    {
        if let Some(Ok(Some(object))) = watched.get(key) {
            entry.end = entry.marks.last().and_then(|mark| memory::job_end(object, entry, mark));
        }
    }
}

/// The name of each desired object that is not there, and whether a watch will tell when it comes.
fn missing(record: &Record, watched: &WatchedObjects) -> impl Iterator<Item = (String, bool)> {
    let desired = record.objects.iter().filter(|(_, entry)| entry.is_desired());
    desired.filter_map(|(key, entry)| match watched.get(key)?.as_ref().ok()? {
        None => Some((key.to_string(), false)),
        Some(object) => {
            let is_there = object.live.as_ref().is_some_and(|live| !live.is_terminating);
            (entry.end.is_none() && !is_there).then(|| (object.address.to_string(), object.is_watched))
        }
    })
}

/// A failed read takes the place of the state. An object that no watch covers is looked for again.
fn with_read_failures(
    assessment: Assessment,
    record: &Record,
    watched: &WatchedObjects,
    context: &Context,
) -> Assessment {
    let mut desired = record.objects.iter().filter(|(_, entry)| entry.is_desired());
    let failure = desired.find_map(|(key, _)| watched.get(key)?.as_ref().err());
    let assessment = failure.map_or(assessment, |error| Reason::from(error.clone()).into());
    let must_poll = missing(record, watched).any(|(_, is_watched)| !is_watched);
    assessment.with_recheck(must_poll.then(|| context.now + STANDBY_GRACE_PERIOD))
}
