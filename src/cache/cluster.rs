//! Our side of the API: credentials, the node's identity, reads, watches and guarded writes.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use serde_json::Value;

use super::store::Store;
use crate::api::client::Client;
use crate::api::kubeconfig::{self, Credentials, Stamp};
use crate::api::request::Request;
use crate::api::resource::{Address, Item, Query, Resource};
use crate::api::signal::Signal;
use crate::api::wakeup::Wakeup;
use crate::api::wire::object::{self, Object};
use crate::api::{Error, Identity, identity};
use crate::scheduling::node::Node;

const PROBE_DEADLINE: Duration = Duration::from_secs(5);

/// What we know of the cluster since the API last came up. It is dropped when the API goes away.
pub struct Session {
    pub client: Client,
    pub nodes: Rc<Store<Node>>,
    stores: RefCell<Vec<Weak<dyn Any>>>,
    pub pretended: RefCell<Vec<(Address, Value)>>,
    following: tokio::sync::watch::Receiver<bool>,
}

impl Session {
    fn stores<T: Item>(&self) -> Vec<Rc<Store<T>>> {
        self.stores.borrow_mut().retain(|store| store.strong_count() > 0);
        self.stores.borrow().iter().filter_map(|store| store.upgrade()?.downcast().ok()).collect()
    }

    /// The store for a query, shared with any other step that holds it.
    pub fn store<T: Item>(&self, query: &Query) -> Rc<Store<T>> {
        self.stores().into_iter().find(|store| store.query == *query).unwrap_or_else(|| {
            let store = Store::<T>::new(query.clone(), &self.client, self.following.clone());
            self.stores.borrow_mut().push(Rc::<Store<T>>::downgrade(&store));
            store
        })
    }

    /// A fresh read. In a plan it includes the changes that earlier decisions would have made.
    pub async fn read(&self, address: &Address) -> Result<Option<Object>, Error> {
        let Some(mut read) = address.read::<Object>(&self.client).await? else { return Ok(None) };
        for (_, patch) in self.pretended.borrow().iter().filter(|(changed, _)| changed == address) {
            object::merge(&mut read.item.0, patch);
        }
        Ok(Some(read.item))
    }

    /// A fresh read that also updates the store that holds the object, if there is one.
    pub async fn reread(&self, address: &Address) -> Result<Option<Object>, Error> {
        let Address { resource, namespace, name } = address;
        let mut stores = self.stores::<Object>();
        stores.retain(|store| store.query.resource == *resource && store.get(namespace, name).is_some());
        for store in &stores {
            store.reread(namespace, name).await?;
        }
        match stores.first() {
            Some(store) => Ok(store.get(namespace, name).map(|(object, _)| (*object).clone())),
            None => self.read(address).await,
        }
    }
}

pub struct Cluster {
    kubeconfigs: Vec<PathBuf>,
    given: Option<Identity>,
    own_name: RefCell<Option<Rc<str>>>,
    client: RefCell<Option<Client>>,
    /// The files as they were for the last client. It outlives a client that is dropped.
    stamp: RefCell<Option<Stamp>>,
    session: RefCell<Option<Rc<Session>>>,
    /// Counts the times that the credentials changed on disk.
    epoch: Cell<u64>,
    /// Raised by any request whose failure may mean that the API is gone.
    pub doubt: Rc<Signal>,
    /// The last doubt that a probe has answered.
    answered: Cell<u64>,
    bell: Rc<Wakeup>,
    following: tokio::sync::watch::Sender<bool>,
}

impl Cluster {
    pub fn new(kubeconfig: Option<&Path>, given: Option<Identity>) -> Rc<Self> {
        let bell = Rc::default();
        Rc::new(Self {
            kubeconfigs: kubeconfig::locate(kubeconfig),
            given,
            own_name: RefCell::default(),
            client: RefCell::default(),
            stamp: RefCell::default(),
            session: RefCell::default(),
            epoch: Cell::new(0),
            doubt: Rc::new(Signal::new(&bell)),
            answered: Cell::new(0),
            bell,
            following: tokio::sync::watch::Sender::new(false),
        })
    }

