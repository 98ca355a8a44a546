//! Whether an object carries its manifest is the server's to say, on each release.

use super::*;

const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";

fn policy(name: &str, spec: Value) -> Value {
    object("networking.k8s.io/v1", "NetworkPolicy", name, json!({ "spec": spec }))
}

fn deployment(name: &str, pod: Value) -> Value {
    workload("Deployment", name, pod)
}

fn pod_of(lab: &Lab, name: &str) -> Value {
    lab.get(&format!("{DEPLOYMENTS}/{name}"))["spec"]["template"]["spec"].take()
}

fn empty_values_are_written_to_objects_that_exist(lab: &Lab) {
    let account = object("v1", "ServiceAccount", "plain", json!({}));
    lab.create("/api/v1/namespaces/default/serviceaccounts", account.clone());
    lab.create(DEPLOYMENTS, deployment("empty", json!({})));
    lab.create(CONFIGMAPS, map("empty", "1"));
    let container =
        json!({ "name": "main", "image": "none", "securityContext": { "allowPrivilegeEscalation": false } });
    let objects = [
        with(account, json!({ "automountServiceAccountToken": false })),
        deployment("empty", json!({ "containers": [container] })),
        with(map("empty", "1"), json!({ "metadata": { "labels": { "blank": "" } } })),
    ];
    machine(lab, "cp-1", "", &objects).bootstrap();
    assert_eq!(
        lab.get("/api/v1/namespaces/default/serviceaccounts/plain")["automountServiceAccountToken"],
        false
    );
    assert_eq!(pod_of(lab, "empty")["containers"][0]["securityContext"]["allowPrivilegeEscalation"], false);
    assert_eq!(lab.get(&map_path("empty"))["metadata"]["labels"]["blank"], "");
}

fn changes_that_look_like_defaults_are_noticed_and_put_back(lab: &Lab) {
    let pod = |pod: Value| json!({ "spec": { "template": { "spec": pod } } });
    let mut cases = vec![
        (
            policy("open", json!({ "podSelector": {}, "ingress": [] })),
            POLICIES,
            json!({ "spec": { "ingress": [{}] } }),
            "spec.ingress",
        ),
        (
            deployment("keyed", json!({ "tolerations": [{ "operator": "Exists" }] })),
            DEPLOYMENTS,
            pod(json!({ "tolerations": [{ "key": "a", "operator": "Exists" }] })),
            "tolerations",
        ),
        (
            deployment("wider", json!({ "nodeSelector": { "a": "", "b": "" } })),
            DEPLOYMENTS,
            pod(json!({ "nodeSelector": { "b": null } })),
            "nodeSelector",
        ),
        (
            with(deployment("scaled", json!({})), json!({ "spec": { "replicas": 1 } })),
            DEPLOYMENTS,
            json!({ "spec": { "replicas": 3 } }),
            "spec.replicas",
        ),
        (gadget("only", json!({ "on": false })), GADGETS, json!({ "spec": { "on": true } }), "spec.on"),
    ];
    // Before that, the server merges a selector key by key, so `{}` says nothing about it.
    if lab.release.minor > 18 {
        let narrower = json!({ "spec": { "podSelector": { "matchLabels": { "a": "b" } } } });
        cases.push((policy("narrow", json!({ "podSelector": {} })), POLICIES, narrower, "spec.podSelector"));
    }
    // Before that, an apply leaves a keyed list in the order that it has.
    if lab.release.minor > 24 {
        let [first, second] = ["first", "second"].map(|name| json!({ "name": name, "image": "none" }));
        let ordered = deployment("ordered", json!({ "initContainers": [first, second] }));
        cases.push((
            ordered,
            DEPLOYMENTS,
            pod(json!({ "initContainers": [second, first] })),
            "initContainers",
        ));
    }
    let mut objects = vec![gadgets(json!({ "on": { "type": "boolean" } }))];
    objects.extend(cases.iter().map(|(manifest, ..)| manifest.clone()));
    let host = machine(lab, "cp-1", "", &objects);
    host.bootstrap();
    for (manifest, collection, edit, field) in cases {
        let name = manifest["metadata"]["name"].as_str().unwrap();
        let path = format!("{collection}/{name}");
        let before = lab.get(&path)["spec"].take();
        carry(&host, "", &objects);
        host.bootstrap();
        host.run("plan --exit-code").exits(0);
        lab.acting_as("rival")
            .patch(&format!("{path}{}", if name == "scaled" { "/scale" } else { "" }), edit);
        host.run("plan --exit-code").exits(1).says(&[name, "drift", field]);
        carry(&host, "force = true", &objects);
        host.bootstrap();
        assert_eq!(lab.get(&path)["spec"], before, "{name}");
    }
}

