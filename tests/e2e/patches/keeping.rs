//! Making a patch, and keeping it in force.

use serde_json::json;

use super::*;

#[test]
fn a_patch_leaves_what_kubectl_patch_leaves_and_is_made_once() {
    let (lab, (object, patches)) = (site().without_health(), strategic_cases());
    for patch in patches {
        let expected = patched_by_kubectl(&lab, &object, &patch);
        lab.create(DEPLOYMENTS, object.clone());
        let host = lab.host("cp-1", &config("deploy/lists", &patch, ""));
        host.bootstrap();
        assert_eq!(lab.get(&format!("{DEPLOYMENTS}/lists"))["spec"], expected, "{patch}");
        let written = lab.writes();
        host.bootstrap();
        assert_eq!(lab.writes(), written, "{patch}");
    }
}

#[test]
fn a_patch_waits_for_the_type_and_the_object_and_merges_into_a_custom_resource() {
    let lab = Lab::borrow_of(&V1_24);
    lab.add_node("cp-1 marked");
    let host = lab.host(
        "cp-1",
        &config("gadget/g", &json!({ "spec": { "list": [{ "name": "b" }], "old": null } }), ""),
    );
    let mut agent = host.start("run");
    host.await_code("patch.it", "type-not-served");
    lab.define("x.test", "v1", "Gadget", "Cluster");
    host.await_code("patch.it", "object-absent");
    let spec = json!({ "list": [{ "name": "a" }], "old": 1, "kept": 2 });
    lab.create(
        "/apis/x.test/v1/gadgets",
        json!({ "apiVersion": "x.test/v1", "kind": "Gadget", "metadata": { "name": "g" }, "spec": spec }),
    );
    agent.await_ready();
    assert_eq!(lab.get("/apis/x.test/v1/gadgets/g")["spec"], json!({ "list": [{ "name": "b" }], "kept": 2 }));
}

#[test]
fn a_misspelt_field_blocks_it_on_each_release() {
    for release in [&V1_18, &V1_34] {
        let lab = Lab::borrow_of(release).without_health();
        lab.add_node("cp-1 marked");
        lab.create(DEPLOYMENTS, workload("Deployment", "web", json!({})));
        let host = lab.host(
            "cp-1",
            &config("deploy/web", &json!({ "spec": { "replica": 3, "minReadySeconds": 1 } }), ""),
        );
        for command in ["plan", "run --once"] {
            host.run(command).exits(1).says(&["spec.replica"]);
        }
        assert_eq!(lab.generation(WEB), 1);
        host.configure(config("deploy/web", &json!({ "spec": { "replicas": 3 } }), ""));
        host.bootstrap();
        assert_eq!(lab.get(WEB)["spec"]["replicas"], 3);
    }
}

#[test]
fn removing_what_is_not_there_writes_nothing_even_on_1_18() {
    let lab = Lab::borrow_of(&V1_18);
    lab.add_node("cp-1 marked");
    lab.create(CONFIGMAPS, configmap("it"));
    let patch = json!({ "metadata": { "labels": { "gone": null } }, "data": { "a": "ours" } });
    let host = lab.host("cp-1", &config("cm/it", &patch, ""));
    host.bootstrap();
    let (patched, written) = (lab.get(IT), lab.writes());
    assert_eq!((value(&lab), &patched["metadata"]["labels"]), (json!("ours"), &Value::Null));
    host.bootstrap();
    assert_eq!(lab.writes(), written);
}

