//! `--site` and `--facts`.

use std::fs;

use serde_json::json;

use super::*;

const IMAGE: &str = "--config image/config.toml";

fn image(config: &str, files: &[(&str, &str)]) -> Host {
    let host = offline("", files);
    host.files.write("image/config.toml", config);
    host
}

#[test]
fn a_sites_files_lie_over_the_images_as_if_they_had_been_copied_there() {
    let config = "wait_for_files = ['site.yaml']\nvars_files = ['site.yaml']
        apply.folder = { path = 'manifests', template = true }\napply.overlay.kustomize = 'overlays/edge'
        helm.chart = { chart = 'chart', values = ['values.yaml'] }";
    let host = image(
        config,
        &[
            ("image/site.yaml", "word: image"),
            ("image/manifests/1.yaml", &map("hidden", "b")),
            ("image/manifests/2.yaml", &map("kept", "{{ word }} {{ lookup('file', 'note') }}")),
            ("image/files/note", "of the image"),
            ("image/conf.d/10.toml", "apply.dropped.path = 'missing.yaml'"),
            ("image/overlays/edge/kustomization.yaml", "resources: [../../base]"),
            ("image/base/kustomization.yaml", "resources: [map.yaml]"),
            ("image/base/map.yaml", &map("base", "image")),
            ("image/chart/Chart.yaml", CHART),
            ("image/chart/templates/a.yaml", &map("chart", "{{ .Values.word }}")),
            ("image/values.yaml", "word: image"),
            ("shared.yaml", &map("shared", "b")),
            ("sites/a/site.yaml", "word: site"),
            ("sites/a/manifests/1.yaml", &map("replaced", "{{ lookup('file', 'note') }}")),
            ("sites/a/manifests/3.yaml", &map("added", "b")),
            ("sites/a/files/note", "of the site"),
            ("sites/a/conf.d/10.toml", "apply.outside.path = '../../shared.yaml'"),
            ("sites/a/base/map.yaml", &map("base", "site")),
            ("sites/a/chart/templates/b.yaml", &map("more", "b")),
            ("sites/a/values.yaml", "word: values"),
        ],
    );
    let objects = |args: &str| {
        let stdout = host.run(&format!("render {args}")).exits(0).stdout;
        Vec::from_iter(stdout.lines().filter(|line| !line.starts_with('#')).map(str::to_owned)).join("\n")
    };
    let overlaid = objects(&format!("{IMAGE} --site sites/a/"));
    assert_has(
        &overlaid,
        &["a: site of the site", "name: added", "name: shared", "a: site\n", "a: values", "name: more"],
    );
    host.run(&format!("render folder {IMAGE} --site sites/a"))
        .exits(0)
        .says(&["from sites/a/manifests/1.yaml:1", "from image/manifests/2.yaml:1"]);
    let copy = "cp -r image node && cp -rT sites/a node";
    assert!(
        std::process::Command::new("sh")
            .args(["-c", copy])
            .current_dir(host.files.path(""))
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(overlaid, objects("--config node/config.toml"));
    assert!(
        !fs::read_dir(host.files.path("")).unwrap().any(|entry| entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with("nodestrap-"))
    );
}

#[test]
fn a_link_in_the_image_leads_to_the_sites_file() {
    let files = [
        ("image/shared/a.yaml", &*map("a", "image")),
        ("a/shared/a.yaml", &map("a", "site")),
        ("image/m/b.yaml", &map("b", "b")),
    ];
    let host = image("apply.a.path = 'm'", &files);
    std::os::unix::fs::symlink("../shared/a.yaml", host.files.path("image/m/a.yaml")).unwrap();
    host.run(&format!("render {IMAGE} --site a")).exits(0).says(&["a: site"]);
}

#[test]
fn a_path_on_the_node_stands_for_the_images_folder() {
    let config = "wait_for_files = ['/run/cloud-init/done']\napply.a.path = '/etc/nodestrap/a.yaml'";
    image(config, &[("a/a.yaml", &map("it", "b"))])
        .run(&format!("render {IMAGE} --site a"))
        .exits(0)
        .says(&["name: it"]);
}

#[test]
fn a_missing_file_is_named_in_both_folders() {
    for (config, name) in [
        ("wait_for_files = ['site.yaml']", "site.yaml"),
        ("vars_files = ['site.yaml']", "site.yaml"),
        ("apply.a.path = 'm/a.yaml'", "m/a.yaml"),
        ("apply.a.kustomize = 'overlay'", "overlay"),
        ("helm.a.chart = 'a.tgz'", "a.tgz"),
        ("helm.a = { chart = 'chart', values = ['v.yaml'] }", "v.yaml"),
        ("patch.a = { resource = 'cm/a', path = 'p.yaml' }", "p.yaml"),
    ] {
        let host = image(config, &[("a/other", "\n"), ("image/chart/Chart.yaml", CHART)]);
        host.run(&format!("check {IMAGE} --site a"))
            .exits(2)
            .says(&[&format!("image/{name}"), &format!("there is no a/{name}")]);
    }
    let host = image("\n", &[("a/other", "\n")]);
    host.run(&format!("check {IMAGE} --site b")).exits(2).says(&["b: it is no folder"]);
    host.run(&format!("plan {IMAGE} --site a")).exits(2).says(&["a/kubeconfig: it does not exist"]);
}

#[test]
fn check_goes_through_all_sites_and_names_each_that_fails() {
    let config = "vars_files = ['site.yaml']\napply.storage = { path = '{{ storage }}.yaml', when = \"storage != 'none'\" }";
    let host = image(
        config,
        &[
            ("image/local.yaml", &map("a", "b")),
            ("a/site.yaml", "storage: local"),
            ("b/site.yaml", "storage: lcoal"),
            ("c/site.yaml", "storage: none"),
            ("d/site.yaml", "storag: local"),
        ],
    );
    host.run(&format!("check {IMAGE} --site a b c --site d")).exits(2).says(&[
        "a: valid\n",
        "b: error: image/config.toml:2: image/lcoal.yaml: No such file",
        "c: valid; apply.storage is off, because when = \"storage != 'none'\" is false",
        "d: error: image/config.toml:2: apply.storage.when: storage is undefined",
        "2 of 4 sites failed: b, d",
    ]);
    host.run(&format!("check {IMAGE} --site a c")).exits(0).says(&["All 2 sites are valid."]);
}

#[test]
fn the_facts_of_a_file_are_those_that_kubeadm_stores_for_it() {
    let lab = cluster();
    let template =
        map("facts", "'{{ cluster | to_json }} {{ cluster.pod_subnet.split(\",\") | ipv6 | first }}'");
    let host = with_files(
        lab.host("cp-1", "apply.a = { path = 'a.yaml', template = true }"),
        &[("a.yaml", &template)],
    );
    let networking = json!({ "podSubnet": "10.50.0.0/16,fd00:50::/56" });
    let settings = json!({ "kubernetesVersion": "1.34.3", "controlPlaneEndpoint": "localhost", "networking": networking });
    let file = lab.kubeadm_with("upload-config kubeadm", &settings);
    let live = host
        .run("render")
        .exits(0)
        .says(&["10.50.0.0/16,fd00:50::/56", "localhost:6443", "} fd00:50::/56"])
        .stdout;
    host.files
        .write("stored.yaml", lab.kubectl(&["get", "-n", "kube-system", "cm/kubeadm-config", "-o", "yaml"]));
    lab.clear_audit();
    for facts in [file.to_str().unwrap(), "stored.yaml"] {
        assert_eq!(host.run(&format!("render --facts {facts}")).exits(0).stdout, live);
    }
    assert_eq!(lab.requests(), [""; 0]);
}

#[test]
fn with_facts_a_fault_is_no_mere_warning_and_a_site_can_have_its_own() {
    let host = image(
        "apply.a = { path = 'a.yaml', template = true }\nhelm.a.chart = 'chart'",
        &[
            ("image/a.yaml", &map("a", "{{ cluster.pod_subnet }}")),
            ("image/chart/Chart.yaml", CHART),
            ("image/chart/templates/a.yaml", &map("chart", "{{ .Capabilities.KubeVersion.Version }}")),
            ("image/kubeadm.yaml", FACTS),
            (
                "a/kubeadm.yaml",
                "kind: ClusterConfiguration\nkubernetesVersion: v1.30.1\nnetworking: {podSubnet: 10.9.0.0/16}",
            ),
            ("other.yaml", "kind: JoinConfiguration"),
        ],
    );
    host.run(&format!("check {IMAGE}")).exits(0).says(&["Rendered with samples"]);
    host.run(&format!("check {IMAGE} --facts image/kubeadm.yaml"))
        .exits(2)
        .says(&["cluster.pod_subnet is undefined"]);
    host.run(&format!("render {IMAGE} --facts image/kubeadm.yaml --site a"))
        .exits(0)
        .says(&["a: 10.9.0.0/16", "a: v1.30.1"]);
    host.run(&format!("render {IMAGE} --site a")).exits(1).says(&["a/kubeconfig", "with --facts"]);
    host.run(&format!("check {IMAGE} --facts other.yaml"))
        .exits(2)
        .says(&["other.yaml: it has no ClusterConfiguration"]);
}

#[test]
fn plan_takes_a_sites_kubeconfig_and_needs_no_node() {
    let lab = cluster();
    let config = "vars_files = ['site.yaml']\napply.a = { path = 'a.yaml', template = true }";
    let kubeconfig = fs::read_to_string(lab.file("admin.conf")).unwrap();
    let host = image(
        config,
        &[
            ("image/a.yaml", &map("{{ site }}", "b")),
            ("a/site.yaml", "site: lyon"),
            ("a/kubeconfig", &kubeconfig),
        ],
    );
    let host = host.with_env("KUBECONFIG", "/nonexistent");
    host.run(&format!("plan {IMAGE} --site a --exit-code"))
        .exits(1)
        .says(&["configmap/default/lyon"])
        .never_says("untaint");
    host.run(&format!("plan {IMAGE} --site a --node-name cp-1"))
        .exits(0)
        .says(&["configmap/default/lyon", "untaint"]);
    assert_eq!(lab.writes(), [""; 0]);
}
