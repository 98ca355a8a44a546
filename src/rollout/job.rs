//! One site's turn: make the wanted generation active there, and wait for its agents.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::result::{SiteOutcome, SiteResult};
use super::snapshot::{Need, cluster_of};
use crate::api::Error;
use crate::api::retry::{Backoff, Policy};
use crate::cache::Cluster;
use crate::config::{Config, Span};
use crate::fleet::NamedSite;
use crate::push::{ClusterSite, Intent, Preview, PushError, await_agents};
use crate::site::parts::SiteArchive;
use crate::site::{Files, Generation, Head, Offer};
use crate::{clock, random, thread};

/// The content that a site is to end up with.
pub(super) enum Goal {
    /// The files as they were checked. An edit during the rollout makes no difference.
    Push(Box<RenderedFiles>),
    /// A generation that the site keeps.
    Rollback(Box<Generation>),
}

pub(super) struct RenderedFiles {
    pub archive: SiteArchive,
    pub offer: Offer,
    pub allow_downgrade: bool,
    /// It is kept only for a dry run.
    pub config: Option<Config>,
}

impl Goal {
    fn digest(&self) -> &str {
        match self {
            Self::Push(files) => &files.offer.digest,
            Self::Rollback(target) => &target.digest,
        }
    }

    /// A rollback's are empty if the head no longer has them.
    fn step_digests(&self) -> BTreeSet<String> {
        match self {
            Self::Push(files) => files.offer.steps.values().map(|step| step.digest.clone()).collect(),
            Self::Rollback(target) => target.health.step_digests.clone(),
        }
    }
}

pub struct Job {
    pub position: usize,
    pub site: NamedSite,
    pub(super) need: Need,
    /// The generation that was active before the first turn of any site.
    pub(super) active_at_start: Option<Generation>,
    pub(super) goal: Goal,
}

impl Job {
    /// It is false if no step differs at this site, as when only the `version` does.
    pub(super) fn changes_steps(&self) -> bool {
        self.active_at_start
            .as_ref()
            .is_none_or(|active| active.health.step_digests != self.goal.step_digests())
    }

    /// `on_wait` gets each new cause for which it waits.
    pub async fn run(&self, rollout: &str, timeout: Span, on_wait: impl Fn(&str)) -> SiteResult {
        let cluster = cluster_of(&self.site);
        let last_cause = RefCell::new("the cluster has not answered".to_owned());
        let note_wait = |cause: String| {
            if last_cause.replace(cause.clone()) != cause {
                on_wait(&cause);
            }
        };
        let may_have_change = Cell::new(matches!(self.need, Need::Wait | Need::Retry));
        let mut generation = None;
        let work = async {
            let activated =
                self.activate_through_outages(&cluster, rollout, &may_have_change, note_wait).await?;
            await_agents(&cluster, generation.insert(activated), note_wait).await
        };
        let ended = tokio::time::timeout_at(clock::now() + timeout.0, work).await;
        let ended = ended.unwrap_or_else(|_| Err(PushError::timed_out(timeout, &last_cause.borrow())));

        let is_new = generation.as_ref().is_some_and(|made| !self.was_active_at_start(made));
        let result = match ended {
            Ok(nodes) if self.need == Need::Upkeep => {
                SiteResult { nodes, ..SiteResult::new(self.position, SiteOutcome::Unchanged) }
            }
            Ok(nodes) => SiteResult { nodes, ..SiteResult::new(self.position, SiteOutcome::Updated) },
            Err(error) if may_have_change.get() => SiteResult::failed(self.position, &error),
            Err(error) => SiteResult::passed_over(self.position, &error),
        };
        SiteResult { generation, is_new, replaced: self.active_at_start.clone().filter(|_| is_new), ..result }
    }

    /// A site that does not answer the first read is given up at once. After that read a write may land unseen, so this
    /// sets `may_have_change`, and tries again until the caller's timeout.
    async fn activate_through_outages(
        &self,
        cluster: &Rc<Cluster>,
        rollout: &str,
        may_have_change: &Cell<bool>,
        on_wait: impl Fn(String),
    ) -> Result<Generation, PushError> {
        let mut backoff = Backoff::new(Policy::REQUEST, clock::now());
        loop {
            let before_attempt = may_have_change.get();
            let attempt = async {
                let site = ClusterSite::read(cluster).await?;
                may_have_change.set(true);
                self.activate(&site, rollout).await
            };
            match attempt.await {
                Err(PushError::Api(error)) if may_have_change.get() && is_transient(&error) => {
                    on_wait(error.to_string())
                }
                Err(error) if is_obstacle(&error) => {
                    may_have_change.set(before_attempt);
                    return Err(error);
                }
                result => return result,
            }
            tokio::time::sleep(random::jitter(backoff.pause(clock::now()))).await;
        }
    }

