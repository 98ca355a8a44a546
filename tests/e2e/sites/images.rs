//! `nodestrap images`.

use serde_json::json;

use super::*;

fn pod(name: &str, annotations: &str, image: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\n  annotations: {{{annotations}}}\nspec:\n  containers:\n  - name: main\n    image: {image}\n"
    )
}

#[test]
fn it_lists_what_manifests_overlays_patches_charts_and_hooks_name_and_says_what_it_cannot_see() {
    let patch = |image: &str| format!("patch.spec.containers = [{{ name = 'main', image = '{image}' }}]");
    let config = format!(
        "apply.plain.path = 'plain'\napply.overlay.kustomize = 'overlay'\napply.off = {{ path = 'off.yaml', when = false }}
        helm.chart = {{ chart = 'chart', values = ['values.yaml'] }}
        [patch.folded]\nresource = 'pod/replaced'\n{}\n[patch.in-chart]\nresource = 'pod/patched'\n{}\n[patch.theirs]\nresource = 'pod/theirs'\n{}",
        patch("folded:2"), patch("in-chart:2"), patch("theirs:2"),
    );
    let job = json!({ "initContainers": [{ "name": "a", "image": "init:1" }], "containers": [{ "name": "b", "image": "cron:1" }] });
    let cron = json!({ "apiVersion": "batch/v1", "kind": "CronJob", "metadata": { "name": "c" }, "spec": { "jobTemplate": { "spec": { "template": { "spec": job } } } } });
    let custom = "{apiVersion: monitoring.example/v1, kind: Prometheus, metadata: {name: p}, spec: {image: 'custom:1'}}";
    let chart = [
        pod("app", "", "{{ .Values.registry }}/app:1"),
        format!("---\n{}", map("helper", "'image: unseen:1'")),
        pod("patched", "", "superseded:1"),
        pod("hook", "helm.sh/hook: pre-install", "hook:1"),
        format!(
            "{{{{ if .Release.IsUpgrade }}}}\n{}{{{{ end }}}}",
            pod("migrate", "helm.sh/hook: pre-upgrade", "upgrade:1")
        ),
    ];
    let host = offline(
        &config,
        &[
            ("plain/pods.yaml", &(pod("replaced", "", "superseded:1") + &pod("again", "", "cron:1"))),
            ("plain/cron.json", &cron.to_string()),
            ("plain/custom.yaml", custom),
            ("plain/map.yaml", &map("map", "'image: no:1'")),
            ("off.yaml", &pod("off", "", "off:1")),
            ("overlay/kustomization.yaml", "resources: [pod.yaml]\nimages: [{name: base, newTag: '2'}]"),
            ("overlay/pod.yaml", &pod("overlay", "", "base:1")),
            ("chart/Chart.yaml", CHART),
            ("chart/templates/all.yaml", &chart.concat()),
            ("chart/charts/sub/Chart.yaml", "apiVersion: v2\nname: sub\nversion: 1.0.0"),
            ("chart/charts/sub/templates/pod.yaml", &pod("sub", "", "sub@sha256:00ff")),
            ("values.yaml", "registry: one.example"),
            ("two/values.yaml", "registry: two.example"),
            ("three/unrelated", "\n"),
        ],
    );
    let listed = host.run("images").exits(0).says(&[
        "Not listed: images that an operator or a webhook chooses",
        "Look at apply.plain, helm.chart.",
    ]);
    let expected = "base:2 cron:1 custom:1 folded:2 hook:1 in-chart:2 init:1 one.example/app:1 sub@sha256:00ff theirs:2 upgrade:1 ";
    assert_eq!(listed.stdout.replace('\n', " "), expected);
    let of_two = host.run("images --site two three").exits(0).stdout;
    assert_eq!(of_two.replace('\n', " "), expected.replace("upgrade", "two.example/app:1 upgrade"));
}

#[test]
fn an_image_from_a_vault_is_listed_only_with_show_secrets() {
    let variables = format!(
        "registry: {}token: {}",
        vault::encrypt_string("hunter2.example"),
        vault::encrypt_string("other")
    );
    let pods = pod("a", "", "my{{ registry }}/a:1") + &pod("b", "token: '{{ token }}'", "b:v{{ 1 + 1 }}");
    let files = [("site.yaml", &*variables), ("pods.yaml", &pods), ("password", vault::PASSWORD)];
    let host =
        offline("vars_files = ['site.yaml']\napply.a = { path = 'pods.yaml', template = true }", &files);
    let listed = host
        .run("images --vault-password-file password")
        .exits(1)
        .says(&["lacks images of apply.a"])
        .never_says("hunter2");
    assert_eq!(listed.stdout, "b:v2\n");
    assert_eq!(
        host.run("images --vault-password-file password --show-secrets").exits(0).stdout,
        "b:v2\nmyhunter2.example/a:1\n"
    );
}
