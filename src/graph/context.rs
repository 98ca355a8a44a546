//! All that a step can see of the cluster. It offers no way to write, and notes what the step reads,
//! to know when to ask again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::dependency::{Dependencies, Dependency, Health, Items, UnwatchedInput};
use super::progress::StepStatus;
use super::reason::Reason;
use crate::api::resource::{ApiResource, Item, ListParams, ObjectRef};
use crate::api::wire::object::Object;
use crate::api::{Error, Identity, discovery};
use crate::cache::{Cluster, Reflector};
use crate::change::Change;
use crate::change::apply_request::ApplyRequest;
use crate::change::patch_request::PatchRequest;
use crate::clock::{self, Instant};
use crate::input::Withheld;
use crate::scheduling::label::Labels;
use crate::scheduling::node::Node;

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

/// A watched store, to look single objects up in.
pub struct View<T: Item>(Rc<Reflector<T>>);

impl<T: Item> View<T> {
    pub fn get(&self, address: &ObjectRef) -> Option<Rc<T>> {
        self.0.store.get(&address.namespace, &address.name).map(|(item, _)| item)
    }

    /// The last state of one that was deleted, if its type keeps that.
    pub fn departed(&self, address: &ObjectRef) -> Option<Rc<T>> {
        self.0.store.departed(&address.namespace, &address.name)
    }

    pub fn items(&self) -> Vec<Rc<T>> {
        self.0.store.items(|_| true)
    }
}

/// What a plan tells of an object that a run would leave as it is.
pub struct Note {
    pub object: String,
    /// What applying it would change.
    pub diff: Vec<String>,
    pub warning: String,
    /// Otherwise a change to it is held up.
    pub is_drift: bool,
}

pub struct StepContext {
    pub trigger: Trigger,
    /// It has held before, on this cluster and Node.
    pub has_held: bool,
    /// This is a plan: reads show earlier steps' changes, and no time will pass.
    pub planning: bool,
    /// This is a plan with `--show-secrets`.
    pub(super) shows_secrets: bool,
    /// For the goal only: the dependency that stands in its way.
    pub holdup: Option<StepStatus>,
    pub(super) distrusts_watches: Rc<Cell<bool>>,
    cluster: Rc<Cluster>,
    dependencies: RefCell<Vec<Box<dyn Dependency>>>,
    expires: Cell<Option<Instant>>,
    failure: RefCell<Option<Reason>>,
    pub(super) drifted: Cell<usize>,
    pub(super) withheld: RefCell<Vec<Withheld>>,
    pub(super) foreseen: RefCell<(Vec<Change>, Vec<Note>)>,
}

impl StepContext {
    pub(super) fn new(cluster: &Rc<Cluster>, trigger: Trigger) -> Self {
        Self {
            trigger,
            has_held: false,
            planning: false,
            shows_secrets: false,
            holdup: None,
            distrusts_watches: Rc::default(),
            cluster: cluster.clone(),
            dependencies: RefCell::default(),
            expires: Cell::default(),
            failure: RefCell::default(),
            drifted: Cell::default(),
            withheld: RefCell::default(),
            foreseen: RefCell::default(),
        }
    }

    pub(super) fn take_dependencies(&self) -> Dependencies {
        Dependencies { dependencies: self.dependencies.take(), expires: self.expires.get() }
    }

    pub(super) fn take_failure(&self) -> Option<Reason> {
        self.failure.take()
    }

    /// Shows a failure now, for a step that goes on to read many more objects.
    pub fn report_failure(&self, reason: &Reason) {
        self.failure.replace(Some(reason.clone()));
        self.cluster.wakeup().raise();
    }

    /// In a plan, for a step that knows at once both its changes and where it would stand after them.
    pub fn foresee(&self, changes: Vec<Change>, notes: Vec<Note>) {
        self.foreseen.replace((changes, notes));
    }

    /// Whether a diff of this object must leave its values out.
    pub fn hides_values_of(&self, object: &ObjectRef) -> bool {
        object.is_secret() && !self.shows_secrets
    }

