//! MachineSets, OpenShift's and Cluster API's.

use super::object::Object;
use crate::scheduling::machineset::{ANNOTATION, MachineSet};

const GROUPS: [&str; 2] = ["machine.openshift.io", "cluster.x-k8s.io"];
/// What the autoscaler scales. To us a MachineDeployment is one more MachineSet.
pub const TYPES: [&str; 3] = [
    "machinesets.machine.openshift.io",
    "machinesets.cluster.x-k8s.io",
    "machinedeployments.cluster.x-k8s.io",
];

/// `None` for one that a MachineDeployment owns: the autoscaler reads the owner in its place.
pub fn read(object: &Object) -> Option<MachineSet> {
    let is_deployment =
        |owner: &serde_json::Value| owner.get("kind").is_some_and(|kind| kind == "MachineDeployment");
    (!object.list("/metadata/ownerReferences").iter().any(is_deployment)).then(|| {
        MachineSet::new(
            object.0.pointer("/spec/template/spec/taints"),
            object.annotation(ANNOTATION),
            object.owned(),
        )
    })
}

/// Its least size for the autoscaler is 0, or it has none and stands at 0.
pub fn can_be_empty(object: &Object) -> bool {
    let least = GROUPS
        .iter()
        .find_map(|group| object.annotation(&format!("{group}/cluster-api-autoscaler-node-group-min-size")));
    least.map_or(object.0.pointer("/spec/replicas").is_some_and(|replicas| replicas == 0), |least| {
        least.parse() == Ok(0)
    })
}
