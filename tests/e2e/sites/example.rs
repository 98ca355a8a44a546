//! `examples/`: one image and three sites.

use std::process::Command;

use k8s_openapi::ByteString;
use serde_json::json;

use super::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
const OFFLINE: &str =
    "--config image/config.toml --facts image/kubeadm.yaml --vault-password-file vault-password.txt";
const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const POOL: &str = "/apis/network.example/v1/addresspools/site";

fn copy(folder: &str, host: &Host) {
    assert!(
        Command::new("cp")
            .arg("-rT")
            .arg(format!("{EXAMPLES}/{folder}"))
            .arg(host.files.path(""))
            .status()
            .unwrap()
            .success()
    );
}

/// A machine with a checkout and no cluster.
fn checkout() -> Host {
    let host = offline("", &[]);
    copy("", &host);
    host
}

#[test]
fn the_sites_hold_only_variables_and_are_checked_offline() {
    let files = glob::glob(&format!("{EXAMPLES}/sites/*/*"))
        .unwrap()
        .map(|path| path.unwrap().file_name().unwrap().to_owned());
    assert_eq!(Vec::from_iter(files), ["site.yaml", "site.yaml", "site.yaml", "vault.yaml"]);
    let host = checkout();
    let sites = "--site sites/lyon-3 sites/oslo-1 sites/turin-2";
    host.run(&format!("check {OFFLINE} {sites}")).exits(0).says(&[
        "apply.storage is off",
        "untaint is off",
        "All 3 sites are valid.",
    ]);
    let images = host.run(&format!("images {OFFLINE} {sites}")).exits(0).stdout;
    let expected = [
        "example/ingress:2.4",
        "example/network:1.0",
        "turin.example/ingress:2.4",
        "turin.example/network:1.0",
    ];
    assert_eq!(images, expected.map(|image| format!("registry.{image}\n")).concat());
    host.run(&format!("render {OFFLINE} --site sites/turin-2"))
        .exits(0)
        .says(&[".dockerconfigjson: (hidden)"]);
}

fn has_all_of(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, field)| has_all_of(&live[key], field)),
        Value::Array(items) => live.as_array().is_some_and(|all| {
            all.len() == items.len() && all.iter().zip(items).all(|(live, item)| has_all_of(live, item))
        }),
        _ => live == wanted,
    }
}

/// Boots the image at the site, and holds the cluster against what `render` printed beforehand.
fn bring_up(lab: &Lab, site: &str, objects: usize) {
    let checkout = checkout();
    let rendered =
        checkout.run(&format!("render {OFFLINE} --site sites/{site} --show-secrets")).exits(0).stdout;

    let _kubelets = lab.run_pods("deployment,replicaset,daemonset,serviceaccount");
    let host = with_files(lab.host("cp-1", ""), &[])
        .with_env("ANSIBLE_VAULT_PASSWORD_FILE", &format!("{EXAMPLES}/vault-password.txt"));
    copy("image", &host);
    let mut agent = host.start("run --once");
    agent.await_status("site.yaml does not exist yet");
    copy(&format!("sites/{site}"), &host);
    agent.await_log("kubeadm-config does not exist yet");
    lab.add_node("cp-1 marked kubernetes.io/os=linux");
    for phase in ["addon kube-proxy", "addon coredns", "upload-config kubeadm"] {
        lab.kubeadm(phase, "10.50.0.0/16");
    }
    until("the bootstrap", || {
        // The network plugin would do this.
        lab.call("PATCH", &format!("{POOL}/status"), &json!({ "status": { "phase": "Announced" } }));
        !agent.is_running()
    });
    agent.finish().exits(0).never_says("replace-me");

    let documents = Vec::from_iter(rendered.split("---\n").skip(1));
    assert_eq!(documents.len(), objects);
    for document in documents {
        let file = checkout.files.write("object.yaml", document);
        let read = |verb: &[&str]| {
            lab.kubectl(&[verb, &["-o", "json", "-f", file.to_str().unwrap()]].concat())
                .parse::<Value>()
                .unwrap()
        };
        let live = read(&["get"]);
        assert!(
            has_all_of(&live, &read(&["create", "--dry-run=client", "--validate=false"])),
            "{document}\n{live:#}"
        );
    }
    assert_has(&data(lab, "kube-proxy", "config.conf"), &["strictARP: true"]);
    assert_eq!(lab.labels("cp-1")["topology.kubernetes.io/zone"], site);
    let written = lab.writes();
    host.bootstrap();
    host.run("plan --exit-code").exits(0);
    assert_eq!(lab.writes(), written);
}

fn data(lab: &Lab, name: &str, key: &str) -> String {
    lab.get(&format!("{SYSTEM}/configmaps/{name}"))["data"][key].as_str().unwrap().to_owned()
}

#[test]
fn the_site_with_no_storage_gets_ready() {
    let lab = Lab::borrow();
    bring_up(&lab, "lyon-3", 5);
    assert!(lab.list("/apis/storage.k8s.io/v1/storageclasses").is_empty() && lab.taints("cp-1").is_empty());
    assert_eq!(lab.get(POOL)["spec"]["addresses"], "192.0.2.239-192.0.2.254");
    let settings = json!({ "podSubnet": "10.50.0.0/16", "serviceSubnet": "10.96.0.0/12", "mtu": 1450 });
    assert_eq!(data(&lab, "network", "settings.json").parse::<Value>().unwrap(), settings);
    assert_has(&data(&lab, "coredns", "Corefile"), &["forward . 192.0.2.1 {\n", "kubernetes cluster.local "]);
}

#[test]
fn the_site_with_a_dedicated_control_plane_gets_ready() {
    let lab = Lab::borrow();
    bring_up(&lab, "oslo-1", 6);
    assert_eq!(lab.taints("cp-1"), ["node-role.kubernetes.io/control-plane:NoSchedule"]);
    assert_has(&lab.kubectl(&["get", "storageclass"]), &["local (default)"]);
    assert_has(&data(&lab, "coredns", "Corefile"), &["forward . 198.51.100.2 198.51.100.3 {\n"]);
}

#[test]
fn the_site_with_a_vault_gets_ready() {
    let lab = Lab::borrow();
    bring_up(&lab, "turin-2", 8);
    assert_has(&lab.kubectl(&["get", "storageclass"]), &["nfs (default)"]);
    let account = lab.get("/api/v1/namespaces/default/serviceaccounts/default");
    assert_eq!(account["imagePullSecrets"], json!([{ "name": "registry" }]));
    let ByteString(secret) =
        serde_json::from_value(lab.get(&format!("{SECRETS}/registry"))["data"][".dockerconfigjson"].take())
            .unwrap();
    let login = json!({ "username": "turin-puller", "password": "replace-me-7f3a" });
    assert_eq!(
        serde_json::from_slice::<Value>(&secret).unwrap(),
        json!({ "auths": { "registry.turin.example": login } })
    );
}
