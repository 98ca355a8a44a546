//! The real runner, steps and cache of one agent, on a simulated machine.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::auditor::Auditor;
use super::manifests;
use super::network::{Connection, Link};
use super::world::World;
use crate::api::machine::Machine;
use crate::api::transport::{Endpoint, Reply, Transport};
use crate::api::{Error, Identity};
use crate::cache::Cluster;
use crate::change::Change;
use crate::config::Config;
use crate::graph::{Graph, Observer, Progress, Runner};
use crate::input::{Place, text};
use crate::manifests::Content;
use crate::steps;
use crate::template::Inputs;

pub struct Agent {
    world: Rc<World>,
    pub node: String,
    pub link: Rc<Link>,
    pub edition: Cell<usize>,
    pub revision: Cell<u64>,
    pub has_new_credentials: Rc<Cell<bool>>,
    process: RefCell<Option<Process>>,
}

impl Agent {
    pub fn new(world: &Rc<World>, number: usize) -> Rc<Self> {
        Rc::new(Self {
            world: world.clone(),
            node: world.scenario.node(number),
            link: Rc::default(),
            edition: Cell::new(0),
            revision: Cell::new(0),
            has_new_credentials: Rc::default(),
            process: RefCell::default(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.process.borrow().is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.process.borrow().as_ref().is_some_and(|process| process.auditor().is_ready.get())
    }

    pub fn kill(&self) {
        if let Some(process) = self.process.take() {
            process.task.abort();
            process.auditor().is_dead.set(true);
        }
    }

    pub fn start(&self) {
        self.kill();
        let edition = self.edition.get();
        self.world.note(|| format!("{}: starts with edition {edition}", self.node));
        let auditor = Auditor::new(&self.world, self.node.clone(), edition);
        let mut observer = Reports::to(&self.world, &auditor);
        let connection = Connection { world: self.world.clone(), link: self.link.clone(), auditor };
        let machine = SimulatedMachine {
            connection: Rc::new(connection.into()),
            has_new_credentials: self.has_new_credentials.clone(),
        };
        let cluster = Cluster::new(machine.clone());
        let mut runner = Runner::new(self.graph(), cluster.clone());
        let (reloads, mut graphs) = unbounded_channel();
        let connection = machine.connection.clone();
        let task = tokio::task::spawn_local(async move {
            loop {
                let (graph, edition) = tokio::select! {
                    biased;
                    Some(next) = graphs.recv() => next,
                    _ = runner.run(&mut observer, false) => panic!("the service ended"),
                };
                runner.stop(&mut observer).await;
                observer.auditor.is_dead.set(true);
                // The new graph gets its own auditor, so nothing that was read before the reload counts as fresh.
                let auditor = Auditor::new(&observer.world, observer.auditor.node.clone(), edition);
                observer = Reports::to(&observer.world, &auditor);
                machine.connection.borrow_mut().auditor = auditor;
                runner.switch_to(graph, cluster.clone());
            }
        });
        self.process.replace(Some(Process { task, connection, reloads }));
    }

    /// The process keeps its connection and its caches. One that is down starts.
    pub fn reload(&self) {
        let Some(reloads) = self.process.borrow().as_ref().map(|process| process.reloads.clone()) else {
            return self.start();
        };
        self.world.note(|| format!("{}: reloads to edition {}", self.node, self.edition.get()));
        assert!(reloads.send((self.graph(), self.edition.get())).is_ok());
    }

    fn graph(&self) -> Graph {
        let edition = self.edition.get();
        let text = self.world.scenario.configuration(edition, self.revision.get());
        let config = Config::parse(&text, &Place::named("the scenario")).unwrap();
        let inputs = Inputs::load(&config).unwrap();
        inputs.files.keep("site.json".as_ref(), &text::join(manifests::of(edition), "\n"));
        steps::build(&config, Content::load(&config, &inputs, None).unwrap()).unwrap()
    }
}

struct Process {
    task: JoinHandle<()>,
    connection: Rc<RefCell<Connection>>,
    /// Each graph goes with its edition.
    reloads: UnboundedSender<(Graph, usize)>,
}

impl Process {
    fn auditor(&self) -> Rc<Auditor> {
        self.connection.borrow().auditor.clone()
    }
}

#[derive(Clone)]
struct SimulatedMachine {
    connection: Rc<RefCell<Connection>>,
    has_new_credentials: Rc<Cell<bool>>,
}

impl Transport for SimulatedMachine {
    fn send(&self, request: http::Request<Bytes>) -> LocalBoxFuture<'_, Reply> {
        let connection = self.connection.borrow().clone();
        Box::pin(async move { connection.send(request).await })
    }
}

impl Machine for SimulatedMachine {
    fn endpoint(&self) -> LocalBoxFuture<'_, Result<Endpoint, Error>> {
        let transport: Box<dyn Transport> = Box::new(self.clone());
        Box::pin(async {
            Ok(Endpoint { transport, server: "the model".into(), proxy: None, validity: None })
        })
    }

    fn has_new_credentials(&self) -> bool {
        self.has_new_credentials.take()
    }

    fn identity(&self) -> LocalBoxFuture<'_, Result<Identity, Error>> {
        Box::pin(async {
            Ok(Identity {
                name: self.connection.borrow().auditor.node.clone(),
                origin: "the scenario".into(),
            })
        })
    }
}

struct Reports {
    world: Rc<World>,
    auditor: Rc<Auditor>,
    headline: String,
}

impl Reports {
    fn to(world: &Rc<World>, auditor: &Rc<Auditor>) -> Self {
        Self { world: world.clone(), auditor: auditor.clone(), headline: String::new() }
    }
}

impl Observer for Reports {
    fn progress(&mut self, progress: &Progress) {
        if self.world.history.is_some() && progress.headline() != self.headline {
            self.headline = progress.headline();
            self.world.note(|| format!("{}: STATUS {}", self.auditor.node, self.headline));
        }
        self.auditor.report(progress);
    }

    fn changed(&mut self, _: &str, _: &Change) {}

    fn report_interval(&self) -> Duration {
        Duration::from_secs(10)
    }
}
