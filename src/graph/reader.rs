//! All that a step can see of the cluster. It offers no way to write, and notes what the step reads,
//! so that the runner knows when to assess it again.

use std::cell::RefCell;
use std::rc::Rc;

use super::context::Context;
use super::dependency::{ApiHealth, Dependency, WatchedItems};
use super::peers::{PeerStatus, Peers};
use super::reason::{Reason, ReasonKind};
use crate::api::resource::{ApiResource, Item, ListParams, ObjectRef};
use crate::api::wire::object::Object;
use crate::api::{Error, Identity, discovery};
use crate::cache::{Cluster, Reflector, Store};
use crate::change::apply_request::ApplyRequest;
use crate::change::patch_request::PatchRequest;
use crate::scheduling::label::Labels;
use crate::scheduling::node::Node;

/// For one step. It is half of what the client lets through, so that other steps get their turn.
pub const MAX_CONCURRENT_READS: usize = 8;

/// A watched store, to look single objects up in.
pub struct View<T: Item>(Rc<Reflector<T>>);

impl<T: Item> Clone for View<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Item> View<T> {
    pub fn get(&self, address: &ObjectRef) -> Option<Rc<T>> {
        self.0.store.get(&address.namespace, &address.name).map(|(item, _)| item)
    }

    /// The last state of one that was deleted, if its type keeps that.
    pub fn departed(&self, address: &ObjectRef) -> Option<Rc<T>> {
        self.0.store.departed(&address.namespace, &address.name)
    }

    pub fn store(&self) -> &Store<T> {
        &self.0.store
    }

    /// Reads one object from the API into the store.
    pub async fn reread(&self, address: &ObjectRef) -> Result<(), Error> {
        self.0.reread(&address.namespace, &address.name).await
    }
}

pub struct Reader {
    pub context: Context,
    cluster: Rc<Cluster>,
    dependencies: RefCell<Vec<Box<dyn Dependency>>>,
    /// The runner takes this while the observation is still under way.
    failure: RefCell<Option<Reason>>,
    peers: Rc<Peers>,
}

impl Reader {
    pub(super) fn new(cluster: Rc<Cluster>, context: Context, peers: Rc<Peers>) -> Self {
        Self { context, cluster, dependencies: RefCell::default(), failure: RefCell::default(), peers }
    }

    pub(super) fn take_dependencies(&self) -> Vec<Box<dyn Dependency>> {
        self.dependencies.take()
    }

    pub(super) fn take_failure(&self) -> Option<Reason> {
        self.failure.take()
    }

    /// Shows a failure now, for a step that goes on to read many more objects.
    pub fn report_failure(&self, reason: Reason) {
        self.failure.replace(Some(reason));
        self.cluster.wakeup().raise();
    }

    /// Whether an earlier step of a plan would have written the object by now, so that a read of it is out of date.
    pub fn is_planned(&self, object: &ObjectRef) -> bool {
        self.cluster.is_planned(object)
    }

    /// Makes sure that the API is ready, and returns its address.
    pub async fn connect(&self) -> Result<String, Error> {
        let health =
            ApiHealth { cluster: self.cluster.clone(), outage_signs: self.cluster.client().outage_signs() };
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

    /// It is empty if the machine has none.
    pub fn machine_id(&self) -> &str {
        self.cluster.machine_id()
    }

    /// Tells this process from others on its machine.
    pub fn process(&self) -> &str {
        &self.cluster.process
    }

    /// Ties what is read next to this Node and to the cluster's history.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        self.cluster.checkpoint().await
    }

    /// The types of one group version.
    pub async fn served(&self, api_version: &str) -> Result<Vec<ApiResource>, Error> {
        self.cluster.served(api_version).await
    }

    /// Looks up a type as kubectl does.
    pub async fn find_type(&self, name: &str) -> Result<Option<ApiResource>, Error> {
        discovery::find(self.cluster.client(), name).await
    }

    /// The same, and says which group could not be asked.
    pub async fn search_type(&self, name: &str) -> Result<discovery::Search, Error> {
        discovery::search(self.cluster.client(), name).await
    }

    /// Whether a type that the server lacks may be a misspelling of one that it has.
    pub async fn may_be_misspelt(&self, name: &str) -> Result<bool, Error> {
        discovery::may_be_misspelt(self.cluster.client(), name).await
    }

