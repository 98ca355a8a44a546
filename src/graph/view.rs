//! A step's window on the cluster. It notes what the step reads, to know when to ask again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::StepStatus;
use crate::api::Error;
use crate::api::resource::Item;
use crate::api::signal::{Sighting, Source};
use crate::cache::Cluster;
use crate::cache::store::Store;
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
            || self.expires.is_some_and(|at| at <= Instant::now())
    }
}

pub struct View {
    pub cluster: Rc<Cluster>,
    /// This is a plan: reads show earlier steps' changes, and no time will pass.
    pub planning: bool,
    /// The step is asked for the first time since its dependencies came to hold.
    pub first: bool,
    /// The step was satisfied when it was last asked.
    pub holding: bool,
    /// For the goal only: the dependency that stands in its way.
    pub holdup: Option<StepStatus>,
    sightings: RefCell<Vec<Sighting>>,
    expires: Cell<Option<Instant>>,
}

impl View {
    pub(super) fn new(cluster: &Rc<Cluster>) -> Self {
        Self {
            cluster: cluster.clone(),
            planning: false,
            first: true,
            holding: false,
            holdup: None,
            sightings: RefCell::default(),
            expires: Cell::default(),
        }
    }

    pub(super) fn into_basis(self) -> Basis {
        Basis { sightings: self.sightings.take(), expires: self.expires.get() }
    }

    /// Ask again when `source` next changes.
    pub fn depend_on(&self, source: Rc<dyn Source>) {
        let (sighting, mut sightings) = (Sighting::of(source), self.sightings.borrow_mut());
        sightings.retain(|earlier| !earlier.is_of_same(&sighting));
        sightings.push(sighting);
    }

    /// Ask again after `delay` at the latest.
    pub fn recheck_in(&self, delay: Duration) {
        let at = Instant::now() + delay;
        self.expires.set(Some(self.expires.get().map_or(at, |earlier| earlier.min(at))));
    }

    pub async fn watch<T: Item>(&self, store: Rc<Store<T>>) -> Result<Rc<Store<T>>, Error> {
        store.sync().await?;
        self.depend_on(store.clone());
        Ok(store)
    }

    async fn node_store(&self) -> Result<Rc<Store<Node>>, Error> {
        self.watch(self.cluster.session()?.nodes.clone()).await
    }

    /// All nodes in name order, from the shared watch.
    pub async fn nodes(&self) -> Result<Vec<Rc<Node>>, Error> {
        Ok(self.node_store().await?.items())
    }

    pub async fn node(&self, name: &str) -> Result<Option<Rc<Node>>, Error> {
        Ok(self.node_store().await?.get("", name).map(|(node, _)| node))
    }

    pub async fn own_node(&self) -> Result<Rc<Node>, Error> {
        let name = self.cluster.own_name()?;
        self.node(&name).await?.ok_or_else(|| Error::Missing(format!("node {name} is gone")))
    }

    /// Reads this node, and all that carry or carried `labels`, from the API. Steps that decided on
    /// something else are asked again before this step's decision counts.
    pub async fn refresh(&self, labels: Option<&Labels>) -> Result<(), Error> {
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