    async fn activate(&self, site: &ClusterSite<'_>, rollout: &str) -> Result<Generation, PushError> {
        if let Some(made) = self.already_made(&site.head) {
            return Ok(made.clone());
        }
        // The person who runs this has not seen that generation, so it is not overwritten.
        if let Some(other) = site.head.active().filter(|active| !self.was_active_at_start(active)) {
            return Err(PushError::lost_to(other));
        }
        Ok(site.activate(&self.intent().await?, rollout).await?.generation)
    }

    /// A generation with the wanted content: from an earlier run, from a try whose reply was lost, or from someone else.
    fn already_made<'a>(&self, head: &'a Head) -> Option<&'a Generation> {
        let number_at_start = self.active_at_start.as_ref().map_or(0, |start| start.number);
        let is_recent = |kept: &Generation| {
            kept.number > number_at_start || (self.need == Need::Wait && self.was_active_at_start(kept))
        };
        head.generations.iter().rfind(|kept| kept.digest == self.goal.digest() && is_recent(kept))
    }

    fn was_active_at_start(&self, generation: &Generation) -> bool {
        self.active_at_start.as_ref().is_some_and(|start| start.is(generation))
    }

    async fn intent(&self) -> Result<Intent, PushError> {
        let rendered = match &self.goal {
            Goal::Rollback(target) => return Ok(Intent::Rollback { to: Some(target.number) }),
            Goal::Push(rendered) => rendered,
        };
        let archive = rendered.archive.clone();
        let site = thread::in_background(move || archive.open()).await.flatten();
        let site = site.ok_or_else(|| PushError::Failed("the rendered files cannot be unpacked".into()))?;
        let files = Files { offer: rendered.offer.clone(), ..Files::of_site(Arc::new(site)) };
        Ok(Intent::Push { files: files.into(), allow_downgrade: rendered.allow_downgrade })
    }

    /// The turn in a dry run. The preview is `None` if the site could not be planned.
    pub async fn preview(&self) -> (SiteResult, Option<Preview>) {
        let cluster = cluster_of(&self.site);
        let default_config = Config::without_tables(Some(self.site.kubeconfig.clone()));
        let config = match &self.goal {
            Goal::Push(rendered) => rendered.config.as_ref().unwrap_or(&default_config),
            Goal::Rollback(_) => &default_config,
        };
        let preview = async {
            Preview::of(&ClusterSite::read(&cluster).await?, &self.intent().await?, config, false).await
        };
        let preview = match preview.await {
            Ok(preview) => preview,
            Err(error @ PushError::Api(_)) => return (SiteResult::passed_over(self.position, &error), None),
            Err(error) => return (SiteResult::failed(self.position, &error), None),
        };
        let result = match preview.steps.iter().find(|step| step.is_stuck()) {
            Some(step) => SiteResult::failed(
                self.position,
                &PushError::Blocked(format!("{}: {}", step.name, step.text)),
            ),
            None if self.need == Need::Upkeep => SiteResult::new(self.position, SiteOutcome::Unchanged),
            None => SiteResult::new(self.position, SiteOutcome::WouldUpdate),
        };
        let is_new = preview.is_new;
        let replaced = self.active_at_start.clone().filter(|_| is_new);
        (
            SiteResult { generation: Some(preview.generation.clone()), is_new, replaced, ..result },
            Some(preview),
        )
    }
}

fn is_transient(error: &Error) -> bool {
    error.suggests_outage() || error.is_stale() || error.code() == Some(429) || *error == Error::Disconnected
}

/// Whether the site was left as it is, for a reason that says nothing about the change.
fn is_obstacle(error: &PushError) -> bool {
    match error {
        PushError::Api(error) => error.is_forbidden(),
        error => matches!(error, PushError::FactsChanged | PushError::TooOld(_) | PushError::NotMigrated),
    }
}
