//! A throwaway real control plane on loopback, with kubeadm's own credentials.

// The tests, the demo and the benchmark each use a part of this.
#![allow(dead_code, unused_imports)]

mod admission;
mod agent;
mod api;
mod audit;
mod dated;
mod documents;
mod helm;
mod kubeadm;
mod kubelet;
mod loan;
pub mod mutation;
mod objects;
mod pods;
mod proxy;
mod release;
mod restore;
mod sandbox;
pub mod sized;
pub mod states;
mod tunnel;
pub mod vault;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use admission::SilentWebhook;
pub use agent::{Agent, Finished, Host, QUICK, children_of, is_alive};
pub use api::{Api, RUNTIME};
pub use documents::Writer;
pub use helm::{HELM_3, HELM_4, Helm};
pub use kubeadm::KUBEADM_CONFIG;
pub use kubelet::NO_NETWORK;
pub use loan::Loan;
pub use objects::*;
pub use pods::{Kubelets, WORKLOAD_CONTROLLERS, probed_container};
pub use proxy::{Fault, Latch, Proxy, Seen};
pub use release::{
    ANSIBLE_CORE, Release, V1_18, V1_24, V1_34, ansible, ansible_playbook, first_release, programs, promtool,
    python, released,
};
pub use sandbox::{Sandbox, free_port};
use serde_json::{Value, json};
pub use tunnel::Tunnel;

/// With these, Go programs take a third less processor time on a small machine. The benchmark leaves them as they are.
const THRIFT: [(&str, &str); 3] = match env!("CARGO_CRATE_NAME").as_bytes() {
    b"e2e" => [("GOGC", "400"), ("GOMAXPROCS", "1"), ("GODEBUG", "madvdontneed=0")],
    _ => [("GOGC", ""), ("GOMAXPROCS", ""), ("GODEBUG", "")],
};

/// Polls until `probe` gives a value. The limit only ends a test that would otherwise hang.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let probed_at = Instant::now();
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(150), "gave up waiting for {what}");
        // A probe that is costly, or slow on a busy machine, is made less often.
        let pause = (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200));
        std::thread::sleep(pause.max((probed_at.elapsed() * 2).min(Duration::from_secs(1))));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

pub fn kubeconfig(cluster: Value, user: Value) -> String {
    let config = json!({
        "current-context": "lab",
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
        "clusters": [{ "name": "lab", "cluster": cluster }],
        "users": [{ "name": "lab", "user": user }],
    });
    config.to_string()
}

pub struct Lab {
    pub release: &'static Release,
    /// The cluster's superuser.
    pub api: Api,
    pub port: u16,
    /// More flags for the API server.
    pub api_flags: Vec<String>,
    /// Pods then need the controller `serviceaccount`.
    pub checks_service_accounts: bool,
    /// Whether its hosts keep the default, and so wait for healthy objects.
    checks_health: bool,
    durable: bool,
    /// It takes the place of the release's own.
    etcd: Option<PathBuf>,
    etcd_ports: [u16; 2],
    running: Mutex<HashMap<String, Child>>,
    pub sandbox: Sandbox,
}

impl Deref for Lab {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Lab {
    /// Credentials and ports, with nothing running yet.
    pub fn prepare(release: &'static Release) -> Self {
        let (sandbox, port) = (Sandbox::new(), free_port());
        release.write_credentials(&sandbox.path("kubernetes"), port);
        let admin = ["kubernetes/super-admin.conf", "kubernetes/admin.conf"].map(|name| sandbox.path(name));
        let api = Api::new(admin.iter().find(|path| path.exists()).unwrap());
        Self {
            release,
            api,
            port,
            api_flags: Vec::new(),
            checks_service_accounts: false,
            checks_health: true,
            durable: false,
            etcd: None,
            etcd_ports: [free_port(), free_port()],
            running: Mutex::default(),
            sandbox,
        }
    }

    pub fn start(release: &'static Release) -> Self {
        Self::prepare(release).boot()
    }

    /// A 1.34 whose etcd syncs to disk, as a real one does.
    pub fn durable() -> Self {
        let mut lab = Self::prepare(&V1_34);
        lab.durable = true;
        lab.boot()
    }

    /// Two 1.34 API servers on one etcd 3.5. With that etcd they answer lists from their caches.
    pub fn pair() -> [Self; 2] {
        let mut first = Self::prepare(&V1_34);
        first.etcd = Some(release::fetch("etcd-3.5.16").join("etcd"));
        let first = first.boot();
        let mut second = Self::prepare(&V1_34);
        second.etcd_ports = first.etcd_ports;
        second.start_api();
        second.await_api();
        [first, second]
    }

    /// For a test that applies workloads and runs no pods. Its hosts have `health.enabled = false`.
    pub fn without_health(mut self) -> Self {
        self.checks_health = false;
        self
    }

    pub fn boot(self) -> Self {
        self.start_etcd();
        self.start_api();
        self.await_api();
        self.grant_admin();
        self
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.sandbox.path("kubernetes").join(name)
    }

    fn launch(&self, program: &str, flags: &str, more: &[&str]) {
        let other = self.etcd.clone().filter(|_| program == "etcd");
        let mut command = Command::new(other.unwrap_or_else(|| self.release.program(program)));
        command.envs(THRIFT).current_dir(self.file("")).args(flags.split_whitespace()).args(more);
        self.running.lock().unwrap().insert(program.into(), self.sandbox.spawn(&mut command, program));
    }

    pub fn kill(&self, program: &str) {
        let mut child = self.running.lock().unwrap().remove(program).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
    }

    pub fn cpu_time(&self, program: &str) -> Duration {
        agent::cpu_time(self.running.lock().unwrap()[program].id())
    }

