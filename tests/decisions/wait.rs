use std::rc::Rc;

use super::*;
use crate::api::wire::outline::Outline;
use crate::graph::{RootCause, Step};
use crate::scheduling::node::Node;
use crate::steps::daemonset::{ObservedNode, ObservedPods, Placement};
use crate::steps::wait::{Holders, Observed, ObservedObjects, Wait};

fn step(keys: &str, holders: Holders) -> Wait {
    let (config, _) = load(&format!("[wait.w]\n{keys}"), &[]);
    let table = &config.settings.wait["w"];
    Wait::new(table.resource.as_ref().unwrap(), table, &config.settings.untaint, holders)
}

/// The objects are of the kind of the first.
fn seen(objects: &[Value]) -> Box<ObservedObjects> {
    let resource = objects.first().map_or(ApiResource::pods(), |first| address(first).resource);
    let objects = objects.iter().map(|object| Rc::new(Outline::of(&Object(object.clone())))).collect();
    ObservedObjects { query: resource.all(), objects, own_node: None, root_cause: RootCause::default() }
        .into()
}

fn conditions(kind: &str, status: &str) -> Value {
    json!({ "status": { "conditions": [{ "type": kind, "status": status }] } })
}

fn pod(name: &str, ready: &str) -> Value {
    with(manifest("v1", "Pod", name), conditions("Ready", ready))
}

fn deployment(available: u8) -> Value {
    let status = json!({ "observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": available, "readyReplicas": available });
    let status = with(status, conditions("Available", "True")["status"].take());
    with(
        manifest("apps/v1", "Deployment", "a"),
        json!({ "metadata": { "generation": 2 }, "spec": { "replicas": 2, "template": {} }, "status": status }),
    )
}

const ROLLOUT: &str = "resource = 'deployment/a'\n";
const PODS_READY: &str = "resource = 'pods'\nall = true\ncondition = 'Ready'\n";

#[test]
fn each_set_of_objects_gives_its_assessment() {
    let on_delete = |ready| {
        let fields = json!({ "spec": { "updateStrategy": { "type": "OnDelete" } }, "status": { "readyReplicas": ready } });
        with(manifest("apps/v1", "StatefulSet", "a"), fields)
    };
    let ended = |phase| with(pod("b", "False"), json!({ "status": { "phase": phase } }));
    let owned = json!({ "metadata": { "ownerReferences": [{ "kind": "ReplicaSet" }] } });
    let job = |end| with(manifest("batch/v1", "Job", "a"), conditions(end, "True"));
    let job_complete = "resource = 'job/a'\ncondition = 'Complete'";
    let replicas = |value| format!("{ROLLOUT}jsonpath = '{{.spec.replicas}}={value}'");
    for (keys, objects, expected) in [
        (ROLLOUT, vec![], "waits object-absent"),
        (ROLLOUT, vec![deployment(2)], "done"),
        (ROLLOUT, vec![deployment(1)], "waits not-done"),
        (ROLLOUT, vec![with(deployment(2), json!({ "metadata": { "generation": 3 } }))], "waits not-done"),
        (ROLLOUT, vec![with(deployment(2), terminating())], "waits not-done"),
        (&format!("{ROLLOUT}keep = true"), vec![deployment(2)], "holds"),
        (&format!("{ROLLOUT}exists = true"), vec![deployment(0)], "done"),
        (&replicas(2), vec![deployment(0)], "done"),
        (&replicas(3), vec![deployment(0)], "waits not-done"),
        (&format!("{ROLLOUT}jsonpath = '{{.spec}}=2'"), vec![deployment(0)], "blocked jsonpath-unusable"),
        ("resource = 'statefulset/a'", vec![on_delete(1)], "done"),
        ("resource = 'statefulset/a'", vec![on_delete(0)], "waits not-done"),
        (PODS_READY, vec![pod("a", "True"), ended("Succeeded")], "done"),
        (PODS_READY, vec![ended("Succeeded")], "waits not-done"),
        (PODS_READY, vec![pod("a", "True"), ended("Failed")], "waits not-done"),
        (PODS_READY, vec![pod("a", "True"), with(ended("Failed"), owned)], "done"),
        (PODS_READY, vec![], "waits no-match"),
        (PODS_READY, vec![pod("a", "True"), pod("b", "True")], "done"),
        (PODS_READY, vec![pod("a", "True"), pod("b", "False")], "waits not-done"),
        (PODS_READY, vec![pod("a", "True"), with(pod("b", "True"), terminating())], "done"),
        (job_complete, vec![job("Complete")], "done"),
        (job_complete, vec![with(job("Complete"), terminating())], "done"),
        (job_complete, vec![job("Failed")], "blocked job-failed"),
    ] {
        let assessment = step(keys, Holders::default()).assess(Observed::Objects(seen(&objects)), &context());
        assert_eq!(outline(&assessment), expected, "{keys} on {objects:?}");
    }
}

