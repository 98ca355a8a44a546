//! One job, done by each contender in turn: wait for the API, untaint, read again, label.

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::builds::builds;
use crate::lab::*;
use crate::stopwatch::{Sample, measure, median, most, since};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/peers");
/// The slow contenders run in every fifth round.
const ROUNDS: usize = 55;

/// The five requests on one new TLS connection.
fn floor(lab: &Lab) -> Sample {
    let api = Api::new(&lab.file("admin.conf"));
    let start = Instant::now();
    api.get("/readyz");
    let version = api.node("cp-1")["metadata"]["resourceVersion"].take();
    api.patch_node("cp-1", json!({ "metadata": { "resourceVersion": version }, "spec": { "taints": null } }));
    assert!(api.taints("cp-1").is_empty());
    api.label("cp-1", INFRA, Some(""));
    Sample { ms: since(start), ..Sample::default() }
}

pub fn playbook(lab: &Lab, name: &str) -> Command {
    playbook_for(lab, name, "localhost")
}

/// `hosts` has commas between the names. Their tasks all run on this machine.
pub fn playbook_for(lab: &Lab, name: &str, hosts: &str) -> Command {
    let programs = python(&[ANSIBLE_CORE, "ansible==12.3.0", "kubernetes==37.0.3"]);
    let mut command = lab.as_admin(programs.join("ansible-playbook"));
    let path = std::env::join_paths([lab.release.program(""), "/usr/bin".into(), "/bin".into()]).unwrap();
    command.env("PATH", path).env("LANG", "C.UTF-8").env("TMPDIR", lab.sandbox.path(""));
    command.env("ANSIBLE_PIPELINING", "1").env("ANSIBLE_PYTHON_INTERPRETER", programs.join("python"));
    command.args([&format!("--inventory={hosts},"), "--connection=local", &format!("{PEERS}/{name}")]);
    command
}

struct Contender {
    name: &'static str,
    /// `None` for the floor.
    command: Option<Command>,
    every: usize,
    samples: Vec<Sample>,
    requests: Vec<Value>,
}

impl Contender {
    fn median(&self) -> f64 {
        median(self.samples.iter().map(|sample| sample.ms))
    }

    fn take_turn(&mut self, lab: &Lab) {
        lab.delete(NODES);
        lab.add_node("cp-1 marked");
        lab.clear_audit();
        self.samples.push(self.command.as_ref().map_or_else(|| floor(lab), |command| measure(command, 0)));
        self.requests = lab.audit();
        self.requests.retain(|entry| entry["user"]["username"] == "kubernetes-admin");
        assert!(
            lab.taints("cp-1").is_empty() && lab.matching(INFRA) == ["cp-1"],
            "{} did not do the job",
            self.name
        );
    }
}

pub fn run() {
    let lab = Lab::durable();
    let [(_, quick), (_, last_release)] = builds(&lab.host("cp-1", "untaint.settle = '0s'"));
    let [(_, default), _] = builds(&lab.host("cp-1", ""));
    let mut script = lab.as_admin("/bin/sh");
    script.arg(format!("{PEERS}/kubectl.sh"));
    let mut contenders = [
        ("floor", None, 1),
        ("nodestrap, settle 0s", Some(quick.command("run --once")), 1),
        ("last release, settle 0s", Some(last_release.command("run --once")), 1),
        ("kubectl script", Some(script), 1),
        ("nodestrap, settle 2s", Some(default.command("run --once")), 5),
        ("Ansible with kubectl", Some(playbook(&lab, "kubectl.yml")), 5),
        ("Ansible with kubernetes.core", Some(playbook(&lab, "core.yml")), 5),
    ]
    .map(|(name, command, every)| Contender {
        name,
        command,
        every,
        samples: Vec::new(),
        requests: Vec::new(),
    });
    for contender in &mut contenders {
        // This turn only fills caches.
        contender.take_turn(&lab);
        contender.samples.clear();
    }
    // In a new order each time, as a turn is quicker after some contenders than after others.
    let (mut rng, mut order) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..contenders.len()));
    for round in 0..ROUNDS {
        rng.shuffle(&mut order);
        for &at in &order {
            if round % contenders[at].every == 0 {
                contenders[at].take_turn(&lab);
            }
        }
    }

    println!(
        "| contender | runs | median | slowest | × floor | × nodestrap | peak memory | requests | writes |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    for contender @ Contender { name, samples, requests, .. } in &contenders {
        let (ms, slowest) = (contender.median(), most(samples.iter().map(|sample| sample.ms)));
        let [to_floor, to_ours] = [0, 1].map(|at| ms / contenders[at].median());
        let memory = contender
            .command
            .as_ref()
            .map(|_| format!("{:.1} MiB", most(samples.iter().map(|sample| sample.mib))));
        let writes =
            requests.iter().filter(|entry| entry["verb"] == "patch" || entry["verb"] == "create").count();
        let (runs, memory, requests) = (samples.len(), memory.unwrap_or_default(), requests.len());
        println!(
            "| {name} | {runs} | {ms:.1} ms | {slowest:.0} ms | {to_floor:.2} | {to_ours:.1} | {memory} | {requests} | {writes} |"
        );
    }
    let chart = concat!(env!("CARGO_TARGET_TMPDIR"), "/race.svg");
    std::fs::write(
        chart,
        crate::plot::draw(&contenders.map(|contender| (contender.name, contender.median()))),
    )
    .unwrap();
    println!("\nThe chart is in {chart}.");
}