fn a_key_that_the_manifest_drops_goes(lab: &Lab) {
    let host =
        machine(lab, "cp-1", "", &[deployment("drops", json!({ "nodeSelector": { "a": "", "b": "" } }))]);
    host.bootstrap();
    carry(&host, "", &[deployment("drops", json!({ "nodeSelector": { "a": "" } }))]);
    host.bootstrap();
    assert_eq!(pod_of(lab, "drops")["nodeSelector"], json!({ "a": "" }));
}

fn what_kubectl_made_is_taken_over(lab: &Lab) {
    let container =
        json!({ "name": "main", "image": "none", "resources": { "requests": { "cpu": "1000m" } } });
    let same = deployment("same", json!({ "containers": [container] }));
    let host = machine(
        lab,
        "cp-1",
        "",
        &[with(map("made", "1"), json!({ "data": { "dropped": "1" } })), same.clone()],
    );
    lab.kubectl(&["apply", "-f", host.files.path("all.json").to_str().unwrap()]);
    lab.acting_as("helm").patch(&map_path("made"), json!({ "data": { "theirs": "1" } }));
    let before = pod_of(lab, "same");

    carry(&host, "", &[map("made", "2"), same]);
    host.run("plan")
        .exits(0)
        .says(&[r#"~ data.a: "1" -> "2""#, "- data.dropped"])
        .never_says("deployment/default/same");
    host.bootstrap().never_says("restart");
    assert_eq!(lab.get(&map_path("made"))["data"], json!({ "a": "2", "theirs": "1" }));
    assert_eq!(pod_of(lab, "same"), before);
}

fn what_the_server_rewrites_is_applied_once(lab: &Lab) {
    let secret = object("v1", "Secret", "untyped", json!({ "type": "", "stringData": { "a": "b" } }));
    let host = machine(lab, "cp-1", "force = true", &[secret]);
    lab.clear_audit();
    host.bootstrap();
    host.bootstrap();
    assert_eq!(
        (&lab.get(&format!("{SECRETS}/untyped"))["type"], lab.object_writes().len()),
        (&json!("Opaque"), 1)
    );
}

fn the_server_judges(release: &'static Release) {
    let lab = two_node_site(release).without_health();
    for case in [
        empty_values_are_written_to_objects_that_exist,
        changes_that_look_like_defaults_are_noticed_and_put_back,
        a_key_that_the_manifest_drops_goes,
        what_kubectl_made_is_taken_over,
        what_the_server_rewrites_is_applied_once,
    ] {
        case(&lab);
        lab.delete(PAGE);
    }
}

#[test]
fn the_server_judges_on_1_18() {
    the_server_judges(&V1_18);
}

#[test]
fn the_server_judges_on_1_24() {
    the_server_judges(&V1_24);
}

#[test]
fn the_server_judges_on_1_34() {
    the_server_judges(&V1_34);
}

#[test]
fn a_manifest_that_is_only_part_of_an_object_takes_nothing_from_kubectl() {
    let lab = site().without_health();
    let host = machine(&lab, "cp-1", "", &[deployment("app", json!({}))]);
    lab.kubectl(&["apply", "-f", host.files.path("all.json").to_str().unwrap()]);
    carry(&host, "", &[object("apps/v1", "Deployment", "app", json!({ "spec": { "replicas": 2 } }))]);
    host.bootstrap();
    assert_eq!(lab.get(&format!("{DEPLOYMENTS}/app"))["spec"]["replicas"], 2);
}

#[test]
fn an_aggregated_role_gets_a_new_label_and_keeps_its_rules() {
    let lab = two_node_site(&V1_34);
    lab.start_controllers("clusterrole-aggregation-controller");
    let selectors = json!([{ "matchLabels": { "rbac.authorization.k8s.io/aggregate-to-view": "true" } }]);
    let rest = json!({ "aggregationRule": { "clusterRoleSelectors": selectors }, "rules": [] });
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "gathered", rest);
    let (host, path) =
        (machine(&lab, "cp-1", "", std::slice::from_ref(&role)), format!("{CLUSTER_ROLES}/gathered"));
    host.bootstrap();
    let rules = wait_for("the rules", || {
        lab.get(&path)["rules"].as_array().filter(|rules| !rules.is_empty()).cloned()
    });
    carry(&host, "", &[with(role, json!({ "metadata": { "labels": { "new": "" } } }))]);
    host.bootstrap().never_says("drift");
    let live = lab.get(&path);
    assert_eq!((&live["metadata"]["labels"]["new"], &live["rules"]), (&json!(""), &json!(rules)));
}

#[test]
fn a_repair_by_tolerate_is_no_conflict_with_a_later_manifest() {
    let lab = site().without_health();
    let keys = "namespace = 'kube-system'\n[tolerate.net]\nnamespace = 'kube-system'\ndaemonset = 'net'\ntaints = ['a']";
    let net = |key: &str| {
        workload("DaemonSet", "net", json!({ "tolerations": [{ "key": key, "operator": "Exists" }] }))
    };
    let tolerated =
        || Vec::from_iter(lab.tolerations("net").as_array().unwrap().iter().map(|one| one["key"].clone()));
    let host = machine(&lab, "cp-1", keys, &[net("first")]);
    let mut agent = host.serve();
    let stripped = json!({ "spec": net("first")["spec"] });
    lab.acting_as("helm").patch(&format!("{DAEMONSETS}/net"), stripped);
    until("the repair", || tolerated() == ["a", "first"]);
    agent.stop();

    carry(&host, keys, &[net("second")]);
    host.bootstrap();
    assert_eq!(tolerated(), ["a", "second"]);
}

#[test]
fn an_unchanged_restart_writes_nothing_and_passes_while_a_webhook_is_down() {
    let lab = two_node_site(&V1_34);
    let secret = object("v1", "Secret", "s", json!({ "stringData": { "a": "b" } }));
    let host = machine(&lab, "cp-1", "force = true", &[map("a", "1"), map("b", "1"), secret]);
    host.bootstrap();
    lab.patch(&map_path("a"), json!({ "metadata": { "labels": { "unrelated": "" } } }));
    let _webhook = SilentWebhook::register(&lab, "validating", "configmaps", "Fail", 1);
    lab.clear_audit();
    host.bootstrap();
    host.run("plan --exit-code").exits(0);
    let is_read = |request: &String| ["get ", "list ", "watch "].iter().any(|verb| request.starts_with(verb));
    assert_eq!(lab.requests().into_iter().find(|request| !is_read(request)), None);
}

#[test]
fn a_restart_passes_while_a_webhook_is_down_and_another_writers_field_has_changed() {
    let lab = site().without_health();
    let proxy =
        Proxy::start(
            &lab,
            |seen| if seen.path.contains("dryRun") { Fault::Status(500) } else { Fault::None },
        );
    let host =
        machine(&lab, "cp-1", "force = true", &[deployment("app", json!({}))]).using(&proxy.kubeconfig);
    host.bootstrap();
    lab.patch(&format!("{DEPLOYMENTS}/app"), json!({ "spec": { "paused": true } }));
    host.bootstrap().says(&["the server could not check for drift: deployment/default/app"]);
}
