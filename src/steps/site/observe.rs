//! What the step `site` reads.

use std::rc::Rc;
use std::sync::Arc;

use super::keeper::SiteKeeper;
use super::reasons;
use crate::api::wire::object::Object;
use crate::graph::{Reader, Reason, View};
use crate::input::text;
use crate::scheduling::node::Node;
use crate::site::migration::{self, RecordSecret};
use crate::site::parts::{self, PartSecret};
use crate::site::store::{self, SiteSecret, StoredHead, UnreadableSecret};
use crate::site::{Active, Generation, Head};
use crate::template::facts::{self, Facts};

pub enum Observed {
    /// The machine has no site of its own, and the cluster has none either.
    NoSite,
    /// The machine has no site of its own, and may not read the cluster's.
    Forbidden,
    /// Someone has deleted these, and this is still the same cluster.
    Deleted(Vec<SiteSecret>),
    Site(Box<ObservedSite>),
}

pub struct ObservedSite {
    /// It is empty if the cluster has no site.
    pub head: Arc<Head>,
    pub node_name: Rc<str>,
    /// How the head knows this machine. It is `None` until its Node has registered.
    pub machine: Option<String>,
    pub process: String,
    /// The nodes whose agents have said which generation they run. They do not wake the step.
    pub reporting_nodes: Vec<Rc<Node>>,
    /// The cluster's facts, if the files or the active generation use any, and they can be read.
    pub facts: Option<Facts>,
    /// The active generation with its content, or why that is not stored whole. It is `None` if there is none.
    pub content: Option<Result<Active, UnreadableSecret>>,
    /// They are read once the active generation runs.
    pub parts: Vec<Rc<PartSecret>>,
    /// They are read only if the cluster has no site.
    pub records: Vec<Rc<RecordSecret>>,
}

impl SiteKeeper {
    pub(super) async fn read_site(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let secrets = if self.is_plain() {
            match reader.unconfirmed_view::<SiteSecret>(&store::query()).await {
                Err(error) if error.is_forbidden() => return Ok(Observed::Forbidden),
                Ok(secrets) if secrets.get(&store::head_address()).is_none() => return Ok(Observed::NoSite),
                secrets => secrets?,
            }
        } else {
            self.checkpoint_once(reader).await?;
            reader.view(&store::query(), |_| true).await?
        };
        if !store::deleted(secrets.store()).is_empty() {
            // They must not get into another cluster. These reads would show that it is one.
            reader.checkpoint().await?;
            reader.reread_nodes(None).await?;
            reader.own_node().await?;
            return Ok(Observed::Deleted(store::deleted(secrets.store())));
        }
        Ok(Observed::Site(self.read_generation(reader, &secrets).await?.into()))
    }

    async fn checkpoint_once(&mut self, reader: &Reader) -> Result<(), Reason> {
        if !self.has_checkpoint {
            reader.checkpoint().await?;
            self.has_checkpoint = true;
        }
        if reader.own_name().is_err() {
            reader.identify().await?;
        }
        Ok(())
    }

    async fn read_generation(
        &mut self,
        reader: &Reader,
        secrets: &View<SiteSecret>,
    ) -> Result<ObservedSite, Reason> {
        let node_name = reader.own_name()?;
        let own = reader.node(&node_name).await?;
        let machine = own.map(|node| {
            text::fingerprint(&format!("{} {} {}", node.uid, node.machine_id, reader.machine_id()))
        });
        let reporting_nodes = reader.peek_at_nodes(|node| node.site.is_some());
        let read_head =
            || StoredHead::of(secrets.store()).map(|stored| stored.head).map_err(reasons::head_unreadable);
        let mut head = read_head()?;
        if head.active().is_none() && !reporting_nodes.is_empty() {
            // The watch may not have shown yet what those agents run.
            secrets.reread(&store::head_address()).await?;
            head = read_head()?;
        }

        let mut observed = ObservedSite {
            facts: self.read_facts(reader, &head).await?,
            head: head.clone(),
            node_name,
            machine,
            process: reader.process().into(),
            reporting_nodes,
            content: None,
            parts: Vec::new(),
            records: Vec::new(),
        };
        match head.active() {
            Some(active) => {
                observed.content = Some(self.read_content(reader, active, &mut observed.parts).await?)
            }
            None if self.files.can_propose() => observed.records = reader.watch(&migration::query()).await?,
            None => {}
        }
        if matches!(observed.content, Some(Err(_))) {
            // Another agent may have stored it again. A new head then wakes this step before its answer counts.
            secrets.reread(&store::head_address()).await?;
            if read_head()? != head {
                return Err(reasons::changing().until(reader.context.now));
            }
        }
        Ok(observed)
    }

    async fn read_facts(&self, reader: &Reader, head: &Head) -> Result<Option<Facts>, Reason> {
        let files_use_facts = self.files.offer.facts.is_some();
        if !files_use_facts && head.active().is_none_or(|active| active.facts.is_none()) {
            return Ok(None);
        }
        match reader.watch::<Object>(&facts::address().query()).await {
            Err(error) if error.is_forbidden() && !files_use_facts => Ok(None),
            found => Ok(found?.pop().and_then(|configmap| facts::read(&configmap).ok())),
        }
    }

    /// Files that give the generation are run at once, and its Secrets are checked beside its steps.
    async fn read_content(
        &mut self,
        reader: &Reader,
        generation: &Generation,
        parts: &mut Vec<Rc<PartSecret>>,
    ) -> Result<Result<Active, UnreadableSecret>, Reason> {
        let running = self.running.clone().filter(|_| self.runs(generation));
        if running.is_none() && self.files.can_propose() && self.files.offer.digest == generation.digest {
            return Ok(Ok(Active::new(generation, self.files.site.clone())));
        }
        *parts = reader.watch(&parts::query()).await?;
        let find =
            |address| parts.iter().find(|part| part.address == address).map(|part| &part.preconditions);
        if let Some(running) = &running
            && generation.parts.addresses().map(find).eq(self.verified.iter().map(Some))
        {
            return Ok(Ok(running.clone()));
        }
        let packed = match generation.parts.read(async |address| reader.read(address).await).await? {
            Ok(packed) => packed,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        let verified = packed.secrets.clone();
        if let Some(running) = running {
            self.verified = verified;
            return Ok(Ok(running));
        }
        Ok(packed.unpack().await.map(|site| Active { verified, ..Active::new(generation, site) }))
    }
}
