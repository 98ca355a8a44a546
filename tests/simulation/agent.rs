//! The real runner, steps and cache of one agent, on a simulated machine.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::task::JoinHandle;

use super::auditor::Auditor;
use super::manifests;
use super::network::{Connection, Link};
use super::world::World;
use crate::api::machine::Machine;
use crate::api::transport::{Endpoint, Transport};
use crate::api::{Error, Identity};
use crate::cache::Cluster;
use crate::change::Change;
use crate::config::Config;
use crate::graph::{Observer, Progress, Runner};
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
    process: RefCell<Option<(JoinHandle<()>, Rc<Auditor>)>>,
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
        self.process.borrow().as_ref().is_some_and(|(_, auditor)| auditor.is_ready.get())
    }

    pub fn kill(&self) {
        if let Some((task, auditor)) = self.process.take() {
            task.abort();
            auditor.is_dead.set(true);
        }
    }

    /// A reload is a new runner on a new view of the cluster too.
    pub fn start(&self) {
        self.kill();
        let (world, edition) = (&self.world, self.edition.get());
        world.note(|| format!("{}: starts with edition {edition}", self.node));
        let place = Place::named("the scenario");
        let config =
            Config::parse(&world.scenario.configuration(edition, self.revision.get()), &place).unwrap();
        let inputs = Inputs::load(&config).unwrap();
        inputs.files.keep("site.json".as_ref(), &text::join(manifests::of(edition), "\n"));
        let content = Content::load(&config, &inputs, None).unwrap();
        let auditor = Auditor::new(world, self.node.clone(), edition);
        let connection =
            Connection { world: world.clone(), link: self.link.clone(), auditor: auditor.clone() };
        let machine = SimulatedMachine { connection, has_new_credentials: self.has_new_credentials.clone() };
        let mut runner = Runner::new(steps::build(&config, content).unwrap(), Cluster::new(machine));
        let mut observer =
            Reports { world: world.clone(), auditor: auditor.clone(), headline: String::new() };
        let task = tokio::task::spawn_local(async move {
            runner.run(&mut observer, false).await;
            panic!("the service ended");
        });
        self.process.replace(Some((task, auditor)));
    }
}

struct SimulatedMachine {
    connection: Connection,
    has_new_credentials: Rc<Cell<bool>>,
}

impl Machine for SimulatedMachine {
    fn endpoint(&self) -> LocalBoxFuture<'_, Result<Endpoint, Error>> {
        let transport: Box<dyn Transport> = Box::new(self.connection.clone());
        Box::pin(async {
            Ok(Endpoint { transport, server: "the model".into(), proxy: None, validity: None })
        })
    }

    fn has_new_credentials(&self) -> bool {
        self.has_new_credentials.take()
    }

    fn identity(&self) -> LocalBoxFuture<'_, Result<Identity, Error>> {
        Box::pin(async {
            Ok(Identity { name: self.connection.auditor.node.clone(), origin: "the scenario".into() })
        })
    }
}

struct Reports {
    world: Rc<World>,
    auditor: Rc<Auditor>,
    headline: String,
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
