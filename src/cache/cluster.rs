//! Our view of one cluster: the connection, the shared stores, and whether it is still the same cluster.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::binding::{Binding, Break};
use super::reflector::{Reflector, Shared};
use crate::api::client::Client;
use crate::api::machine::Machine;
use crate::api::resource::{ApiResource, Item, ListParams, ObjectRef};
use crate::api::retry::{Backoff, Policy};
use crate::api::wakeup::Wakeup;
use crate::api::wire::object::{self, Object};
use crate::api::{Error, Identity, discovery};
use crate::scheduling::label::Labels;
use crate::scheduling::node::Node;
use crate::{clock, random};

/// An API server that was not restarted after a restore contradicts itself for good, and must not be asked in a tight loop.
const AFTER_REPLACEMENT: Policy = Policy::REQUEST.reset_after(Duration::from_secs(300));

/// A discovery request that is under way.
type SharedDiscovery = OnceCell<Result<Vec<ApiResource>, Error>>;

/// A reflector without its type.
trait AnyReflector: Any {
    fn invalidate(&self);
}

impl<T: Item> AnyReflector for Reflector<T> {
    fn invalidate(&self) {
        (**self).invalidate();
    }
}

pub struct Cluster {
    machine: Box<dyn Machine>,
    machine_id: std::cell::OnceCell<String>,
    /// It outlives a graph, so a new generation does not start that check anew.
    pub first_boot_check: std::cell::OnceCell<crate::clock::Instant>,
    /// Tells this process from others on its machine.
    pub process: String,
    shared: Rc<Shared>,
    /// It outlives an outage, so that what comes back can be compared with what was.
    nodes: RefCell<Rc<Reflector<Node>>>,
    others: RefCell<Vec<Weak<dyn AnyReflector>>>,
    discoveries: RefCell<BTreeMap<String, Weak<SharedDiscovery>>>,
    /// It is set in a plan: the objects that would have been written by now, by their path, each with the merge
    /// patches that later reads must show.
    planned_writes: RefCell<Option<BTreeMap<String, Vec<Value>>>>,
    own_name: RefCell<Option<Rc<str>>>,
    binding: RefCell<Binding>,
    /// The evidence that the cluster was last replaced. The API counts as not ready during the pause that follows.
    replacement: RefCell<Option<(Error, Backoff)>>,
    generation: Cell<u64>,
    /// Signs of an outage up to this count were followed by a healthy `/readyz`.
    healthy_after: Cell<Option<u64>>,
    /// How many checkpoints have begun, and the number of the last that succeeded.
    checkpoints_begun: Cell<u64>,
    last_checkpoint: Mutex<u64>,
}

impl Cluster {
    pub fn new(machine: impl Machine + 'static) -> Rc<Self> {
        let shared = Shared::new(Client::new(None));
        Rc::new(Self {
            machine: Box::new(machine),
            machine_id: Default::default(),
            first_boot_check: Default::default(),
            process: random::token(),
            nodes: Reflector::new(ApiResource::nodes().all(), &shared).into(),
            shared,
            others: RefCell::default(),
            discoveries: RefCell::default(),
            planned_writes: RefCell::default(),
            own_name: RefCell::default(),
            binding: RefCell::default(),
            replacement: RefCell::default(),
            generation: Cell::new(0),
            healthy_after: Cell::default(),
            checkpoints_begun: Cell::new(0),
            last_checkpoint: Mutex::new(0),
        })
    }

    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    pub fn wakeup(&self) -> &Wakeup {
        &self.shared.client.wakeup
    }

    /// Makes sure that the API is ready, and returns its address. It sends nothing while there is no
    /// sign of an outage.
    pub async fn connect(&self) -> Result<String, Error> {
        let client = self.client();
        if self.machine.has_new_credentials() {
            client.set_endpoint(None);
            self.start_over();
        }
        if let Some((evidence, backoff)) = &*self.replacement.borrow()
            && backoff.until > clock::now()
        {
            return Err(evidence.clone());
        }
        if client.server().is_none() {
            client.set_endpoint(Some(self.machine.endpoint().await?));
        }
        let signs = client.outage_signs();
        if self.healthy_after.get() != Some(signs) {
            client.probe().await.inspect_err(|error| self.disconnect(error))?;
            self.healthy_after.set(Some(signs));
        }
        client.server().ok_or(Error::Disconnected)
    }

