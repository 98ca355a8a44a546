//! Wiping and restoring the lab's etcd.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{Lab, NODES};

impl Lab {
    /// Starts again with an empty etcd, on the same port and with the same certificates.
    pub fn wipe(&self) {
        self.kill("kube-apiserver");
        self.kill("etcd");
        fs::remove_dir_all(self.sandbox.path("etcd")).unwrap();
        self.start_etcd();
        self.start_api();
        self.await_api();
        self.grant_admin();
    }

    /// A second control plane on a copy of this one's etcd, as after a restore from a backup.
    pub fn restored_copy(&self) -> Self {
        let copy = Self::prepare(self.release);
        let etcd = Pid::from_raw(self.running.lock().unwrap()["etcd"].id() as i32);
        kill(etcd, Signal::SIGSTOP).unwrap();
        let copied =
            Command::new("cp").arg("-r").arg(self.sandbox.path("etcd")).arg(copy.sandbox.path("")).status();
        kill(etcd, Signal::SIGCONT).unwrap();
        assert!(copied.unwrap().success());
        copy.start_etcd();
        copy.start_api();
        copy.await_api();
        copy
    }

    /// The revision that etcd has reached.
    pub fn revision(&self) -> u64 {
        self.get(&format!("{NODES}?limit=1"))["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Makes writes that concern nobody, as the leases of a live cluster do.
    pub fn advance_to(&self, revision: u64) {
        while self.revision() < revision {
            let noise = json!({ "metadata": { "annotations": { "noise": fastrand::u64(..).to_string() } } });
            self.patch("/api/v1/namespaces/default", noise);
        }
    }
}
