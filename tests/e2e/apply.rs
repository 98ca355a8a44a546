//! `[apply.NAME]`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::configuration::as_saved;
use crate::lab::*;

const CONFIG: &str = "untaint.settle = '0s'\n[apply.all]\npath = 'manifests'\n";

fn map(name: &str, data: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {data}\n")
}

fn applies_manifests_as_projects_publish_them(release: &'static Release) {
    let lab = Lab::borrow_of(release).without_health();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", CONFIG);
    let widget = json!({ "apiVersion": "x.test/v1", "kind": "Widget", "metadata": { "name": "w", "namespace": "net" } });
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [widget, crd("x.test", "v1", "Widget", "Namespaced")] });
    host.files.write("manifests/00-list.json", list.to_string());
    host.files.write("manifests/10-plugin.yml", include_str!("../fixtures/plugin.yaml"));
    host.files.write("manifests/README.md", "Not a manifest.");
    host.run("plan").exits(0).says(&[
        "daemonset/net/plugin",
        "widget/net/w",
        "+ create from manifests/10-plugin.yml:",
    ]);
    assert_eq!(lab.writes(), [""; 0]);

    host.bootstrap();
    assert!(lab.exists("/apis/x.test/v1/namespaces/net/widgets/w"));
    let plugin = lab.get("/apis/apps/v1/namespaces/net/daemonsets/plugin");
    assert_eq!(plugin["spec"]["template"]["spec"]["volumes"][0]["configMap"]["defaultMode"], 0o644);
    assert_eq!(plugin["metadata"]["managedFields"][0]["manager"], "nodestrap");

    // The server has rewritten quantities and filled in defaults, and someone has added a label.
    lab.patch(
        "/apis/apps/v1/namespaces/net/daemonsets/plugin",
        json!({ "metadata": { "labels": { "a": "b" } } }),
    );
    let written = lab.writes();
    host.bootstrap();
    host.run("plan").exits(0).says(&["No changes."]);
    assert_eq!(lab.writes(), written);
}

#[test]
fn applies_manifests_as_projects_publish_them_on_1_18() {
    applies_manifests_as_projects_publish_them(&V1_18);
}

#[test]
fn applies_manifests_as_projects_publish_them_on_1_34() {
    applies_manifests_as_projects_publish_them(&V1_34);
}

#[test]
fn a_reload_applies_edits_names_conflicts_and_deletes_nothing() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", CONFIG);
    let data = |name: &str| lab.get(&format!("{CONFIGMAPS}/{name}"))["data"].take();
    host.files
        .write("manifests/a.yaml", [map("edited", "{a: x, b: x}"), map("left", "{a: x}")].join("---\n"));
    let mut agent = host.serve();

    host.files.write("manifests/a.yaml", map("edited", "{a: x}"));
    agent.reload();
    agent.await_log("configmap/default/edited: updated");
    assert_eq!(
        (data("edited"), data("left"), lab.object_writes().len()),
        (json!({ "a": "x" }), json!({ "a": "x" }), 3)
    );
    agent.stop();

    lab.acting_as("helm").patch(&format!("{CONFIGMAPS}/edited"), json!({ "data": { "a": "theirs" } }));
    host.files.write("manifests/a.yaml", map("edited", "{a: x, c: x}"));
    host.run("run --once").exits(1).says(&[
        "apply.all blocked",
        "conflict with \"helm\"",
        ".data.a",
        "force = true",
    ]);
    assert_eq!(data("edited")["a"], "theirs");
    host.configure(format!("{CONFIG}force = true"));
    host.bootstrap();
    assert_eq!(data("edited")["a"], "x");
}

#[test]
fn a_kubeconfig_that_replaces_a_refused_one_starts_everything_again() {
    let (lab, expired) = (Lab::borrow(), Arc::new(AtomicBool::new(false)));
    lab.add_node("cp-1 marked");
    let refusing = expired.clone();
    let proxy =
        Proxy::start(&lab, move |_| if refusing.load(SeqCst) { Fault::Status(401) } else { Fault::None });
    let host = lab.host("cp-1", CONFIG).using(&proxy.kubeconfig);
    host.files.write("manifests/a.yaml", map("again", "{}"));
    let mut agent = host.serve();
    expired.store(true, SeqCst);
    lab.label("cp-1", INFRA, None);
    agent.await_status("api waiting");
    lab.delete(&format!("{CONFIGMAPS}/again"));
    std::fs::copy(lab.file("admin.conf"), &proxy.kubeconfig).unwrap();
    agent.await_ready();
    assert!(lab.exists(&format!("{CONFIGMAPS}/again")));
}

#[test]
fn a_broken_api_group_stops_only_its_own_objects() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let spec = json!({
        "group": "broken.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": { "namespace": "default", "name": "absent" },
    });
    lab.create(
        "/apis/apiregistration.k8s.io/v1/apiservices",
        json!({ "metadata": { "name": "v1.broken.test" }, "spec": spec }),
    );
    until("the group to fail", || lab.call("GET", "/apis/broken.test/v1", &Value::Null).0 == 503);
    let waits = "[wait.node]\nresource = 'no/cp-1'\ncondition = 'Ready'";
    let host = lab.host("cp-1", &format!("{CONFIG}optional = true\n{waits}"));
    let broken = "apiVersion: broken.test/v1\nkind: Thing\nmetadata: {name: x}\n---\n";
    host.files.write("manifests/a.yaml", format!("{broken}{}", map("after", "{}")));
    host.run("plan").exits(0).says(&["+ create from", "cannot discover broken.test/v1"]);
    let _agent = host.serve();
    until("the other object", || lab.exists(&format!("{CONFIGMAPS}/after")));
    until("the reason", || host.run("status").exits(0).stdout.contains("cannot discover broken.test/v1"));
}

