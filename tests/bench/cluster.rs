//! A cluster that is ready to be measured on.

use std::thread::sleep;
use std::time::Duration;

use crate::lab::*;

/// Only the manifests are compared, so the node is in order already.
pub const NODE_ONLY: &str = "untaint.enabled = false\ninfra.enabled = false\n";

/// The server goes on working for a while after its start, and after new definitions.
pub fn await_rest(lab: &Lab) {
    until("the server to come to rest", || {
        let before = lab.cpu_time("kube-apiserver");
        sleep(Duration::from_millis(300));
        lab.cpu_time("kube-apiserver").saturating_sub(before) <= Duration::from_millis(10)
    });
}

pub fn fresh_cluster() -> Lab {
    let lab = Lab::durable();
    lab.add_node("cp-1 marked");
    await_rest(&lab);
    lab.clear_audit();
    lab
}
