//! Reads what a diagnosis needs. No step depends on being allowed to, so a failed read counts as empty.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::api::wire::event::{self, Warning};
use crate::api::wire::pod_health::{self, PodHealth};
use crate::clock;
use crate::diagnosis::{self, Cause, Warnings};
use crate::graph::{Root, StepContext};
use crate::scheduling::node::Node;
use crate::scheduling::taint::Taint;

impl From<Cause> for Root {
    fn from(Cause { text, remedy, .. }: Cause) -> Self {
        Self { cause: text, remedy }
    }
}

pub async fn warnings(context: &StepContext, namespace: &str) -> Vec<Rc<Warning>> {
    context.watch(&event::warnings(namespace)).await.unwrap_or_default()
}

/// Without a network, the cause is often in the pod of the network plugin.
pub async fn of_node(context: &StepContext, node: &Node) -> Option<Cause> {
    let (mut pods, mut events) = (Vec::new(), Vec::new());
    if node.ailment.as_ref()?.lacks_network() {
        pods = context.watch::<PodHealth>(&pod_health::on_node(&node.name)).await.unwrap_or_default();
    }
    let unwell = pods.iter().filter(|pod| pod.host_network && !pod.is_ready);
    for namespace in BTreeSet::from_iter(unwell.map(|pod| &pod.namespace)) {
        events.extend(warnings(context, namespace).await);
    }
    let warnings = Warnings::new(events.iter().map(Rc::as_ref));
    let cause =
        diagnosis::of_node(node, &Vec::from_iter(pods.iter().map(Rc::as_ref)), &warnings, clock::wall())?;
    // Time alone turns a start into a fault.
    if cause.is_tentative {
        context.recheck_in(diagnosis::STARTUP_GRACE_PERIOD);
    }
    Some(cause)
}

/// What to do about a taint that follows a node's state, on a node that is Ready.
pub fn of_taint(taint: &Taint) -> Option<Root> {
    taint.lifter().map(|[_, remedy]| Root { cause: taint.with_prospect(), remedy: remedy.into() })
}
