//! Three agents roll a bad change back exactly once, while they are killed at their writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Manifest,
    Chart,
    Patch,
}

/// Counts the writes of all agents, and kills the sender of each `period`th. The server still gets that write.
#[derive(Default)]
struct Killer {
    period: AtomicUsize,
    writes: AtomicUsize,
    kills: AtomicUsize,
}

struct Machine {
    host: Host,
    agent: Option<Agent>,
    /// It is 0 once the agent has been killed.
    pid: Arc<AtomicI32>,
    _proxy: Proxy,
}

impl Machine {
    fn new(cluster: &Cluster, node: &str, killer: &Arc<Killer>) -> Self {
        let pid = Arc::new(AtomicI32::new(0));
        let victim = pid.clone();
        let killer = killer.clone();
        let proxy = Proxy::start(cluster, move |seen| {
            // A kill while Helm's Lease is held costs 15 s, and Helm would never get through. `helm/kills.rs` has those.
            let is_helms = seen.is_helms() || seen.path.contains("/leases");
            let counts = seen.is_write() && !is_helms && !seen.path.contains("/events");
            let period = killer.period.load(SeqCst);
            if counts && period > 0 && killer.writes.fetch_add(1, SeqCst).is_multiple_of(period) {
                // The agent is reaped only after the pid has been cleared.
                if let pid @ 1.. = victim.swap(0, SeqCst) {
                    killer.kills.fetch_add(1, SeqCst);
                    let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
                }
            }
            Fault::None
        });
        let host = cluster.host(node, "").with_env("PATH", HELM_4.folder()).using(&proxy.kubeconfig);
        Self { host, agent: None, pid, _proxy: proxy }
    }

    fn restart(&mut self) {
        self.pid.store(0, SeqCst);
        self.agent = None;
        let agent = self.agent.insert(self.host.start("run"));
        self.pid.store(agent.pid() as i32, SeqCst);
    }

    /// A bad change has a short trial. A good one must pass however slow the test's machine is.
    fn give(&self, change: Change, version: usize, is_good: bool) {
        let timeout = if is_good { "1h" } else { "4s" };
        let image = format!("{}:{version}", if is_good { "web" } else { "missing" });
        let value = if is_good { "good" } else { "bad" };
        let table = match change {
            Change::Manifest => "[apply.app]\npath = 'app.json'".into(),
            Change::Chart => "[helm.app]\nchart = 'chart'".into(),
            Change::Patch => format!(
                "[patch.app]\nresource = 'cm/settings'\npatch.data = {{ a = '{value}', version = '{version}' }}\nrestart = ['deploy/web']"
            ),
        };
        let health = format!("[health]\nrollback = true\ngrace = '0s'\ntimeout = '{timeout}'");
        self.host
            .configure(format!("version = '{version}'\ninfra.enabled = false\n{QUICK}{table}\n{health}"));
        write_objects(&self.host, "app.json", &[deployment("web", &image)]);
        write_chart(&self.host, &[deployment("web", &image)]);
    }
}

/// Restarts the agents that get killed, until all are ready on this generation.
#[track_caller]
fn await_all_ready(machines: &mut [Machine], generation: usize) {
    until(&format!("all to be ready on generation {generation}"), || {
        machines.iter_mut().filter(|machine| machine.pid.load(SeqCst) == 0).for_each(Machine::restart);
        machines.iter().all(|machine| {
            let status =
                std::fs::read(machine.host.files.path("run/nodestrap/status.json")).unwrap_or_default();
            let status: Value = serde_json::from_slice(&status).unwrap_or_default();
            status["ready"] == true
                && status["site"]["generation"] == generation
                && status["pid"] == machine.pid.load(SeqCst)
        })
    });
}

/// In round `n`, the kills fall on the writes whose number is `n` modulo `period`. So together the rounds hit every write.
fn roll_back_through_kills(change: Change, period: usize) {
    let cluster = Cluster::with_nodes(&["cp-1 marked", "cp-2 marked", "cp-3 marked"]);
    if change == Change::Patch {
        cluster.create(CONFIGMAPS, configmap("settings"));
        cluster.create(DEPLOYMENTS, configured_by("web", "web:1", "settings"));
    }
    let killer = Arc::new(Killer::default());
    let mut machines = ["cp-1", "cp-2", "cp-3"].map(|node| Machine::new(&cluster, node, &killer));
    machines.iter().for_each(|machine| machine.give(change, 1, true));
    await_all_ready(&mut machines, 1);
    let in_force = || match change {
        Change::Patch => {
            cluster.get(&format!("{CONFIGMAPS}/settings"))["data"]["version"].as_str().unwrap().to_owned()
        }
        _ => cluster.image_of("web").replace("web:", ""),
    };
    let mut generation = 1;
    for round in 0..period {
        killer.writes.store(round, SeqCst);
        killer.period.store(period, SeqCst);
        machines[round % 3].give(change, round + 2, false);
        machines[round % 3].restart();
        generation += 2;
        await_all_ready(&mut machines, generation);
        killer.period.store(0, SeqCst);
        let kept = crate::manifests::generations(&cluster);
        let [.., failed, active] = &kept[..] else { panic!("{kept:?}") };
        assert_eq!(
            (&active["number"], &active["version"], &*in_force()),
            (&json!(generation), &json!("1"), "1"),
            "{change:?} in round {round}"
        );
        assert!(failed["health"]["failure"]["step"].as_str().unwrap().ends_with(".app"), "{failed}");
    }
    let kills = killer.kills.load(SeqCst);
    println!("{change:?}: {period} rollbacks, {kills} kills");
    assert!(kills >= 2 * period);

    // Every machine gets the failed files: one restarts, one reboots with them, and one joins as a new machine.
    machines.iter().for_each(|machine| machine.give(change, period + 1, false));
    machines[2].pid.store(0, SeqCst);
    machines[2].agent = None;
    cluster.delete(&format!("{NODES}/cp-3"));
    cluster.add_node("cp-3 marked");
    machines.iter_mut().for_each(Machine::restart);
    await_all_ready(&mut machines, generation);
    assert!(["cp-1", "cp-2", "cp-3"].iter().all(|node| cluster.site_report(node)["outdated"] != json!([])));
    assert_eq!((&cluster.active_generation()["number"], &*in_force()), (&json!(generation), "1"));

    // The corrected files keep the version of the failed ones.
    machines[0].give(change, period + 1, true);
    machines[0].restart();
    await_all_ready(&mut machines, generation + 1);
    assert_eq!(in_force(), (period + 1).to_string());
}

#[test]
fn a_bad_image_in_a_manifest_is_rolled_back_once() {
    roll_back_through_kills(Change::Manifest, 3);
}

#[test]
fn a_bad_image_in_a_chart_is_rolled_back_once() {
    roll_back_through_kills(Change::Chart, 3);
}

#[test]
fn a_bad_patch_with_a_restart_is_rolled_back_once() {
    roll_back_through_kills(Change::Patch, 3);
}
