//! A change to five add-ons at five real sites that are 150 ms away, in one batch, beside Ansible with five forks.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::catalog::add_ons;
use crate::cluster::{NODE_ONLY, await_rest};
use crate::lab::*;
use crate::latency::{ROUND_TRIP, relay_to};
use crate::race::playbook_for;
use crate::stopwatch::{measure, median, since};

const SITES: [&str; 5] = ["site-0", "site-1", "site-2", "site-3", "site-4"];
const WORKLOAD: &str = "/apis/apps/v1/namespaces/storage/daemonsets/storage-0";
const NAMESPACE: &str = "/api/v1/namespaces/storage";

#[derive(Clone, Copy)]
enum Edit {
    Nothing,
    Images,
    /// Published add-ons often have their version in a label of each object.
    EveryObject,
}

const EDITS: [(Edit, &str); 3] = [
    (Edit::Images, "new images"),
    (Edit::EveryObject, "a new label on every object too"),
    (Edit::Nothing, "nothing"),
];

/// One run. The processor times are in seconds, and summed over all sites.
struct Run {
    seconds: f64,
    /// From the laptop to one site.
    requests: usize,
    command_cpu: f64,
    agents_cpu: f64,
    servers_cpu: f64,
}

struct Fleet {
    agents: Vec<Agent>,
    labs: Vec<Lab>,
    laptop: Host,
    image: usize,
    label: usize,
}

impl Fleet {
    fn start() -> Self {
        let steps =
            add_ons().into_iter().map(|(name, _)| format!("apply.{name}.path = 'add-ons/{name}.yaml'\n"));
        // No contender waits for pods, and none run here.
        let laptop = Host::new(&String::from_iter(steps)).without_health();
        let labs = Vec::from_iter(SITES.iter().map(|_| Lab::durable()));
        for (site, lab) in SITES.iter().zip(&labs) {
            lab.add_node("cp-1 marked");
            let direct = std::fs::read_to_string(lab.file("admin.conf")).unwrap();
            let distant = direct.replace(&format!(":{}", lab.port), &format!(":{}", relay_to(lab.port)));
            assert_ne!(direct, distant);
            laptop.files.write(&format!("{site}/kubeconfig"), distant);
        }
        let mut fleet = Self { agents: Vec::new(), labs, laptop, image: 0, label: 0 };
        fleet.edit(Edit::Nothing);
        fleet
    }

    fn edit(&mut self, edit: Edit) {
        self.image += usize::from(!matches!(edit, Edit::Nothing));
        self.label += usize::from(matches!(edit, Edit::EveryObject));
        for (name, text) in add_ons() {
            let labelled = format!("\nmetadata:\n  labels:\n    release: r{}\n", self.label);
            let text =
                text.replace(":1.0", &format!(":1.{}", self.image)).replace("\nmetadata:\n", &labelled);
            self.laptop.files.write(&format!("add-ons/{name}.yaml"), text);
        }
    }

    fn cpu_times(&self) -> [f64; 2] {
        let servers = self.labs.iter().map(|lab| lab.cpu_time("kube-apiserver") + lab.cpu_time("etcd"));
        [self.agents.iter().map(Agent::cpu_time).sum::<Duration>(), servers.sum()]
            .map(|time| time.as_secs_f64())
    }

    fn run(&mut self, command: &Command, edit: Edit) -> Run {
        self.edit(edit);
        self.labs.iter().for_each(await_rest);
        self.labs.iter().for_each(Lab::clear_audit);
        let before = self.cpu_times();
        let sample = measure(command, 0);
        let after = self.cpu_times();
        for lab in &self.labs {
            assert_has(&lab.get(WORKLOAD).to_string(), &[&format!("storage-0:1.{}\"", self.image)]);
            assert_eq!(lab.get(NAMESPACE)["metadata"]["labels"]["release"], format!("r{}", self.label));
        }
        let audit = self.labs[0].audit();
        Run {
            seconds: sample.ms / 1000.,
            requests: audit.iter().filter(|entry| entry["user"]["username"] == "kubernetes-admin").count(),
            command_cpu: sample.cpu_ms / 1000.,
            agents_cpu: after[0] - before[0],
            servers_cpu: after[1] - before[1],
        }
    }

    /// After the install, it gives the median run for each edit.
    fn run_all(&mut self, command: &Command, runs: usize) -> [Run; 3] {
        measure(command, 0);
        EDITS.map(|(edit, _)| {
            let mut all = Vec::from_iter((0..runs).map(|_| self.run(command, edit)));
            all.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            all.swap_remove(runs / 2)
        })
    }
}

fn with_nodestrap() -> [Run; 3] {
    let mut fleet = Fleet::start();
    // The agents are another user, so that their requests are not counted.
    let agent = |lab: &Lab| lab.host("cp-1", NODE_ONLY).using(&lab.file("super-admin.conf")).serve();
    fleet.agents = fleet.labs.iter().map(agent).collect();
    let floor = |_| {
        let api = Api::new(&fleet.laptop.files.path("site-0/kubeconfig"));
        let start = Instant::now();
        api.fetch(NODES);
        since(start)
    };
    println!(
        "A round trip takes {ROUND_TRIP:?}, and one read on a new connection {:.0} ms.\n",
        median((0..5).map(floor))
    );
    let push = fleet.laptop.command(&format!("push --batch 100% {}", SITES.join(" ")));
    fleet.run_all(&push, 5)
}

fn with_ansible() -> [Run; 3] {
    let mut fleet = Fleet::start();
    let mut playbook = playbook_for(&fleet.labs[0], "rollout.yml", &SITES.join(","));
    playbook.env("FLEET", fleet.laptop.files.path("")).arg(format!("--forks={}", SITES.len()));
    fleet.run_all(&playbook, 1)
}

pub fn run() {
    let ours = with_nodestrap();
    let theirs = with_ansible();
    println!(
        "| what changes | contender | time | × Ansible's speed | requests to a site | processor: the command | agents | API servers and etcd |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for ((_, what), (ours, theirs)) in EDITS.iter().zip(ours.iter().zip(&theirs)) {
        for (name, Run { seconds, requests, command_cpu, agents_cpu, servers_cpu }) in
            [("nodestrap", ours), ("Ansible", theirs)]
        {
            let ratio = theirs.seconds / seconds;
            println!(
                "| {what} | {name} | {seconds:.2} s | {ratio:.1} | {requests} | {command_cpu:.1} s | {agents_cpu:.1} s | {servers_cpu:.1} s |"
            );
        }
    }
}
