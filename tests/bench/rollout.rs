//! A change to five add-ons at five real sites that are 150 ms away, in one batch, beside Ansible with five forks.

use std::process::Command;
use std::time::Instant;

use crate::add_ons::{NODE_ONLY, await_rest};
use crate::catalog::add_ons;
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

struct Fleet {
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
        let mut fleet = Self { labs, laptop, image: 0, label: 0 };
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

    /// The median time, and the requests from the laptop to one site.
    fn time(&mut self, command: &Command, edit: Edit, runs: usize) -> (f64, usize) {
        let mut run = |_| {
            self.edit(edit);
            self.labs.iter().for_each(await_rest);
            self.labs.iter().for_each(Lab::clear_audit);
            let ms = measure(command, 0).ms;
            for lab in &self.labs {
                assert_has(&lab.get(WORKLOAD).to_string(), &[&format!("storage-0:1.{}\"", self.image)]);
                assert_eq!(lab.get(NAMESPACE)["metadata"]["labels"]["release"], format!("r{}", self.label));
            }
            ms
        };
        let ms = median((0..runs).map(&mut run));
        let audit = self.labs[0].audit();
        (ms, audit.iter().filter(|entry| entry["user"]["username"] == "kubernetes-admin").count())
    }

    fn time_all(&mut self, command: &Command, runs: usize) -> [(f64, usize); 3] {
        measure(command, 0);
        EDITS.map(|(edit, _)| self.time(command, edit, runs))
    }
}

fn with_nodestrap() -> [(f64, usize); 3] {
    let mut fleet = Fleet::start();
    // The agents are another user, so that their requests are not counted.
    let agent = |lab: &Lab| lab.host("cp-1", NODE_ONLY).using(&lab.file("super-admin.conf")).serve();
    let _agents = Vec::from_iter(fleet.labs.iter().map(agent));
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
    fleet.time_all(&push, 5)
}

fn with_ansible() -> [(f64, usize); 3] {
    let mut fleet = Fleet::start();
    let mut playbook = playbook_for(&fleet.labs[0], "rollout.yml", &SITES.join(","));
    playbook.env("FLEET", fleet.laptop.files.path("")).arg(format!("--forks={}", SITES.len()));
    fleet.time_all(&playbook, 1)
}

pub fn run() {
    let ours = with_nodestrap();
    let theirs = with_ansible();
    println!(
        "| what changes | nodestrap | requests to a site | kubernetes.core | requests to a site | × its speed |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for ((_, what), ((ms, requests), (their_ms, their_requests))) in EDITS.iter().zip(ours.iter().zip(theirs))
    {
        let ratio = their_ms / ms;
        println!(
            "| {what} | {:.2} s | {requests} | {:.1} s | {their_requests} | {ratio:.1} |",
            ms / 1000.,
            their_ms / 1000.
        );
    }
}