    /// Looks up a kind in any version of its group.
    pub async fn find_kind(&self, group: &str, kind: &str) -> Result<Option<ApiResource>, Error> {
        discovery::in_any_version(self.cluster.client(), group, kind).await
    }

    /// Returns the object as the server would store it, or `None` if it has changed since it was read.
    pub async fn dry_run(&self, address: &ObjectRef, apply: &ApplyRequest) -> Result<Option<Object>, Error> {
        apply.dry_run(&self.cluster, address).await
    }

    /// The same for a user's patch.
    pub async fn dry_run_patch(&self, at: &ObjectRef, patch: &PatchRequest) -> Result<Option<Object>, Error> {
        patch.dry_run(&self.cluster, at).await
    }

    /// Fails unless the server would accept a new object in the place of the one that exists.
    pub async fn dry_run_create(&self, address: &ObjectRef, apply: &ApplyRequest) -> Result<(), Error> {
        apply.dry_run_create(&self.cluster, address).await
    }

    /// A direct read. A later change to the object does not wake the step.
    pub async fn read(&self, address: &ObjectRef) -> Result<Option<Object>, Error> {
        self.cluster.read(address).await
    }

    /// The same, of the part that `T` keeps.
    pub async fn read_as<T: Item>(&self, address: &ObjectRef) -> Result<Option<T>, Error> {
        Ok(address.read::<T>(self.cluster.client()).await?.map(|read| read.item))
    }

    fn subscribe<T: Item>(&self, reflector: Rc<Reflector<T>>, concerns: impl Fn(&T) -> bool + 'static) {
        let interest = reflector.store.subscribe(concerns);
        self.dependencies.borrow_mut().push(Box::new(WatchedItems {
            reflector,
            interest,
            is_confirmed: true,
        }));
    }

    /// Subscribe first. That keeps the watch trying, so a right that is granted later is noticed.
    fn check_watch<T: Item>(&self, reflector: &Reflector<T>) -> Result<(), Error> {
        let refusal = reflector.store.watch_refusal.borrow().clone();
        refusal.filter(|_| self.context.needs_watches && !reflector.holds_nodes()).map_or(Ok(()), Err)
    }

    async fn items<T: Item>(
        &self,
        reflector: Rc<Reflector<T>>,
        wanted: impl Fn(&T) -> bool + 'static,
    ) -> Result<Vec<Rc<T>>, Error> {
        reflector.sync().await?;
        let items = reflector.store.items(&wanted);
        self.subscribe(reflector.clone(), wanted);
        self.check_watch(&reflector)?;
        Ok(items)
    }

    /// The objects that a query matches, from a watch.
    pub async fn watch<T: Item>(&self, query: &ListParams) -> Result<Vec<Rc<T>>, Error> {
        self.list(query, false).await
    }

    /// The same, from a list that is sent now if `is_fresh` is set.
    pub async fn list<T: Item>(&self, query: &ListParams, is_fresh: bool) -> Result<Vec<Rc<T>>, Error> {
        let reflector = self.cluster.reflector(query);
        if is_fresh {
            reflector.relist().await?;
        }
        self.items(reflector, |_| true).await
    }

    /// A watched store in which only the items that it `concerns` wake the step.
    pub async fn view<T: Item>(
        &self,
        query: &ListParams,
        concerns: impl Fn(&T) -> bool + 'static,
    ) -> Result<View<T>, Error> {
        self.listed_view(query, false, concerns).await
    }

    /// The same, from a list that is sent now if `is_fresh` is set.
    pub async fn listed_view<T: Item>(
        &self,
        query: &ListParams,
        is_fresh: bool,
        concerns: impl Fn(&T) -> bool + 'static,
    ) -> Result<View<T>, Error> {
        let reflector = self.cluster.reflector(query);
        if is_fresh {
            reflector.relist().await?;
        }
        reflector.sync().await?;
        self.subscribe(reflector.clone(), concerns);
        self.check_watch(&reflector)?;
        Ok(View(reflector))
    }

