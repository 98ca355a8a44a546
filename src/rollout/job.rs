//! One site's turn: make the wanted generation active there, and wait for its agents.

use std::cell::{Cell, RefCell};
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

pub struct Job {
    pub position: usize,
    pub site: NamedSite,
    pub(super) need: Need,
    /// The generation that was active before the first turn of any site.
    pub(super) found: Option<Generation>,
    pub(super) goal: Goal,
}

impl Job {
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

        let is_new = generation.as_ref().is_some_and(|made| !self.is_found(made));
        let result = match ended {
            Ok(nodes) if self.need == Need::Upkeep => {
                SiteResult { nodes, ..SiteResult::new(self.position, SiteOutcome::Unchanged) }
            }
            Ok(nodes) => SiteResult { nodes, ..SiteResult::new(self.position, SiteOutcome::Updated) },
            Err(error) if may_have_change.get() => SiteResult::failed(self.position, &error),
            Err(error) => SiteResult::passed_over(self.position, &error),
        };
        SiteResult { generation, replaced: self.found.clone().filter(|_| is_new), ..result }
    }

    /// It gives up at once on a site that has not been touched. After that only the timeout ends it, as a write may have landed.
    async fn activate_through_outages(
        &self,
        cluster: &Rc<Cluster>,
        rollout: &str,
        may_have_change: &Cell<bool>,
        on_wait: impl Fn(String),
    ) -> Result<Generation, PushError> {
        let mut backoff = Backoff::new(Policy::REQUEST, clock::now());
        loop {
            let attempt = async {
                let site = ClusterSite::read(cluster).await?;
                may_have_change.set(true);
                self.activate(&site, rollout).await
            };
            match attempt.await {
                Err(PushError::Api(error)) if may_have_change.get() && may_pass(&error) => {
                    on_wait(error.to_string())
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
        if let Some(other) = site.head.active().filter(|active| !self.is_found(active)) {
            return Err(PushError::lost_to(other));
        }
        Ok(site.activate(&self.intent().await?, rollout).await?.generation)
    }

    /// A generation with the wanted content: from an earlier run, from a try whose reply was lost, or from someone else.
    fn already_made<'a>(&self, head: &'a Head) -> Option<&'a Generation> {
        let digest = match &self.goal {
            Goal::Push(files) => &files.offer.digest,
            Goal::Rollback(target) => &target.digest,
        };
        let found_number = self.found.as_ref().map_or(0, |found| found.number);
        let is_recent = |kept: &Generation| {
            kept.number > found_number || (self.need == Need::Wait && self.is_found(kept))
        };
        head.generations.iter().rfind(|kept| kept.digest == *digest && is_recent(kept))
    }

    fn is_found(&self, generation: &Generation) -> bool {
        self.found.as_ref().is_some_and(|found| found.is(generation))
    }

    async fn intent(&self) -> Result<Intent, PushError> {
        let rendered = match &self.goal {
            Goal::Rollback(target) => return Ok(Intent::Rollback { to: Some(target.number) }),
            Goal::Push(rendered) => rendered,
        };
        let archive = rendered.archive.clone();
        let site = thread::large_in_background(move || archive.open()).await.flatten();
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
        let replaced = self.found.clone().filter(|_| preview.is_new);
        (SiteResult { generation: Some(preview.generation.clone()), replaced, ..result }, Some(preview))
    }
}

/// Whether another try may succeed.
fn may_pass(error: &Error) -> bool {
    error.suggests_outage() || error.is_stale() || error.code() == Some(429) || *error == Error::Disconnected
}
