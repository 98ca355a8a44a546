//! A step's window on the cluster. It notes what the step reads, to know when to ask again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::StepStatus;
use super::reason::Reason;
use crate::api::resource::{Address, Item, Query, Resource};
use crate::api::signal::{Sighting, Source};
use crate::api::wire::object::Object;
use crate::api::{Error, Identity, discovery};
use crate::cache::Cluster;
use crate::cache::store::Store;
use crate::clock::{self, Instant};
use crate::scheduling::label::Labels;
use crate::scheduling::node::Node;

/// What a decision rests on.
#[derive(Default)]
pub(super) struct Basis {
    pub sightings: Vec<Sighting>,
    pub expires: Option<Instant>,
}

impl Basis {
    pub fn is_outdated(&self) -> bool {
        self.sightings.iter().any(Sighting::is_outdated)
    }
}

/// Why a step is asked.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    /// Its dependencies have come to hold.
    Start,
    /// It held, and something that it read has changed.
    Recheck,
    /// It did not hold.
    Retry,
    /// Its changes have just been tried.
    Written,
}

pub struct StepContext {
    pub trigger: Trigger,
    /// This is a plan: reads show earlier steps' changes, and no time will pass.
    pub planning: bool,
    /// For the goal only: the dependency that stands in its way.
    pub holdup: Option<StepStatus>,
    cluster: Rc<Cluster>,
    sightings: RefCell<Vec<Sighting>>,
    expires: Cell<Option<Instant>>,
    failure: RefCell<Option<Reason>>,
}

impl StepContext {
    pub(super) fn new(cluster: &Rc<Cluster>, trigger: Trigger) -> Self {
        Self {
            trigger,
            planning: false,
            holdup: None,
            cluster: cluster.clone(),
            sightings: RefCell::default(),
            expires: Cell::default(),
            failure: RefCell::default(),
        }
    }

    /// Shows a failure now, for a step that goes on to read many more objects.
    pub fn report_failure(&self, reason: &Reason) {
        self.failure.replace(Some(reason.clone()));
        self.cluster.wakeup().raise();
    }

    pub(super) fn take_failure(&self) -> Option<Reason> {
        self.failure.take()
    }

    pub(super) fn take_basis(&self) -> Basis {
        Basis { sightings: self.sightings.take(), expires: self.expires.get() }
    }

    fn depend_on(&self, source: Rc<dyn Source>) {
        let (sighting, mut sightings) = (Sighting::of(source), self.sightings.borrow_mut());
        sightings.retain(|earlier| !earlier.is_of_same(&sighting));
        sightings.push(sighting);
    }

    /// Ask again after `delay` at the latest.
    pub fn recheck_in(&self, delay: Duration) {
        let at = clock::now() + delay;
        self.expires.set(Some(self.expires.get().map_or(at, |earlier| earlier.min(at))));
    }

    /// Makes sure that the API is ready, and returns its address.
    pub async fn connect(&self) -> Result<Rc<str>, Error> {
        self.depend_on(self.cluster.doubt.clone());
        Ok(self.cluster.connect().await?.client.server.clone())
    }

    pub async fn identify(&self) -> Result<Identity, Error> {
        self.cluster.identify()
    }

    pub fn own_name(&self) -> Result<Rc<str>, Error> {
        self.cluster.own_name()
    }

    pub async fn checkpoint(&self) -> Result<(), Error> {
        self.cluster.session().map(drop)
    }

    pub async fn served(&self, api_version: &str) -> Result<Vec<Resource>, Error> {
        let types = discovery::served(&self.cluster.session()?.client, api_version).await?;
        Ok(types.into_iter().map(|(resource, _)| resource).collect())
    }

    pub async fn find_type(&self, name: &str) -> Result<Option<Resource>, Error> {
        discovery::find(&self.cluster.session()?.client, name).await
    }

    pub async fn read(&self, address: &Address) -> Result<Option<Object>, Error> {
        self.cluster.session()?.read(address).await
    }

    async fn follow<T: Item>(&self, store: Rc<Store<T>>) -> Result<Rc<Store<T>>, Error> {
        store.sync().await?;
        self.depend_on(store.clone());
        Ok(store)
    }

    pub async fn watch<T: Item>(&self, query: &Query) -> Result<Vec<Rc<T>>, Error> {
        Ok(self.follow(self.cluster.session()?.store(query)).await?.items())
    }

    pub async fn relist<T: Item>(&self, query: &Query) -> Result<Vec<Rc<T>>, Error> {
        self.cluster.session()?.store::<T>(query).invalidate();
        self.watch(query).await
    }

    async fn node_store(&self) -> Result<Rc<Store<Node>>, Error> {
        self.follow(self.cluster.session()?.nodes.clone()).await
    }

    pub async fn nodes(&self) -> Result<Vec<Rc<Node>>, Error> {
        Ok(self.node_store().await?.items())
    }

    pub async fn node(&self, name: &str) -> Result<Option<Rc<Node>>, Error> {
        Ok(self.node_store().await?.get("", name).map(|(node, _)| node))
    }

    pub async fn own_node(&self) -> Result<Rc<Node>, Reason> {
        let name = self.own_name()?;
        self.node(&name).await?.ok_or_else(|| Reason::NodeGone { node: name.to_string() })
    }

    /// Reads this node, and all that carry or carried `labels`, from the API. Steps that decided on
    /// something else are asked again before this step's decision counts.
    pub async fn reread_nodes(&self, labels: Option<&Labels>) -> Result<(), Error> {
        if self.planning {
            return Ok(());
        }
        let store = self.node_store().await?;
        let mut unread = vec![self.cluster.own_name()?.to_string()];
        if let Some(labels) = labels {
            let read = store.reread_labelled(labels.to_string()).await?;
            let others = store
                .items()
                .into_iter()
                .filter(|node| labels.are_on(&node.labels) && !unread.contains(&node.name));
            unread.extend(others.map(|node| node.name.clone()).collect::<Vec<_>>());
            unread.retain(|name| !read.contains(name));
        }
        for name in unread.iter().filter(|name| !store.is_fresh(name)) {
            store.reread("", name).await?;
        }
        Ok(())
    }
}
