//! After a reboot, the API shows this node's pods as they were before it, until the kubelet and the controllers have caught up.
//! The API server is back first. So a workload's status counts only once its pods on this node have turned Ready since the boot.

use std::rc::Rc;
use std::time::Duration;

use crate::api::resource::ObjectRef;
use crate::api::wire::pod_health::{self, PodHealth};
use crate::clock::{self, Instant};
use crate::graph::{Reader, Reason};

/// The kubelet gets at least this long to report, even with a shorter grace period.
const MIN_WAIT: Duration = Duration::from_secs(60);

/// The pods on this node that have not turned Ready since the boot.
#[derive(Default)]
pub struct StalePods {
    pods: Vec<Rc<PodHealth>>,
    /// When the wait for them ends.
    pub until: Option<Instant>,
}

impl StalePods {
    /// Returns no pods once `grace` has passed since this process first asked, because setting the clock can make
    /// running pods look older than the boot.
    pub async fn read(reader: &Reader, grace: Duration) -> Result<Self, Reason> {
        let until = reader.first_boot_check() + grace.max(MIN_WAIT);
        if reader.context.now >= until {
            return Ok(Self::default());
        }
        let node = reader.own_node().await?;
        let has_kubelet = !node.machine_id.is_empty();
        // An agent that does not know its machine's ID takes the node for its own.
        let is_other_machine = !reader.machine_id().is_empty() && reader.machine_id() != &*node.machine_id;
        if !has_kubelet || is_other_machine {
            return Ok(Self::default());
        }
        let mut pods = reader.watch::<PodHealth>(&pod_health::on_node(&node.name)).await?;
        let boot = clock::boot();
        pods.retain(|pod| {
            !pod.is_over && !pod.has_failed && pod.ready_since.is_none_or(|since| since < boot)
        });
        Ok(Self { pods, until: Some(until) })
    }

    /// Why the status of this workload or Pod is stale, if it is.
    pub fn why_stale(&self, object: &ObjectRef) -> Option<String> {
        let kind = object.resource.kind.to_lowercase();
        let belongs_to_object = |pod: &&Rc<PodHealth>| {
            pod.namespace == object.namespace
                && match &pod.workload {
                    _ if kind == "pod" => pod.name == object.name,
                    Some((owner_kind, owner)) => *owner_kind == kind && *owner == object.name,
                    None => false,
                }
        };
        let pod = self.pods.iter().find(belongs_to_object)?;
        Some(format!("pod {} has not turned Ready since this machine booted", pod.name))
    }
}
