//! How a revision differs from the release that we want.

use std::sync::Arc;
use std::time::Duration;

use crate::api::resource::ObjectRef;
use crate::change::fields::Manager;
use crate::clock;
use crate::graph::{Reader, Reason, ReasonKind};
use crate::helm::{Details, Failure, Hook, NO_PATCHES, Release, Revision, Status, values};
use crate::input::{Place, text};
use crate::manifests::{ChartObjects, ChartReader, Entry};
use crate::thread;

/// What is kept of a revision that has been read in full.
#[derive(Clone)]
pub struct RevisionContent {
    pub revision: Revision,
    pub title: String,
    pub has_our_outline: bool,
    /// It has a later version of our chart.
    pub is_newer: bool,
    /// It has our chart, with what Helm 3 reads of our values files.
    pub has_first_documents: bool,
    pub changed_keys: String,
    pub failure: Option<Failure>,
    pub manager: Manager,
    /// Its manifest, with the site's amendments.
    pub objects: Arc<ChartObjects>,
    pub hooks: Vec<Hook>,
}

/// Reads a revision's Secret. `keep` runs on another thread.
pub async fn read_details<T: Send + 'static>(
    reader: &Reader,
    release: &ObjectRef,
    revision: &Revision,
    keep: impl FnOnce(Details) -> T + Send + 'static,
) -> Result<T, Reason> {
    let secret = reader.read(&revision.secret).await?.filter(|secret| Revision::of(secret) == *revision);
    let secret = secret.ok_or_else(|| release_changing(release))?;
    let read = thread::large_in_background(move || Details::of(&secret).map(keep));
    read.await.flatten().ok_or_else(|| {
        let cause = format!("{} does not hold a release as Helm stores it", revision.secret);
        ReasonKind::Blocked
            .reason("release-unreadable", cause, "delete that Secret")
            .about([&revision.secret])
    })
}

impl RevisionContent {
    pub fn of(revision: Revision, details: Details, release: &Release, chart: &ChartReader) -> Self {
        let public_words = release.public_words();
        let manager = if details.is_server_side { Manager::Helm } else { Manager::HelmClientSide };
        let place = Place::named(format!("revision {} of the release", revision.number));
        let has_our_outline = release.chart.outline.is_stored_as(&details.chart);
        let is_stored = |values| values::differences(values, &details.values).is_empty();
        Self {
            title: details.chart.title(),
            has_our_outline,
            is_newer: details.chart.is_newer_than(&release.chart.outline),
            has_first_documents: has_our_outline && release.first_documents.as_ref().is_some_and(is_stored),
            changed_keys: text::some_of(values::differences(&release.values, &details.values), ", "),
            failure: (revision.status == Status::Failed)
                .then(|| Failure::of_revision(&details, &public_words)),
            manager,
            objects: chart.read(&details.manifest, &place, &public_words, manager).into(),
            hooks: details.hooks,
            revision,
        }
    }

    /// The digest of the chart, if an agent made the revision or has adopted it.
    pub fn known_chart<'a>(&'a self, entry: &'a Entry) -> Option<&'a String> {
        let adopted = entry.adopted.as_ref().filter(|adopted| adopted.uid == self.revision.uid);
        self.revision.our_chart.as_ref().or(adopted.map(|adopted| &adopted.chart))
    }

    /// A revision from 0.1.0 or from a person has none. Once it is accepted, its objects are patched live until the patches change.
    fn has_patches(&self, entry: &Entry) -> bool {
        let wanted = &self.objects.patches;
        match &self.revision.our_patches {
            Some(folded) => folded == wanted,
            None => {
                wanted == NO_PATCHES
                    || (entry.applied && entry.patches.as_ref().is_none_or(|then| then == wanted))
            }
        }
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
        let patches = (!self.has_patches(entry)).then(|| "~ the patches that are part of it".into());
        let rewritten = self
            .revision
            .is_rewritten
            .then(|| "~ the objects that a run has taken out of its manifest".into());
        (!has_chart).then_some(chart).into_iter().chain(values).chain(patches).chain(rewritten).collect()
    }

    /// Why someone else's revision is drift.
    pub fn drift(&self) -> String {
        let what = if self.is_newer {
            format!("the newer chart {}", self.title)
        } else if self.has_first_documents {
            "only the first document of each values file, as Helm 3 reads them".into()
        } else {
            "another chart or other values".into()
        };
        format!("revision {} has {what}", self.revision.number)
    }
}

/// The release changed while it was being read, and the watch is about to say so.
pub fn release_changing(release: &ObjectRef) -> Reason {
    let reason =
        ReasonKind::Settling.reason("release-busy", format!("{release} is changing"), "give it a moment");
    reason.about([release]).until(clock::now() + Duration::from_secs(1))
}