    pub fn start_etcd(&self) {
        let [client, peer] = self.etcd_ports.map(|port| format!("http://127.0.0.1:{port}"));
        let flags = format!(
            "--data-dir=../etcd --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer}
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        self.launch("etcd", &flags, if self.durable { &[] } else { &["--unsafe-no-fsync"] });
    }

    pub fn start_api(&self) {
        let quiet = json!({ "level": "None", "users": ["system:apiserver", "system:kube-scheduler", "system:kube-controller-manager"] });
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [quiet, { "level": "Metadata" }],
        });
        fs::write(self.file("audit.json"), policy.to_string()).unwrap();
        until("etcd to listen", || std::net::TcpStream::connect(("127.0.0.1", self.etcd_ports[0])).is_ok());
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:{} --bind-address=127.0.0.1 --secure-port={} --advertise-address=192.0.2.1
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/12 --authorization-mode=Node,RBAC
             --client-ca-file=pki/ca.crt --tls-cert-file=pki/apiserver.crt --tls-private-key-file=pki/apiserver.key
             --service-account-key-file=pki/sa.pub --service-account-signing-key-file=pki/sa.key
             --service-account-issuer=https://kubernetes.default.svc
             --allow-privileged --audit-policy-file=audit.json --audit-log-path=../audit.log --audit-log-maxsize=2000",
            self.etcd_ports[0], self.port
        );
        let lenience =
            if self.checks_service_accounts { "" } else { "--disable-admission-plugins=ServiceAccount" };
        self.launch(
            "kube-apiserver",
            &format!("{flags} {lenience} {}", self.api_flags.join(" ")),
            if self.release.minor < 20 { &["--insecure-port=0"] } else { &[] },
        );
    }

    pub fn await_api(&self) {
        until("the API to be ready", || {
            for (name, child) in self.running.lock().unwrap().iter_mut() {
                assert!(child.try_wait().unwrap().is_none(), "{name} ended");
            }
            ["/readyz", "/api/v1/namespaces/default"]
                .iter()
                .all(|path| self.call("GET", path, &Value::Null).0 == 200)
        });
    }

    /// What `kubeadm init` does to give `admin.conf` its rights.
    pub fn grant_admin(&self) {
        self.bind(
            "kubeadm:cluster-admins",
            "cluster-admin",
            json!({ "kind": "Group", "name": "kubeadm:cluster-admins" }),
        );
    }

    fn launch_component(&self, program: &str, more: &[&str]) {
        let legacy = if self.release.minor < 20 { "--port=0" } else { "" };
        let flags = format!("--leader-elect=false --secure-port=0 {legacy}");
        self.launch(program, &flags, more);
    }

    pub fn start_scheduler(&self) {
        self.launch_component(
            "kube-scheduler",
            &["--kubeconfig=scheduler.conf", "--kube-api-qps=500", "--kube-api-burst=500"],
        );
    }

    /// With a high rate limit, so that tests do not wait for them.
    pub fn start_controllers(&self, names: &str) {
        self.launch_controllers(names, &["--kube-api-qps=500", "--kube-api-burst=500"]);
    }

    /// With the rate limit that they have in a real cluster.
    pub fn start_throttled_controllers(&self, names: &str) {
        self.launch_controllers(names, &[]);
    }

    /// No kubelet sends heartbeats here, so nodes get an hour's grace.
    fn launch_controllers(&self, names: &str, rate_limit: &[&str]) {
        let flags = [
            &format!("--controllers={names}"),
            "--kubeconfig=controller-manager.conf",
            "--service-account-private-key-file=pki/sa.key",
            "--node-monitor-period=1s",
            "--node-monitor-grace-period=1h",
            "--node-startup-grace-period=1h",
        ];
        self.bind(
            "controllers",
            "cluster-admin",
            json!({ "kind": "User", "name": "system:kube-controller-manager" }),
        );
        self.launch_component("kube-controller-manager", &[&flags, rate_limit].concat());
    }

    /// Creates a service account in `default`, and returns a kubeconfig with its token.
    pub fn service_account(&self, name: &str) -> PathBuf {
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        self.create(accounts, json!({ "metadata": { "name": name } }));
        let token =
            self.create(&format!("{accounts}/{name}/token"), json!({ "spec": {} }))["status"]["token"].take();
        let cluster = json!({ "server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.file("pki/ca.crt") });
        self.sandbox.write(&format!("accounts/{name}"), kubeconfig(cluster, json!({ "token": token })))
    }

    /// A command with nothing in its environment but what kubectl needs.
    pub fn as_admin(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.sandbox.path("")).env("KUBECONFIG", self.file("admin.conf"));
        command.env("PATH", self.release.program("")).envs(THRIFT);
        command
    }

    pub fn shell(&self, line: &str) {
        let output = self.as_admin("/bin/sh").args(["-c", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn try_kubectl(&self, args: &[&str]) -> Output {
        self.as_admin(self.release.program("kubectl")).args(args).output().unwrap()
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        let output = self.try_kubectl(args);
        assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// A machine whose agent is told that it is `node`.
    pub fn host(&self, node: &str, config: &str) -> Host {
        let mut host = Host::new(config);
        host.args = vec![
            "--kubeconfig".into(),
            self.file("admin.conf").display().to_string(),
            "--node-name".into(),
            node.into(),
        ];
        if self.checks_health { host } else { host.without_health() }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        for (name, mut child) in
            self.running.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner()).drain()
        {
            if !matches!(child.try_wait(), Ok(None)) {
                eprintln!("{name} ended by itself:\n{}", self.sandbox.log(&name));
            }
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
