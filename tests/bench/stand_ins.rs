//! `push` over hundreds and thousands of sites. They are stand-ins, which repeat the answers of one real site.

use std::convert::Infallible;
use std::net::TcpListener as StdListener;
use std::sync::Arc;

use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use crate::catalog::add_ons;
use crate::cluster::NODE_ONLY;
use crate::lab::*;
use crate::latency::relay_to;
use crate::stopwatch::{measure, median, most};

/// What a real site has answered.
struct Answers {
    nodes: String,
    node_uid: String,
    secrets: String,
    facts: String,
}

impl Answers {
    /// The first part of the path names the site. Each gets its own Node, or `push` would take them for one cluster.
    fn to(&self, request: &http::Request<hyper::body::Incoming>) -> http::Response<Full<bytes::Bytes>> {
        let (site, path) = request.uri().path()[1..].split_once('/').unwrap();
        let (status, body) = match path.rsplit('/').next().unwrap() {
            _ if request.method() != "GET" => (422, "a stand-in stores nothing".into()),
            "readyz" => (200, "ok".into()),
            "nodes" => (200, self.nodes.replace(&self.node_uid, site)),
            "secrets" => (200, self.secrets.clone()),
            "kubeadm-config" => (200, self.facts.clone()),
            _ => (404, String::new()),
        };
        http::Response::builder().status(status).body(body.into()).unwrap()
    }
}

/// Returns the port of a server with the lab's own certificate.
fn serve(lab: &Lab) -> u16 {
    let answers = Arc::new(Answers {
        nodes: lab.get(NODES).to_string(),
        node_uid: lab.node("cp-1")["metadata"]["uid"].as_str().unwrap().into(),
        secrets: lab.get(&format!("{RECORDS}?fieldSelector=type%3Dnodestrap/site")).to_string(),
        facts: lab.get(KUBEADM_CONFIG).to_string(),
    });
    let tls = lab.tls_acceptor();
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let accepted = tls.accept(stream);
            let answers = answers.clone();
            let service =
                service_fn(move |request| std::future::ready(Ok::<_, Infallible>(answers.to(&request))));
            tokio::spawn(async move {
                http1::Builder::new().serve_connection(TokioIo::new(accepted.await.ok()?), service).await.ok()
            });
        }
    });
    port
}

fn configure(laptop: &Host, version: usize) {
    let step = |name: String| format!("apply.{name} = {{ path = '{name}.yaml', template = true }}\n");
    let steps =
        String::from_iter(add_ons().into_iter().map(|(name, _)| name).chain(["login".into()]).map(step));
    laptop.configure(format!(
        "version = '{version}'\nvars_files = ['site.yaml', 'vault.yaml']\nhealth.enabled = false\n{steps}"
    ));
}

/// All sites have the same values, as the stand-ins have one generation. `push` shares no work between sites.
fn add_site(laptop: &Host, name: &str, kubeconfig: &str) {
    laptop.files.write(&format!("{name}/site.yaml"), "registry: registry.test");
    laptop.files.write(&format!("{name}/vault.yaml"), vault::encrypt("token: secret"));
    laptop.files.write(&format!("{name}/kubeconfig"), kubeconfig);
}

/// Each of the five add-ons is a template that uses a variable and a fact. One more has a Secret from the site's vault.
fn laptop_with_templates() -> Host {
    let laptop = Host::new("");
    for (name, text) in add_ons() {
        laptop.files.write(
            &format!("{name}.yaml"),
            text.replace("example.test/", "{{ registry }}/{{ cluster.dns_domain }}/"),
        );
    }
    laptop.files.write(
        "login.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {token: '{{ token }}'}",
    );
    laptop.files.write("password", vault::PASSWORD);
    laptop.with_env("ANSIBLE_VAULT_PASSWORD_FILE", "password")
}

pub fn run() {
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    lab.upload_facts("10.244.0.0/16");
    let laptop = laptop_with_templates();
    configure(&laptop, 1);
    let admin = std::fs::read_to_string(lab.file("admin.conf")).unwrap();
    add_site(&laptop, "real", &admin);
    let _agent = lab.host("cp-1", NODE_ONLY).serve();
    laptop.run("push real").exits(0);

    let hanging = StdListener::bind("127.0.0.1:0").unwrap();
    let at = |port| {
        kubeconfig(
            json!({ "server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true }),
            json!({}),
        )
    };
    let bad = [at(free_port()), at(hanging.local_addr().unwrap().port())];
    let names = Vec::from_iter((0..2000).map(|number| format!("site-{number}")));
    println!("| sites | what changes | runs | time | peak memory |\n|--:|---|--:|--:|--:|");
    let report = |count: usize, what: &str, runs: usize| {
        // The answers are recorded anew, so that their heartbeat is recent.
        let port = relay_to(serve(&lab));
        for (number, name) in names[..count].iter().enumerate() {
            let good = admin.replace(&format!(":{}", lab.port), &format!(":{port}/{name}"));
            add_site(&laptop, name, bad.get(number % 20).unwrap_or(&good));
        }
        let push = laptop.command(&format!("push {}", names[..count].join(" ")));
        let samples = Vec::from_iter((0..runs).map(|_| measure(&push, 1)));
        let seconds = median(samples.iter().map(|sample| sample.ms)) / 1000.;
        let mib = most(samples.iter().map(|sample| sample.mib));
        println!("| {count} | {what} | {runs} | {seconds:.1} s | {mib:.0} MiB |");
        samples.into_iter().next_back().unwrap().output
    };
    for (count, runs) in [(200, 3), (1000, 1), (2000, 1)] {
        let recap = format!("{count} sites: {} unchanged, {} passed over.", count * 9 / 10, count / 10);
        assert_has(&report(count, "nothing", runs), &[&recap]);
    }
    configure(&laptop, 2);
    for count in [200, 2000] {
        assert_has(
            &report(count, "every site, and the first refuses", 1),
            &[&format!("1 failed, {} passed over", count / 10)],
        );
    }
}
