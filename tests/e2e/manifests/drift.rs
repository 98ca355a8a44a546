//! A changed manifest, a deleted object and a changed field: by default, with `force` and after `once`.

use super::*;

#[test]
fn a_changed_manifest_is_blocked_by_anothers_field_until_it_is_ignored_or_forced() {
    let lab = site().without_health();
    let app = |image: &str| {
        let pod = json!({ "containers": [{ "name": "main", "image": image }] });
        with(workload("Deployment", "app", pod), json!({ "spec": { "replicas": 1 } }))
    };
    let (host, path) = (machine(&lab, "cp-1", "", &[app("1")]), format!("{DEPLOYMENTS}/app"));
    let live = || {
        let spec = lab.get(&path)["spec"].take();
        json!([spec["template"]["spec"]["containers"][0]["image"], spec["replicas"]])
    };
    host.bootstrap();
    lab.acting_as("hpa").patch(&format!("{path}/scale"), json!({ "spec": { "replicas": 5 } }));
    carry(&host, "", &[app("2")]);
    let line = r#"ignore = ["deployment/default/app:spec.replicas"]"#;
    host.run("run --once").exits(1).says(&[
        r#"conflict with "hpa" over .spec.replicas (5 there, 1 here)"#,
        line,
        "force = true",
    ]);
    assert_eq!(live(), json!(["1", 5]));

    carry(&host, line, &[app("2")]);
    host.bootstrap().never_says("drift");
    assert_eq!(live(), json!(["2", 5]));
    lab.acting_as("hpa").patch(&format!("{path}/scale"), json!({ "spec": { "replicas": 6 } }));
    host.run("plan --exit-code").exits(0);

    carry(&host, "force = true", &[app("3")]);
    host.bootstrap();
    assert_eq!(live(), json!(["3", 1]));
}

#[test]
fn an_ignored_field_is_set_at_creation_and_then_left_even_with_force() {
    let lab = site();
    let keys = "force = true\nignore = ['data.a', 'configmap/default/typo:data.a']";
    let host = machine(&lab, "cp-1", keys, &[map("m", "1")]);
    host.bootstrap().says(&["ignore names no object of this step: configmap/default/typo:data.a"]);
    carry(&host, keys, &[with(map("m", "2"), json!({ "data": { "b": "2" } }))]);
    host.bootstrap();
    assert_eq!(lab.get(&map_path("m"))["data"], json!({ "a": "1", "b": "2" }));
    edit_map(&lab, "m", "theirs");
    host.bootstrap().never_says("drift");
    assert_eq!(maps(&lab), "m=theirs");
}

#[test]
fn a_deleted_object_is_created_again_with_or_without_force() {
    for keys in ["", "force = true"] {
        let (lab, path) = (site().without_health(), format!("{DAEMONSETS}/net"));
        let host = machine(
            &lab,
            "cp-1",
            &format!("namespace = 'kube-system'\n{keys}"),
            &[workload("DaemonSet", "net", json!({}))],
        );
        let agent = host.serve();
        lab.delete(&path);
        agent.await_log("daemonset/kube-system/net: created again");
        let uid = lab.get(&path)["metadata"]["uid"].take();
        until("the inventory", || inventory(&lab)["objects"]["apps/DaemonSet/kube-system/net"]["uid"] == uid);
    }
}

#[test]
fn an_object_that_is_deleted_again_and_again_is_a_bounded_fight() {
    let lab = site();
    let host = machine(&lab, "cp-1", "", &[map("m", "1"), map("other", "1")]);
    let mut agent = host.serve();
    until("the fight to be named", || {
        lab.call("DELETE", &map_path("m"), &Value::Null);
        host.step(STEP)["state"] == "blocked"
    });
    agent.await_status("configmap/default/m");
    assert!(lab.object_writes().len() <= 7, "{:?}", lab.object_writes());
    lab.delete(&map_path("other"));
    until("the other object", || lab.exists(&map_path("other")));
}

