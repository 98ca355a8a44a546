//! The graph's state, told to systemd, the log, the status file, Events, metrics and a terminal.

mod backlog;
mod events;
pub mod journal;
mod log;
mod metrics;
pub mod status;
mod systemd;
mod terminal;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use crate::cache::Cluster;
use crate::change::Change;
use crate::clock::Instant;
use crate::graph::{Graph, Observer, Progress};

/// The runner reports at least this often, which paces reminders and the status file's heartbeat.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Reporter {
    systemd: systemd::Notifier,
    log: log::Log,
    terminal: Option<terminal::Terminal>,
    status: Option<status::Publisher>,
    events: events::EventQueue,
    metrics: Option<metrics::Metrics>,
    cluster: Rc<Cluster>,
    has_been_ready: bool,
}

impl Reporter {
    /// Only a service keeps the status file and serves metrics: a run by hand must not speak for the one that is
    /// installed.
    pub fn new(cluster: &Rc<Cluster>, service: bool, started: Instant) -> Self {
        let steerable =
            std::io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        // The live lines would be mixed up with those of the debug log.
        let steerable = steerable && !tracing::enabled!(tracing::Level::DEBUG);
        Self {
            systemd: systemd::Notifier::new(),
            log: log::Log::default(),
            terminal: steerable.then(terminal::Terminal::start).flatten(),
            status: service.then(status::Publisher::new).flatten(),
            events: events::EventQueue::default(),
            metrics: service.then(|| metrics::Metrics::new(started)),
            cluster: cluster.clone(),
            has_been_ready: false,
        }
    }

    /// Before a graph runs.
    pub fn switch_to(&mut self, cluster: &Rc<Cluster>, graph: &Graph, listen: Option<SocketAddr>) {
        self.cluster = cluster.clone();
        self.keep_steps(graph);
        self.metrics.iter_mut().for_each(|metrics| metrics.listen_on(listen));
    }

    /// Forgets the counts of the steps that this graph lacks.
    pub fn keep_steps(&mut self, graph: &Graph) {
        if let Some(metrics) = &mut self.metrics {
            metrics.keep_steps(&graph.specs().iter().map(|spec| spec.name.as_str()).collect());
        }
    }

    pub fn has_been_ready(&self) -> bool {
        self.has_been_ready
    }

    /// Says that we stop, and gives Events that are still under way up to `grace`.
    pub async fn finish(mut self, last_word: &str, grace: Duration) {
        self.systemd.stopping(last_word);
        self.status.take();
        self.terminal.take();
        self.events.flush(grace).await;
    }
}

impl Observer for Reporter {
    fn progress(&mut self, progress: &Progress) {
        self.has_been_ready |= progress.ready.is_some();
        // The file comes first: a unit that starts on READY=1 may ask for the status at once.
        if let Some(status) = &mut self.status {
            status.publish(progress);
        }
        if let Some(metrics) = &mut self.metrics {
            metrics.progress(progress, self.cluster.client());
        }
        match &mut self.terminal {
            Some(terminal) => terminal.show(progress),
            None => self.log.progress(progress),
        }
        self.systemd.progress(progress);
    }

    fn changed(&mut self, step: &str, change: &Change) {
        let own = self.cluster.own_name().unwrap_or_default();
        match &self.terminal {
            Some(terminal) => terminal.note(&log::describe(step, change)),
            None => log::changed(step, change, &own),
        }
        self.events.send(&self.cluster, step, change);
        self.metrics.iter_mut().for_each(|metrics| metrics.changed(step));
    }

    fn repaired(&mut self, step: &str) {
        self.metrics.iter_mut().for_each(|metrics| metrics.repaired(step));
    }

    fn report_interval(&self) -> Duration {
        self.systemd.report_interval().map_or(REPORT_INTERVAL, |interval| interval.min(REPORT_INTERVAL))
    }
}