    /// The same, for a store that is not listed again before ready.
    pub async fn unconfirmed_view<T: Item>(&self, query: &ListParams) -> Result<View<T>, Error> {
        let reflector = self.cluster.reflector(query);
        reflector.sync().await?;
        let interest = reflector.store.subscribe(|_| true);
        let watched = WatchedItems { reflector: reflector.clone(), interest, is_confirmed: false };
        self.dependencies.borrow_mut().push(Box::new(watched));
        Ok(View(reflector))
    }

    /// A store as other steps keep it. It sends no request, so the store may be empty or behind.
    pub fn cached_view<T: Item>(
        &self,
        query: &ListParams,
        concerns: impl Fn(&T) -> bool + 'static,
    ) -> View<T> {
        let reflector = self.cluster.reflector(query);
        self.subscribe(reflector.clone(), concerns);
        View(reflector)
    }

    /// Makes more of a view's items wake the step. No `await` may come between this and the look at them.
    pub fn wake_on<T: Item>(&self, view: &View<T>, concerns: impl Fn(&T) -> bool + 'static) {
        self.subscribe(view.0.clone(), concerns);
    }

    /// All nodes in name order, from the shared watch.
    pub async fn nodes(&self) -> Result<Vec<Rc<Node>>, Error> {
        self.nodes_where(|_| true).await
    }

    /// Some of them. The others do not wake the step.
    pub async fn nodes_where(&self, keep: impl Fn(&Node) -> bool + 'static) -> Result<Vec<Rc<Node>>, Error> {
        self.items(self.cluster.nodes(), keep).await
    }

    pub async fn node(&self, name: &str) -> Result<Option<Rc<Node>>, Error> {
        let nodes = self.cluster.nodes();
        let name = name.to_owned();
        nodes.sync().await?;
        let node = nodes.store.get("", &name).map(|(node, _)| node);
        self.subscribe(nodes, move |node| node.name == name);
        Ok(node)
    }

    pub async fn own_node(&self) -> Result<Rc<Node>, Reason> {
        let name = self.own_name()?;
        let gone = || {
            ReasonKind::Waiting.reason("node-absent", format!("node {name} is gone"), "restart the kubelet")
        };
        self.node(&name).await?.ok_or_else(|| gone().about_node(&name))
    }

    /// Whether the watch has such a node. Its coming or going does not wake the step.
    pub fn has_node(&self, name: &str) -> bool {
        self.cluster.nodes().store.get("", name).is_some()
    }

    /// Some nodes as the watch has them. A change to one does not wake the step.
    pub fn peek_at_nodes(&self, keep: impl Fn(&Node) -> bool) -> Vec<Rc<Node>> {
        self.cluster.nodes().store.items(keep)
    }

    pub fn node_count(&self) -> usize {
        self.cluster.nodes().store.len()
    }

    /// Reads this node, and all that carry or carried `labels`, from the API. Steps that decided on
    /// something else are asked again before this step's decision counts.
    pub async fn reread_nodes(&self, labels: Option<&Labels>) -> Result<(), Error> {
        self.cluster.reread_nodes(labels).await
    }

    /// For the goal only: every step that it needs lists what it watches again, nodes apart, before
    /// this decision counts.
    pub fn relist_for_goal(&self) {
        self.peers.goal_wants_relist.set(true);
        self.cluster.wakeup().raise();
    }

    /// When a step of this process first looked for pods whose status is from before the boot.
    pub fn first_boot_check(&self) -> crate::clock::Instant {
        *self.cluster.first_boot_check.get_or_init(|| self.context.now)
    }

    /// Whether the goal has held in this graph. That does not wake the step.
    pub fn has_been_ready(&self) -> bool {
        self.peers.has_been_ready.get()
    }

    /// The status of another step. It is `None` if there is no such step, and in a plan.
    pub fn peer(&self, name: &str) -> Option<PeerStatus> {
        let (status, watched) = self.peers.read(name)?;
        self.dependencies.borrow_mut().push(Box::new(watched));
        Some(status)
    }

    /// Makes that step list what it watches again, nodes apart. It is not settled until it has.
    pub fn relist_peer(&self, name: &str) {
        self.peers.request_relist(name);
        self.cluster.wakeup().raise();
    }

    /// Reads every node from the API.
    pub async fn relist_nodes(&self) -> Result<(), Error> {
        self.cluster.relist_nodes().await
    }
}