#[test]
fn plan_shows_the_fields_and_the_restart_and_writes_nothing() {
    let lab = site();
    let host = lab.host("cp-1", &setting("ours", "restart = ['deploy/web']"));
    let lines = [
        "patch.it",
        "configmap/default/it\n      ~ data.a: \"b\" -> \"ours\"",
        "deployment/default/web\n      ~ restart",
    ];
    host.run("plan").exits(0).says(&lines);
    let read_only =
        Proxy::start(&lab, |seen| if seen.method == "GET" { Fault::None } else { Fault::Status(403) });
    host.using(&read_only.kubeconfig)
        .run("plan")
        .exits(0)
        .says(&lines)
        .says(&["the server could not check this"]);
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn a_write_that_comes_between_our_read_and_our_patch_is_kept() {
    let lab = site();
    let proxy = Proxy::once(
        &lab,
        |seen| seen.is_write() && seen.path.starts_with(IT),
        |api| {
            api.patch(IT, json!({ "data": { "theirs": "x" } }));
            Fault::None
        },
    );
    lab.host("cp-1", &setting("ours", "")).using(&proxy.kubeconfig).bootstrap();
    assert_eq!(lab.get(IT)["data"], json!({ "a": "ours", "theirs": "x" }));
    assert_eq!(lab.object_writes().len(), 2);
}

#[test]
fn an_old_machines_patch_returns_only_as_a_rollback() {
    let lab = site();
    let run = |node: &str, value: &str, more: &str| lab.host(node, &setting(value, more)).bootstrap();
    run("cp-1", "v1", "");
    run("cp-2", "v1", "");
    run("cp-1", "v2", "");
    run("cp-2", "v1", "").says(&["its files differ in the settings of patch.it"]);
    assert_eq!(value(&lab), "v2");
    run("cp-1", "v1", "");
    assert_eq!(value(&lab), "v1");
    run("cp-2", "v3", "revision = 1");
    run("cp-1", "v1", "").says(&["outdated"]);
    assert_eq!(value(&lab), "v3");
}

#[test]
fn a_secrets_values_are_patched_and_never_shown() {
    let lab = site();
    lab.create(SECRETS, json!({ "metadata": { "name": "s" }, "stringData": { "a": "before1", "b": "x" } }));
    let host = lab.host(
        "cp-1",
        &config("secret/s", &json!({ "stringData": { "a": "hunter2" }, "data": { "b": null } }), ""),
    );
    let shown =
        ["plan", "plan --json", "render patch.it", "run --once"].map(|command| host.run(command).exits(0));
    assert_eq!(lab.get(&format!("{SECRETS}/s"))["data"], json!({ "a": "aHVudGVyMg==" }));
    let all = format!("{}{}", String::from_iter(shown.map(|run| run.stdout + &run.stderr)), lab.get(EVENTS));
    assert_has(&all, &["~ data.a: (hidden)", "a: (hidden)\n", "patched data.a, data.b"]);
    assert!(["hunter2", "aHVudGVy", "before1", "YmVmb3Jl"].iter().all(|value| !all.contains(value)), "{all}");
}

#[test]
fn a_paused_node_is_left_alone() {
    let lab = site();
    lab.annotate("cp-2", "nodestrap/paused", Some("true"));
    let host =
        lab.host("cp-1", &config("node/cp-2", &json!({ "metadata": { "annotations": { "a": "b" } } }), ""));
    let mut agent = host.start("run");
    host.await_code("patch.it", "node-paused");
    lab.annotate("cp-2", "nodestrap/paused", None);
    agent.await_ready();
    assert_eq!(lab.node("cp-2")["metadata"]["annotations"]["a"], "b");
}

#[test]
fn a_patch_that_cannot_be_kept_is_refused_at_load() {
    let twin = "[patch.twin]\nresource = 'cm/it'\npatch.data.a = 'other'";
    for (config, cause) in [
        (config("cm/it", &json!([{ "op": "remove", "path": "/a" }]), ""), "--type=json"),
        (config("cm/it", &json!({ "status": {} }), ""), "status"),
        (config("cm/it", &json!({ "metadata": { "name": "other" } }), ""), "another metadata.name"),
        (config("no/cp-1", &json!({ "spec": { "unschedulable": true } }), ""), "cannot cordon"),
        (config("cm", &json!({}), ""), "needs a resource with a name"),
        (setting("a", "path = 'p.yaml'"), "either a patch or a path"),
        (setting("a", "restart = ['pod/web']"), "can restart only"),
        (setting("a", twin), "patch.twin and patch.it set the same field differently"),
    ] {
        Host::new(&config).run("check").exits(2).says(&["config.toml:", cause]);
    }
}
