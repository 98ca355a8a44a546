//! `push` and `rollback` over several sites. Each site is a control plane of its own with an agent, behind a proxy.

mod batches;
mod dry_run;
mod kills;
mod rivals;
mod rollbacks;
mod safety;

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::lab::*;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const MACHINE: &str = "untaint.settle = '0s'\ninfra.enabled = false\n";
const APP: &str = "apply.app = { path = 'app.yaml', template = true }";
/// The server refuses the ConfigMap if `key` has a space.
const MAP: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {'{{ key }}': '{{ release }}'}}\n";

type Hook = Arc<dyn Fn(&Seen) -> Fault + Send + Sync>;

struct Site {
    name: &'static str,
    agent: Option<Agent>,
    node: Host,
    proxy: Proxy,
    hook: Arc<Mutex<Hook>>,
    _kubelets: Option<Kubelets>,
    lab: Loan,
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Site {
    fn start(name: &'static str, runs_pods: bool) -> Self {
        let lab = Lab::borrow();
        lab.add_node("cp-1 marked");
        let _kubelets = runs_pods.then(|| lab.run_pods(WORKLOAD_CONTROLLERS));
        let node = lab.host("cp-1", MACHINE).with_env("PATH", HELM_4.folder());
        let hook: Arc<Mutex<Hook>> = Arc::new(Mutex::new(Arc::new(|_| Fault::None)));
        let shared = hook.clone();
        let proxy = Proxy::start(&lab, move |seen| {
            let hook = shared.lock().unwrap().clone();
            hook(seen)
        });
        Self { name, agent: Some(node.serve()), node, proxy, hook, _kubelets, lab }
    }

    /// For the requests from the laptop. The agent's do not pass the proxy.
    fn on_request(&self, hook: impl Fn(&Seen) -> Fault + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Arc::new(hook);
    }

    fn set_offline(&self, is_offline: bool) {
        self.on_request(move |_| if is_offline { Fault::Reset } else { Fault::None });
    }

    fn release(&self) -> String {
        self.get(&format!("{CONFIGMAPS}/app"))["data"]["release"].as_str().unwrap_or("-").into()
    }

    fn active(&self) -> Value {
        crate::manifests::generations(self).pop().unwrap()
    }

    fn await_ready(&self) {
        until("the agent to be ready on the active generation", || {
            self.site_report("cp-1")["generation"] == self.active()["number"]
                && self.verdict("cp-1")["status"] == "True"
        });
    }

    /// How many writes the laptop has sent here.
    fn writes_from_laptop(&self) -> usize {
        self.proxy.seen().iter().filter(|seen| seen.is_write()).count()
    }
}

struct Fleet {
    sites: Vec<Site>,
    laptop: Host,
}

impl Fleet {
    /// The sites run release 1 of one ConfigMap.
    fn of(count: usize) -> Self {
        let fleet = Self::empty(count, false);
        fleet.run("push --batch 100%").exits(0);
        fleet
    }

    /// The sites have agents, and no generation yet.
    fn empty(count: usize, runs_pods: bool) -> Self {
        let sites = std::thread::scope(|scope| {
            let starts = Vec::from_iter(
                NAMES[..count].iter().map(|name| scope.spawn(move || Site::start(name, runs_pods))),
            );
            Vec::from_iter(starts.into_iter().map(|start| start.join().unwrap()))
        });
        let fleet = Self { laptop: laptop_for(&sites), sites };
        fleet.set_release(1);
        fleet
    }

    fn set_release(&self, release: usize) {
        self.configure(release, APP);
    }

    fn configure(&self, release: usize, tables: &str) {
        configure(&self.laptop, release, tables);
    }

    fn set_variables(&self, site: &str, yaml: &str) {
        self.laptop.files.write(&format!("sites/{site}/site.yaml"), format!("{{site: {site}, {yaml}}}"));
    }

    /// With this, the change fails its trial at that site.
    fn spoil(&self, site: &str) {
        self.set_variables(site, "key: no key");
    }

    fn line(&self, command: &str) -> String {
        format!(
            "{command}{}",
            String::from_iter(self.sites.iter().map(|site| format!(" sites/{}", site.name)))
        )
    }

    #[track_caller]
    fn run(&self, command: &str) -> Finished {
        self.laptop.run(&self.line(command))
    }

    /// Runs the command with `--json`, and gives its [`outcomes`].
    #[track_caller]
    fn outcomes(&self, command: &str, exit: i32) -> Vec<String> {
        outcomes(&self.run(&format!("{command} --json")).exits(exit).json())
    }

    /// Once every agent is ready.
    fn releases(&self) -> String {
        self.sites.iter().for_each(Site::await_ready);
        Vec::from_iter(self.sites.iter().map(Site::release)).join(" ")
    }

    fn writes_from_laptop(&self) -> Vec<usize> {
        self.sites.iter().map(Site::writes_from_laptop).collect()
    }
}

fn laptop_for(sites: &[Site]) -> Host {
    let laptop = Host::new("").with_env("PATH", HELM_4.folder());
    laptop.files.write("app.yaml", MAP);
    for Site { name, proxy, .. } in sites {
        laptop.files.write(&format!("sites/{name}/kubeconfig"), std::fs::read(&proxy.kubeconfig).unwrap());
        laptop.files.write(&format!("sites/{name}/site.yaml"), format!("{{site: {name}, key: release}}"));
    }
    laptop
}

fn configure(laptop: &Host, release: usize, tables: &str) {
    laptop.configure(format!(
        "version = '{release}'\nvars.release = '{release}'\nvars_files = ['site.yaml']\nhealth.rollback = true\n{tables}"
    ));
}

/// Each site as its outcome, and then its batch and its code if it has them.
fn outcomes(report: &Value) -> Vec<String> {
    let words = |site: &Value| {
        let fields = ["outcome", "batch", "code"]
            .map(|field| &site[field])
            .into_iter()
            .filter(|value| !value.is_null());
        Vec::from_iter(fields.map(|value| value.to_string().replace('"', ""))).join(" ")
    };
    report["sites"].as_array().unwrap().iter().map(words).collect()
}

fn writes_head(seen: &Seen) -> bool {
    seen.is_write() && seen.path.starts_with(HEAD)
}
