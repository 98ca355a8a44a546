//! Metrics for Prometheus. The runner counts, and a thread of their own serves them.

mod page;
mod server;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use tokio::sync::watch;

use crate::api::client::Client;
use crate::clock::{self, Instant};
use crate::graph::{Progress, StepStatus};
use page::{Figures, StepFigures};
use server::Server;

/// It counts from the start, so that a reload which opens the port loses nothing.
pub struct Metrics {
    started: Instant,
    figures: Figures,
    published: watch::Sender<Figures>,
    server: Option<Server>,
    /// The port is opened once there are figures to serve.
    due: Option<SocketAddr>,
}

impl Metrics {
    pub fn new(started: Instant) -> Self {
        let published = watch::Sender::default();
        Self { started, figures: Figures::default(), published, server: None, due: None }
    }

    pub fn listen_on(&mut self, address: Option<SocketAddr>) {
        if self.server.as_ref().map(|server| server.address).or(self.due) != address {
            (self.server, self.due) = (None, address);
        }
    }

    pub fn changed(&mut self, step: &str) {
        self.figures.counts.entry(step.into()).or_default().writes += 1;
    }

    pub fn repaired(&mut self, step: &str) {
        self.figures.counts.entry(step.into()).or_default().undone += 1;
    }

    pub fn progress(&mut self, progress: &Progress, client: &Client) {
        let figures = &mut self.figures;
        for (class, count) in client.take_failures() {
            *figures.api_errors.entry(class).or_default() += count;
        }
        figures.is_ready = progress.ready.is_some();
        if figures.is_ready {
            figures.time_to_ready.get_or_insert_with(|| clock::since(self.started));
        }
        if self.server.is_none() && self.due.is_none() {
            return;
        }
        // Just after a reload the kubeconfig has not been read yet.
        figures.credentials_expire =
            progress.credentials_expire.or(figures.credentials_expire.filter(|_| client.server().is_none()));
        figures.site.clone_from(&progress.site);
        let of_step = |step: &StepStatus| StepFigures {
            name: step.name.clone(),
            state: step.state,
            drifted: step.drifted,
            unhealthy: step.unhealthy,
        };
        figures.steps = progress.steps.iter().map(of_step).collect();
        let mut reasons = progress.steps.iter().filter_map(|step| step.detail.as_ref());
        figures.has_failed_generation = progress.site.as_ref().is_some_and(|site| site.failed.is_some())
            || reasons.any(|reason| reason.code == "generation-failed");
        if *self.published.borrow() != *figures {
            self.published.send_replace(figures.clone());
        }
        if let Some(address) = self.due.take() {
            self.server = Server::start(address, self.published.subscribe());
        }
    }

    /// Forgets the steps that a reload has taken away.
    pub fn keep_steps(&mut self, steps: &BTreeSet<&str>) {
        self.figures.counts.retain(|step, _| steps.contains(step.as_str()));
    }
}
