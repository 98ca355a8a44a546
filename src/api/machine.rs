//! What the agent finds on its own machine: credentials and a node name. A file can be a pipe and a
//! credential plugin can hang, so both are read on another thread.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use futures::future::LocalBoxFuture;

use super::background::Background;
use super::error::Error;
use super::identity::{self, Identity};
use super::kubeconfig::{self, Credentials, Stamp};
use super::session::{HANGS, Session};
use super::transport::Endpoint;

/// The simulation puts its own machine, and with it its own API server, behind this.
pub trait Machine {
    /// A way to the API, with the credentials that are on disk now.
    fn endpoint(&self) -> LocalBoxFuture<'_, Result<Endpoint, Error>>;

    /// Whether they have changed since the last endpoint was made. It is true once for each change.
    fn has_new_credentials(&self) -> bool;

    fn identity(&self) -> LocalBoxFuture<'_, Result<Identity, Error>>;

    /// It is empty if the machine has none.
    fn machine_id(&self) -> String;
}

type Loader = Background<Result<(Endpoint<Session>, Stamp), Error>>;
type Certified = (Stamp, Option<Identity>);

pub struct ThisMachine {
    kubeconfigs: Vec<PathBuf>,
    given: Option<Identity>,
    /// The files as they were for the last endpoint.
    stamp: RefCell<Option<Stamp>>,
    has_had_credentials: Cell<bool>,
    /// The name in the kubelet's certificate, for as long as its files stay as they are.
    certified: RefCell<Option<Certified>>,
    loader: Loader,
    certificate_reader: Background<Result<Certified, Error>>,
}

impl ThisMachine {
    pub fn new(kubeconfig: Option<&Path>, given: Option<Identity>) -> Self {
        Self {
            kubeconfigs: kubeconfig::locate(kubeconfig),
            given,
            stamp: RefCell::default(),
            has_had_credentials: Cell::new(false),
            certified: RefCell::default(),
            loader: Background::new(),
            certificate_reader: Background::new(),
        }
    }

    /// For a person who may be anywhere, with kubectl's file. It is never taken for a worker.
    pub fn of_reader(kubeconfig: Option<&Path>, given: Option<Identity>) -> Self {
        let kubeconfigs = reader_kubeconfigs(kubeconfig);
        Self { kubeconfigs, has_had_credentials: Cell::new(true), ..Self::new(kubeconfig, given) }
    }

    async fn certified_identity(&self) -> Result<Option<Identity>, Error> {
        let Some(path) = identity::kubelet_kubeconfig(&self.kubeconfigs) else { return Ok(None) };
        if let Some((_, known)) =
            self.certified.borrow().as_ref().filter(|(stamp, _)| stamp.covers(&path) && stamp.holds())
        {
            return Ok(known.clone());
        }
        let cause = format!("reading {} hangs; --node-name would say which node this is", path.display());
        let hangs = Error::Identity(cause);
        let (stamp, found) =
            self.certificate_reader.run(move || identity::certified(&path)).await.ok_or(hangs)??;
        self.certified.replace(Some((stamp, found.clone())));
        Ok(found)
    }
}

impl Machine for ThisMachine {
    fn endpoint(&self) -> LocalBoxFuture<'_, Result<Endpoint, Error>> {
        Box::pin(async {
            // After `kubeadm reset` a half-cleaned folder can look like a worker's.
            if !self.has_had_credentials.get() && identity::is_worker(&self.kubeconfigs) {
                return Err(Error::Worker);
            }
            let (endpoint, stamp) = load(&self.loader, self.kubeconfigs.clone()).await?;
            self.stamp.replace(Some(stamp));
            self.has_had_credentials.set(true);
            Ok(endpoint)
        })
    }

    fn has_new_credentials(&self) -> bool {
        self.stamp.borrow_mut().take_if(|stamp| !stamp.holds()).is_some()
    }

    fn machine_id(&self) -> String {
        std::fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().into()
    }

    fn identity(&self) -> LocalBoxFuture<'_, Result<Identity, Error>> {
        Box::pin(async {
            match &self.given {
                Some(given) => Ok(given.clone()),
                None => self.certified_identity().await?.map_or_else(identity::host_name, Ok),
            }
        })
    }
}

pub fn is_worker(kubeconfig: Option<&Path>) -> bool {
    identity::is_worker(&kubeconfig::locate(kubeconfig))
}

/// The file that the agent uses, unless `KUBECONFIG` lists several.
pub fn single_kubeconfig(setting: Option<&Path>) -> Option<PathBuf> {
    let mut paths = kubeconfig::locate(setting);
    paths.pop().filter(|_| paths.is_empty())
}

/// For a person who only looks. Away from a control-plane node it takes kubectl's file.
pub fn reader_kubeconfigs(kubeconfig: Option<&Path>) -> Vec<PathBuf> {
    let paths = kubeconfig::locate(kubeconfig);
    let is_away = kubeconfig.is_none()
        && paths == [kubeconfig::admin()]
        && std::fs::File::open(kubeconfig::admin()).is_err();
    std::env::home_dir().filter(|_| is_away).map_or(paths, |home| vec![home.join(".kube/config")])
}

pub async fn reader_endpoint(kubeconfig: Option<&Path>) -> Result<Endpoint, Error> {
    Ok(load(&Background::new(), reader_kubeconfigs(kubeconfig)).await?.0)
}

async fn load(loader: &Loader, paths: Vec<PathBuf>) -> Result<(Endpoint, Stamp), Error> {
    let work = move || {
        let (credentials, stamp) = Credentials::read(&paths)?;
        let server = credentials.cluster.address();
        let proxy = credentials.cluster.proxy.as_ref().map(|proxy| proxy.address.to_string());
        let validity = credentials.user.validity();
        Ok((Endpoint { transport: Box::new(Session::start(credentials)?), server, proxy, validity }, stamp))
    };
    let hangs = Error::Credentials(HANGS.into());
    let (Endpoint { transport, server, proxy, validity }, stamp) = loader.run(work).await.ok_or(hangs)??;
    Ok((Endpoint { transport, server, proxy, validity }, stamp))
}
