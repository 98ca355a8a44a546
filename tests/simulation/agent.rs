//! The real runner, steps and cache of one agent, on a simulated machine.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::auditor::Auditor;
use super::network::{Connection, Link};
use super::site::Proposer;
use super::world::World;
use crate::api::machine::Machine;
use crate::api::transport::{Endpoint, Reply, Transport};
use crate::api::{Error, Identity};
use crate::cache::Cluster;
use crate::change::Change;
use crate::graph::{End, Observer, Progress, Runner};
use crate::loader::Blueprint;
use crate::site::LoaderRequest;

pub struct Agent {
    world: Rc<World>,
    pub node: String,
    pub link: Rc<Link>,
    pub edition: Cell<usize>,
    /// How often the machine has been imaged anew, and the editions that its files have been since.
    images: Cell<usize>,
    editions: RefCell<BTreeSet<usize>>,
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
            images: Cell::new(0),
            editions: RefCell::default(),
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
        }
    }

    /// It is `None` if its files have none of the site's tables.
    pub fn files(&self) -> Option<usize> {
        (!self.world.scenario.is_plain(&self.node)).then(|| self.edition.get())
    }

    pub fn reimage(&self, edition: usize) {
        self.images.update(|count| count + 1);
        self.editions.take();
        self.edition.set(edition);
        self.start();
    }

    /// A configuration gets its own auditor, so nothing that was read before a reload counts as fresh.
    fn load(&self) -> (Blueprint, Rc<Auditor>) {
        self.editions.borrow_mut().extend(self.files());
        let proposer = Proposer::Machine(self.editions.borrow().clone());
        (
            self.world.scenario.blueprint(self.files()),
            Auditor::new(&self.world, self.node.clone(), self.files(), proposer),
        )
    }

    pub fn start(&self) {
        self.kill();
        self.world.note(|| format!("{}: starts with edition {:?}", self.node, self.files()));
        let (mut blueprint, auditor) = self.load();
        let mut observer = Reports::to(&self.world, &auditor);
        let connection = Connection { world: self.world.clone(), link: self.link.clone(), auditor };
        let machine = SimulatedMachine {
            has_new_credentials: self.has_new_credentials.clone(),
            id: self.images.get(),
            ..SimulatedMachine::new(connection)
        };
        let cluster = Cluster::new(machine.clone());
        let mut runner = Runner::new(blueprint.graph().unwrap(), cluster.clone());
        let (reloads, mut blueprints) = unbounded_channel::<(Blueprint, Rc<Auditor>)>();
        let connection = machine.connection.clone();
        let task = tokio::task::spawn_local(async move {
            loop {
                let next = tokio::select! {
                    biased;
                    Some(reload) = blueprints.recv() => Ok(reload),
                    end = runner.run(&mut observer, false) => Err(end),
                };
                match next {
                    Ok((reloaded, auditor)) => {
                        runner.stop(&mut observer).await;
                        auditor.start_now();
                        observer = Reports::to(&observer.world, &auditor);
                        machine.connection.borrow_mut().auditor = auditor;
                        blueprint = reloaded;
                        runner.switch_to(blueprint.graph().unwrap(), cluster.clone());
                    }
                    Err(End::Needs(request)) => {
                        if let LoaderRequest::Run(active) = &request {
                            let digest = active.as_ref().map(|active| active.generation.digest.as_str());
                            observer.auditor.runs(observer.world.edition_of(&digest.into()));
                        }
                        let graph;
                        (blueprint, graph) = blueprint.fulfil(request).await.unwrap();
                        runner.switch_generation(graph);
                    }
                    Err(_) => panic!("the service ended"),
                }
            }
        });
        self.process.replace(Some(Process { task, connection, reloads }));
    }

    /// The process keeps its connection and its caches. One that is down starts.
    pub fn reload(&self) {
        let Some(reloads) = self.process.borrow().as_ref().map(|process| process.reloads.clone()) else {
            return self.start();
        };
        self.world.note(|| format!("{}: reloads to edition {:?}", self.node, self.files()));
        assert!(reloads.send(self.load()).is_ok());
    }
}

struct Process {
    task: JoinHandle<()>,
    connection: Rc<RefCell<Connection>>,
    reloads: UnboundedSender<(Blueprint, Rc<Auditor>)>,
}

impl Process {
    fn auditor(&self) -> Rc<Auditor> {
        self.connection.borrow().auditor.clone()
    }
}

#[derive(Clone)]
pub struct SimulatedMachine {
    connection: Rc<RefCell<Connection>>,
    has_new_credentials: Rc<Cell<bool>>,
    id: usize,
}

impl SimulatedMachine {
    pub fn new(connection: Connection) -> Self {
        Self { connection: Rc::new(connection.into()), has_new_credentials: Rc::default(), id: 0 }
    }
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

    fn machine_id(&self) -> String {
        self.id.to_string()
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
