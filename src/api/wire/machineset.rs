//! MachineSets, OpenShift's and Cluster API's.

use super::object::Object;
use crate::api::resource::ApiResource;
use crate::scheduling::machineset::{ANNOTATION, Autoscaler, MachineSet};

const OPENSHIFT: &str = "machine.openshift.io";
/// What the autoscaler scales. To us a MachineDeployment is one more MachineSet.
pub const TYPES: [&str; 3] = [
    "machinesets.machine.openshift.io",
    "machinesets.cluster.x-k8s.io",
    "machinedeployments.cluster.x-k8s.io",
];

/// `None` for one that a MachineDeployment owns: the autoscaler reads the owner in its place.
pub fn read(resource: &ApiResource, object: &Object) -> Option<MachineSet> {
    let is_deployment =
        |owner: &serde_json::Value| owner.get("kind").is_some_and(|kind| kind == "MachineDeployment");
    if object.list("/metadata/ownerReferences").iter().any(is_deployment) {
        return None;
    }
    let autoscaler = if resource.group() == OPENSHIFT { Autoscaler::OpenShift } else { Autoscaler::Upstream };
    let taints = object.0.pointer("/spec/template/spec/taints");
    Some(MachineSet { autoscaler, ..MachineSet::new(taints, object.annotation(ANNOTATION), object.owned()) })
}

/// The autoscaler manages a set whose greatest size is above 0. A size that is not given is 0.
pub fn scales_from_zero(resource: &ApiResource, object: &Object) -> bool {
    let size = |bound: &str| {
        let key = format!("{}/cluster-api-autoscaler-node-group-{bound}-size", resource.group());
        object.annotation(&key).unwrap_or("0").parse::<i64>()
    };
    matches!((size("min"), size("max")), (Ok(0), Ok(1..)))
}
