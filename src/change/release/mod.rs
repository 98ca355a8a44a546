//! A change to a Helm release. It is made under the release's Lease, on grounds that are read again under it.

mod cleanup;

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use super::apply_request::Preconditions;
use super::lease::{self, Held};
use super::outcome::Outcome;
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::cache::Cluster;
use crate::helm::{Failure, History, Release, Revision, Status};

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Runs `helm`, to install or to upgrade.
    Deploy,
    /// Marks the latest revision failed, as whoever left it pending is dead.
    Recover,
}

#[derive(Clone)]
pub struct Operation {
    pub action: Action,
    pub release: Arc<Release>,
    /// What the decision saw: the revisions, the step's record, and the Lease if there was one.
    pub history: History,
    pub record: (ObjectRef, Option<Preconditions>),
    pub lease: Option<Preconditions>,
    /// Gets Helm's failure. The step, not the runner, decides when to try again.
    pub failure: Arc<OnceLock<Failure>>,
}

/// A namespace has no dot, so no two releases share one.
pub fn lease_of(release: &Release) -> ObjectRef {
    lease::address(&format!("nodestrap.helm.{}.{}", release.namespace, release.name))
}

impl Operation {
    pub(super) async fn carry_out(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        let lease = lease_of(&self.release);
        let Some(held) = Held::take(cluster, &lease, self.lease.as_ref()).await? else {
            return Ok(Outcome::Outdated);
        };
        let result = held.during(self.under_lease(cluster)).await;
        result
            .unwrap_or_else(|| Ok(self.fail(Failure::interrupted("helm was stopped, as its Lease was lost"))))
    }

    fn fail(&self, failure: Failure) -> Outcome {
        self.failure.get_or_init(|| failure);
        Outcome::Outdated
    }

    async fn read_history(&self, cluster: &Cluster) -> Result<History, Error> {
        let query = Revision::query(&self.release.namespace, &self.release.name);
        let (revisions, _) = query.list::<Revision>(cluster.client()).await?;
        Ok(History::new(revisions.into_iter().map(|read| Rc::new(read.item)).collect()))
    }

    async fn under_lease(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        let (record, preconditions) = &self.record;
        if cluster.read(record).await?.as_ref().map(Preconditions::of) != *preconditions
            || self.read_history(cluster).await? != self.history
        {
            return Ok(Outcome::Outdated);
        }
        match (self.action, self.history.latest()) {
            (Action::Recover, Some(latest)) => {
                cleanup::mark_failed(cluster, latest, &Failure::interrupted("helm ended before it was done"))
                    .await
            }
            _ => self.deploy(cluster).await,
        }
    }

    async fn deploy(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        let creates_namespace = self.history.last_good().is_none() && self.lacks_namespace(cluster).await?;
        if let Some(failed) = self.history.latest().filter(|latest| latest.status == Status::Failed) {
            cleanup::remove_hooks(cluster, failed).await?;
        }
        cleanup::trim(cluster, &self.history).await?;
        let failure = self.release.run_helm(&self.history, creates_namespace).await.err();
        if let Some(failure) = &failure {
            self.fail(failure.clone());
        }
        let now = self.read_history(cluster).await?;
        let made = now.0.iter().find(|made| made.number == self.history.next_number() && made.is_ours());
        let failure = failure.unwrap_or_else(|| {
            Failure::interrupted(
                "helm reported success, but the cluster does not show its revision as deployed",
            )
        });
        match made {
            Some(made) if matches!(made.status, Status::Deployed | Status::Superseded) => {
                return Ok(Outcome::Shown);
            }
            Some(made) if made.status == Status::Pending => {
                cleanup::mark_failed(cluster, made, &failure).await?;
            }
            _ => {}
        }
        Ok(self.fail(failure))
    }

    /// Helm 4 would also label one that exists.
    async fn lacks_namespace(&self, cluster: &Cluster) -> Result<bool, Error> {
        let namespace =
            ApiResource::global("v1", "Namespace", "namespaces").object("", &self.release.namespace);
        match cluster.read(&namespace).await {
            Err(error) if error.is_forbidden() => Ok(false),
            found => Ok(found?.is_none()),
        }
    }
}