#[test]
fn a_changed_field_is_drift_and_the_node_stays_ready_across_a_restart() {
    let lab = two_node_site(&V1_34).without_health();
    let hook = json!({
        "name": "a.x.test", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": { "url": "https://127.0.0.1:1", "caBundle": "Cg==" },
    });
    let hooks = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "addon",
        json!({ "webhooks": [hook] }),
    );
    let app = with(workload("Deployment", "app", json!({})), json!({ "spec": { "replicas": 1 } }));
    let host = machine(&lab, "cp-1", "", &[hooks, app]);
    let mut agent = host.serve();
    lab.clear_audit();

    let filled = with(hook, json!({ "clientConfig": { "caBundle": "cmVhbA==" } }));
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/addon";
    lab.acting_as("injector").patch(path, json!({ "webhooks": [filled] }));
    lab.acting_as("hpa").patch(&format!("{DEPLOYMENTS}/app/scale"), json!({ "spec": { "replicas": 5 } }));
    let drift =
        ["webhooks[name=a.x.test].clientConfig.caBundle set by injector", "app has spec.replicas set by hpa"];
    assert_has(&await_reason(&host, "hpa"), &drift);
    host.run("status").exits(0);
    agent.stop();
    host.bootstrap().says(&drift).never_says("force");
    assert_eq!(lab.writes(), [""; 0]);

    let _agent = host.serve();
    lab.acting_as("hpa").patch(&format!("{DEPLOYMENTS}/app/scale"), json!({ "spec": { "replicas": 1 } }));
    until("that drift to end", || !reason(&host).contains("hpa"));
    lab.acting_as("hpa").patch(&format!("{DEPLOYMENTS}/app/scale"), json!({ "spec": { "replicas": 2 } }));
    await_reason(&host, "hpa");
}

/// Such a write is one that arrives after a restore of etcd. The inventory has never heard of its manifest.
#[test]
fn an_agents_write_from_another_generation_is_undone_without_force_and_a_strangers_is_drift() {
    let secret = |value: &str| object("v1", "Secret", "m", json!({ "data": { "a": value } }));
    let marked = |object, mark: &Value| {
        with(object, json!({ "metadata": { "annotations": { "nodestrap/applied": mark } } }))
    };
    // A Secret's mark does not change with its data.
    for (path, ours, late, late_mark) in [
        (map_path("m"), map("m", "1"), map("m", "2"), Some(json!("0123456789abcdef"))),
        ("/api/v1/namespaces/default/secrets/m".into(), secret("MQ=="), secret("Mg=="), None),
    ] {
        let lab = site();
        let host = machine(&lab, "cp-1", "", std::slice::from_ref(&ours));
        host.bootstrap();
        let before = lab.get(&path)["metadata"].take();
        let mark = late_mark.unwrap_or(before["annotations"]["nodestrap/applied"].clone());
        let apply = |object: &Value| {
            let (path, body) = (format!("{path}?fieldManager=nodestrap"), marked(object.clone(), &mark));
            let (status, stored) = lab.call_as("PATCH", &path, "application/apply-patch+yaml", &body);
            assert_eq!(status, 200);
            stored
        };
        until("the write to have a later time than ours", || {
            apply(&ours);
            apply(&late)["metadata"]["managedFields"] != before["managedFields"]
        });
        host.bootstrap().says(&["m: updated"]).never_says("drift");
        assert_eq!(lab.get(&path)["data"], ours["data"]);

        lab.acting_as("stranger").patch(&path, marked(late.clone(), &mark));
        host.bootstrap().says(&["drift", "data.a set by stranger"]);
        assert_eq!(lab.get(&path)["data"], late["data"]);
    }
}

#[test]
fn a_stranger_who_also_rewrites_the_mark_is_not_taken_for_an_agent() {
    let lab = site();
    let host = machine(&lab, "cp-1", "", &[map("m", "1")]);
    host.bootstrap();
    let mark = json!({ "metadata": { "annotations": { "nodestrap/applied": "0123456789abcdef" } } });
    let theirs = with(map("m", "2"), mark);
    lab.acting_as("stranger").patch(&map_path("m"), theirs.clone());
    host.bootstrap().says(&["drift", "set by stranger"]);
    assert_eq!(lab.get(&map_path("m"))["data"], theirs["data"]);
}

