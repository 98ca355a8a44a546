//! How a revision differs from the release that we want.

use std::sync::Arc;
use std::time::Duration;

use crate::clock;
use crate::graph::{Reader, Reason, ReasonKind};
use crate::helm::{Details, Failure, Release, Revision, Status, values};
use crate::input::text;
use crate::manifests::Entry;

/// What is kept of a revision that has been read in full.
#[derive(Clone)]
pub struct RevisionContent {
    pub revision: Revision,
    pub title: String,
    pub has_our_outline: bool,
    pub changed_keys: String,
    pub failure: Option<Failure>,
}

impl RevisionContent {
    pub async fn read(reader: &Reader, revision: &Revision, release: &Arc<Release>) -> Result<Self, Reason> {
        let secret = reader.read(&revision.secret).await?.filter(|secret| Revision::of(secret) == *revision);
        let secret = secret.ok_or_else(|| release_changing(release))?;
        let release = release.clone();
        let own = revision.clone();
        let read = move || Details::of(&secret).map(|details| Self::of(own, &details, &release));
        tokio::task::spawn_blocking(read).await.ok().flatten().ok_or_else(|| {
            let cause = format!("{} does not hold a release as Helm stores it", revision.secret);
            ReasonKind::Blocked
                .reason("release-unreadable", cause, "delete that Secret")
                .about([&revision.secret])
        })
    }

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

    /// The digest of the chart, if an agent made the revision or has adopted it.
    pub fn known_chart<'a>(&'a self, entry: &'a Entry) -> Option<&'a String> {
        let adopted = entry.adopted.as_ref().filter(|adopted| adopted.uid == self.revision.uid);
        self.revision.our_chart.as_ref().or(adopted.map(|adopted| &adopted.chart))
    }

    /// Lines for a plan. They name keys, and never a value.
    pub fn differences(&self, release: &Release, entry: &Entry) -> Vec<String> {
        let Self { title, changed_keys, .. } = self;
        let ours = release.chart.outline.title();
        let has_chart =
            self.known_chart(entry).map_or(self.has_our_outline, |digest| *digest == release.chart.digest);
        let chart = if *title == ours {
            format!("~ the files of {ours}")
        } else {
            format!("~ chart {title} -> {ours}")
        };
        let values = (!changed_keys.is_empty()).then(|| format!("~ the values under {changed_keys}"));
        (!has_chart).then_some(chart).into_iter().chain(values).collect()
    }
}

/// The release changed while it was being read, and the watch is about to say so.
pub fn release_changing(release: &Release) -> Reason {
    let cause = format!("{} is changing", release.address());
    let reason = ReasonKind::Settling.reason("release-busy", cause, "give it a moment");
    reason.about([release.address()]).until(clock::now() + Duration::from_secs(1))
}
