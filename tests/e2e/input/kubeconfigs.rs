//! Kubeconfigs, read by nodestrap and by the real kubectl. The server's audit log says who each was.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::configuration::as_saved;
use crate::lab::*;

const SERVER: &str = "server: \"https://127.0.0.1:PORT\"";
const V1: &str = "client.authentication.k8s.io/v1";
const ADMIN: &str = "client-certificate: P-256.crt, client-key: P-256.key";

/// A control plane with a serving certificate for each kind, and credentials of each kind beside its own.
struct Bench {
    lab: Lab,
    tunnel: Tunnel,
    host: Host,
}

#[derive(Debug, PartialEq)]
struct Outcome {
    user: String,
    /// What a plugin was told, each time that it ran.
    plugin_calls: Vec<Value>,
}

impl Bench {
    fn start() -> Self {
        let mut lab = Lab::prepare(&V1_34);
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/certificates.sh");
        let made = Command::new(script).current_dir(lab.file("")).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let read = |name: &str| fs::read_to_string(lab.file(name)).unwrap();
        let answer = |version: &str, status: Value| {
            json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }).to_string()
        };
        let pair = |name: &str, token: &str| {
            let (certificate, key) = (read(&format!("{name}.crt")), read(&format!("{name}.key")));
            answer(V1, json!({ "clientCertificateData": certificate, "clientKeyData": key, "token": token }))
        };
        let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        for (name, content) in [
            (
                "tokens.csv",
                "token-one,one,1,system:masters\ntoken-two,two,2,system:masters\n0123,number,3".into(),
            ),
            ("one.token", "token-one".into()),
            ("two.token", " token-two\r\n".into()),
            ("empty.token", "\n".into()),
            ("two.json", answer(V1, json!({ "token": "token-two" }))),
            ("beta.json", answer(&format!("{V1}beta1"), json!({ "token": "token-two" }))),
            (
                "lasting.json",
                answer(
                    V1,
                    json!({ "token": "token-two", "expirationTimestamp": "2999-01-01T00:00:00+01:00" }),
                ),
            ),
            ("certificate.json", pair("version-1", "")),
            ("expired-and-token.json", pair("expired", "token-two")),
            ("junk.json", "hunter2".into()),
            (
                "bundle.crt",
                format!("# Ours\n{}{damaged}{}{}", read("middle.crt"), read("P-256.key"), read("ca.crt")),
            ),
        ] {
            fs::write(lab.file(name), content).unwrap();
        }
        let servers = read("servers");
        lab.api_flags
            .extend(servers.lines().map(|name| format!("--tls-sni-cert-key={name}.crt,{name}.key:{name}")));
        lab.api_flags.push("--token-auth-file=tokens.csv".into());

        let script = format!(
            "cd {}\necho \"$KUBERNETES_EXEC_INFO\" >>calls\necho hunter2 >&2\ncat \"${{1:-$ANSWER}}\"",
            lab.file("").display()
        );
        let host = Host::new("").with_script("plugin", &script);
        let host = host.with_env("SSL_CERT_FILE", lab.file("ca-ED25519.crt").to_str().unwrap());
        std::os::unix::fs::symlink(host.files.path("bin"), lab.file("bin")).unwrap();
        let lab = lab.boot();
        Self { tunnel: Tunnel::start(&lab), lab, host }
    }

    fn expand(&self, text: &str) -> String {
        let plugin = format!("apiVersion: {V1}, command: bin/plugin, interactiveMode: IfAvailable");
        let text = text
            .replace("CLUSTER", "SERVER, certificate-authority: ca.crt")
            .replace("SERVER", SERVER)
            .replace("ADMIN", ADMIN)
            .replace("PLUGIN", &plugin)
            .replace("PORT", &self.lab.port.to_string())
            .replace("TUNNEL", &self.tunnel.port.to_string())
            .replace("FOLDER", self.lab.file("").to_str().unwrap());
        let inline = |name: &str| {
            let encoded =
                BASE64_STANDARD.encode(fs::read(self.lab.file(name.trim_end_matches('/'))).unwrap());
            let lines = encoded.as_bytes().chunks(64).map(|line| str::from_utf8(line).unwrap());
            Value::from(Vec::from_iter(lines).join(if name.ends_with('/') { "\r\n" } else { "" })).to_string()
        };
        text.split(['<', '>'])
            .enumerate()
            .map(|(at, part)| if at % 2 == 1 { inline(part) } else { part.into() })
            .collect()
    }

    /// Returns it with what the program printed.
    fn observe(&self, mut command: Command, agent: &str, files: &[&str]) -> (Outcome, String) {
        fs::write(self.lab.file("calls"), "").unwrap();
        self.lab.clear_audit();
        let paths = files.iter().map(|name| if name.is_empty() { "".into() } else { self.lab.file(name) });
        command.envs(self.host.env.iter().cloned()).env("KUBECONFIG", std::env::join_paths(paths).unwrap());
        let output = command.output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        let audit = self.lab.audit();
        let is_ours =
            |entry: &&Value| entry["userAgent"].as_str().is_some_and(|name| name.starts_with(agent));
        let entry = audit.iter().find(is_ours).unwrap_or_default();
        let mut words = vec![entry["user"]["username"].as_str().unwrap_or("-").to_owned()];
        if let Some(other) = entry.get("impersonatedUser") {
            let fields =
                [&other["username"], &other["uid"], &other["groups"], &other["extra"]].map(Value::to_string);
            let parts = fields.iter().flat_map(|field| field.split('"').skip(1).step_by(2));
            words.extend(
                ["as"]
                    .into_iter()
                    .chain(parts)
                    .filter(|word| !word.starts_with("system:"))
                    .map(str::to_owned),
            );
        }
        let calls = fs::read_to_string(self.lab.file("calls")).unwrap();
        let plugin_calls =
            serde_json::Deserializer::from_str(&calls).into_iter().map(Result::unwrap).collect();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        (Outcome { user: words.join(" "), plugin_calls }, said)
    }

    /// What is wrong, if anything. `expected` is as in the fixture's first column.
    fn compare(&self, files: &[&str], expected: &str, cause: &str) -> Option<String> {
        let mut kubectl = self.lab.as_admin(self.lab.release.program("kubectl"));
        // With no configuration it would try localhost:8080.
        kubectl
            .env("KUBERNETES_MASTER", format!("http://127.0.0.1:{}", free_port()))
            .args(["get", "--raw=/version"]);
        let (theirs, their_words) = self.observe(kubectl, "kubectl", files);
        let (ours, said) = self.observe(self.host.command("plan --node-name cp-1"), "nodestrap", files);
        let is_right = match expected.split_once(" / ") {
            Some(users) => users == (&theirs.user, &ours.user),
            None => theirs.user == expected && (theirs == ours || (expected, &*ours.user) == ("-", "-")),
        };
        let is_told =
            said.contains(cause) && (ours.user != "-" || !cause.is_empty()) && !said.contains("hunter2");
        (!is_right || !is_told)
            .then(|| format!("kubectl: {theirs:?} {their_words:.200}\nours: {ours:?} {said:.400}"))
    }
}

