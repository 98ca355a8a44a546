//! MachineSets that can scale from zero, and whose taints the autoscaler would get wrong.

use serde_json::json;

use super::finding::{Finding, kubectl};
use super::snapshot::Snapshot;
use crate::api::resource::ApiResource;
use crate::api::wire::machineset;
use crate::api::wire::object::Object;
use crate::input::text;
use crate::scheduling::machineset::{ANNOTATION, Autoscaler};

const READ_SPEC: &str = "OpenShift from 4.12 and upstream from 1.36";
const READ_ANNOTATION: &str = "upstream from 1.27, and OpenShift from 4.14";
const READ_ONLY_ANNOTATION: &str = "upstream 1.27 to 1.35";

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let sets = snapshot.machinesets.iter();
    let scalable = sets.filter(|(resource, object)| machineset::scales_from_zero(resource, object));
    scalable.filter_map(|(resource, object)| examine(resource, object)).flatten().collect()
}

fn examine(resource: &ApiResource, object: &Object) -> Option<Vec<Finding>> {
    let set = machineset::read(resource, object)?;
    let address = object.address(resource);
    let target = format!("{}.{}/{}", resource.plural, resource.group(), address.name);
    let finding = |code, cause, command| Finding::new(code, vec![address.to_string()], cause, vec![command]);

    let odd: Vec<_> = set.entries.iter().filter(|entry| set.is_at_odds(entry)).collect();
    let entries = set.repaired();
    let patch = json!({ "metadata": { "annotations": { ANNOTATION: (!entries.is_empty()).then(|| entries.join(",")) } } });
    let annotate =
        kubectl(&["patch", "-n", &address.namespace, &target, "--type=merge", "-p", &patch.to_string()]);

    let mut findings = Vec::new();
    if !set.malformed.is_empty() {
        let faults = text::some_of(&set.malformed, "; ");
        let cause = format!(
            "spec.template.spec.taints is malformed ({faults}); this affects autoscalers that read the spec: {READ_SPEC}"
        );
        let edit = kubectl(&["edit", "-n", &address.namespace, &target]);
        findings.push(finding("machineset-taints-malformed", cause, edit));
    }
    let missing = text::some_of(set.missing(), ", ");
    if !odd.is_empty() {
        let odd = text::some_of(odd.iter().map(|entry| format!("{entry:?}")), ", ");
        let taints = text::some_of(&set.taints, ", ");
        let cause = format!(
            "the autoscaler's annotation has {odd}, which is unreadable or at odds with the taints [{taints}]; this affects autoscalers that read the annotation: {READ_ANNOTATION}"
        );
        findings.push(finding("machineset-taints-conflict", cause, annotate));
    } else if !missing.is_empty() && set.autoscaler == Autoscaler::Upstream {
        let cause = format!(
            "the autoscaler's annotation lacks {missing}, so it may add nodes for pods that cannot run there; this affects autoscalers that read only the annotation: {READ_ONLY_ANNOTATION}"
        );
        let config = "[machinesets]\nmirror_taints = true".into();
        findings.push(finding("machineset-taints-missing", cause, annotate).or_configure(Some(config)));
    }
    Some(findings)
}
