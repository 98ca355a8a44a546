//! How a revision differs from the release that we want.

use std::cell::RefCell;
use std::sync::Arc;

use crate::graph::{Obstacle, Reason, StepContext};
use crate::helm::{Details, Failure, Release, Revision, Status, values};
use crate::input::text;
use crate::manifests::record::Record;

/// Lines for a plan. They name keys, and never a value.
pub type Differences = Vec<String>;

/// What is kept of a revision that has been read in full.
#[derive(Clone)]
struct Reading {
    revision: Revision,
    title: String,
    has_our_outline: bool,
    changed_keys: String,
    failure: Option<Failure>,
}

#[derive(Clone)]
pub struct Comparison {
    release: Arc<Release>,
    /// The last two: the latest revision, and the last good one.
    readings: RefCell<Vec<Reading>>,
}

/// The digest of the chart, if an agent made the revision or has adopted it.
pub fn known_chart<'a>(revision: &'a Revision, record: &'a Record) -> Option<&'a String> {
    let adopted = record.adopted.as_ref().filter(|adopted| adopted.uid == revision.uid);
    revision.our_chart.as_ref().or(adopted.map(|adopted| &adopted.chart))
}

impl Comparison {
    pub fn new(release: &Arc<Release>) -> Self {
        Self { release: release.clone(), readings: RefCell::default() }
    }

    pub async fn differences(
        &self,
        context: &StepContext,
        revision: &Revision,
        record: &Record,
    ) -> Result<Differences, Reason> {
        let Reading { title, has_our_outline, changed_keys, .. } = self.read(context, revision).await?;
        let (chart, ours) = (&self.release.chart, self.release.chart.outline.title());
        let has_chart =
            known_chart(revision, record).map_or(has_our_outline, |digest| *digest == chart.digest);
        let chart = if title == ours {
            format!("~ the files of {ours}")
        } else {
            format!("~ chart {title} -> {ours}")
        };
        let values = (!changed_keys.is_empty()).then(|| format!("~ the values under {changed_keys}"));
        Ok((!has_chart).then_some(chart).into_iter().chain(values).collect())
    }

    pub async fn failure(
        &self,
        context: &StepContext,
        revision: &Revision,
    ) -> Result<Option<Failure>, Reason> {
        Ok(self.read(context, revision).await?.failure)
    }

    async fn read(&self, context: &StepContext, revision: &Revision) -> Result<Reading, Reason> {
        if let Some(known) = self.readings.borrow().iter().find(|known| known.revision == *revision) {
            return Ok(known.clone());
        }
        let secret = context.read(&revision.secret).await?.filter(|secret| Revision::of(secret) == *revision);
        let Some(secret) = secret else {
            // It has changed since, and the watch is about to say so.
            context.recheck_in(std::time::Duration::from_secs(1));
            return Err(Obstacle::ReleaseMoved(self.release.address()).into());
        };
        let (release, own) = (self.release.clone(), revision.clone());
        let read = move || Details::of(&secret).map(|details| Reading::of(own, &details, &release));
        let reading = tokio::task::spawn_blocking(read).await.ok().flatten();
        let reading = reading.ok_or_else(|| Obstacle::RevisionUnreadable(revision.secret.clone()))?;
        let mut readings = self.readings.borrow_mut();
        readings.truncate(1);
        readings.insert(0, reading.clone());
        Ok(reading)
    }
}

impl Reading {
    fn of(revision: Revision, details: &Details, release: &Release) -> Self {
        Self {
            title: details.chart.title(),
            has_our_outline: release.chart.outline.is_stored_as(&details.chart),
            changed_keys: text::some_of(values::differences(&release.values, &details.values), ", "),
            failure: (revision.status == Status::Failed)
                .then(|| Failure::of_revision(details, &release.public_words())),
            revision,
        }
    }
}
