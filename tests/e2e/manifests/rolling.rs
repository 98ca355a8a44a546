//! Three agents roll to another version and back, while they are restarted and killed. The server's own
//! history of the site and of the objects is then checked, write by write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

const ROLLS: usize = 24;
const KEYS: &str = "prune = true\nforce = true";

fn objects(version: usize) -> Vec<Value> {
    let names =
        [format!("only-{version}-a"), format!("only-{version}-b"), "shared-a".into(), "shared-b".into()];
    names.iter().map(|name| map(name, &version.to_string())).collect()
}

/// Kills its agent at a write, which the server then gets all the same.
#[derive(Default)]
struct Fuse {
    pid: AtomicI32,
    writes_left: AtomicI32,
    kills: AtomicI32,
}

struct Machine {
    host: Host,
    agent: Option<Agent>,
    fuse: Arc<Fuse>,
    _proxy: Proxy,
}

impl Machine {
    fn new(servers: &[&Lab], node: &str) -> Self {
        let lab = servers[0];
        let fuse = Arc::new(Fuse::default());
        let lit = fuse.clone();
        let proxy = Proxy::start(lab, move |seen| {
            let counts =
                seen.is_write() && (seen.path.starts_with(RECORDS) || seen.path.starts_with(CONFIGMAPS));
            if counts && lit.writes_left.fetch_sub(1, SeqCst) == 1 {
                // The agent is reaped only after the pid has been cleared.
                if let pid @ 1.. = lit.pid.swap(0, SeqCst) {
                    lit.kills.fetch_add(1, SeqCst);
                    let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
                }
            }
            Fault::None
        });
        proxy.balance(&Vec::from_iter(servers.iter().map(|server| &server.api)));
        Self {
            host: machine(lab, node, KEYS, &objects(1)).using(&proxy.kubeconfig),
            agent: None,
            fuse,
            _proxy: proxy,
        }
    }

    /// Kills it, and starts it with a fuse of that many writes, or none.
    fn restart(&mut self, writes: i32) {
        self.fuse.pid.store(0, SeqCst);
        self.agent = None;
        let _ = std::fs::remove_file(self.host.files.path("run/nodestrap/status.json"));
        self.fuse.writes_left.store(writes, SeqCst);
        let agent = self.agent.insert(self.host.start("run"));
        self.fuse.pid.store(agent.pid() as i32, SeqCst);
    }

    fn is_dead(&self) -> bool {
        self.fuse.pid.load(SeqCst) == 0
    }
}

/// Each write since `revision`, in the server's order.
fn history(lab: &Lab, revision: u64) -> BTreeMap<u64, Value> {
    let watch = |path| lab.fetch(&format!("{path}?watch=true&timeoutSeconds=1&resourceVersion={revision}"));
    let texts = std::thread::scope(|scope| {
        [RECORDS, CONFIGMAPS].map(|path| scope.spawn(move || watch(path))).map(|watch| watch.join().unwrap())
    });
    let events =
        texts.iter().flat_map(|text| serde_json::Deserializer::from_slice(text).into_iter::<Value>());
    let at =
        |event: &Value| event["object"]["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
    events.map(Result::unwrap).map(|event| (at(&event), event)).collect()
}

#[derive(Default)]
struct Auditor {
    inventory: Value,
    generation: u64,
    /// The value that the active generation gives its objects.
    in_force: String,

    writes: usize,
}

impl Auditor {
    fn check(&mut self, event: &Value) {
        let object = &event["object"];
        match object["metadata"]["name"].as_str().unwrap() {
            "nodestrap.inventory.0" => return self.inventory = content_of(object),
            "nodestrap.site" => {
                let number = content_of(object)["generations"].as_array().unwrap().last().unwrap()["number"]
                    .as_u64()
                    .unwrap();
                assert!([self.generation, self.generation + 1].contains(&number));
                self.generation = number;
                return self.in_force = (2 - number % 2).to_string();
            }
            _ if object["kind"] == "Secret" => return,
            _ => {}
        }
        self.writes += 1;
        let name = object["metadata"]["name"].as_str().unwrap();
        let entry = &self.inventory["objects"][format!("/ConfigMap/default/{name}")];
        assert!(entry.is_object(), "{name} is not in {}", self.inventory);
        match event["type"] == "DELETED" {
            true => assert!(name.starts_with("only-") && object["data"]["a"] != self.in_force, "{event}"),
            false => assert_eq!(object["data"]["a"], self.in_force, "{event}"),
        }
    }
}

#[test]
fn three_agents_roll_forth_and_back_through_restarts_and_kills() {
    roll(&[&site()]);
}

#[test]
#[ignore = "unpacks Debian 13's etcd: make test-extra"]
fn three_agents_roll_behind_a_balancer_over_two_servers_that_list_from_their_caches() {
    let servers = Lab::pair();
    servers[0].add_nodes(&["cp-1 marked", "cp-2 marked", "cp-3 marked"]);
    roll(&servers.each_ref());
    for server in &servers {
        let metrics = String::from_utf8(server.fetch("/metrics").into()).unwrap();
        let is_cached_read = |line: &str| {
            line.starts_with("apiserver_watch_cache_consistent_read_total")
                && line.contains("secrets")
                && line.contains("success=\"true\"")
        };
        assert!(metrics.lines().any(is_cached_read) && !server.object_writes().is_empty());
    }
}

/// Each agent's requests go to the servers in turn.
fn roll(servers: &[&Lab]) {
    let lab = servers[0];
    let (mut rng, mut auditor) = (fastrand::Rng::with_seed(7), Auditor::default());
    lab.create(CONFIGMAPS, map("foreign", "theirs"));
    let mut machines = ["cp-1", "cp-2", "cp-3"].map(|node| Machine::new(servers, node));
    let mut revision = lab.revision();
    for roll in 0..=ROLLS {
        let (version, mut order) = (1 + roll % 2, [0, 1, 2]);
        rng.shuffle(&mut order);
        for at in order {
            carry(&machines[at].host, KEYS, &objects(version));
            machines[at].restart(rng.i32(0..9));
            // Whatever version that one has by now.
            machines[rng.usize(..3)].restart(rng.i32(0..4));
            if rng.bool() {
                until("it to get somewhere", || {
                    machines[at].is_dead() || machines[at].host.step(STEP)["state"] == "satisfied"
                });
            }
        }
        let wanted = format!(
            "foreign=theirs only-{version}-a={version} only-{version}-b={version} shared-a={version} shared-b={version}"
        );
        until("all to carry it", || {
            machines.iter_mut().filter(|machine| machine.is_dead()).for_each(|machine| machine.restart(0));
            machines.iter().all(|machine| reason(&machine.host) == "the cluster has 4 objects")
                && maps(lab) == wanted
                && machines.iter().all(|machine| machine.host.run("status").code == Some(0))
        });
        if roll % 2 == 0 {
            for (at, event) in history(lab, revision) {
                auditor.check(&event);
                revision = at;
            }
        }
    }
    let kills: i32 = machines.iter().map(|machine| machine.fuse.kills.load(SeqCst)).sum();
    println!("{} writes to objects, {kills} kills at a write", auditor.writes);
    assert_eq!((auditor.generation as usize, auditor.writes), (ROLLS + 1, 4 + 6 * ROLLS));
    assert!(kills >= 10);
}
