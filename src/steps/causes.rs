//! Reads what a diagnosis needs. No step depends on being allowed to, so a failed read counts as empty.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::api::wire::event::{self, Warning};
use crate::api::wire::pod_health::{self, PodHealth};
use crate::clock;
use crate::diagnosis::{self, Cause, Warnings};
use crate::graph::{Reader, RootCause};
use crate::scheduling::node::Node;
use crate::scheduling::taint::Taint;

impl From<Cause> for RootCause {
    fn from(Cause { text, remedy, .. }: Cause) -> Self {
        Self::new(text, remedy)
    }
}

pub async fn warnings(reader: &Reader, namespace: &str) -> Vec<Rc<Warning>> {
    reader.watch(&event::warnings(namespace)).await.unwrap_or_default()
}

/// Without a network, the cause is often in the pod of the network plugin.
pub async fn of_node(reader: &Reader, node: &Node) -> Option<RootCause> {
    let mut pods = Vec::new();
    let mut events = Vec::new();
    if node.ailment.as_ref()?.lacks_network() {
        pods = reader.watch::<PodHealth>(&pod_health::on_node(&node.name)).await.unwrap_or_default();
    }
    let unwell = pods.iter().filter(|pod| pod.host_network && !pod.is_ready);
    for namespace in BTreeSet::from_iter(unwell.map(|pod| &pod.namespace)) {
        events.extend(warnings(reader, namespace).await);
    }
    let warnings = Warnings::new(events.iter().map(Rc::as_ref));
    let cause =
        diagnosis::of_node(node, &Vec::from_iter(pods.iter().map(Rc::as_ref)), &warnings, clock::wall())?;
    // Time alone turns a start into a fault.
    let recheck_at = cause.is_tentative.then(|| clock::now() + diagnosis::STARTUP_GRACE_PERIOD);
    Some(RootCause { recheck_at, ..cause.into() })
}

/// What to do about a taint that follows a node's state, on a node that is Ready.
pub fn of_taint(taint: &Taint) -> Option<RootCause> {
    taint.lifter().map(|[_, remedy]| RootCause::new(taint.with_prospect(), remedy))
}
