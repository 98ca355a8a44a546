//! Objects that a playbook has made, and changes that `kubectl apply` can make.

use super::*;

const APP: &str = "/apis/apps/v1/namespaces/default/deployments/app";

/// Each letter of `variables` is one in the container's `env`.
fn app(image: &str, variables: &str) -> Value {
    let env = Vec::from_iter(variables.chars().map(|name| json!({ "name": name, "value": "1" })));
    workload("Deployment", "app", json!({ "containers": [{ "name": "main", "image": image, "env": env }] }))
}

fn running(lab: &Lab) -> String {
    let container = lab.get(APP)["spec"]["template"]["spec"]["containers"][0].take();
    let names =
        container["env"].as_array().unwrap().iter().map(|variable| variable["name"].as_str().unwrap());
    format!("{} {}", container["image"].as_str().unwrap(), String::from_iter(names))
}

fn kubectl(lab: &Lab, verb: &str, object: &Value) {
    let file = lab.sandbox.write("object.json", object.to_string());
    lab.kubectl(&[verb, "-f", file.to_str().unwrap()]);
}

/// The cluster has `app("1", "AB")` from another tool.
fn assert_is_taken_over(lab: &Lab, first: Option<std::path::PathBuf>) {
    let (host, generation) = (machine(lab, "cp-1", "", &[app("1", "AB")]), lab.get(APP)["spec"].take());
    first.map_or_else(|| host.bootstrap(), |release| host.running_release(release).bootstrap());
    assert_eq!(lab.get(APP)["spec"], generation);
    carry(&host, "", &[app("2", "A")]);
    host.run("plan").exits(0).says(&["- spec.template.spec.containers[name=main].env[name=B]"]);
    host.bootstrap().never_says("stay");
    assert_eq!(running(lab), "2 A");
    host.run("plan --exit-code").exits(0);
}

#[test]
fn what_ansible_or_kubectl_has_made_is_upgraded_without_a_conflict_and_loses_what_is_dropped() {
    let tools: [fn(&Lab); 4] = [
        |lab| drop(lab.acting_as("OpenAPI-Generator").create(DEPLOYMENTS, app("1", "AB"))),
        |lab| kubectl(lab, "create", &app("1", "AB")),
        |lab| {
            [("create", app("0", "A")), ("replace", app("1", "AB"))]
                .iter()
                .for_each(|(verb, app)| kubectl(lab, verb, app))
        },
        |lab| {
            [("create", app("0", "AB")), ("apply", app("1", "AB"))]
                .iter()
                .for_each(|(verb, app)| kubectl(lab, verb, app))
        },
    ];
    for make in tools {
        let lab = site().without_health();
        make(&lab);
        assert_is_taken_over(&lab, None);
        lab.delete(APP);
        lab.delete(PAGE);
        make(&lab);
        machine(&lab, "cp-1", "", &[app("2", "A")]).bootstrap();
        assert_eq!(running(&lab), "2 A");
    }
}

#[test]
#[ignore = "needs Python, and builds the last release: make test-extra"]
fn what_the_real_kubernetes_core_has_made_is_taken_over_also_after_the_last_release() {
    for first in [None, Some(released("dev"))] {
        let (lab, files) = (site().without_health(), Sandbox::new());
        let task = json!({ "kubernetes.core.k8s": { "kubeconfig": lab.file("admin.conf"), "namespace": "default", "definition": app("1", "AB") } });
        let play = files.write(
            "play.yaml",
            json!([{ "hosts": "localhost", "gather_facts": false, "tasks": [task] }]).to_string(),
        );
        let programs = python(&[ANSIBLE_CORE, "ansible==12.3.0", "kubernetes==37.0.3"]);
        let mut ansible = lab.as_admin(programs.join("ansible-playbook"));
        let output =
            ansible.env("LC_ALL", "C.UTF-8").env("PATH", "/usr/bin:/bin").arg(play).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        assert_is_taken_over(&lab, first);
    }
}

