//! Tables that are dropped, renamed, or have `remove = true`.

use super::*;

const OTHER: &str = "untaint.settle = '0s'\nwait.other = { resource = 'namespace/default', exists = true }\n";

#[test]
fn a_dropped_table_leaves_orphans_that_absent_may_delete_and_an_old_image_does_not_bring_back() {
    let lab = site();
    let objects = [map("a", "1"), map("b", "1")];
    let host = machine(&lab, "cp-1", "prune = true", &objects);
    host.bootstrap();
    host.configure(OTHER);
    let orphans = "no step has them any more: configmap/default/a, configmap/default/b";
    host.run("plan --exit-code").exits(1).says(&["- apply.all", orphans]).never_says("No changes");
    host.bootstrap().says(&[orphans]);
    assert_eq!(maps(&lab), "a=1 b=1");

    host.configure(format!("{OTHER}absent.a.resource = 'cm/a'"));
    let _agent = host.serve();
    until("the list to be shorter", || {
        host.step("orphans")["reason"].as_str().is_some_and(|list| list.ends_with(": configmap/default/b"))
    });
    lab.delete(&map_path("b"));
    until("the list to be empty", || host.step("orphans").is_null());
    machine(&lab, "cp-2", "prune = true", &objects).bootstrap();
    assert_eq!(maps(&lab), "");
}

#[test]
fn a_renamed_step_writes_no_object_and_still_prunes_and_remembers_once() {
    let lab = site();
    let host = lab.host("cp-1", "");
    let configure = |suffix: &str, namespace: &str| {
        let own = format!("apply.own{suffix} = {{ path = 'own.json', prune = true }}");
        let roles = format!(
            "apply.roles{suffix} = {{ path = 'role.json', prune = true, namespace = '{namespace}' }}"
        );
        host.configure(format!("untaint.settle = '0s'\n{own}\n{roles}\napply.handed{suffix} = {{ path = 'once.json', once = true }}"));
    };
    host.files.write("own.json", format!("{}{}", map("a", "1"), map("b", "1")));
    host.files.write(
        "role.json",
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "r", json!({})).to_string(),
    );
    host.files.write("once.json", map("handed", "1").to_string());
    configure("1", "default");
    host.bootstrap();
    lab.delete(&map_path("handed"));
    lab.clear_audit();
    host.files.write("once.json", format!("{}{}", map("handed", "1"), map("too-late", "1")));
    for (suffix, namespace) in [("2", "default"), ("2", "kube-system"), ("3", "default")] {
        configure(suffix, namespace);
        host.bootstrap().never_says("orphaned");
    }
    assert_eq!(lab.object_writes(), [""; 0]);
    host.files.write("own.json", map("a", "1").to_string());
    host.bootstrap();
    assert_eq!(maps(&lab), "a=1");
}

#[test]
fn a_table_with_once_that_is_dropped_and_comes_back_creates_nothing() {
    let lab = site();
    let host = machine(&lab, "cp-1", "once = true", &[map("m", "1")]);
    host.bootstrap();
    lab.delete(&map_path("m"));
    lab.create(CONFIGMAPS, map("m", "theirs"));
    host.configure(OTHER);
    host.bootstrap();
    lab.delete(&map_path("m"));
    carry(&host, "once = true", &[map("m", "1")]);
    host.bootstrap();
    assert_eq!(maps(&lab), "");
}

#[test]
fn remove_needs_no_path_and_spares_what_prune_spares() {
    let lab = site();
    let kept = with(
        map("kept", "1"),
        json!({ "metadata": { "annotations": { "helm.sh/resource-policy": "keep" } } }),
    );
    let objects = [
        map("a", "1"),
        map("shared", "1"),
        map("theirs", "1"),
        kept,
        object("v1", "Namespace", "space", json!({})),
    ];
    let other = "[apply.other]\npath = 'shared.json'";
    let host = machine(&lab, "cp-1", other, &objects);
    host.files.write("shared.json", map("shared", "1").to_string());
    host.bootstrap();
    lab.delete(&map_path("theirs"));
    lab.create(CONFIGMAPS, map("theirs", "theirs"));

    host.configure(format!("{QUICK}[apply.all]\nremove = true\n{other}"));
    host.run("plan").exits(0).says(&["configmap/default/a", "1 change to make"]);
    host.bootstrap().says(&[
        "its objects are removed",
        "resource-policy: keep: configmap/default/kept",
        "namespace/space",
    ]);
    assert_eq!(maps(&lab), "kept=1 shared=1 theirs=theirs");
    assert!(lab.get("/api/v1/namespaces/space")["metadata"]["deletionTimestamp"].is_null());

    host.files.write("conf.d/absent.toml", "absent.kept.resource = 'cm/kept'");
    host.bootstrap();
    assert_eq!(maps(&lab), "shared=1 theirs=theirs");
}