#[test]
fn a_strangers_string_data_is_drift_although_it_takes_no_field_from_us() {
    let (lab, path) = (site(), "/api/v1/namespaces/default/secrets/m");
    let ours = [object("v1", "Secret", "m", json!({ "data": { "a": "MQ==", "b": "MQ==" } }))];
    let host = machine(&lab, "cp-1", "", &ours);
    host.bootstrap();
    let theirs = object("v1", "Secret", "m", json!({ "stringData": { "a": "2" } }));
    let (status, _) = lab.call_as(
        "PATCH",
        &format!("{path}?fieldManager=stranger"),
        "application/apply-patch+yaml",
        &theirs,
    );
    assert_eq!(status, 200);
    host.bootstrap().says(&["drift", "data.a"]);
    assert_eq!(lab.get(path)["data"]["a"], "Mg==");
}

#[test]
fn force_puts_a_field_back_three_times_and_then_leaves_it_as_drift() {
    let lab = site();
    let host = machine(&lab, "cp-1", "force = true", &[map("m", "ours")]);
    let agent = host.serve();
    for count in 1..=3 {
        edit_map(&lab, "m", "theirs");
        until("the repair", || agent.log().matches("put back data.a set by helm").count() == count);
        assert_eq!(maps(&lab), "m=ours");
    }
    edit_map(&lab, "m", "theirs");
    await_reason(&host, "data.a set by helm (put back three times, and now left)");
    host.run("status").exits(0);
    assert_eq!((&*maps(&lab), lab.object_writes().len()), ("m=theirs", 4));
}

#[test]
fn once_creates_what_is_missing_and_afterwards_does_nothing() {
    let (lab, keys) = (site(), "once = true\nforce = true\nprune = true");
    lab.create(CONFIGMAPS, map("there", "theirs"));
    let host = machine(
        &lab,
        "cp-1",
        keys,
        &[map("there", "1"), map("edited", "1"), map("deleted", "1"), map("dropped", "1")],
    );
    let mut agent = host.serve();
    assert_eq!(maps(&lab), "deleted=1 dropped=1 edited=1 there=theirs");
    lab.clear_audit();

    edit_map(&lab, "edited", "theirs");
    lab.delete(&map_path("deleted"));
    agent.reload();
    agent.await_ready();
    agent.stop();
    let changed = [map("there", "2"), map("edited", "2"), map("deleted", "2"), map("added", "2")];
    for node in ["cp-1", "cp-2"] {
        let host = machine(&lab, node, keys, &changed);
        host.bootstrap().says(&["applied once, and left alone since"]);
        host.run("plan --exit-code").exits(0);
    }
    assert_eq!((&*maps(&lab), lab.object_writes().len()), ("dropped=1 edited=theirs there=theirs", 0));
}

#[test]
fn once_hands_over_what_an_ordinary_step_has_applied() {
    let lab = site();
    let host = machine(&lab, "cp-1", "", &[map("m", "1"), map("gone", "1")]);
    host.bootstrap();
    carry(&host, "once = true", &[map("m", "1"), map("gone", "1")]);
    lab.delete(&map_path("gone"));
    edit_map(&lab, "m", "flux");
    host.bootstrap().never_says("drift");
    assert_eq!(maps(&lab), "m=flux");
}

#[test]
fn the_service_watches_metadata_and_is_not_woken_by_other_objects() {
    let lab = site();
    let proxy = Proxy::start(&lab, |_| Fault::None);
    let host = machine(&lab, "cp-1", "", &[map("a", "1"), map("b", "1")]).using(&proxy.kubeconfig);
    let agent = host.serve();
    let before = proxy.seen().len();
    for number in 0..20 {
        lab.create(CONFIGMAPS, map(&format!("other-{number}"), "1"));
    }
    lab.patch(&map_path("a"), json!({ "metadata": { "labels": { "unrelated": "" } } }));
    lab.delete(&map_path("b"));
    agent.await_log("b: created again");
    let seen = proxy.seen();
    let on_maps = |seen: &&Seen| seen.path.starts_with(CONFIGMAPS);
    let (lists, singles): (Vec<_>, Vec<_>) =
        seen.iter().filter(on_maps).partition(|seen| !seen.path.contains("configmaps/"));
    assert!(
        lists.iter().any(|seen| seen.is_watch())
            && lists.iter().all(|seen| seen.accept.contains("as=PartialObjectMetadata"))
    );
    assert!(
        singles.iter().filter(|seen| seen.index >= before).all(|seen| seen.path.starts_with(&map_path("b"))),
        "{singles:?}"
    );
}
