//! Manifests that kubectl takes, and things that are none.

use serde_json::json;

use crate::lab::*;

pub fn with_manifest(lab: &Lab, text: &str) -> Host {
    let host = lab.host("cp-1", &format!("apply.a.path = 'm.yaml'\n{QUICK}"));
    host.files.write("m.yaml", text);
    host
}

#[test]
fn the_cluster_gets_what_kubectl_would_store() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let text = "# c\n---\n\u{feff}apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  a: !!binary aGVsbG8=\n  b: \"x\"# c\n\
        ---\napiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: c}, data: {dash: -, on: 'off'}}]\n";
    let host = with_manifest(&lab, text);
    let stored =
        || [format!("{SECRETS}/s"), format!("{CONFIGMAPS}/c")].map(|path| lab.get(&path)["data"].take());
    let file = host.files.path("m.yaml");
    lab.kubectl(&["apply", "--filename", file.to_str().unwrap()]);
    let theirs = stored();
    lab.kubectl(&["delete", "--filename", file.to_str().unwrap()]);
    host.bootstrap();
    assert_eq!(stored(), theirs);
    assert_eq!(theirs, [json!({ "a": "aGVsbG8=", "b": "eA==" }), json!({ "dash": "-", "true": "off" })]);
}

#[test]
fn the_content_says_whether_a_file_is_json_and_its_name_does_not() {
    let host = Host::new("apply.a.path = 'm'");
    host.files.write("m/1.yaml", format!("{}\n{}", configmap("a"), configmap("b")));
    host.files.write("m/2.json", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}");
    host.run("render").exits(0).says(&["name: a", "name: b", "name: c"]);
    host.files.write("m/2.json", "{\"a\":\n[}");
    host.run("check").exits(2).says(&["2.json:2: not valid JSON"]);
}

#[test]
fn a_path_that_is_no_manifest_is_named_for_what_it_is() {
    let host = Host::new("");
    host.files.write("chart/Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0");
    host.files.write("chart/templates/a.yaml", "metadata:\n  name: {{ .Release.Name }}");
    host.files.write("chart.tgz", b"\x1f\x8b\x08\x00");
    host.files.write("overlay/kustomization.yaml", "resources: [a.yaml]");
    host.files.write(
        "named/kustomization.yml",
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nmetadata: {name: a}",
    );
    host.files.write("job.yaml", "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: a-}");
    for (path, cause) in [
        (
            "https://files.test/cni.yaml?token=hunter2",
            "config.toml:1: path is a URL, and nothing is downloaded",
        ),
        ("chart", "config.toml:1: chart is a Helm chart; install it with [helm.NAME]"),
        ("chart/templates", "is a Helm chart"),
        ("chart.tgz", "is a Helm chart"),
        ("overlay", "config.toml:1: overlay is for Kustomize; write kustomize in place of path"),
        ("overlay/kustomization.yaml", "is for Kustomize"),
        ("named", "is for Kustomize"),
        ("job.yaml", "job.yaml:1: as for kubectl apply, it needs metadata.name in place of generateName"),
    ] {
        host.configure(format!("apply.a.path = '{path}'"));
        host.run("check").exits(2).says(&[cause]).never_says("hunter2");
    }
    host.files.write(
        "flux/kustomization.yaml",
        "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: a}",
    );
    host.configure("apply.a.path = 'flux'");
    host.run("check").exits(0);
}

#[test]
fn a_step_may_have_the_name_of_one_of_our_keys() {
    let host = Host::new("");
    host.files.write("site/m.yaml", configmap("a").to_string());
    host.files.write("site/config.toml", "apply.labels.path = 'm.yaml'\napply.path.path = 'm.yaml'");
    host.run("check --config site/config.toml").exits(0);
}
