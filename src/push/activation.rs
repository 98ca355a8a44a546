//! Making a generation active by hand.

use std::rc::Rc;
use std::sync::Arc;

use super::error::PushError;
use crate::api::Error;
use crate::cache::Cluster;
use crate::change::{Outcome, Transaction};
use crate::input::text;
use crate::scheduling::node::Node;
use crate::site::generation::{Proposal, ProposedContent, Upkeep, UpkeepOf};
use crate::site::migration::{self, RecordSecret};
use crate::site::store::{self, SiteSecrets, StoredHead};
use crate::site::{Active, Files, Generation, Head, Offer, Origin, Parts, Site};

/// The site as a person finds it.
pub struct ClusterSite<'a> {
    pub(super) cluster: &'a Cluster,
    secrets: SiteSecrets<'a>,
    pub head: Arc<Head>,
    /// The nodes whose agents have said which generation they run.
    pub nodes: Vec<Rc<Node>>,
}

/// The generation that a push or a rollback leaves active.
pub struct Activated {
    pub generation: Generation,
    pub is_new: bool,
}

impl<'a> ClusterSite<'a> {
    pub async fn read(cluster: &'a Cluster) -> Result<Self, PushError> {
        cluster.connect().await?;
        let nodes = cluster.nodes();
        let (secrets, ()) = tokio::try_join!(SiteSecrets::open(cluster), nodes.sync())?;
        let head = StoredHead::of(secrets.store())?.head;
        Ok(Self { cluster, secrets, head, nodes: nodes.store.items(|node| node.site.is_some()) })
    }

    pub async fn content(&self, parts: &Parts) -> Result<Arc<Site>, PushError> {
        Ok(parts.read(async |address| self.cluster.read(address).await).await??.unpack().await?)
    }

    /// The proposal for these files. It is `None` if they give the active generation, unless that has failed.
    pub async fn proposal(
        &self,
        files: &Files,
        allow_downgrade: bool,
    ) -> Result<Option<Proposal>, PushError> {
        match self.head.active() {
            Some(active) if active.digest == files.offer.digest && active.failure().is_none() => {
                return Ok(None);
            }
            Some(active) if files.offer.version < active.version && !allow_downgrade => {
                return Err(PushError::Downgrade(files.offer.version.clone(), active.title()));
            }
            Some(_) => {}
            None => self.check_migrated().await?,
        }
        let content = ProposedContent::New(files.site.clone());
        let mut proposal = self.next(content, files.offer.clone(), "push").await;
        proposal.resets_version = allow_downgrade;
        Ok(Some(proposal))
    }

    pub async fn push(&self, files: &Files, allow_downgrade: bool) -> Result<Activated, PushError> {
        match (self.proposal(files, allow_downgrade).await?, self.head.active()) {
            (Some(proposal), _) => self.make(&proposal).await,
            (None, active) => {
                let generation = active.cloned().ok_or_else(no_site)?;
                if generation.parts.read(async |address| self.cluster.read(address).await).await?.is_err() {
                    self.upkeep(Upkeep::StoreAgain(files.site.clone())).await?;
                }
                if allow_downgrade && self.head.highest_version > generation.version {
                    self.upkeep(Upkeep::ResetVersion).await?;
                }
                Ok(Activated { generation, is_new: false })
            }
        }
    }

    /// The older content is read first, so a generation that is damaged does not become active.
    pub async fn rollback(&self, to: Option<u64>) -> Result<Activated, PushError> {
        let (active, earlier) = self.head.generations.split_last().ok_or_else(no_site)?;
        if to == Some(active.number) {
            return Ok(Activated { generation: active.clone(), is_new: false });
        }
        let target =
            earlier.iter().rfind(|kept| to.is_none_or(|number| kept.number == number)).ok_or_else(|| {
                let kept = text::join(self.head.generations.iter().map(|kept| kept.number), ", ");
                let wanted = to.map_or("earlier generation".into(), |number| format!("generation {number}"));
                PushError::NoSuchGeneration(format!("the site has no {wanted}; it keeps {kept}"))
            })?;
        let offer = Offer::of_kept(target, self.content(&target.parts).await?);
        let content = ProposedContent::Kept(target.parts.clone());
        self.make(&self.next(content, offer, &format!("rollback to {}", target.number)).await).await
    }

    /// What a push of the files would leave active, with its content.
    pub async fn foresee(&self, files: &Files, allow_downgrade: bool) -> Result<(Active, bool), PushError> {
        let proposed =
            self.proposal(files, allow_downgrade).await?.map(|new| new.generation(Parts::default()));
        let generation = proposed.as_ref().or(self.head.active()).ok_or_else(no_site)?;
        Ok((Active::new(generation, files.site.clone()), proposed.is_some()))
    }

    /// Only an agent can tell whether its files are those that the records have in force.
    async fn check_migrated(&self) -> Result<(), PushError> {
        let (records, _) = migration::query().list::<RecordSecret>(self.cluster.client()).await?;
        // With agents of this release on the nodes, the records are left over from a migration that has ended.
        let is_pending = self.nodes.is_empty() && !records.is_empty();
        if is_pending || records.iter().any(|read| read.item.is_open()) {
            Err(PushError::NotMigrated)
        } else {
            Ok(())
        }
    }

    async fn next(&self, content: ProposedContent, offer: Offer, action: &str) -> Proposal {
        let host = self.cluster.identify().await.map(|identity| format!(" on {}", identity.name));
        let origin = Origin::new(&format!("{action}{}", host.unwrap_or_default()));
        Proposal::new(&self.head, &self.nodes, content, offer, origin)
    }

    async fn make(&self, proposal: &Proposal) -> Result<Activated, PushError> {
        let outcome = proposal.carry_out(self.cluster).await?;
        let head = StoredHead::of(self.secrets.store())?.head;
        match head.generations.iter().find(|made| made.number == proposal.number && outcome == Outcome::Shown)
        {
            Some(made) => Ok(Activated { generation: made.clone(), is_new: true }),
            None => Err(self.not_stored(&head, outcome)),
        }
    }

    async fn upkeep(&self, upkeep: Upkeep) -> Result<(), PushError> {
        match UpkeepOf(self.head.clone(), upkeep).carry_out(self.cluster).await? {
            Outcome::Shown => Ok(()),
            outcome => Err(self.not_stored(&StoredHead::of(self.secrets.store())?.head, outcome)),
        }
    }

    fn not_stored(&self, now: &Head, outcome: Outcome) -> PushError {
        match now.active().filter(|active| self.head.active().is_none_or(|then| !then.is(active))) {
            Some(winner) => PushError::Lost(format!("{}, from {}", winner.title(), winner.origin)),
            None if outcome == Outcome::Outdated => Error::keeps_changing(store::head_address()).into(),
            None => Error::UnexpectedResponse { action: format!("store {}", store::head_address()) }.into(),
        }
    }
}

fn no_site() -> PushError {
    PushError::NoSuchGeneration("the cluster has no site".into())
}