#[test]
fn a_daemonset_that_has_rolled_out_by_its_status_must_also_have_done_so_on_this_node() {
    let ready = || ObservedPods { has_ready_pod_here: true, ..ObservedPods::default() };
    let unready = || ObservedPods { has_any_pod: true, ..ObservedPods::default() };
    // The columns are this node, how many nodes the status counts, and the pods.
    for (own, counted, pods, expected) in [
        (Some("n pool=a"), 1, ready(), "done"),
        (Some("n pool=a"), 1, unready(), "waits not-done"),
        (Some("n pool=a"), 1, ObservedPods { is_openshift: true, ..unready() }, "done"),
        (Some("n pool=a"), 1, ObservedPods::default(), "done"),
        (
            Some("n pool=a"),
            0,
            ObservedPods { nodes: vec![Node::sketch("n pool=a").into()], ..ObservedPods::default() },
            "waits not-done",
        ),
        (Some("n pool=a node-role.kubernetes.io/master:NoSchedule"), 0, ready(), "waits not-done"),
        (None, 0, ready(), "waits not-done"),
        // It goes on holding rather than being done, as this node may yet get the label.
        (Some("n"), 0, ready(), "holds"),
    ] {
        let spec = json!({ "updateStrategy": { "type": "RollingUpdate" }, "template": { "spec": { "nodeSelector": { "pool": "a" } } } });
        let status = json!({ "observedGeneration": 1, "desiredNumberScheduled": counted, "updatedNumberScheduled": counted, "numberAvailable": counted });
        let daemonset = with(
            manifest("apps/v1", "DaemonSet", "a"),
            json!({ "metadata": { "generation": 1 }, "spec": spec, "status": status }),
        );
        let mut observed = seen(std::slice::from_ref(&daemonset));
        let live = Object(daemonset);
        let daemonsets = vec![(live.clone(), Placement::of(&live).unwrap(), pods)];
        observed.own_node =
            Some(ObservedNode { own: own.map(|words| Node::sketch(words).into()), daemonsets });
        let assessment = step("resource = 'daemonset/a'", Holders::default())
            .assess(Observed::Objects(observed), &context());
        assert_eq!(outline(&assessment), expected, "{own:?} with {counted} counted");
    }
}

#[test]
fn the_timeout_blocks_the_step_and_starts_anew_after_each_success() {
    let mut step = step(&format!("{ROLLOUT}keep = true\ntimeout = '10s'"), Holders::default());
    let start = context();
    for (second, available, expected) in [
        (0, 1, "waits not-done"),
        (9, 1, "waits not-done"),
        (10, 1, "blocked wait-timed-out"),
        (11, 2, "holds"),
        (30, 1, "waits not-done"),
        (40, 1, "blocked wait-timed-out"),
    ] {
        let assessment =
            step.assess(Observed::Objects(seen(&[deployment(available)])), &later(&start, second));
        assert_eq!(outline(&assessment), expected, "after {second} s");
        assert_eq!(assessment.recheck_at.is_some(), expected.starts_with("waits"));
    }
}

#[test]
fn a_progress_deadline_blocks_the_step_once_it_has_waited_as_long_itself() {
    let exceeded = json!([{ "type": "Progressing", "reason": "ProgressDeadlineExceeded" }]);
    let fields = json!({ "spec": { "progressDeadlineSeconds": 600 }, "status": { "conditions": exceeded } });
    let (mut step, start, stalled) =
        (step(ROLLOUT, Holders::default()), context(), [with(deployment(1), fields)]);
    for (second, expected) in
        [(0, "waits not-done"), (599, "waits not-done"), (600, "blocked progress-deadline")]
    {
        assert_eq!(
            outline(&step.assess(Observed::Objects(seen(&stalled)), &later(&start, second))),
            expected
        );
    }
}

#[test]
fn a_slow_read_that_began_before_the_deadline_shows_no_timeout() {
    let mut step = step(&format!("{ROLLOUT}timeout = '10s'"), Holders::default());
    let start = context();
    let slow = Context { began: start.began, ..later(&start, 11) };
    for (context, expected) in [
        (&start, "waits not-done"),
        (&slow, "waits not-done"),
        (&later(&start, 11), "blocked wait-timed-out"),
    ] {
        assert_eq!(outline(&step.assess(Observed::Objects(seen(&[deployment(1)])), context)), expected);
    }
}

#[test]
fn a_wait_whose_object_another_step_may_change_asks_for_one_more_look_before_ready() {
    let mut step = step(ROLLOUT, Holders { may_change_later: true, ..Holders::default() });
    for observed in [Observed::Objects(seen(&[deployment(2)])), Observed::Unchanged] {
        let assessment = step.assess(observed, &context());
        assert_eq!((&*outline(&assessment), assessment.recheck_before_ready), ("holds", true));
    }
}

#[test]
fn the_root_cause_and_its_remedy_follow_the_lag() {
    let mut observed = seen(&[deployment(1)]);
    observed.root_cause =
        RootCause { cause: "no such image".into(), remedy: "correct its name".into(), recheck_at: None };
    let AssessedState::Unmet(reason) =
        step(ROLLOUT, Holders::default()).assess(Observed::Objects(observed), &context()).state
    else {
        panic!("it holds")
    };
    assert_eq!(
        reason.text(),
        "deployment/default/a: 1 of 2 pods are available; no such image; correct its name"
    );
    assert_eq!(reason.objects, ["deployment/default/a"]);
}
