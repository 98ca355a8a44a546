#[path = "../../tests/lab/states.rs"]
mod states;

use std::rc::Rc;

use serde_json::{Value, json};

use super::*;
use crate::api::resource::{ApiResource, Item};
use crate::api::wire::object::{Object, merge};
use crate::api::wire::outline::Outline;
use crate::scheduling::node::Node;

#[test]
fn each_state_gets_the_verdict_of_kstatus_or_one_that_is_listed_as_different() {
    let all = states::states();
    assert!(all.iter().filter(|state| state.can_be_staged).count() >= 30);
    for state in all {
        let object = Object(state.object);
        let resource = ApiResource::namespaced(object.text("/apiVersion"), object.text("/kind"), "");
        let resource = ApiResource { plural: format!("{}s", resource.kind.to_lowercase()), ..resource };
        // A step sees only the outline.
        let verdict = match of_object(&resource, &Outline::of(&object).open()) {
            Health::Healthy => "healthy",
            Health::InProgress(_) => "in progress",
            Health::PastDeadline(..) => "past deadline",
            Health::Failed(_) => "failed",
        };
        assert_eq!(verdict, state.ours, "kstatus says {} of {}", state.kstatus, object.0);
        let is_checked = resource.group() == "x.test" || KINDS_WITH_HEALTH.contains(&resource.kind.as_str());
        assert!(is_checked || verdict == "healthy", "{} is not read", resource.kind);
        let is_same = (state.kstatus == "Current") == (verdict == "healthy")
            && (state.kstatus == "Failed") == (verdict == "failed");
        assert_eq!(state.difference.is_none(), is_same, "{}", object.0);
    }
}

#[test]
fn a_conditions_message_is_never_quoted() {
    let ready = json!({ "type": "Ready", "status": "False", "reason": "BadLogin", "message": "hunter2" });
    let object = Object(json!({ "status": { "conditions": [ready] } }));
    let health = of_object(&ApiResource::namespaced("x.test/v1", "Gadget", "gadgets"), &object);
    assert_eq!(health, Health::InProgress("Ready is False (BadLogin)".into()));
}

fn decode<T: Item>(pods: &[Value]) -> Vec<Rc<T>> {
    let item = |pod: &Value| T::unpack(serde_json::from_value(pod.clone()).unwrap()).unwrap().item.into();
    pods.iter().map(item).collect()
}

#[test]
fn only_a_pod_that_a_worker_could_take_waits_for_the_first_worker() {
    const ROLE: &str = "node-role.kubernetes.io/control-plane";
    let pod = |name: &str, spec: Value, condition: Value| {
        let metadata = json!({ "name": name, "uid": name, "resourceVersion": "1" });
        json!({ "metadata": metadata, "spec": spec, "status": { "conditions": [condition] } })
    };
    let refused =
        |spec| pod("a", spec, json!({ "type": "PodScheduled", "status": "False", "message": "no room" }));
    let placed = |ready| pod("b", json!({ "nodeName": "n" }), json!({ "type": "Ready", "status": ready }));
    let selecting = |key: &str, value: &str| refused(json!({ "nodeSelector": { key: value } }));
    let tolerant = || refused(json!({ "tolerations": [{ "key": ROLE, "operator": "Exists" }] }));
    let mut unseen = refused(json!({}));
    merge(&mut unseen, &json!({ "status": { "conditions": [] } }));
    for (pods, more, expected) in [
        (vec![refused(json!({}))], "", true),
        (vec![refused(json!({})), placed("True")], "", true),
        (vec![refused(json!({})), placed("False")], "", false),
        (vec![placed("True")], "", false),
        (vec![], "", false),
        (vec![unseen], "", false),
        (vec![selecting("pool", "ingress")], "", true),
        (vec![selecting(ROLE, "")], "", false),
        (vec![selecting("kubernetes.io/hostname", "n")], "", false),
        (vec![tolerant(), placed("True")], "", true),
        (vec![tolerant()], "node.kubernetes.io/not-ready:NoSchedule", false),
    ] {
        let node =
            Node::sketch(&format!("n control-plane kubernetes.io/hostname=n {ROLE}:NoSchedule {more}"));
        assert!(is_dedicated_control_plane(&node, false) && !is_dedicated_control_plane(&node, true));
        let unscheduled =
            Vec::from_iter(pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null()).cloned());
        assert_eq!(
            waits_only_for_a_worker(&decode(&pods), &decode(&unscheduled), &[node.into()]),
            expected,
            "{pods:?} {more}"
        );
    }
}
