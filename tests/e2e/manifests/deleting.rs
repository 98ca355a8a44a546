//! `prune` and `recreate`, and all that they leave.

use super::*;

const PRUNE: &str = "prune = true";

#[test]
fn prune_is_opt_in_comes_last_and_deletes_by_uid_in_the_background() {
    let lab = site();
    let proxy = Proxy::start(&lab, |_| Fault::None);
    lab.create(CONFIGMAPS, map("foreign", "theirs"));
    let host = machine(&lab, "cp-1", "", &[map("kept", "1"), map("dropped", "1"), map("replaced", "1")])
        .using(&proxy.kubeconfig);
    host.bootstrap();
    let uid = lab.get(&map_path("dropped"))["metadata"]["uid"].take();
    carry(&host, "", &[map("kept", "2")]);
    host.bootstrap().says(&["not deleted, because prune is off: configmap/default/dropped"]);
    lab.delete(&map_path("replaced"));
    lab.create(CONFIGMAPS, map("replaced", "theirs"));

    carry(&host, PRUNE, &[map("kept", "3"), with(map("bad", ""), json!({ "data": { "no key": "" } }))]);
    host.run("run --once").exits(1);
    assert_eq!(maps(&lab), "dropped=1 foreign=theirs kept=3 replaced=theirs");
    carry(&host, PRUNE, &[map("kept", "4")]);
    host.bootstrap().says(&["configmap/default/dropped: deleted"]);
    assert_eq!(maps(&lab), "foreign=theirs kept=4 replaced=theirs");
    let last =
        proxy.seen().into_iter().rfind(|seen| seen.is_write() && seen.path.starts_with(CONFIGMAPS)).unwrap();
    let options: Value = serde_json::from_str(&last.body).unwrap();
    assert_eq!(
        (&*last.method, &options["preconditions"]["uid"], &options["propagationPolicy"]),
        ("DELETE", &uid, &json!("Background"))
    );
}

#[test]
fn an_object_that_another_step_has_is_not_pruned() {
    let lab = site();
    let host = machine(&lab, "cp-1", PRUNE, &[map("kept", "1"), map("moved", "1")]);
    host.bootstrap();
    carry(
        &host,
        "prune = true\n[apply.next]\npath = 'next.json'\nafter = ['apply.all']",
        &[map("kept", "1")],
    );
    host.files.write("next.json", map("moved", "2").to_string());
    host.bootstrap();
    assert_eq!(maps(&lab), "kept=1 moved=2");
    assert!(lab.object_writes().iter().all(|write| !write.starts_with("delete")));
}

#[test]
fn a_machine_that_joins_with_a_half_filled_folder_prunes_nothing() {
    let lab = site();
    machine(&lab, "cp-1", PRUNE, &[map("a", "1"), map("b", "1")]).bootstrap();
    machine(&lab, "cp-2", PRUNE, &[map("a", "half")]).bootstrap().says(&["outdated"]);
    assert_eq!(maps(&lab), "a=1 b=1");
}

#[test]
fn a_step_that_is_empty_disabled_or_removed_deletes_nothing() {
    let lab = site();
    let host = machine(&lab, "cp-1", PRUNE, &[map("a", "1")]);
    host.bootstrap();
    lab.clear_audit();
    carry(&host, PRUNE, &[]);
    host.run("run --once").exits(2).says(&["all.json"]);
    carry(&host, "prune = true\nenabled = false", &[map("b", "1")]);
    host.bootstrap();
    host.configure(QUICK);
    host.bootstrap();
    assert_eq!((&*maps(&lab), lab.object_writes().len()), ("a=1", 0));
}

fn claim(class: &str) -> Value {
    let spec = json!({ "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    object("v1", "PersistentVolumeClaim", "data", json!({ "spec": spec }))
}

fn stateful_set(name: &str, claims: &str, service: &str) -> Value {
    let spec =
        json!({ "serviceName": service, "persistentVolumeClaimRetentionPolicy": { "whenDeleted": claims } });
    with(workload("StatefulSet", name, json!({})), json!({ "spec": spec }))
}

#[test]
fn what_would_take_data_with_it_is_named_and_never_deleted() {
    let lab = two_node_site(&V1_34).without_health();
    let volume = |path: &str| {
        let spec = json!({ "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": path } });
        object("v1", "PersistentVolume", "disk", json!({ "spec": spec }))
    };
    let fixed = json!({ "fixed": { "type": "integer", "x-kubernetes-validations": [{ "rule": "self == oldSelf" }] } });
    let objects = [
        object("v1", "Namespace", "space", json!({})),
        gadgets(fixed.clone()),
        gadget("g", json!({ "fixed": 1 })),
        volume("/a"),
        claim("a"),
        stateful_set("takes", "Delete", "a"),
        stateful_set("leaves", "Retain", "a"),
    ];
    let host = machine(&lab, "cp-1", PRUNE, &objects);
    host.bootstrap();
    let rescoped = with(gadgets(fixed), json!({ "spec": { "scope": "Cluster" } }));
    for changed in [
        rescoped,
        gadget("g", json!({ "fixed": 2 })),
        volume("/b"),
        claim("b"),
        stateful_set("takes", "Delete", "b"),
    ] {
        carry(&host, "recreate = true", &[changed]);
        host.run("run --once").exits(1).says(&["it is not recreated, because"]);
    }
    carry(&host, PRUNE, &[map("m", "1")]);
    host.bootstrap().says(&[
        "namespace/space",
        "customresourcedefinition/gadgets.x.test",
        "gadget/default/g",
        "persistentvolume/disk",
        "persistentvolumeclaim/default/data",
        "that would delete its claims: statefulset/default/takes",
    ]);
    let deleted = Vec::from_iter(lab.object_writes().into_iter().filter(|write| write.starts_with("delete")));
    assert_eq!(deleted, ["delete /apis/apps/v1/namespaces/default/statefulsets/leaves"]);
}

#[test]
fn recreate_deletes_only_once_a_dry_run_has_accepted_the_new_object() {
    let (lab, path) = (site().without_health(), format!("{JOBS}/j"));
    let host = machine(&lab, "cp-1", "recreate = true", &[job("j", "1", json!({}))]);
    host.bootstrap();
    let uid = lab.get(&path)["metadata"]["uid"].take();
    carry(&host, "recreate = true", &[job("j", "2", json!({ "parallelism": -1 }))]);
    host.run("run --once").exits(1).says(&["spec.parallelism"]);
    assert_eq!(lab.get(&path)["metadata"]["uid"], uid);

    carry(&host, "recreate = true", &[job("j", "2", json!({}))]);
    host.run("plan").exits(0).says(&["- delete", "it is recreated", "immutable"]);
    host.bootstrap().never_says("vanished");
    assert_eq!(lab.get(&path)["spec"]["template"]["spec"]["containers"][0]["image"], "2");
}
