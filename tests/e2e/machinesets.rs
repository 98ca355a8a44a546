//! MachineSets, as the upstream autoscaler and OpenShift's read them.

use serde_json::{Value, json};

use crate::explain::{codes, findings, follow};
use crate::lab::*;

const MIRROR: &str = "capacity.cluster-autoscaler.kubernetes.io/taints";
const OPENSHIFT: &str = "machine.openshift.io";
const UPSTREAM: &str = "cluster.x-k8s.io";
const FROM_ZERO: &[(&str, &str)] = &[("min", "0"), ("max", "3")];

fn with_sets(group: &str) -> Loan {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    // As on OpenShift, the group's preferred version is one without MachineSets.
    lab.define(group, "v1", "ControlPlaneMachineSet", "Namespaced");
    lab.define(group, "v1beta1", "MachineSet", "Namespaced");
    lab
}

fn mirroring(lab: &Lab) -> Host {
    lab.host("cp-1", &format!("{QUICK}[machinesets]\nmirror_taints = true"))
}

fn path(group: &str, kind: &str) -> String {
    format!("/apis/{group}/v1beta1/namespaces/default/{}s", kind.to_lowercase())
}

fn set(group: &str, name: &str, sizes: &[(&str, &str)], taints: Value, annotation: &str) -> Value {
    let mut annotations = json!({ MIRROR: annotation });
    for (bound, size) in sizes {
        annotations[format!("{group}/cluster-api-autoscaler-node-group-{bound}-size")] = (*size).into();
    }
    json!({
        "apiVersion": format!("{group}/v1beta1"), "kind": "MachineSet",
        "metadata": { "name": name, "annotations": annotations },
        "spec": { "replicas": 0, "template": { "spec": { "taints": taints } } },
    })
}

/// A set with the taint `a=b:NoSchedule`, or others, and what becomes of its annotation.
struct Case {
    taints: Value,
    annotation: &'static str,
    findings: &'static [&'static str],
    pasted: &'static str,
    mirrored: &'static str,
}

fn case(
    annotation: &'static str,
    findings: &'static [&'static str],
    [pasted, mirrored]: [&'static str; 2],
) -> Case {
    Case { taints: json!([taint("a=b:NoSchedule")]), annotation, findings, pasted, mirrored }
}

fn walk(group: &str, cases: &[Case]) {
    let (lab, sets) = (with_sets(group), path(group, "MachineSet"));
    let annotation =
        || lab.get(&format!("{sets}/s"))["metadata"]["annotations"][MIRROR].as_str().unwrap_or("").to_owned();
    let is_patch = |finding: &&Value| finding["remedy"]["commands"][0].as_str().unwrap().contains("patch");
    let only_malformed = || codes(&findings(&lab, "")).iter().all(|code| code.ends_with("malformed"));
    for case in cases {
        let (what, object) = (
            format!("{} with {:?}", case.taints, case.annotation),
            set(group, "s", FROM_ZERO, case.taints.clone(), case.annotation),
        );
        lab.create(&sets, object.clone());
        let found = findings(&lab, "");
        let expected = Vec::from_iter(case.findings.iter().map(|code| format!("machineset-taints-{code}")));
        assert_eq!(codes(&found), expected, "{what}");
        found.iter().filter(is_patch).for_each(|finding| follow(&lab, finding));
        assert_eq!((annotation(), only_malformed()), (case.pasted.into(), true), "{what}");

        lab.delete(&sets);
        lab.create(&sets, object);
        mirroring(&lab).bootstrap();
        assert_eq!(annotation(), case.mirrored, "{what}");
        lab.delete(&sets);
    }
}

#[test]
fn upstream_the_annotation_must_have_each_taint_or_override_it() {
    let timed =
        json!({ "key": "t", "value": null, "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z" });
    let with = |taints, case| Case { taints, ..case };
    walk(
        UPSTREAM,
        &[
            case("", &["missing"], ["a=b:NoSchedule"; 2]),
            case("k=v:NoSchedule", &["missing"], ["k=v:NoSchedule,a=b:NoSchedule"; 2]),
            case("a=x:NoSchedule", &[], ["a=x:NoSchedule"; 2]),
            case("a=b:NoExecute", &["missing"], ["a=b:NoExecute,a=b:NoSchedule"; 2]),
            case(
                "a=x:NoSchedule, k:NoSchedule,$(x)'",
                &["conflict"],
                ["a=x:NoSchedule,k:NoSchedule", "a=x:NoSchedule, k:NoSchedule,$(x)'"],
            ),
            with(Value::Null, case("", &[], [""; 2])),
            with(json!([timed]), case("", &["missing"], ["t:NoExecute"; 2])),
            with(json!("a=b:NoSchedule"), case("", &["malformed"], [""; 2])),
            with(
                json!([7, { "key": "x" }, taint("c:NoExecute")]),
                case("", &["malformed", "missing"], ["c:NoExecute"; 2]),
            ),
        ],
    );
}

