//! `kustomize` in `[apply.NAME]`, with the real `kubectl`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::lab::*;

const TABLE: &str = "[apply.edge]\nkustomize = 'edge'\nprune = true\n";
const OVERLAY: &str = "resources: [../base]\nnamePrefix: edge-\nreplicas: [{name: web, count: 3}]\n";

fn with_overlay(host: Host, kustomization: &str) -> Host {
    host.files.write("base/kustomization.yaml", "resources:\n- web.json\n");
    host.files.write("base/web.json", workload("Deployment", "web", pod_spec(json!({}))).to_string());
    host.files.write("edge/kustomization.yaml", kustomization);
    host.with_env("PATH", V1_34.program("").to_str().unwrap())
}

#[test]
fn an_overlay_gives_what_kubectl_applies_and_is_then_kept_like_any_manifest() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    let generator =
        |value| format!("{OVERLAY}configMapGenerator: [{{name: site, literals: ['url=https://{value}']}}]");
    let host = with_overlay(lab.host("cp-1", &format!("{QUICK}{TABLE}")), &generator("one"));
    host.run("render").exits(0).says(&["name: edge-web", "replicas: 3"]);
    host.run("plan").exits(0).says(&["deployment/default/edge-web"]);
    let mut agent = host.serve();
    let folder = host.files.path("edge").display().to_string();
    let theirs = lab.kubectl(&["apply", "--server-side", "--dry-run=server", "-o", "json", "-k", &folder]);
    let theirs: Value = serde_json::from_str(&theirs).unwrap();
    assert_eq!(theirs["items"][0]["data"], lab.list(CONFIGMAPS)[0]["data"]);
    assert_eq!(theirs["items"][1]["spec"], lab.list(DEPLOYMENTS)[0]["spec"]);

    let path = format!("{DEPLOYMENTS}/edge-web");
    lab.delete(&path);
    until("the repair", || lab.exists(&path));

    host.files.write("edge/kustomization.yaml", generator("two"));
    agent.reload();
    let urls = || Vec::from_iter(lab.list(CONFIGMAPS).iter().map(|map| map["data"]["url"].clone()));
    until("the new ConfigMap alone", || urls() == ["https://two"]);

    host.files.write("edge/kustomization.yaml", "resources: [gone.yaml]");
    agent.reload();
    assert_has(&agent.log(), &["not reloaded", "gone.yaml"]);
}

#[test]
fn an_overlay_goes_with_patches_and_the_clusters_facts() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    lab.upload_facts("10.1.0.0/16");
    let patch = "[patch.p]\nresource = 'deployment/edge-web'\ntemplate = true\npatch.metadata.annotations.net = '{{ cluster.pod_subnet }}'";
    let host = with_overlay(lab.host("cp-1", &format!("{QUICK}{TABLE}{patch}")), OVERLAY);
    host.bootstrap().says(&["it is part of the manifest in apply.edge"]);
    assert_eq!(lab.get(&format!("{DEPLOYMENTS}/edge-web"))["metadata"]["annotations"]["net"], "10.1.0.0/16");
}

#[test]
fn an_overlay_that_does_not_build_blocks_and_no_manifest_is_applied() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let config = format!("{QUICK}{TABLE}[apply.other]\npath = 'base/web.json'");
    let host = with_overlay(lab.host("cp-1", &config), "resources: [gone.yaml]");
    host.run("run --once").exits(1).says(&["overlays blocked", "kubectl kustomize", "gone.yaml"]);
    assert_eq!(lab.object_writes(), [""; 0]);
}

#[test]
fn whatever_is_remote_is_refused_at_its_line() {
    for entry in [
        "resources:\n- https://me:hunter2@git.test/a//b?ref=v1",
        "resources:\n- github.com/a/b",
        "Bases:\n- git@git.test:a/b.git",
        "components:\n- me@git.test:a/b.git",
        "patches:\n- path: http://git.test/patch.yaml",
        "secretGenerator:\n- {name: a, files: ['key=https://git.test/key']}",
    ] {
        let host = with_overlay(Host::new(TABLE), OVERLAY);
        host.files.write("base/kustomization.yaml", entry);
        host.run("run").exits(2).says(&["base/kustomization.yaml:2: this is remote"]).never_says("hunter2");
    }
}

