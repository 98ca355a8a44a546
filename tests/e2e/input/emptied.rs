//! A file that a power cut or a full disk has left with no bytes.

use serde_json::json;

use crate::lab::*;

const CONFIG: &str = "
    vars_files = ['vars.yaml']
    apply.plain = { path = 'plain', prune = true }
    apply.rendered = { path = 'rendered.j2', template = true }
    apply.overlay.kustomize = 'overlay'
    patch.it = { resource = 'cm/plain', path = 'patch.yaml', template = true }
    helm.it = { chart = 'chart', values = ['values.yaml'] }";

fn files() -> Vec<(&'static str, String)> {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "plain" } });
    let rendered = configmap("rendered").to_string().replace(r#""b""#, r#""{{ lookup('file', 'word') }}""#);
    vec![
        ("config.toml", CONFIG.into()),
        ("conf.d/dedicated.toml", "untaint.enabled = false\ninfra.enabled = false".into()),
        ("vars.yaml", "a: b".into()),
        ("plain/map.json", configmap("plain").to_string()),
        ("plain/secret.json", secret.to_string()),
        ("rendered.j2", format!("{rendered}\n{{% include 'part.j2' %}}")),
        ("part.j2", format!("---\n{}", configmap("part"))),
        ("word", "hello".into()),
        ("overlay/kustomization.yaml", "resources: [a.json, b.json]".into()),
        ("overlay/a.json", configmap("a").to_string()),
        ("overlay/b.json", configmap("b").to_string()),
        ("patch.yaml", "data: {c: d}".into()),
        ("values.yaml", "a: b".into()),
        ("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0".into()),
        ("chart/values.yaml", "a: b".into()),
        ("chart/templates/map.yaml", configmap("charted").to_string()),
    ]
}

#[test]
fn check_a_start_and_a_reload_refuse_it_and_a_comment_says_that_it_is_meant() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let programs = format!("{}:{}", HELM_4.folder(), V1_34.program("").display());
    let host = lab.host("cp-1", "").with_env("PATH", &programs);
    files().iter().for_each(|(name, content)| drop(host.files.write(name, content)));
    let mut agent = host.serve();
    until("all steps", || host.step("helm.it")["state"] == "satisfied" && host.run("status").code == Some(0));
    lab.clear_audit();
    for (name, content) in files().iter().filter(|(name, _)| *name != "chart/Chart.yaml") {
        host.files.write(name, "");
        let cause = format!("{name}: the file has no bytes");
        let cause = if *name == "word" { "cannot look up word: the file has no bytes" } else { &cause };
        host.run("check").exits(2).says(&[cause]);
        host.run("run --once").exits(2).says(&[cause]);
        agent.reload();
        let last = agent.log().lines().rfind(|line| line.contains("reloaded")).unwrap().to_owned();
        assert_has(&last, &["not reloaded", cause]);
        host.files.write(name, content);
    }
    assert_eq!(lab.writes(), [""; 0]);

    host.files.write("plain/secret.json", "# The Secret has moved.");
    agent.reload();
    until("the pruning", || !lab.exists(&format!("{SECRETS}/plain")));
}

#[test]
fn dev_null_is_still_no_configuration() {
    Host::new("").run("check --config /dev/null").exits(0);
}
