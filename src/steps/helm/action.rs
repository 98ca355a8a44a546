//! What a release needs, and when a failed one is tried again.
//! There is no I/O here.

use std::time::Duration;

use super::comparison::RevisionContent;
use crate::api::resource::ObjectRef;
use crate::api::retry::{Backoff, Policy};
use crate::clock::Instant;
use crate::config;
use crate::graph::{Context, Reason, ReasonKind};
use crate::helm::{Failure, History, Release, Revision, Status};
use crate::manifests::Entry;

/// Someone else's `helm` holds no Lease. It writes at each hook, and waits five minutes for one by default.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const AFTER_INTERRUPTION: Policy = Policy::seconds(1, 2.0, 60);
const AFTER_FAILURE: Policy = Policy::seconds(60, 2.0, 900);

#[derive(Default)]
pub struct Revisions {
    pub history: History,
    /// The latest revision, unless it is pending or uninstalled.
    pub latest: Option<RevisionContent>,
    /// The last good revision, if the latest has failed.
    pub last_good: Option<RevisionContent>,
}

pub enum NeededAction {
    /// It is deployed with this chart and these values.
    None,
    /// Someone else has deployed something else, and that stays. The lines, here and below, are for a plan.
    LeaveDrift(Vec<String>),
    Deploy(Vec<String>),
    /// The latest revision is pending, and its `helm` is dead.
    Recover,
}

/// The stamp has the number of the release's latest revision when the step's `revision` was raised.
fn must_deploy_again(entry: &Entry, latest: &Revision) -> bool {
    entry.reclaim && entry.stamp.as_ref().is_some_and(|stamp| stamp.1 == latest.number)
}

impl Revisions {
    pub fn needed_action(
        &self,
        release: &Release,
        table: &config::Helm,
        entry: &Entry,
        context: &Context,
    ) -> Result<NeededAction, Reason> {
        // Someone else's revision stays if it came after ours, or if ours must not replace it unasked. Any stays with `once`.
        let stays = |content: &RevisionContent| {
            let is_protected = (content.is_newer || content.has_first_documents) && !entry.reclaim;
            table.once
                || (content.known_chart(entry).is_none() && !table.force && (entry.applied || is_protected))
        };
        let Some(latest) = &self.latest else { return self.without_content(&release.address(), context) };
        if latest.revision.status == Status::Deployed {
            return Ok(match latest.differences(release, entry) {
                none if none.is_empty() && must_deploy_again(entry, &latest.revision) => {
                    NeededAction::Deploy(vec![format!("~ its revision is raised to {}", entry.revision)])
                }
                none if none.is_empty() => NeededAction::None,
                differences if stays(latest) => NeededAction::LeaveDrift(differences),
                differences => NeededAction::Deploy(differences),
            });
        }
        let cause = latest.failure.as_ref().map(|failure| format!(": {}", failure.cause)).unwrap_or_default();
        let state = format!("revision {} is {}{cause}", latest.revision.number, latest.revision.status_word);
        let mut lines =
            self.last_good.as_ref().map(|good| good.differences(release, entry)).unwrap_or_default();
        if !latest.revision.is_ours() && !lines.is_empty() && self.last_good.as_ref().is_some_and(stays) {
            // Deploying ours would be a downgrade.
            let cause = format!("someone else has upgraded {}, and their {state}", release.address());
            let next = entry.revision.saturating_add(1);
            let remedy = format!("run helm rollback, or set revision = {next} to deploy this version");
            return Err(ReasonKind::Blocked
                .reason("release-failed", cause, remedy)
                .about([release.address()]));
        }
        lines.push(format!("~ {state}"));
        Ok(NeededAction::Deploy(lines))
    }

    /// The revision whose manifest an upgrade starts from. That is the deployed one or, if there is none, the latest.
    pub fn current(&self) -> Option<&RevisionContent> {
        let deployed = self.last_good.as_ref().filter(|good| good.revision.status == Status::Deployed);
        deployed.or(self.latest.as_ref()).filter(|_| self.history.last_good().is_some())
    }