#[test]
fn a_url_in_a_plugins_own_file_is_not_fetched() {
    let plugin = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: 'http://LOCALHOST:PORT/p.yaml'}";
    // Go uses no proxy for `localhost`, but takes this spelling for any other host.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let host = with_overlay(Host::new(TABLE), "resources: [../base]\ntransformers: [plugin.yaml]");
    host.files
        .write("edge/plugin.yaml", plugin.replace("PORT", &server.local_addr().unwrap().port().to_string()));
    host.run("check").exits(2).says(&["kubectl kustomize"]);
    assert!(server.accept().is_err());
}

#[test]
fn check_names_what_is_missing_and_quotes_no_secret() {
    with_overlay(Host::new(TABLE), OVERLAY)
        .with_env("PATH", "/nowhere")
        .run("check")
        .exits(2)
        .says(&["the program kubectl"]);
    for (keys, message) in [
        ("kustomize = 'gone'", "config.toml:2: gone: No such file"),
        ("kustomize = '.'", "it is no folder with a kustomization.yaml"),
        ("kustomize = 'https://git.test/a'", "nothing is downloaded"),
        ("kustomize = 'edge'\npath = 'base'", "has both path and kustomize"),
        ("kustomize = 'edge'\ntemplate = true", "cannot have template with kustomize"),
    ] {
        with_overlay(Host::new(&format!("[apply.a]\n{keys}")), OVERLAY)
            .run("check")
            .exits(2)
            .says(&[message]);
    }
    for (kustomization, file, message) in [
        ("helmCharts: [{name: a}]", "", "install it with [helm.NAME]"),
        ("resources: []\nnamePrefix: a", "", "edge gives no objects"),
        ("secretGenerator: [{name: a, literals: [hunter2]}]", "", "literal sources"),
        ("secretGenerator: [{name: a, literals: hunter2}]", "", "kubectl kustomize"),
        ("resources: [f]", "{apiVersion: v1, stringData: {a: hunter2}}", "missing kind"),
        (
            "resources: [f]",
            "{apiVersion: v1, kind: Secret, stringData: {a: hunter2}}",
            "missing metadata.name",
        ),
        ("resources: [f]", "kind: Secret\ndata: [hunter2", "kubectl kustomize"),
        ("resources: [../base]\npatches: [{path: f}]", "stringData: {a: hunter2}", "kubectl kustomize"),
    ] {
        let host = with_overlay(Host::new(TABLE), kustomization);
        host.files.write("edge/f", file);
        host.run("check").exits(2).says(&[message]).never_says("hunter2");
    }
}

#[test]
fn a_single_run_waits_for_an_optional_overlay_and_a_slow_build_withdraws_the_condition() {
    let lab = Lab::borrow().without_health();
    lab.add_node("cp-1 marked");
    lab.host("cp-1", QUICK).bootstrap();
    let held_back = |keys: &str| {
        let host = with_overlay(lab.host("cp-1", &format!("{QUICK}{TABLE}{keys}")), OVERLAY);
        let gate = host.files.path("open");
        let kubectl = V1_34.program("kubectl");
        let script = format!("until [ -e {gate:?} ]; do sleep 0.1; done\nexec {kubectl:?} \"$@\"");
        host.with_script("kubectl", &script)
    };
    let host = held_back("optional = true");
    let mut agent = host.start("run --once");
    agent.await_log("cp-1 is bootstrapped");
    host.files.write("open", "");
    agent.finish().exits(0);
    assert!(lab.exists(&format!("{DEPLOYMENTS}/edge-web")));

    let host = held_back("");
    let mut agent = host.start("run");
    until("the condition to go", || lab.verdict("cp-1")["status"] == "False");
    assert_has(lab.verdict("cp-1")["message"].as_str().unwrap(), &["overlays: Kustomize is building"]);
    host.files.write("open", "");
    agent.await_ready();
}
