//! Turns the configuration into a step graph, and into a new one whenever its input changes: when awaited files
//! have come, Kustomize has built, the cluster's facts differ, another generation is active, or there is a reload.

mod awaited;
mod blueprint;
mod charts;
mod shortcut;
mod sources;
mod stage;
mod waits;

use std::future::pending;
use std::net::SocketAddr;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{Fuse, FusedFuture, LocalBoxFuture};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::cache::Cluster;
use crate::config::Flags;
use crate::graph::{Graph, Reason};
use crate::input::InputError;
use crate::input::quiet::{QUIET_PERIOD, QuietFiles};
use crate::site::LoaderRequest;
use crate::steps::SITE;
pub use awaited::check_awaited_workloads;
pub use blueprint::Blueprint;
pub use charts::{check_charts, decrypted_in_chart, render_all_of_chart, render_chart};
use shortcut::EarlyStores;
pub use sources::{
    Access, Sources, in_background, read_facts, renderings_at_once, settings_for_diagnosis,
    with_cluster_facts,
};
pub use stage::Stage;
use waits::Waiter;

/// A graph to run. The cluster, with its connection and caches, stays the same unless the kubeconfig or the
/// node's name is another.
pub struct Loaded {
    pub graph: Graph,
    pub cluster: Rc<Cluster>,
    pub metrics: Option<SocketAddr>,
}

pub enum Update {
    /// The step of this name shows the reason.
    Waiting(&'static str, Reason),
    Loaded(Loaded),
    /// A graph of the same configuration, as the step `site` has asked for it.
    Requested(Graph),
    Reloaded(Result<Loaded, InputError>),
}

pub struct Loader {
    flags: Flags,
    access: Access,
    cluster: Rc<Cluster>,
    next_stage: LocalBoxFuture<'static, Stage>,
    reasons: UnboundedReceiver<(&'static str, Reason)>,
    reload: Fuse<LocalBoxFuture<'static, Result<Stage, InputError>>>,
    blueprint: Option<Blueprint>,
    requested: Fuse<LocalBoxFuture<'static, Result<(Blueprint, Graph), Reason>>>,
    /// They are held until the next stage, and so for the first graph's steps.
    early_stores: EarlyStores,
}

impl Loader {
    pub async fn start(flags: Flags) -> Result<(Self, Loaded), InputError> {
        let mut early_stores = EarlyStores::default();
        let (stage, cluster) = Stage::first(flags.clone(), &mut early_stores).await?;
        let mut loader = Self {
            flags,
            access: stage.access.clone(),
            cluster,
            next_stage: pending().boxed_local(),
            reasons: unbounded_channel().1,
            reload: Fuse::terminated(),
            blueprint: None,
            requested: Fuse::terminated(),
            early_stores: EarlyStores::default(),
        };
        let loaded = loader.enter(stage);
        loader.early_stores = early_stores;
        Ok((loader, loaded))
    }

    /// A reload that is still under way is given up, as it may be reading what has since been mended.
    pub fn reload(&mut self) {
        self.reload =
            reload(self.flags.clone(), self.access.clone(), self.cluster.clone()).boxed_local().fuse();
    }

    /// The graph comes from [`Self::next_update`]. A rendering that is under way is not begun again.
    pub fn request(&mut self, request: LoaderRequest) {
        if let Some(blueprint) = self.blueprint.clone().filter(|_| self.requested.is_terminated()) {
            self.requested = blueprint.fulfil(request).boxed_local().fuse();
        }
    }

    /// It may be cancelled and called again.
    pub async fn next_update(&mut self) -> Update {
        tokio::select! {
            biased;
            stage = &mut self.reload => Update::Reloaded(stage.map(|stage| self.enter(stage))),
            stage = &mut self.next_stage => Update::Loaded(self.enter(stage)),
            requested = &mut self.requested => match requested {
                Ok((blueprint, graph)) => {
                    self.blueprint = Some(blueprint);
                    Update::Requested(graph)
                }
                Err(reason) => Update::Waiting(SITE, reason),
            },
            Some((step, reason)) = self.reasons.recv() => Update::Waiting(step, reason),
        }
    }

    fn enter(&mut self, Stage { graph, blueprint, access, metrics, awaits }: Stage) -> Loaded {
        self.blueprint = blueprint;
        self.early_stores = EarlyStores::default();
        self.requested = Fuse::terminated();
        if access != self.access {
            self.cluster = access.cluster();
            self.access = access;
        }
        let (sender, reasons) = unbounded_channel();
        self.reasons = reasons;
        self.next_stage = Waiter::new(sender).next_stage(awaits, self.cluster.clone()).boxed_local();
        Loaded { graph, cluster: self.cluster.clone(), metrics }
    }
}

/// With `wait_for_files`, a reload waits for files that are being written, as a start does.
async fn reload(flags: Flags, access: Access, cluster: Rc<Cluster>) -> Result<Stage, InputError> {
    let mut quiet = QuietFiles::default();
    loop {
        let (sources, content) = Sources::load(flags.clone()).await?;
        let cluster = if sources.access() == access { cluster.clone() } else { sources.access().cluster() };
        let stage = Stage::rendered(sources.clone(), content, &cluster).await?;
        if sources.growing_file(&mut quiet).is_none() {
            return Ok(stage);
        }
        tokio::time::sleep(QUIET_PERIOD).await;
    }
}
