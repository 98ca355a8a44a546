//! The example site, and the example units that follow nodestrap.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::lab::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const COREDNS: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
const POOL: &str = "/apis/network.example/v1/addresspools/site";

/// What a kubelet and the network plugin would do next.
fn play_node(lab: &Lab) {
    for pod in lab.list(&format!("{SYSTEM}/pods")) {
        let path = format!("{SYSTEM}/pods/{}", pod["metadata"]["name"].as_str().unwrap());
        let status = json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
        if pod["metadata"]["deletionTimestamp"].is_string() {
            lab.call("DELETE", &format!("{path}?gracePeriodSeconds=0"), &Value::Null);
        } else if pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] != "Running" {
            lab.call("PATCH", &format!("{path}/status"), &json!({ "status": status }));
        }
    }
    lab.call("PATCH", &format!("{POOL}/status"), &json!({ "status": { "phase": "Announced" } }));
}

/// Returns the site's address pool, its network settings and its Corefile.
fn bring_up(site: &str, pod_subnet: &str) -> (Value, Value, String) {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.start_controllers("daemonset,deployment,replicaset,serviceaccount");
    let host = lab.host("cp-1", "");
    let copied =
        Command::new("cp").arg("-rT").arg(format!("{EXAMPLES}/edge-site")).arg(host.files.path("")).status();
    assert!(copied.unwrap().success());

    let mut agent = host.start("run --once");
    agent.await_status("site.yaml does not exist yet");
    fs::copy(format!("{EXAMPLES}/sites/{site}.yaml"), host.files.path("site.yaml")).unwrap();
    agent.await_log("kubeadm-config does not exist yet");
    lab.add_node("cp-1 marked kubernetes.io/os=linux");
    for phase in ["addon kube-proxy", "addon coredns", "upload-config kubeadm"] {
        lab.kubeadm(phase, pod_subnet);
    }
    until("the bootstrap", || {
        play_node(&lab);
        !agent.is_running()
    });
    agent.finish().exits(0).never_says("replace-me");

    assert!(!lab.exists(&format!("{DAEMONSETS}/kube-proxy")));
    assert_eq!(lab.generation(COREDNS), 2);
    assert_has(&lab.kubectl(&["get", "storageclass"]), &["local (default)"]);
    assert_eq!(
        lab.get("/api/v1/namespaces/default/serviceaccounts/default")["imagePullSecrets"],
        json!([{ "name": "registry" }])
    );
    let ByteString(secret) =
        serde_json::from_value(lab.get(&format!("{SECRETS}/registry"))["data"][".dockerconfigjson"].take())
            .unwrap();
    assert_eq!(secret, fs::read(host.files.path("files/pull-secret.json")).unwrap().trim_ascii_end());

    let written = lab.writes();
    host.bootstrap();
    host.run("plan --exit-code").exits(0);
    assert_eq!(lab.writes(), written);
    let data = |name: &str, key: &str| {
        lab.get(&format!("{SYSTEM}/configmaps/{name}"))["data"][key].as_str().unwrap().to_owned()
    };
    (
        lab.get(POOL)["spec"]["addresses"].take(),
        data("network", "settings.json").parse().unwrap(),
        data("coredns", "Corefile"),
    )
}

#[test]
fn the_example_is_ready_at_a_site_that_keeps_the_defaults() {
    let (pool, settings, corefile) = bring_up("lyon-3", "10.50.0.0/16");
    assert_eq!(pool, "192.0.2.239-192.0.2.254");
    assert_eq!(
        settings,
        json!({ "podSubnet": "10.50.0.0/16", "serviceSubnet": "10.96.0.0/12", "mtu": 1450 })
    );
    assert_has(&corefile, &["lyon-3.edge.example {\n    forward . 192.0.2.1\n", "kubernetes cluster.local "]);
}

#[test]
fn the_example_is_ready_at_a_site_that_overrides_them() {
    let (pool, settings, corefile) = bring_up("oslo-1", "10.60.0.0/16");
    assert_eq!(pool, "198.51.100.111-198.51.100.126");
    assert_eq!(
        settings,
        json!({ "podSubnet": "10.60.0.0/16", "serviceSubnet": "10.96.0.0/12", "mtu": 1400 })
    );
    assert_has(&corefile, &["oslo-1.edge.example {\n    forward . 198.51.100.2 198.51.100.3\n"]);
}

/// Runs a unit's last command with its umask and the admin kubeconfig as its input. Returns the file that it wrote.
fn run_unit(lab: &Lab, unit: &str, written: &str) -> String {
    let setting = |name: &str| unit.lines().rev().find_map(|line| line.strip_prefix(name)).unwrap();
    let home = Sandbox::new();
    let mut shell = lab.as_admin("/bin/sh");
    shell.args([
        "-c",
        &format!("PATH=$PATH:/usr/bin:/bin; umask {}; {}", setting("UMask="), setting("ExecStart=")),
    ]);
    let output = shell
        .current_dir(home.path(""))
        .stdin(fs::File::open(lab.file("admin.conf")).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(home.path(written).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::read_to_string(home.path(written)).unwrap()
}

#[test]
fn the_example_units_write_a_private_kubeconfig_and_a_join_command_whose_token_exists() {
    let lab = Lab::borrow();
    let copy = run_unit(&lab, include_str!("../../systemd/kubeconfig-for@.service"), ".kube/config");
    assert_eq!(copy, fs::read_to_string(lab.file("admin.conf")).unwrap());

    let join = run_unit(&lab, include_str!("../../systemd/join-command.service"), "join");
    assert!(join.starts_with(&format!("kubeadm join 127.0.0.1:{} --token ", lab.port)), "{join}");
    let id = join.split("--token ").nth(1).unwrap().split('.').next().unwrap();
    assert!(lab.exists(&format!("{SYSTEM}/secrets/bootstrap-token-{id}")));
}
