//! A cluster that the first release set up. That kept no records.

use super::*;

#[test]
#[ignore = "builds the first release: make test-compatibility"]
fn the_releases_objects_are_taken_over_with_no_write_and_so_no_restart() {
    let lab = two_node_site(&V1_34).without_health();
    let secret = object("v1", "Secret", "s", json!({ "stringData": { "a": "b" } }));
    let app = with(workload("Deployment", "app", json!({})), json!({ "spec": { "replicas": 1 } }));
    let keys = "[apply.net]\npath = 'net.yaml'\n[tolerate.net]\nnamespace = 'net'\ndaemonset = 'plugin'\ntaints = ['a']";
    let host = machine(
        &lab,
        "cp-1",
        keys,
        &[secret.clone(), app.clone(), job("j", "1", json!({})), map("dropped", "1")],
    );
    host.files.write("net.yaml", include_str!("../../fixtures/plugin.yaml"));
    host.running_release(first_release()).bootstrap();
    lab.acting_as("hpa").patch(&format!("{DEPLOYMENTS}/app/scale"), json!({ "spec": { "replicas": 5 } }));
    lab.clear_audit();

    host.run("plan").exits(0).says(&["No changes"]);
    let mut agent = host.serve();
    assert_has(&reason(&host), &["spec.replicas set by hpa"]);
    assert_eq!(lab.object_writes(), [""; 0]);
    lab.delete("/apis/apps/v1/namespaces/net/daemonsets/plugin");
    agent.await_log("daemonset/net/plugin: created again");
    agent.stop();
    carry(&host, &format!("prune = true\n{keys}"), &[secret, app, job("j", "1", json!({}))]);
    host.bootstrap();
    assert_eq!(maps(&lab), "");
}

#[test]
#[ignore = "builds the first release: make test-compatibility"]
fn what_the_release_only_shared_with_kubectl_keeps_kubectls_fields() {
    let lab = site();
    let host = machine(&lab, "cp-1", "", &[with(map("m", "1"), json!({ "data": { "theirs": "1" } }))]);
    lab.kubectl(&["apply", "-f", host.files.path("all.json").to_str().unwrap()]);
    carry(&host, "", &[with(map("m", "1"), json!({ "data": { "ours": "1" } }))]);
    host.running_release(first_release()).bootstrap();
    host.bootstrap();
    carry(&host, "", &[map("m", "2")]);
    host.bootstrap();
    assert_eq!(lab.get(&map_path("m"))["data"], json!({ "a": "2", "theirs": "1" }));
}