    /// Keeps a message for `plan --show-secrets`, when the step goes on in spite of the failure.
    pub fn report_withheld(&self, message: Option<&Withheld>) {
        let mut known = self.withheld.borrow_mut();
        let new = message.filter(|message| self.shows_secrets && !known.contains(message));
        known.extend(new.cloned());
    }

    /// For the metrics.
    pub fn report_drift(&self, objects: usize) {
        self.drifted.set(objects);
    }

    /// Ask again after `delay` at the latest.
    pub fn recheck_in(&self, delay: Duration) {
        let at = clock::now() + delay;
        self.expires.set(Some(self.expires.get().map_or(at, |earlier| earlier.min(at))));
    }

    /// Ask again before the goal counts as reached, as other steps may change what this decision has read.
    pub fn recheck_before_ready(&self) -> Arc<UnwatchedInput> {
        let unwatched = Arc::<UnwatchedInput>::default();
        self.dependencies.borrow_mut().push(Box::new(unwatched.clone()));
        unwatched
    }

    /// Makes sure that the API is ready, and returns its address.
    pub async fn connect(&self) -> Result<String, Error> {
        let health =
            Health { cluster: self.cluster.clone(), outage_signs: self.cluster.client().outage_signs() };
        self.dependencies.borrow_mut().push(Box::new(health));
        self.cluster.connect().await
    }

    /// Works out anew which node we are.
    pub async fn identify(&self) -> Result<Identity, Error> {
        self.cluster.identify().await
    }

    pub fn own_name(&self) -> Result<Rc<str>, Error> {
        self.cluster.own_name()
    }