    pub fn deployed(&self) -> Option<&RevisionContent> {
        self.latest.as_ref().filter(|latest| latest.revision.status == Status::Deployed)
    }

    /// If a pending revision is an agent's, the Lease tells whether that agent lives.
    pub fn without_content(&self, release: &ObjectRef, context: &Context) -> Result<NeededAction, Reason> {
        let Some(pending) = self.history.latest().filter(|latest| latest.status == Status::Pending) else {
            return Ok(NeededAction::Deploy(Vec::new()));
        };
        let idle =
            pending.written.and_then(|at| context.wall_time.duration_since(at).ok()).unwrap_or_default();
        // `helm uninstall` makes no revision of its own, so a person's may be at work on ours. Our own rewrites it first.
        let is_ours = if pending.status_word.starts_with("pending-") {
            pending.is_ours()
        } else {
            pending.is_rewritten
        };
        if is_ours || idle >= ABANDONED_AFTER {
            return Ok(NeededAction::Recover);
        }
        let Revision { status_word, number, .. } = pending;
        let cause = format!("someone else's helm has {release} {status_word} at revision {number}");
        let remedy = "let it finish or, if it has died, run helm rollback";
        let reason = ReasonKind::Waiting.reason("release-busy", cause, remedy);
        Err(reason.about([release]).until(context.now + (ABANDONED_AFTER - idle)))
    }
}

/// Every agent pauses after a revision has failed, whichever of them made it. One that has just started does not.
#[derive(Clone, Default)]
pub struct RetryPause {
    has_looked: bool,
    /// The uid of the latest revision at the last look, if that had failed.
    failed_uid: Option<String>,
    /// Our own run of `helm` has failed since the last look.
    pub own_failure: Option<Failure>,
    /// The last failure, and the length of the pause after it.
    pause: Option<(Failure, Duration, Backoff)>,
}

impl RetryPause {
    pub fn note_failures(&mut self, revisions: &Revisions, release: &Release, entry: &Entry, now: Instant) {
        let failed = revisions.latest.as_ref().filter(|latest| latest.revision.status == Status::Failed);
        let uid = failed.map(|failed| failed.revision.uid.clone());
        let is_new = self.has_looked && self.failed_uid != uid;
        self.has_looked = true;
        self.failed_uid = uid;
        let of_this_version = failed.filter(|failed| {
            is_new && failed.revision.is_ours() && failed.differences(release, entry).is_empty()
        });
        let failure = of_this_version.and_then(|failed| failed.failure.clone());
        if let Some(failure) = failure.or(self.own_failure.take()) {
            self.begin(failure, now);
        }
    }

    pub fn begin(&mut self, failure: Failure, now: Instant) {
        let policy = if failure.may_pass { AFTER_INTERRUPTION } else { AFTER_FAILURE };
        let earlier = self.pause.take().filter(|(earlier, ..)| earlier.may_pass == failure.may_pass);
        let mut backoff = earlier.map_or_else(|| Backoff::new(policy, now), |(.., backoff)| backoff);
        self.pause = Some((failure, backoff.pause(now), backoff));
    }

    pub fn end(&mut self) {
        self.pause = None;
    }

    /// It is `None` if the release may be tried now.
    pub fn reason(&self, release: &ObjectRef, now: Instant) -> Option<Reason> {
        let (failure, length, backoff) = self.pause.as_ref().filter(|(.., backoff)| now < backoff.until)?;
        let kind = if failure.may_pass { ReasonKind::Waiting } else { ReasonKind::Blocked };
        let length = humantime::format_duration(*length);
        let cause = format!("{release}: {}; next try in {length}", failure.cause);
        let reason = kind.reason("release-failed", cause, "fix the cause, and reload to try at once");
        Some(reason.about([release]).withholding(failure.withheld.as_ref()).until(backoff.until))
    }
}