fn kubeconfig(cluster: &str, user: &str) -> String {
    format!(
        "current-context: a\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]\n\
         clusters:\n- name: a\n  cluster: {{{cluster}}}\nusers:\n- name: a\n  user: {{{user}}}\n"
    )
}

#[test]
fn each_field_means_what_it_does_to_kubectl() {
    let bench = Bench::start();
    let rows = include_str!("../../fixtures/kubeconfigs.txt").lines();
    let rows = Vec::from_iter(rows.filter(|row| !row.is_empty() && !row.starts_with('#')));
    let fault = |row: &&str| {
        let columns = Vec::from_iter(row.split(" | "));
        fs::write(bench.lab.file("config"), bench.expand(&kubeconfig(columns[1], columns[2]))).unwrap();
        let fault = bench.compare(&["config"], columns[0], columns.get(3).unwrap_or(&""))?;
        Some(format!("{row}\n{fault}"))
    };
    let faults = Vec::from_iter(rows.iter().filter_map(fault));
    assert!(rows.len() > 100 && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn files_are_read_and_merged_as_kubectl_does() {
    let bench = Bench::start();
    let whole = bench.expand(&kubeconfig("CLUSTER", "ADMIN"));
    let entries =
        "contexts: [{name: b, context: {cluster: a, user: b}}]\nusers: [{name: b, user: {token: token-one}}]";
    fs::create_dir(bench.lab.file("inner")).unwrap();
    let write = |name: &str, content: &[u8]| fs::write(bench.lab.file(name), content).unwrap();
    write("whole", whole.as_bytes());
    let cases = [
        ("first whole", "current-context: \"\"".into(), "P-256", ""),
        ("first whole", "".into(), "P-256", ""),
        ("first whole", "clusters: null\nusers: []\ncontexts:\npreferences: {}".into(), "P-256", ""),
        ("absent  whole whole", "".into(), "P-256", ""),
        ("first whole", format!("current-context: b\n{entries}"), "one", ""),
        ("whole first", format!("current-context: b\n{entries}"), "P-256", ""),
        ("first whole", "users: [{name: a, user: {token: token-two}}]".into(), "two", ""),
        ("inner/first whole", "users: [{name: a, user: {tokenFile: ../one.token}}]".into(), "one", ""),
        (
            "first whole",
            "clusters: [{name: a, cluster: {certificate-authority: ca.crt}}]".into(),
            "-",
            "first:1: server is missing",
        ),
        ("whole first", "users: [hunter2".into(), "-", "first:1: not valid YAML"),
        ("whole inner", "".into(), "-", "Is a directory"),
        ("first", whole.replace("name: a", "name: &n 'é b'").replace(": a", ": 'é b'"), "P-256", ""),
        ("first", format!("base: &b {{token: token-one}}\n{}", whole.replace(ADMIN, "<<: *b")), "one", ""),
        ("first", format!("---\napiVersion: v1\nkind: Config\n{whole}---\ncurrent-context: b"), "P-256", ""),
        (
            "first",
            whole.replace("current-context: a", "current-context: hunter2"),
            "-",
            "first:1: current-context names none",
        ),
        ("first", whole.replace("current-context: a", ""), "-", "it has no current-context"),
        (
            "first",
            whole.replace("cluster: a", "cluster: hunter2"),
            "-",
            "first:2: cluster names none of the clusters",
        ),
        ("first", whole.replace("user: a", "user: hunter2"), "-", "first:2: user names none of the users"),
        (
            "first",
            whole.replace("\n  user:", "\n\tuser:"),
            "-",
            "first:8: not valid YAML: this line is indented with a tab",
        ),
        ("first", whole.replace("\n  user: ", "\n  user:\u{a0}"), "-", "first:8: "),
        ("first", format!("{whole}- {{name: a, user: {{token: token-one}}}}"), "- / P-256", ""),
    ];
    let mut faults = Vec::new();
    for (files, first, expected, cause) in cases {
        write("first", first.as_bytes());
        write("inner/first", first.as_bytes());
        let fault = bench.compare(&Vec::from_iter(files.split(' ')), expected, cause);
        faults.extend(fault.map(|fault| format!("{files}: {first}\n{fault}")));
    }
    let as_json = bench.lab.kubectl(&[
        "config",
        "view",
        "--raw",
        "--output=json",
        "--kubeconfig",
        bench.lab.file("whole").to_str().unwrap(),
    ]);
    let mut saved = as_saved(&whole);
    // kubectl refuses a comment in Latin-1.
    saved.retain(|bytes| !bytes.starts_with(b"# caf\xe9"));
    for bytes in saved.into_iter().chain([as_json.replace("    ", "\t").into()]) {
        write("first", &bytes);
        faults.extend(bench.compare(&["first"], "P-256", ""));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_plugin_is_asked_again_when_its_answer_runs_out_and_ready_stays() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let admin: Value =
        serde_json::from_str(&lab.kubectl(&["config", "view", "--raw", "--output=json"])).unwrap();
    let pem = |key: &str| {
        String::from_utf8(BASE64_STANDARD.decode(admin["users"][0]["user"][key].as_str().unwrap()).unwrap())
    };
    let status = json!({
        "clientCertificateData": pem("client-certificate-data").unwrap(), "clientKeyData": pem("client-key-data").unwrap(),
        "expirationTimestamp": "2000-01-01T00:00:00Z",
    });
    let host = lab.host("cp-1", QUICK).with_script("plugin", "echo >>calls; cat answer");
    host.files.write("answer", json!({ "status": status }).to_string());
    let user = json!({ "exec": { "apiVersion": V1, "command": "plugin" } });
    let file =
        host.files.write("kubeconfig", crate::lab::kubeconfig(admin["clusters"][0]["cluster"].clone(), user));
    let host = host.using(&file);
    let calls = || fs::read(host.files.path("calls")).unwrap().len();

    let mut agent = host.serve();
    let before = calls();
    lab.label("cp-1", INFRA, None);
    until("the label to be back", || lab.matching(INFRA) == ["cp-1"]);
    assert!(calls() > before);
    agent.stop().never_says("api: waiting");
}

#[test]
fn no_credential_goes_to_a_server_without_tls() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("server: \"http://{}/prefix/\"", listener.local_addr().unwrap());
    let host = Host::new("");
    host.files.write("plain", kubeconfig(&server, "token: hunter2"));
    let _agent = host.start("plan --kubeconfig plain");
    let lines = std::io::BufRead::lines(std::io::BufReader::new(listener.accept().unwrap().0));
    let head = Vec::from_iter(lines.map(Result::unwrap).take_while(|line| !line.is_empty())).join("\n");
    assert!(head.starts_with("GET /prefix/readyz ") && !head.contains("hunter2"), "{head}");
}