    fn disconnect(&self, error: &Error) {
        self.healthy_after.set(None);
        self.invalidate_stores();
        if matches!(error, Error::TimedOut { .. }) || error.code() == Some(401) {
            // The pooled connections may be as dead as this one, or a plugin's credentials stale.
            self.client().set_endpoint(None);
        }
    }

    fn invalidate_stores(&self) {
        self.nodes().invalidate();
        self.others.borrow().iter().filter_map(Weak::upgrade).for_each(|reflector| reflector.invalidate());
    }

    /// Works out anew which node we are.
    pub async fn identify(&self) -> Result<Identity, Error> {
        let identity = self.machine.identity().await?;
        if self.own_name.replace(Some(identity.name.as_str().into())).as_deref() != Some(&identity.name) {
            self.wakeup().raise();
        }
        Ok(identity)
    }

    pub fn machine_id(&self) -> &str {
        self.machine_id.get_or_init(|| self.machine.machine_id())
    }

    pub fn own_name(&self) -> Result<Rc<str>, Error> {
        let name = self.own_name.borrow().clone();
        name.ok_or_else(|| Error::Identity("this node's name is not known yet".into()))
    }

    /// Goes up when the credentials, the cluster or this Node are no longer the same. Everything must
    /// then be decided anew.
    pub fn generation(&self) -> u64 {
        let nodes = self.nodes();
        if let Some(evidence) = nodes.contradiction() {
            self.note_replacement(evidence);
        } else if nodes.has_been_listed() {
            let own = self.own_name().ok().and_then(|name| nodes.store.get("", &name));
            let broken =
                self.binding.borrow_mut().update(own.as_ref().map(|(node, _)| &**node), clock::wall());
            match broken {
                Some(Break::NewNode) => self.generation.update(|generation| generation + 1),
                Some(Break::OlderCondition) => {
                    self.note_replacement(Error::Replaced("this node's last verdict is gone".into()));
                }
                None => {}
            }
        }
        self.generation.get()
    }

    fn note_replacement(&self, evidence: Error) {
        let now = clock::now();
        let earlier = self.replacement.take().map(|(_, backoff)| backoff);
        let mut backoff = earlier.unwrap_or_else(|| Backoff::new(AFTER_REPLACEMENT, now));
        backoff.pause(now);
        self.replacement.replace(Some((evidence, backoff)));
        self.start_over();
    }

    fn start_over(&self) {
        self.invalidate_stores();
        self.nodes.replace(Reflector::new(ApiResource::nodes().all(), &self.shared));
        self.others.take();
        self.discoveries.take();
        self.binding.take();
        self.healthy_after.set(None);
        self.generation.update(|generation| generation + 1);
        self.wakeup().raise();
    }

