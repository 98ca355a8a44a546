//! `kill -9` in the middle of an install or an upgrade.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Agent,
    Helm,
    Both,
}

#[derive(Clone, Copy)]
struct Trial {
    helm: &'static Helm,
    is_upgrade: bool,
    /// The requests at which to kill.
    counts: fn(&Seen) -> bool,
}

impl Trial {
    /// Kills as the request with this number arrives, which the server then still gets. So each state that
    /// the cluster can be left in is tried. Returns whether there was such a request.
    fn kill_at(self, number: usize, victim: Victim) -> bool {
        let site = Site::new(self.helm).without_health();
        let host = site.machine(1, "greeting: old");
        let before = self.is_upgrade.then(|| {
            host.bootstrap();
            site.lab.get(&site.path("deployments/shop"))["metadata"]["uid"].take()
        });
        host.files.write("values.yaml", "greeting: new\nreplicas: 2\npassword: new\ncache: {size: 1}");
        site.configure(&host, "[patch.it]\nresource = 'deploy/shop'\nnamespace = 'NAMESPACE'\npatch.spec.template.metadata.labels.patched = 'yes'");

        let (pid, has_struck, orphans) =
            (Arc::new(AtomicU32::new(0)), Arc::new(AtomicBool::new(false)), Arc::default());
        let state: (_, _, Arc<Mutex<Vec<u32>>>) = (pid.clone(), has_struck.clone(), Arc::clone(&orphans));
        let count = AtomicUsize::new(0);
        let proxy = Proxy::start(&site.lab, move |seen| {
            if (self.counts)(seen)
                && (seen.is_helms() || victim != Victim::Helm)
                && count.fetch_add(1, SeqCst) == number
            {
                let agent = wait_for("the agent's id", || Some(state.0.load(SeqCst)).filter(|&pid| pid != 0));
                let helms = children_of(agent);
                let agents = Vec::from_iter((victim != Victim::Helm).then_some(agent));
                for pid in agents.iter().chain(helms.iter().filter(|_| victim != Victim::Agent)) {
                    // The agent's end may have ended helm already.
                    let _ = kill(Pid::from_raw(*pid as i32), Signal::SIGKILL);
                }
                *state.2.lock().unwrap() = helms;
                state.1.store(true, SeqCst);
            }
            Fault::None
        });
        let host = host.using(&proxy.kubeconfig);
        let mut agent = host.start("run --once --timeout 2m");
        pid.store(agent.pid(), SeqCst);
        match agent.finish() {
            killed if killed.code.is_none() => {
                until("the kill", || has_struck.load(SeqCst));
                until("helm to end with it", || !orphans.lock().unwrap().iter().any(|&pid| is_alive(pid)));
                host.bootstrap();
            }
            finished => drop(finished.exits(0)),
        }

        let (history, case) =
            (site.history(), format!("{victim:?} at request {number} with Helm {}", self.helm.version));
        assert!(
            history.ends_with(":deployed") && history.matches("deployed").count() == 1,
            "{case}: {history}"
        );
        assert!(!history.contains("pending") && site.greeting() == "new", "{case}: {history}");
        let hooks = ["installed", "before", "farewell"]
            .map(|name| site.lab.exists(&site.path(&format!("configmaps/shop-{name}"))));
        assert_eq!(hooks, [true, false, false], "{case}");
        // A kill can also leave a part of a generation that never became active.
        let may_go = |seen: &Seen| {
            ["/shop-before", "/shop-installed", "/nodestrap.generation."]
                .iter()
                .any(|name| seen.path.contains(name))
        };
        let deleted = proxy.seen().into_iter().find(|seen| seen.method == "DELETE" && !may_go(seen));
        assert_eq!(deleted.map(|seen| seen.path), None, "{case}");
        let now = site.get("deployments/shop");
        assert!(before.is_none_or(|before| before == now["metadata"]["uid"]), "{case}");
        // The patch has come with Helm's own write.
        assert_eq!(now["spec"]["template"]["metadata"]["labels"]["patched"], "yes", "{case}");
        assert_eq!(now["metadata"]["generation"], 1 + u64::from(self.is_upgrade), "{case}");
        assert_has(&site.by_hand("get manifest shop"), &["patched:"]);

        has_struck.load(SeqCst)
    }

    /// Several at a time, as most wait for a Lease to run out. Returns how many requests there were.
    fn kill_at_each(self, victim: impl Fn(usize) -> Victim + Sync) -> usize {
        let (next, kills) = (AtomicUsize::new(0), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while Some(next.fetch_add(1, SeqCst))
                        .is_some_and(|number| self.kill_at(number, victim(number)))
                    {
                        kills.fetch_add(1, SeqCst);
                    }
                });
            }
        });
        kills.into_inner()
    }
}

const VICTIMS: [Victim; 3] = [Victim::Agent, Victim::Helm, Victim::Both];

fn is_helms_write(seen: &Seen) -> bool {
    seen.is_helms() && seen.is_write()
}

#[test]
fn a_kill_at_each_write_of_an_install_ends_deployed() {
    let trial = Trial { helm: &HELM_3, is_upgrade: false, counts: is_helms_write };
    assert!(trial.kill_at_each(|number| VICTIMS[number % 3]) >= 10);
}

#[test]
fn a_kill_at_each_write_of_an_upgrade_ends_deployed() {
    let trial = Trial { helm: &HELM_4, is_upgrade: true, counts: is_helms_write };
    assert!(trial.kill_at_each(|number| VICTIMS[number % 3]) >= 10);
}

#[test]
#[ignore = "long"]
fn long_a_kill_at_each_request_ends_deployed() {
    let counts =
        |seen: &Seen| seen.is_helms() || ["/secrets", "/leases"].iter().any(|part| seen.path.contains(part));
    for helm in [&HELM_4, &HELM_3] {
        for is_upgrade in [false, true] {
            let kills = VICTIMS.map(|victim| Trial { helm, is_upgrade, counts }.kill_at_each(|_| victim));
            let phase = if is_upgrade { "upgrade" } else { "install" };
            println!("Helm {}, {phase}: {VICTIMS:?} were killed at {kills:?} requests", helm.version);
            assert!(kills.iter().all(|&kills| kills >= 20));
        }
    }
}