#[test]
fn on_openshift_the_spec_is_enough_and_the_annotation_only_adds() {
    walk(
        OPENSHIFT,
        &[
            case("", &[], ["", "a=b:NoSchedule"]),
            case("a=b:NoExecute", &[], ["a=b:NoExecute", "a=b:NoExecute,a=b:NoSchedule"]),
            case("a=x:NoSchedule", &["conflict"], ["", "a=x:NoSchedule,a=b:NoSchedule"]),
            Case { taints: json!([{ "key": "x" }]), ..case("", &["malformed"], [""; 2]) },
        ],
    );
}

#[test]
fn the_size_annotations_decide_which_sets_are_examined() {
    let lab = with_sets(UPSTREAM);
    for (name, sizes) in [
        ("both", FROM_ZERO),
        ("max", &[("max", "3")]),
        ("neither", &[]),
        ("min", &[("min", "0")]),
        ("never-empty", &[("min", "1"), ("max", "3")]),
        ("zero", &[("min", "0"), ("max", "0")]),
        ("words", &[("max", "three")]),
    ] {
        let mut object = set(UPSTREAM, name, sizes, json!([taint("a:NoSchedule")]), "");
        object["spec"]["replicas"] = u8::from(name == "max").into();
        lab.create(&path(UPSTREAM, "MachineSet"), object);
    }
    let found = findings(&lab, "");
    let named = Vec::from_iter(found.iter().map(|finding| finding["objects"][0].as_str().unwrap()));
    assert_eq!(named, ["machineset/default/both", "machineset/default/max"]);
    assert_has(
        &found[0].to_string(),
        &["lacks a:NoSchedule", "upstream 1.27 to 1.35", "mirror_taints = true"],
    );
}

#[test]
fn the_service_follows_an_edit_and_names_a_malformed_taint() {
    let (lab, sets) = (with_sets(UPSTREAM), path(UPSTREAM, "MachineSet"));
    lab.create(&sets, set(UPSTREAM, "bad", &[], json!([7]), ""));
    lab.create(&sets, set(UPSTREAM, "s", &[], json!([taint("a=b:NoSchedule")]), "k=v:NoSchedule"));
    let host = mirroring(&lab);
    let _agent = host.serve();
    host.run("status").says(&["mirrored on 2 MachineSets, apart from machineset/default/bad (taint 1:"]);
    lab.patch(
        &format!("{sets}/s"),
        json!({ "spec": { "template": { "spec": { "taints": [taint("a=new:NoSchedule")] } } } }),
    );
    let annotation = || lab.get(&format!("{sets}/s"))["metadata"]["annotations"][MIRROR].take();
    until("the annotation to follow", || annotation() == "k=v:NoSchedule,a=new:NoSchedule");
}

#[test]
fn a_machinedeployment_stands_for_the_machinesets_that_it_owns() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    mirroring(&lab).bootstrap().says(&["this cluster has no MachineSet resources"]);
    let owner = json!({ "apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineDeployment", "name": "pool", "uid": "1" });
    for (kind, owners) in [("MachineDeployment", json!([])), ("MachineSet", json!([owner]))] {
        lab.define(UPSTREAM, "v1beta1", kind, "Namespaced");
        let mut object = set(UPSTREAM, "pool", FROM_ZERO, json!([taint("a:NoSchedule")]), "");
        object["kind"] = kind.into();
        object["metadata"]["ownerReferences"] = owners;
        lab.create(&path(UPSTREAM, kind), object);
    }
    let found = findings(&lab, "");
    assert_eq!((found.len(), &found[0]["objects"]), (1, &json!(["machinedeployment/default/pool"])));
    mirroring(&lab).bootstrap();
    let mirrored = |kind| lab.list(&path(UPSTREAM, kind))[0]["metadata"]["annotations"][MIRROR].clone();
    assert_eq!([mirrored("MachineDeployment"), mirrored("MachineSet")], ["a:NoSchedule", ""]);
}