    /// Binds what is read next to this Node and to the cluster's present revision, so that a restore
    /// to an earlier one will show. Steps that ask together share a request.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        if self.is_plan() {
            return Ok(());
        }
        let begun_before = self.checkpoints_begun.get();
        let nodes = self.nodes();
        let was_in_step = nodes.is_in_step();
        let mut last = self.last_checkpoint.lock().await;
        if *last > begun_before {
            return Ok(());
        }
        self.checkpoints_begun.update(|count| count + 1);
        if self.own_name().is_err() {
            // The step `node` reports this. Until it succeeds, results count as from before the Node.
            let _ = self.identify().await;
        }
        if was_in_step {
            nodes.check_revision().await?
        } else {
            nodes.sync().await?
        }
        *last = self.checkpoints_begun.get();
        Ok(())
    }

    pub fn nodes(&self) -> Rc<Reflector<Node>> {
        self.nodes.borrow().clone()
    }

    /// Reads this node, and all that carry or carried `labels`, from the API.
    pub async fn reread_nodes(&self, labels: Option<&Labels>) -> Result<(), Error> {
        if self.is_plan() {
            return Ok(());
        }
        let nodes = self.nodes();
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

    pub async fn relist_nodes(&self) -> Result<(), Error> {
        if self.is_plan() { Ok(()) } else { self.nodes().relist().await }
    }

    fn reflectors<T: Item>(&self, wanted: impl Fn(&Reflector<T>) -> bool) -> Vec<Rc<Reflector<T>>> {
        let mut others = self.others.borrow_mut();
        others.retain(|reflector| reflector.strong_count() > 0);
        let typed = others.iter().filter_map(|weak| Rc::<dyn Any>::downcast(weak.upgrade()?).ok());
        typed.filter(|reflector: &Rc<Reflector<T>>| wanted(reflector)).collect()
    }

    /// The reflector for a query, shared with any other step that holds it.
    pub fn reflector<T: Item>(&self, query: &ListParams) -> Rc<Reflector<T>> {
        self.reflectors(|reflector| reflector.query == *query).pop().unwrap_or_else(|| {
            let reflector = Reflector::new(query.clone(), &self.shared);
            self.others.borrow_mut().push(Rc::<Reflector<T>>::downgrade(&reflector));
            reflector
        })
    }

    /// The types of one group version. Steps that ask together share a request.
    pub async fn served(&self, api_version: &str) -> Result<Vec<ApiResource>, Error> {
        let discovery_cell = {
            let mut discoveries = self.discoveries.borrow_mut();
            discoveries.retain(|_, discovery_cell| {
                discovery_cell.upgrade().is_some_and(|answer| !answer.initialized())
            });
            let discovery_cell = discoveries.get(api_version).and_then(Weak::upgrade).unwrap_or_default();
            discoveries.insert(api_version.into(), Rc::downgrade(&discovery_cell));
            discovery_cell
        };
        let ask = async || {
            let types = discovery::served(self.client(), api_version).await?;
            Ok(types.into_iter().map(|(resource, _)| resource).collect())
        };
        discovery_cell.get_or_init(ask).await.clone()
    }

    /// A fresh read. In a plan it includes the changes that earlier decisions would have made.
    pub async fn read(&self, address: &ObjectRef) -> Result<Option<Object>, Error> {
        let mut live = address.read::<Object>(self.client()).await?.map(|read| read.item);
        for patch in
            self.planned_writes.borrow().iter().filter_map(|writes| writes.get(&address.path())).flatten()
        {
            object::merge(&mut live.get_or_insert(Object(Value::Null)).0, patch);
        }
        Ok(live)
    }

    /// A fresh read that also updates the stores that hold the object.
    pub async fn reread(&self, address: &ObjectRef) -> Result<Option<Object>, Error> {
        let ObjectRef { resource, namespace, name } = address;
        let holders = self.reflectors::<Object>(|reflector| {
            reflector.query.resource == *resource && reflector.store.get(namespace, name).is_some()
        });
        for reflector in &holders {
            reflector.reread(namespace, name).await?;
        }
        match holders.first() {
            Some(reflector) => Ok(reflector.store.get(namespace, name).map(|(object, _)| (*object).clone())),
            None => self.read(address).await,
        }
    }

    /// A fresh read that also updates the stores that hold the object, or would if it existed.
    pub async fn refresh<T: Item>(&self, address: &ObjectRef) -> Result<Option<Rc<T>>, Error> {
        let holders =
            self.reflectors::<T>(|reflector| reflector.query.covers(address) && reflector.is_in_step());
        for reflector in &holders {
            reflector.reread(&address.namespace, &address.name).await?;
        }
        match holders.first() {
            Some(reflector) => {
                Ok(reflector.store.get(&address.namespace, &address.name).map(|(item, _)| item))
            }
            None => Ok(address.read::<T>(self.client()).await?.map(|read| read.item.into())),
        }
    }

    /// From now on the nodes are listed only once, as a second read would undo the changes that are planned.
    pub fn start_plan(&self) {
        self.planned_writes.borrow_mut().get_or_insert_default();
    }

    fn is_plan(&self) -> bool {
        self.planned_writes.borrow().is_some()
    }

    /// Notes that a run would write the object. Later reads show `patch`.
    pub fn plan_write(&self, object: &ObjectRef, patch: Option<&Value>) {
        if let Some(writes) = &mut *self.planned_writes.borrow_mut() {
            writes.entry(object.path()).or_default().extend(patch.cloned());
        }
    }

    pub fn is_planned(&self, object: &ObjectRef) -> bool {
        self.planned_writes.borrow().as_ref().is_some_and(|writes| writes.contains_key(&object.path()))
    }

    /// Opens the watches, now and for later stores.
    pub fn follow(&self) {
        // It fails only if it is set already.
        let _ = self.shared.following.set(());
    }

    pub fn note_write(&self) {
        self.shared.has_written.set(true);
    }

    /// The runner is about to wait, so what has been read so far is no longer fresh.
    pub fn age_reads(&self) {
        self.nodes.borrow().age_reads();
    }
}
