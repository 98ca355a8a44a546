//! No slip in a Secret or a kubeconfig brings one of its values into a message.

use fastrand::Rng;
use serde_json::json;

use super::manifests::with_manifest;
use crate::lab::*;

const SECRET: &str =
    "apiVersion: v1\nkind: Secret\nmetadata:\n  name: s\n  namespace: default\ntype: Opaque\n";

#[test]
fn a_password_that_slipped_into_a_key_or_a_name_is_neither_shown_nor_sent() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let mut slips = Vec::from_iter(
        [
            "{password:hunter2}",
            "\n  password:hunter2",
            "{password:hunter2: 1}",
            "[hunter2]",
            "{password: abc,hunter2: 1}",
            "{password=hunter2}",
        ]
        .map(|data| format!("{SECRET}stringData: {data}")),
    );
    slips.extend(
        ["data: {a: hunter2}", "strngData: {a: hunter2}", "hunter2: a"].map(|line| format!("{SECRET}{line}")),
    );
    slips.extend(SECRET.lines().map(|line| SECRET.replace(line, &format!("{line}\n    password:hunter2"))));
    slips.push(format!("{SECRET}  hunter2"));
    for slip in slips {
        let host = with_manifest(&lab, &slip);
        for command in ["render", "plan", "run --once"] {
            host.run(command).exits(2).says(&["m.yaml:"]).never_says("hunter2");
        }
    }
    let patch = "[patch.a]\nresource = 'secret/s'\npatch = 'stringData: {password:hunter2}'";
    lab.host("cp-1", patch).run("run --once").exits(2).says(&["a space missing"]).never_says("hunter2");
    assert_eq!(lab.requests(), [""; 0]);

    let miswritten = format!("{}stringData: {{a: hunter2}}", SECRET.replace("Secret", "secret"));
    with_manifest(&lab, &miswritten).run("render").exits(0).never_says("hunter2");
}

#[test]
fn a_webhook_that_is_down_is_named_for_a_secret_too() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let webhook = json!({
        "name": "guard.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": { "url": format!("https://127.0.0.1:{}", free_port()) },
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "default" } },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"] }],
    });
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    lab.create(webhooks, json!({ "metadata": { "name": "guard" }, "webhooks": [webhook] }));
    let probe = json!({ "metadata": { "name": "probe" } });
    until("the webhook to count", || lab.call("POST", &format!("{SECRETS}?dryRun=All"), &probe).0 == 500);
    let mut agent = with_manifest(&lab, &format!("{SECRET}stringData: {{a: hunter2}}")).start("run");
    agent.await_status("the webhook guard.example.com could not be called");
    agent.stop().never_says("hunter2").never_says("aHVudGVyMg");
}

const SLIPS: [&str; 12] = [":", ": ", "- ", "\n  ", "\n    ", "{", "}", "[", "*", "&", "!", "|"];

/// A value that is made a well-formed key, or a name, is no longer one. So it has a `+`, which neither can have.
#[test]
fn no_seeded_slip_shows_a_value() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let secret =
        format!("{SECRET}stringData:\n  a: +hunter2+\n  b: '+hunter2+'\ndata: {{c: +hunter2+abc}}\n");
    let head = format!(
        "current-context: a\nclusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:{}', insecure-skip-tls-verify: true}}}}]\n",
        lab.port
    );
    let tail = "contexts:\n- name: a\n  context:\n    cluster: a\n    user: a\nusers:\n- name: a\n  user:\n    token: +hunter2+\n    \
        client-key-data: +hunter2+\n    client-certificate: ''\n";
    let (host, mut rng, mut loaded) = (with_manifest(&lab, ""), Rng::with_seed(1), 0);
    let visitor = Host::new("");
    for _ in 0..300 {
        let slip = mutation::mutate(&secret, "a", &SLIPS, &mut rng);
        host.files.write("m.yaml", &slip);
        visitor.files.write("k", format!("{head}{}", mutation::mutate(tail, "a", &SLIPS, &mut rng)));
        for mut command in
            [host.command("render"), host.command("plan"), visitor.command("plan --kubeconfig k")]
        {
            let output = command.output().unwrap();
            loaded += usize::from(output.status.success());
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(!said.contains("+hunter2+") && output.status.code().is_some(), "{slip}\n{said}");
        }
    }
    assert!(loaded > 30, "{loaded}");
}
