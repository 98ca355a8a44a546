//! A change to a Helm release. It is made under the release's Lease, on grounds that are read again under it.

mod preparation;

use std::rc::Rc;
use std::sync::Arc;

use super::apply_request::Preconditions;
use super::lease::{self, Held};
use super::outcome::{Outcome, WriteOutput};
use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::cache::Cluster;
use crate::helm::{DeployOptions, Failure, History, Release, Revision, Status, Target};
pub use preparation::Preparation;

#[derive(Clone)]
pub enum Action {
    /// Runs `helm`, to install or to upgrade.
    Deploy(Arc<Release>, DeployOptions),
    Uninstall {
        skips_hooks: bool,
    },
    /// Marks the latest revision failed, as whoever left it pending is dead.
    Recover,
}

#[derive(Clone)]
pub struct Operation {
    pub action: Action,
    pub preparation: Preparation,
    pub target: Target,
    /// What the decision saw: the revisions, the site's head, and the Lease if there was one.
    pub history: History,
    pub head: (ObjectRef, Option<Preconditions>),
    pub lease: Option<Preconditions>,
}

/// A namespace has no dot, so no two releases share one.
pub fn lease_of(target: &Target) -> ObjectRef {
    lease::address(&format!("nodestrap.helm.{}.{}", target.namespace, target.name))
}

impl Operation {
    pub(super) async fn carry_out(&self, cluster: &Cluster) -> Result<WriteOutput, Error> {
        let lease = lease_of(&self.target);
        let Some(held) = Held::take(cluster, &lease, self.lease.as_ref()).await? else {
            return Ok(Outcome::Outdated.into());
        };
        let mut failure = Failure::interrupted("helm was stopped, as its Lease was lost");
        let result = held.during(self.under_lease(cluster, &mut failure)).await;
        result.unwrap_or_else(|| Ok(failure.into()))
    }

    async fn read_history(&self, cluster: &Cluster) -> Result<History, Error> {
        let query = Revision::query(&self.target.namespace, &self.target.name);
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
        match self.preparation.carry_out(cluster).await? {
            Outcome::Shown => {}
            outcome => return Ok(outcome.into()),
        }
        let result = match &self.action {
            Action::Recover => return Ok(self.recover(cluster).await?.into()),
            Action::Uninstall { skips_hooks } => self.target.uninstall(*skips_hooks).await,
            Action::Deploy(release, options) => {
                preparation::trim(cluster, &self.history).await?;
                release.deploy(&self.history, options).await
            }
        };
        let Err(failure) = result else { return self.read_back(cluster, self.unconfirmed()).await };
        // The step must hear of Helm's failure even if the server does not answer now.
        last_failure.clone_from(&failure);
        self.read_back(cluster, failure.clone()).await.or_else(|_| Ok(failure.into()))
    }

    async fn recover(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        let Some(pending) = self.history.latest() else { return Ok(Outcome::Outdated) };
        preparation::mark_failed(cluster, pending, &Failure::interrupted("helm ended before it was done"))
            .await
    }

    fn unconfirmed(&self) -> Failure {
        Failure::interrupted(match self.action {
            Action::Uninstall { .. } => "helm reported success, but the cluster still has the release",
            _ => "helm reported success, but the cluster does not show its revision as deployed",
        })
    }

    /// `failure` is the result unless the revisions show the change.
    async fn read_back(&self, cluster: &Cluster, failure: Failure) -> Result<WriteOutput, Error> {
        let now = self.read_history(cluster).await?;
        if matches!(self.action, Action::Uninstall { .. }) && !now.is_installed() {
            return Ok(Outcome::Shown.into());
        }
        match now.0.iter().find(|made| made.number == self.history.next_number() && made.is_ours()) {
            Some(made) if matches!(made.status, Status::Deployed | Status::Superseded) => {
                return Ok(Outcome::Shown.into());
            }
            Some(made) if made.status == Status::Pending => {
                _ = preparation::mark_failed(cluster, made, &failure).await?
            }
            _ => {}
        }
        Ok(failure.into())
    }
}