    /// A client for a person who only looks. Away from a control-plane node it takes kubectl's file.
    pub async fn reader(kubeconfig: Option<&Path>) -> Result<Client, Error> {
        let mut paths = kubeconfig::locate(kubeconfig);
        if kubeconfig.is_none()
            && paths == [kubeconfig::admin()]
            && std::fs::File::open(kubeconfig::admin()).is_err()
        {
            paths = std::env::home_dir().map_or(paths, |home| vec![home.join(".kube/config")]);
        }
        Client::new(&Credentials::read(&paths)?, Rc::new(Signal::new(&Rc::default()))).await
    }

    /// A client for the credentials that are on disk now.
    async fn client(&self) -> Result<Client, Error> {
        if self.stamp.borrow_mut().take_if(|stamp| !stamp.holds()).is_some() {
            self.client.take();
            self.session.take();
            self.epoch.set(self.epoch.get() + 1);
            self.bell.raise();
        }
        if let Some(client) = &*self.client.borrow() {
            return Ok(client.clone());
        }
        // After `kubeadm reset` a half-cleaned folder can look like a worker's.
        if self.epoch.get() == 0 && identity::is_worker(&self.kubeconfigs) {
            return Err(Error::Worker);
        }
        let credentials = Credentials::read(&self.kubeconfigs)?;
        let client = Client::new(&credentials, self.doubt.clone()).await?;
        self.client.replace(Some(client.clone()));
        self.stamp.replace(Some(credentials.stamp));
        Ok(client)
    }

    /// Makes sure that the API is ready. It sends nothing while there is no reason to doubt that.
    pub async fn connect(&self) -> Result<Rc<Session>, Error> {
        let client = self.client().await?;
        let doubt = self.doubt.version();
        if let Some(session) = self.session.borrow().clone().filter(|_| self.answered.get() == doubt) {
            return Ok(session);
        }
        let probe = Request::get(format!("use the API at {}", client.server), "/readyz".into())
            .within(PROBE_DEADLINE);
        let answer = client.send(&probe).await;
        if let Err(error) = answer.and_then(|body| {
            if body.trim_ascii() == b"ok" { Ok(()) } else { Err(probe.unexpected_response()) }
        }) {
            self.session.take();
            if matches!(error, Error::TimedOut { .. }) || error.code() == Some(401) {
                // The pooled connections may be as dead as this one, or a plugin's credentials stale.
                self.client.take();
            }
            return Err(error);
        }
        self.answered.set(doubt);
        let following = self.following.subscribe();
        let mut session = self.session.borrow_mut();
        let session = session.get_or_insert_with(|| {
            let nodes = Store::new(Resource::nodes().all(), &client, following.clone());
            Rc::new(Session {
                client,
                nodes,
                stores: RefCell::default(),
                pretended: RefCell::default(),
                following,
            })
        });
        Ok(session.clone())
    }

    pub fn session(&self) -> Result<Rc<Session>, Error> {
        self.session.borrow().clone().ok_or(Error::Disconnected)
    }

    /// Works out anew which node we are.
    pub fn identify(&self) -> Result<Identity, Error> {
        let identity = self.given.clone().map_or_else(|| identity::discover(&self.kubeconfigs), Ok)?;
        let earlier = self.own_name.replace(Some(identity.name.as_str().into()));
        if earlier.is_some_and(|earlier| *earlier != identity.name) {
            self.epoch.set(self.epoch.get() + 1);
            self.bell.raise();
        }
        Ok(identity)
    }

    pub fn own_name(&self) -> Result<Rc<str>, Error> {
        self.own_name
            .borrow()
            .clone()
            .ok_or_else(|| Error::Identity("this node's name is not known yet".into()))
    }

    /// Changes when the credentials or the node's name do. Everything must then be decided anew.
    pub fn generation(&self) -> u64 {
        self.epoch.get()
    }

    /// Opens the watches, now and for later stores.
    pub fn follow(&self) {
        self.following.send_if_modified(|wanted| !std::mem::replace(wanted, true));
    }

    /// The runner is about to wait, so what has been read so far is no longer fresh.
    pub fn age_reads(&self) {
        self.session.borrow().iter().for_each(|session| session.nodes.age());
    }

    pub fn wakeup(&self) -> &Wakeup {
        &self.bell
    }
}
