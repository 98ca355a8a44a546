//! Making a generation active by hand.

use std::rc::Rc;
use std::sync::Arc;

use super::error::PushError;
use super::intent::{Intent, check_version, rollback_target};
use crate::api::Error;
use crate::cache::Cluster;
use crate::change::{Outcome, Transaction};
use crate::input::text;
use crate::scheduling::node::Node;
use crate::site::generation::{Proposal, ProposedContent, Upkeep, UpkeepOf};
use crate::site::health_record::Rollback;
use crate::site::inventory::Inventory;
use crate::site::migration::{self, RecordSecret};
use crate::site::store::{self, FORMAT, SiteSecrets, StoredHead};
use crate::site::{Active, Files, Generation, Head, Offer, Origin, Parts, Site};

/// The site as a person finds it.
pub struct ClusterSite<'a> {
    pub(super) cluster: &'a Rc<Cluster>,
    secrets: SiteSecrets<'a>,
    pub head: Arc<Head>,
    /// The nodes on which an agent has run.
    pub nodes: Vec<Rc<Node>>,
}

/// The generation that a push or a rollback leaves active.
pub struct Activated {
    pub generation: Generation,
    pub is_new: bool,
}

impl<'a> ClusterSite<'a> {
    pub async fn read(cluster: &'a Rc<Cluster>) -> Result<Self, PushError> {
        cluster.connect().await?;
        let nodes = cluster.nodes();
        let (secrets, ()) = tokio::try_join!(SiteSecrets::open(cluster), nodes.sync())?;
        let head = StoredHead::of(secrets.store())?.head;
        let nodes = nodes.store.items(|node| node.site.is_some() || node.condition.is_some());
        Ok(Self { cluster, secrets, head, nodes })
    }

    pub async fn content(&self, parts: &Parts) -> Result<Arc<Site>, PushError> {
        Ok(parts.read(async |address| self.cluster.read(address).await).await??.unpack().await?)
    }

    /// Whether all Secrets of the generation are there, and undamaged.
    pub async fn is_whole(&self, generation: &Generation) -> Result<bool, PushError> {
        Ok(generation.parts.read(async |address| self.cluster.read(address).await).await?.is_ok())
    }

    /// `rollout` is stored with a new generation; see [`Generation::rollout`].
    pub async fn activate(&self, intent: &Intent, rollout: &str) -> Result<Activated, PushError> {
        if let Some((mut proposal, _)) = self.proposal(intent).await? {
            proposal.rollout = Some(rollout.into());
            return self.make(&proposal).await;
        }
        let generation = self.head.active().cloned().ok_or_else(PushError::no_site)?;
        if let Intent::Push { files, allow_downgrade } = intent {
            if !self.is_whole(&generation).await? {
                self.upkeep(Upkeep::StoreAgain(files.site.clone())).await?;
            }
            if *allow_downgrade && self.head.highest_version > generation.version {
                self.upkeep(Upkeep::ResetVersion).await?;
            }
        }
        Ok(Activated { generation, is_new: false })
    }

    /// What [`Self::activate`] would leave active, with its content, and whether that would be new.
    pub async fn foresee(&self, intent: &Intent) -> Result<(Active, bool), PushError> {
        if let Some((proposal, content)) = self.proposal(intent).await? {
            return Ok((Active::new(&proposal.generation(Parts::default()), content), true));
        }
        let active = self.head.active().ok_or_else(PushError::no_site)?;
        let content = match intent {
            Intent::Push { files, .. } => files.site.clone(),
            Intent::Rollback { .. } => self.content(&active.parts).await?,
        };
        Ok((Active::new(active, content), false))
    }

    /// It is `None` if that content is active already, and has not failed.
    async fn proposal(&self, intent: &Intent) -> Result<Option<(Proposal, Arc<Site>)>, PushError> {
        match intent {
            Intent::Push { files, allow_downgrade } => self.push_proposal(files, *allow_downgrade).await,
            Intent::Rollback { to } => self.rollback_proposal(rollback_target(&self.head, *to)?).await,
        }
    }

    async fn push_proposal(
        &self,
        files: &Files,
        allow_downgrade: bool,
    ) -> Result<Option<(Proposal, Arc<Site>)>, PushError> {
        if self.head.runs(&files.offer.digest) {
            return Ok(None);
        }
        check_version(&self.head, &files.offer, allow_downgrade)?;
        self.check_agents_can_read().await?;
        let mut proposal =
            self.next(ProposedContent::New(files.site.clone()), files.offer.clone(), "push").await;
        proposal.resets_version = allow_downgrade;
        Ok(Some((proposal, files.site.clone())))
    }

    /// The older content is read first, so a generation that is damaged does not become active.
    /// A rollback out of a trial also takes back what that trial added, as an automatic one does.
    async fn rollback_proposal(
        &self,
        target: &Generation,
    ) -> Result<Option<(Proposal, Arc<Site>)>, PushError> {
        if self.head.runs(&target.digest) {
            return Ok(None);
        }
        let site = self.content(&target.parts).await?;
        let offer = Offer::of_kept(target, site.clone());
        let content = ProposedContent::Kept(target.parts.clone());
        let mut proposal =
            self.next(content, offer, &format!("rollback to generation {}", target.number)).await;
        if let Some(healthy) =
            self.head.healthy_before_trial().filter(|healthy| healthy.digest == target.digest)
        {
            let releases = Inventory::of(self.secrets.store())?.releases_added_since(healthy.number, &site);
            proposal.rollback = Some(Rollback { to: healthy.number, failed: None, releases });
        }
        Ok(Some((proposal, site)))
    }

    /// Fails if the site has agents, and none of them could read a generation that this release makes.
    pub async fn check_agents_can_read(&self) -> Result<(), PushError> {
        if self.head.active().is_none() {
            self.check_migrated().await?;
        }
        let now = self.cluster.client().server_time();
        let alive = Vec::from_iter(self.nodes.iter().filter(|node| node.heartbeat_overdue(now).is_none()));
        // 0.1.0 writes neither report.
        let is_too_old =
            |node: &&Rc<Node>| node.agent.as_ref().map_or(node.site.is_none(), |agent| agent.format < FORMAT);
        if alive.is_empty() || !alive.iter().all(is_too_old) {
            return Ok(());
        }
        let describe = |node: &&Rc<Node>| {
            format!("{} on {}", node.agent.as_ref().map_or("0.1.0", |agent| &agent.version), node.name)
        };
        Err(PushError::TooOld(text::some_of(alive.iter().map(describe), ", ")))
    }

    /// Only an agent can tell whether its files are those that the records have in force.
    async fn check_migrated(&self) -> Result<(), PushError> {
        let (records, _) = migration::query().list::<RecordSecret>(self.cluster.client()).await?;
        // With agents of this release on the nodes, the records are left over from a migration that has ended.
        let is_pending = self.nodes.iter().all(|node| node.site.is_none()) && !records.is_empty();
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
        let ours =
            head.generations.iter().find(|made| made.number == proposal.number && outcome == Outcome::Shown);
        // Someone else may have been quicker with the same content.
        let same = head.active().filter(|_| head.runs(&proposal.offer.digest));
        match ours.or(same) {
            Some(generation) => Ok(Activated { generation: generation.clone(), is_new: ours.is_some() }),
            None if proposal.has_old_facts(self.cluster).await? => Err(PushError::FactsChanged),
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
            Some(winner) => PushError::lost_to(winner),
            None if outcome == Outcome::Outdated => Error::keeps_changing(store::head_address()).into(),
            None => Error::UnexpectedResponse { action: format!("store {}", store::head_address()) }.into(),
        }
    }
}
