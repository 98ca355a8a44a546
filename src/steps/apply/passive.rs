//! An agent that applies nothing, as another version is in force or `once` is over.

use super::memory;
use super::watcher::WatchedObjects;
use crate::graph::{Assessment, Context, Reason};
use crate::manifests::record::Record;
use crate::steps::standby::{STANDBY_GRACE_PERIOD, Standby};

pub struct Passive<'a> {
    pub record: &'a mut Record,
    pub watched: &'a WatchedObjects,
    pub context: &'a Context,
}

impl Passive<'_> {
    pub fn after_once(mut self) -> Assessment {
        self.note_job_ends();
        let what = format!("applied once by {}, and left alone since", self.record.agent);
        let has_running_job = self.record.objects.iter().any(|(key, entry)| {
            matches!(self.watched.get(key), Some(Ok(Some(job))) if entry.end.is_none() && job.is_watched && job.live.is_some())
        });
        self.conclude(if has_running_job { Assessment::holds(what) } else { Assessment::done(what) })
    }

    pub fn stand_by(mut self, standby: &mut Standby) -> Assessment {
        self.note_job_ends();
        let missing = Vec::from_iter(self.missing().map(|(name, _)| name));
        self.conclude(standby.assess(self.record, &missing, self.context))
    }

    /// This may be the only agent that sees a Job end.
    fn note_job_ends(&mut self) {
        for (key, entry) in &mut self.record.objects {
            if entry.is_desired()
                && entry.end.is_none()
                && let Some(Ok(Some(object))) = self.watched.get(key)
            {
                entry.end = entry.marks.last().and_then(|mark| memory::job_end(object, entry, mark));
            }
        }
    }

    /// The name of each desired object that is not there, and whether a watch will tell when it comes.
    fn missing(&self) -> impl Iterator<Item = (String, bool)> {
        let desired = self.record.objects.iter().filter(|(_, entry)| entry.is_desired());
        desired.filter_map(|(key, entry)| {
            let Some(object) = self.watched.get(key)?.as_ref().ok()? else {
                return Some((key.to_string(), false));
            };
            let is_there = object.live.as_ref().is_some_and(|live| !live.is_terminating);
            (entry.end.is_none() && !is_there).then(|| (object.address.to_string(), object.is_watched))
        })
    }

    /// A failed read takes the place of the state. An object that no watch covers is looked for again.
    fn conclude(&self, assessment: Assessment) -> Assessment {
        let mut desired = self.record.objects.iter().filter(|(_, entry)| entry.is_desired());
        let failure = desired.find_map(|(key, _)| self.watched.get(key)?.as_ref().err());
        let assessment = failure.map_or(assessment, |error| Reason::from(error.clone()).into());
        let must_poll = self.missing().any(|(_, is_watched)| !is_watched);
        assessment.with_recheck(must_poll.then(|| self.context.now + STANDBY_GRACE_PERIOD))
    }
}