    /// Ties what is read next to this Node and to the cluster's history.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        if self.planning { Ok(()) } else { self.cluster.checkpoint().await }
    }

    /// The types of one group version.
    pub async fn served(&self, api_version: &str) -> Result<Vec<ApiResource>, Error> {
        self.cluster.served(api_version).await
    }

    /// Looks up a type as kubectl does.
    pub async fn find_type(&self, name: &str) -> Result<Option<ApiResource>, Error> {
        discovery::find(self.cluster.client(), name).await
    }

    /// Whether a type that the server lacks may be a misspelling of one that it has.
    pub async fn may_be_misspelt(&self, name: &str) -> Result<bool, Error> {
        discovery::may_be_misspelt(self.cluster.client(), name).await
    }

    /// Looks up a kind in any version of its group.
    pub async fn find_kind(&self, group: &str, kind: &str) -> Result<Option<ApiResource>, Error> {
        discovery::in_any_version(self.cluster.client(), group, kind).await
    }

    /// A dry run: the object as the server would store it, or `None` if it has changed since it was read.
    pub async fn dry_run(&self, address: &ObjectRef, apply: &ApplyRequest) -> Result<Option<Object>, Error> {
        apply
            .dry_run(&self.cluster, address)
            .await
            .inspect_err(|error| self.report_withheld(error.withheld()))
    }

    /// A dry run of creating an object anew that still exists.
    pub async fn dry_run_create(&self, address: &ObjectRef, apply: &ApplyRequest) -> Result<(), Error> {
        let result = apply.dry_run_create(&self.cluster, address).await;
        result.inspect_err(|error| self.report_withheld(error.withheld()))
    }

    /// A dry run of a user's patch, with the same result as [`Self::dry_run`].
    pub async fn dry_run_patch(
        &self,
        address: &ObjectRef,
        patch: &PatchRequest,
    ) -> Result<Option<Object>, Error> {
        patch
            .dry_run(&self.cluster, address)
            .await
            .inspect_err(|error| self.report_withheld(error.withheld()))
    }

    /// A direct read. A later change to the object does not wake the step.
    pub async fn read(&self, address: &ObjectRef) -> Result<Option<Object>, Error> {
        self.cluster.read(address).await
    }

    fn subscribe<T: Item>(&self, reflector: Rc<Reflector<T>>, concerns: impl Fn(&T) -> bool + 'static) {
        let interest = reflector.store.subscribe(concerns);
        self.dependencies.borrow_mut().push(Box::new(Items { reflector, interest }));
    }

    async fn items<T: Item>(
        &self,
        reflector: Rc<Reflector<T>>,
        wanted: impl Fn(&T) -> bool + 'static,
    ) -> Result<Vec<Rc<T>>, Error> {
        reflector.sync().await?;
        let items = reflector.store.items(&wanted);
        self.subscribe(reflector, wanted);
        Ok(items)
    }

    /// The objects that a query matches, from a watch.
    pub async fn watch<T: Item>(&self, query: &ListParams) -> Result<Vec<Rc<T>>, Error> {
        self.items(self.cluster.reflector(query), |_| true).await
    }

    /// The same, where only the items that it `concerns` wake the step.
    pub async fn view<T: Item>(
        &self,
        query: &ListParams,
        concerns: impl Fn(&T) -> bool + 'static,
    ) -> Result<View<T>, Error> {
        let reflector = self.cluster.reflector(query);
        reflector.sync().await?;
        self.subscribe(reflector.clone(), concerns);
        Ok(View(reflector))
    }

    /// The objects that a query matches, from a list that is sent now.
    pub async fn relist<T: Item>(&self, query: &ListParams) -> Result<Vec<Rc<T>>, Error> {
        let reflector = self.cluster.reflector(query);
        reflector.relist().await?;
        self.items(reflector, |_| true).await
    }

    /// All nodes in name order, from the shared watch.
    pub async fn nodes(&self) -> Result<Vec<Rc<Node>>, Error> {
        self.nodes_where(|_| true).await
    }

    /// Some of them. The others do not wake the step.
    pub async fn nodes_where(
        &self,
        wanted: impl Fn(&Node) -> bool + 'static,
    ) -> Result<Vec<Rc<Node>>, Error> {
        self.items(self.cluster.nodes(), wanted).await
    }

    pub async fn node(&self, name: &str) -> Result<Option<Rc<Node>>, Error> {
        let (nodes, name) = (self.cluster.nodes(), name.to_owned());
        nodes.sync().await?;
        let node = nodes.store.get("", &name).map(|(node, _)| node);
        self.subscribe(nodes, move |node| node.name == name);
        Ok(node)
    }

    pub async fn own_node(&self) -> Result<Rc<Node>, Reason> {
        let name = self.own_name()?;
        self.node(&name).await?.ok_or_else(|| Reason::NodeGone { node: name.to_string() })
    }

    /// Whether the watch has such a node. Its coming or going does not wake the step.
    pub fn has_node(&self, name: &str) -> bool {
        self.cluster.nodes().store.get("", name).is_some()
    }

    pub fn node_count(&self) -> usize {
        self.cluster.nodes().store.len()
    }

    /// Reads this node, and all that carry or carried `labels`, from the API. Steps that decided on
    /// something else are asked again before this step's decision counts.
    pub async fn reread_nodes(&self, labels: Option<&Labels>) -> Result<(), Error> {
        if self.planning {
            return Ok(());
        }
        let nodes = self.cluster.nodes();
        let mut unread = vec![self.own_name()?.to_string()];
        if let Some(labels) = labels {
            let read = nodes.reread_labelled(labels.to_string()).await?;
            let holders =
                nodes.store.items(|node| labels.are_on(&node.labels) && !unread.contains(&node.name));
            unread.extend(holders.iter().map(|node| node.name.clone()));
            unread.retain(|name| !read.contains(name));
        }
        for name in unread.iter().filter(|name| !nodes.is_fresh(name)) {
            nodes.reread("", name).await?;
        }
        Ok(())
    }

    /// For the goal only: every step that it needs lists what it watches again, nodes apart, before
    /// this decision counts.
    pub fn distrust_watches(&self) {
        self.distrusts_watches.set(true);
        self.cluster.wakeup().raise();
    }

    /// Reads every node from the API.
    pub async fn relist_nodes(&self) -> Result<(), Error> {
        if self.planning { Ok(()) } else { self.cluster.nodes().relist().await }
    }
}
