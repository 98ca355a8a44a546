//! After a reboot, the API shows this node's pods as they were before it, until the kubelet and the controllers have caught up.
//! The API server is back first. So a workload's status counts only once its pods on this node have turned Ready since the boot.

use std::rc::Rc;
use std::time::Duration;

use crate::api::resource::ObjectRef;
use crate::api::wire::pod_health::{self, PodHealth};
use crate::clock::{self, Instant};
use crate::graph::{Reader, Reason};

/// The pods on this node that have not turned Ready since the boot.
#[derive(Default)]
pub struct StalePods {
    pods: Vec<Rc<PodHealth>>,
    /// When they stop counting.
    pub until: Option<Instant>,
}

impl StalePods {
    /// A clock that was set after the pods started makes them look older than the boot. So there are none once `limit` has
    /// passed since this process first asked.
    pub async fn read(reader: &Reader, limit: Duration) -> Result<Self, Reason> {
        let until = reader.first_boot_check() + limit;
        if reader.context.now >= until {
            return Ok(Self::default());
        }
        // Only a kubelet reports a machine ID. With another machine's, our boot says nothing about the node.
        let node = reader.own_node().await?;
        if node.machine_id.is_empty() || !["", &node.machine_id].contains(&reader.machine_id()) {
            return Ok(Self::default());
        }
        let mut pods = match reader.watch::<PodHealth>(&pod_health::on_node(&node.name)).await {
            Err(error) if error.is_forbidden() => Vec::new(),
            pods => pods?,
        };
        let boot = clock::boot();
        pods.retain(|pod| {
            !pod.is_over && !pod.has_failed && pod.ready_since.is_none_or(|since| since < boot)
        });
        Ok(Self { pods, until: Some(until) })
    }

    /// What keeps this workload or Pod from counting as healthy, if anything does.
    pub fn lag_of(&self, object: &ObjectRef) -> Option<String> {
        let kind = object.resource.kind.to_lowercase();
        let is_its = |pod: &&Rc<PodHealth>| {
            pod.namespace == object.namespace
                && match &pod.workload {
                    _ if kind == "pod" => pod.name == object.name,
                    Some((owner_kind, owner)) => *owner_kind == kind && *owner == object.name,
                    None => false,
                }
        };
        let pod = self.pods.iter().find(is_its)?;
        Some(format!("pod {} has not turned Ready since this machine booted", pod.name))
    }
}