#[test]
fn a_playbooks_change_after_the_takeover_is_still_a_conflict() {
    let lab = site().without_health();
    let ansible = lab.acting_as("OpenAPI-Generator");
    ansible.create(DEPLOYMENTS, app("1", "A"));
    machine(&lab, "cp-1", "", &[app("1", "A")]).bootstrap();
    ansible.patch(APP, json!({ "spec": app("hotfix", "A")["spec"] }));
    machine(&lab, "cp-1", "", &[app("2", "A")])
        .run("run --once")
        .exits(1)
        .says(&["conflict with \"OpenAPI-Generator\""]);
}

#[test]
fn fields_that_stay_with_another_tool_are_named() {
    let lab = site().without_health();
    lab.acting_as("helm").create(DEPLOYMENTS, app("1", "ABC"));
    for (variables, left) in [("AB", "C"), ("A", "B")] {
        let host = machine(&lab, "cp-1", "", &[app("1", variables)]);
        let named = format!(
            "stay, because another tool has set them: spec.template.spec.containers[name=main].env[name={left}] (helm)"
        );
        host.run("plan").exits(0).says(&[&named]);
        host.bootstrap().says(&[&named]);
        assert_eq!(running(&lab), "1 ABC");
    }
}

#[test]
fn a_secret_keeps_the_keys_that_it_needs_or_that_no_kubectl_apply_has_set() {
    for (verb, kind) in [("apply", "kubernetes.io/tls"), ("create", "Opaque")] {
        let lab = site();
        let data = json!({ "tls.crt": "eA==", "tls.key": "eA==", "ca.crt": "eA==" });
        kubectl(&lab, verb, &object("v1", "Secret", "s", json!({ "type": kind, "data": data })));
        for certificate in ["eQ==", "eg=="] {
            let own = json!({ "ca.crt": certificate });
            machine(&lab, "cp-1", "", &[object("v1", "Secret", "s", json!({ "data": own }))]).bootstrap();
            let secret = lab.get(&format!("{SECRETS}/s"));
            assert_eq!((&secret["type"], &secret["data"]), (&json!(kind), &with(data.clone(), own)));
        }
    }
}

#[test]
fn a_deployment_gets_the_strategy_recreate_in_place() {
    let lab = site().without_health();
    let host = machine(&lab, "cp-1", "recreate = true", &[app("1", "A")]);
    host.bootstrap();
    let uid = lab.get(APP)["metadata"]["uid"].take();
    let strategy = json!({ "type": "Recreate" });
    carry(&host, "recreate = true", &[with(app("1", "A"), json!({ "spec": { "strategy": strategy } }))]);
    host.run("plan").exits(0).says(&["- spec.strategy.rollingUpdate.maxSurge"]).never_says("delete");
    host.bootstrap();
    let live = lab.get(APP);
    assert_eq!((&live["spec"]["strategy"], &live["metadata"]["uid"]), (&strategy, &uid));
}

#[test]
fn a_rolling_update_that_someone_else_has_tuned_is_removed_only_with_force() {
    let lab = site().without_health();
    machine(&lab, "cp-1", "", &[app("1", "A")]).bootstrap();
    lab.acting_as("tuner")
        .patch(APP, json!({ "spec": { "strategy": { "rollingUpdate": { "maxSurge": 7 } } } }));
    let recreated = [with(app("1", "A"), json!({ "spec": { "strategy": { "type": "Recreate" } } }))];
    machine(&lab, "cp-1", "", &recreated).run("run --once").exits(1).says(&["conflict with \"tuner\""]);
    machine(&lab, "cp-1", "force = true", &recreated).bootstrap();
    assert_eq!(lab.get(APP)["spec"]["strategy"], json!({ "type": "Recreate" }));
}