#[test]
fn a_field_that_the_server_drops_is_applied_once() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", CONFIG);
    // Its feature gate is off in this release.
    host.files.write(
        "manifests/a.json",
        workload("Deployment", "gated", json!({ "hostnameOverride": "a" })).to_string(),
    );
    host.bootstrap();
    host.bootstrap();
    let stored = lab.get("/apis/apps/v1/namespaces/default/deployments/gated");
    assert_eq!(
        (&stored["spec"]["template"]["spec"]["hostnameOverride"], lab.object_writes().len()),
        (&Value::Null, 1)
    );
}

#[test]
fn one_bad_file_keeps_all_from_being_applied() {
    let lab = Lab::borrow();
    let host = lab.host("cp-1", CONFIG);
    host.files.write("manifests/a.yaml", map("good", "{a: x}"));
    let bomb: String = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (bad, cause) in [
        ("\n\nkind: ConfigMap\nmetadata: {name: x}".into(), "b.yaml:3: not a Kubernetes object: apiVersion"),
        ("metadata:\n\tname: x".into(), "b.yaml:2: not valid YAML"),
        (map("good", "{a: other}"), "is defined differently at manifests/a.yaml:1"),
        (map("../x", "{}"), "cannot be the name"),
        (format!("k0: &a0 x\n{bomb}"), "aliases expand past the limit"),
        ("[".repeat(100_000), "limit"),
        ("#".repeat(17 << 20), "limit of 16 MiB"),
    ] {
        host.files.write("manifests/b.yaml", bad);
        host.run("run --once").exits(2).says(&[cause]);
    }
    assert_eq!(lab.writes_and_events(), [""; 0]);
}

#[test]
fn manifests_as_people_save_them_give_the_clean_result() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let host = lab.host("cp-1", CONFIG);
    let text = "apiVersion:\tv1\nkind: ConfigMap\t# tab\nmetadata: {name: saved}\nimmutable: Off\ndata:\n  text: |\n    Grüße\n    two\n  z: x\n";
    for saved in as_saved(text) {
        host.files.write("manifests/a.yaml", saved);
        host.bootstrap();
        assert_eq!(lab.get(&format!("{CONFIGMAPS}/saved"))["data"]["text"], "Grüße\ntwo\n");
    }
    assert_eq!(lab.object_writes().len(), 1);
    host.files.write("manifests/a.yaml", [map("saved", "").as_bytes(), b"  a: caf\xe9\n"].concat());
    host.run("check").exits(2).says(&["a.yaml:5: this is not UTF-8"]);
}

#[test]
fn a_secrets_data_appears_in_no_plan_log_error_or_annotation() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let (host, path) = (lab.host("cp-1", CONFIG), "/api/v1/namespaces/default/secrets/s");
    let attempt = |body: &str, command: &str, code: i32| {
        host.files.write(
            "manifests/s.yaml",
            format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{body}"),
        );
        // "hunter" in base64 is aHVudGVy.
        host.run(command).exits(code).never_says("hunter").never_says("aHVudGVy")
    };
    attempt("stringData: {key: hunter2}", "plan", 0).says(&["secret/default/s"]);
    attempt("stringData: {key: hunter2}", "run --once", 0);
    let annotations = lab.get(path)["metadata"]["annotations"].take();
    attempt("stringData: {key: hunter2}", "run --once", 0);
    assert_eq!(lab.object_writes().len(), 1);
    attempt("stringData: {key: hunter3}", "plan --json", 0).says(&["~ data.key"]);
    attempt("stringData: {key: hunter3}", "run --once", 0);
    let secret = lab.get(path);
    assert_eq!(
        (&secret["data"]["key"], &secret["metadata"]["annotations"]),
        (&json!("aHVudGVyMw=="), &annotations)
    );

    attempt("data: {key: hunter2!}", "run --once", 2).says(&["s.yaml:1", "not base64"]);
    attempt("stringData: {key: [hunter2}", "run --once", 2);
    attempt("type: kubernetes.io/dockercfg\nstringData: {.dockercfg: hunter2}", "run --once", 1)
        .says(&["--show-secrets"]);
    attempt("immutable: hunter2", "run --once", 1).says(&["--show-secrets"]);
    lab.acting_as("vault").patch(path, json!({ "stringData": { "key": "hunter4" } }));
    attempt("stringData: {key: hunter5}", "run --once", 1).says(&["vault", "force = true"]);
    attempt("stringData: {key: hunter5}", "plan", 1).says(&["~ data.key: (hidden)"]);
    let events = Value::from(lab.list(EVENTS)).to_string();
    assert!(
        events.contains("secret/default/s") && !events.contains("hunter") && !events.contains("aHVudGVy")
    );
}
