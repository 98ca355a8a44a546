//! A change to a Helm release. It is made under the release's Lease, on grounds that are read again under it.

mod cleanup;

use std::rc::Rc;
use std::sync::Arc;

use super::apply_request::Preconditions;
use super::lease::{self, Held};
use super::outcome::{Outcome, WriteOutput};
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
    /// What the decision saw: the revisions, the site's head, and the Lease if there was one.
    pub history: History,
    pub head: (ObjectRef, Option<Preconditions>),
    pub lease: Option<Preconditions>,
}

/// A namespace has no dot, so no two releases share one.
pub fn lease_of(release: &Release) -> ObjectRef {
    lease::address(&format!("nodestrap.helm.{}.{}", release.namespace, release.name))
}

impl Operation {
    pub(super) async fn carry_out(&self, cluster: &Cluster) -> Result<WriteOutput, Error> {
        let lease = lease_of(&self.release);
        let Some(held) = Held::take(cluster, &lease, self.lease.as_ref()).await? else {
            return Ok(Outcome::Outdated.into());
        };
        let mut failure = Failure::interrupted("helm was stopped, as its Lease was lost");
        let result = held.during(self.under_lease(cluster, &mut failure)).await;
        result.unwrap_or_else(|| Ok(failure.into()))
    }

    async fn read_history(&self, cluster: &Cluster) -> Result<History, Error> {
        let query = Revision::query(&self.release.namespace, &self.release.name);
        let (revisions, _) = query.list::<Revision>(cluster.client()).await?;
        Ok(History::new(revisions.into_iter().map(|read| Rc::new(read.item)).collect()))
    }

    /// `last_failure` gets Helm's own failure, which must outlive a loss of the Lease.
    async fn under_lease(&self, cluster: &Cluster, last_failure: &mut Failure) -> Result<WriteOutput, Error> {
        let (head, preconditions) = &self.head;
        if cluster.read(head).await?.as_ref().map(Preconditions::of) != *preconditions
            || self.read_history(cluster).await? != self.history
        {
            return Ok(Outcome::Outdated.into());
        }
        match (self.action, self.history.latest()) {
            (Action::Recover, Some(latest)) => {
                let failure = Failure::interrupted("helm ended before it was done");
                Ok(cleanup::mark_failed(cluster, latest, &failure).await?.into())
            }
            _ => self.deploy(cluster, last_failure).await,
        }
    }

    async fn deploy(&self, cluster: &Cluster, last_failure: &mut Failure) -> Result<WriteOutput, Error> {
        let creates_namespace = self.history.last_good().is_none() && self.lacks_namespace(cluster).await?;
        if let Some(failed) = self.history.latest().filter(|latest| latest.status == Status::Failed) {
            cleanup::remove_hooks(cluster, failed).await?;
        }
        cleanup::trim(cluster, &self.history).await?;
        match self.release.run_helm(&self.history, creates_namespace).await {
            Ok(()) => {
                let failure = "helm reported success, but the cluster does not show its revision as deployed";
                self.read_back(cluster, Failure::interrupted(failure)).await
            }
            // The step must hear of Helm's failure even if the server does not answer now.
            Err(failure) => {
                last_failure.clone_from(&failure);
                self.read_back(cluster, failure.clone()).await.or_else(|_| Ok(failure.into()))
            }
        }
    }

    /// `failure` is the result unless the new revision is deployed.
    async fn read_back(&self, cluster: &Cluster, failure: Failure) -> Result<WriteOutput, Error> {
        let now = self.read_history(cluster).await?;
        match now.0.iter().find(|made| made.number == self.history.next_number() && made.is_ours()) {
            Some(made) if matches!(made.status, Status::Deployed | Status::Superseded) => {
                return Ok(Outcome::Shown.into());
            }
            Some(made) if made.status == Status::Pending => {
                _ = cleanup::mark_failed(cluster, made, &failure).await?
            }
            _ => {}
        }
        Ok(failure.into())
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