#[test]
fn a_custom_resources_key_with_nothing_under_it_is_left_out() {
    let lab = two_node_site(&V1_34);
    let definition = gadgets(
        json!({ "peers": { "type": "array", "items": { "type": "string" } }, "size": { "type": "integer" } }),
    );
    for peers in [json!(null), json!(["a"]), json!(null)] {
        let manifests = [definition.clone(), gadget("g", json!({ "peers": peers, "size": 1 }))];
        machine(&lab, "cp-1", "", &manifests).bootstrap();
        let spec = lab.get(&format!("{GADGETS}/g"))["spec"].take();
        assert_eq!(
            spec,
            if peers.is_null() { json!({ "size": 1 }) } else { json!({ "peers": peers, "size": 1 }) }
        );
    }
}

#[test]
fn a_variable_that_is_there_twice_is_refused_at_load_unless_both_agree() {
    let lab = site().without_health();
    let mut twice = app("1", "ABA");
    machine(&lab, "cp-1", "", std::slice::from_ref(&twice)).bootstrap();
    assert_eq!(running(&lab), "1 AB");
    twice["spec"]["template"]["spec"]["containers"][0]["env"][2]["value"] = "2".into();
    let host = machine(&lab, "cp-1", "", &[twice]);
    for command in ["check", "run --once"] {
        host.run(command)
            .exits(2)
            .says(&["all.json:1: spec.template.spec.containers[0].env: items 1 and 3 have the same name"]);
    }
}

#[test]
fn a_token_secret_is_created_only_once_its_account_exists() {
    let lab = two_node_site(&V1_34);
    lab.start_controllers("serviceaccount-token");
    // The first try at the account fails, so the order of kinds alone is not enough.
    let proxy = Proxy::once(
        &lab,
        |seen| seen.is_write() && seen.path.contains("/serviceaccounts/"),
        |_| Fault::Status(409),
    );
    let annotations = json!({ "kubernetes.io/service-account.name": "robot" });
    let token =
        json!({ "type": "kubernetes.io/service-account-token", "metadata": { "annotations": annotations } });
    let objects =
        [object("v1", "Secret", "token", token), object("v1", "ServiceAccount", "robot", json!({}))];
    machine(&lab, "cp-1", "once = true", &objects).using(&proxy.kubeconfig).bootstrap();
    let writes = lab.object_writes();
    assert!(writes.len() == 2 && writes[0].contains("/serviceaccounts/robot"), "{writes:?}");
    until("the token", || lab.get(&format!("{SECRETS}/token"))["data"]["token"].is_string());
}

#[test]
fn a_password_that_a_playbook_rotates_after_the_takeover_is_not_overwritten() {
    let lab = site();
    let (ansible, path) = (lab.acting_as("OpenAPI-Generator"), format!("{SECRETS}/s"));
    let secret = object("v1", "Secret", "s", json!({ "stringData": { "user": "u", "password": "one" } }));
    ansible.create(SECRETS, secret.clone());
    machine(&lab, "cp-1", "", std::slice::from_ref(&secret)).bootstrap();
    let rotated = ansible.patch(&path, json!({ "stringData": { "password": "two" } }))["data"].take();
    let labelled = with(secret, json!({ "metadata": { "labels": { "a": "b" } } }));
    machine(&lab, "cp-1", "", &[labelled]).run("run --once").exits(1).says(&["over .data.password"]);
    assert_eq!(lab.get(&path)["data"], rotated);
}

#[test]
fn what_a_playbook_has_only_patched_into_another_tools_object_stays() {
    let lab = site();
    lab.create(CONFIGMAPS, with(map("m", "1"), json!({ "data": { "b": "1" } })));
    lab.acting_as("OpenAPI-Generator")
        .patch(&map_path("m"), json!({ "data": { "a": "2", "hosts": "precious" } }));
    machine(&lab, "cp-1", "", &[map("m", "3")]).bootstrap().says(&["data.hosts (OpenAPI-Generator)"]);
    assert_eq!(lab.get(&map_path("m"))["data"], json!({ "a": "3", "b": "1", "hosts": "precious" }));
}
