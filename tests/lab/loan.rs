//! Control planes that tests take turns on. That saves the seconds that each takes to start.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Api, Lab, Release, V1_34, kubeconfig, until};

/// The API server may go on acting on such an object after it is gone, so a lab that has one is not lent again.
const LINGERING: [&str; 3] = ["webhookconfigurations/", "admissionpolicies/", "flowschemas/"];

static IDLE: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

/// A running control plane that holds only what it held after its start. It is put back when it is dropped.
pub struct Loan(Option<Shared>);

struct Shared {
    lab: Lab,
    etcd: Api,
    /// etcd's entries after the start, by their keys.
    entries: BTreeMap<String, Value>,
    groups: Value,
}

impl Lab {
    pub fn borrow() -> Loan {
        Self::borrow_of(&V1_34)
    }

    pub fn borrow_of(release: &'static Release) -> Loan {
        let mut idle = IDLE.lock().unwrap();
        let found = idle.iter().rposition(|shared| shared.lab.release.minor == release.minor);
        let found = found.map(|at| idle.remove(at));
        drop(idle);
        Loan(Some(found.unwrap_or_else(|| Shared::start(release))))
    }
}

impl Shared {
    fn start(release: &'static Release) -> Self {
        let lab = Lab::start(release);
        let server = json!({ "server": format!("http://127.0.0.1:{}", lab.etcd_ports[0]) });
        let etcd = Api::new(&lab.sandbox.write("etcd.conf", kubeconfig(server, json!({}))));
        Self { entries: read_entries(&etcd, false), groups: lab.get("/apis"), lab, etcd }
    }

    /// Returns whether the lab is as it was. It writes to etcd itself, so no finalizer or controller can hold it up.
    fn reset(&mut self) -> bool {
        let running = Vec::from_iter(self.lab.running.lock().unwrap().keys().cloned());
        let (servers, others): (Vec<_>, Vec<_>) =
            running.iter().partition(|program| ["etcd", "kube-apiserver"].contains(&program.as_str()));
        others.into_iter().for_each(|program| self.lab.kill(program));
        if servers.len() < 2 {
            return false;
        }
        let present = read_entries(&self.etcd, true);
        let is_new = |key: &&String| !self.entries.contains_key(*key);
        if present.keys().filter(is_new).any(|key| LINGERING.iter().any(|part| key.contains(part))) {
            return false;
        }
        let keys = Vec::from_iter(present.keys());
        for run in keys.chunk_by(|a, b| is_new(a) == is_new(b)).filter(|run| is_new(&run[0])) {
            self.etcd.create("/v3/kv/deleterange", key_range(run[0], &format!("{}\0", run[run.len() - 1])));
        }
        for (key, entry) in &mut self.entries {
            if present.get(key).is_none_or(|present| present["mod_revision"] != entry["mod_revision"]) {
                let reply =
                    self.etcd.create("/v3/kv/put", json!({ "key": entry["key"], "value": entry["value"] }));
                entry["mod_revision"] = reply["header"]["revision"].clone();
            }
        }
        until("the server to forget the custom types", || self.lab.get("/apis") == self.groups);
        // kubectl and Helm keep what they have discovered there.
        for cache in [".kube", ".cache"] {
            let _ = std::fs::remove_dir_all(self.lab.sandbox.path(cache));
        }
        self.lab.clear_audit();
        self.lab.checks_health = true;
        true
    }
}

fn key_range(first: &str, end: &str) -> Value {
    json!({ "key": BASE64_STANDARD.encode(first), "range_end": BASE64_STANDARD.encode(end) })
}

fn read_entries(etcd: &Api, keys_only: bool) -> BTreeMap<String, Value> {
    let mut request = key_range("/registry/", "/registry0");
    request["keys_only"] = keys_only.into();
    let key =
        |entry: &Value| String::from_utf8(BASE64_STANDARD.decode(entry["key"].as_str().unwrap()).unwrap());
    let reply = etcd.create("/v3/kv/range", request);
    reply["kvs"].as_array().unwrap().iter().map(|entry| (key(entry).unwrap(), entry.clone())).collect()
}

impl Loan {
    /// See [`Lab::without_health`].
    pub fn without_health(mut self) -> Self {
        self.0.as_mut().unwrap().lab.checks_health = false;
        self
    }
}

impl Deref for Loan {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0.as_ref().unwrap().lab
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut shared = self.0.take().unwrap();
        if !std::thread::panicking() && shared.reset() {
            IDLE.lock().unwrap().push(shared);
        }
    }
}
