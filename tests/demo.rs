//! `make demo`: on a real control plane, nodestrap gets a Pending pod placed, and then rolls a bad change back.

mod lab;

use std::time::Instant;

use lab::*;
use serde_json::json;

fn main() {
    println!("Starting a throwaway Kubernetes {} on loopback, with one freshly marked node.", V1_34.version);
    let lab = Lab::start(&V1_34);
    lab.add_node("cp-1 marked");
    println!(
        "The scheduler and the controllers are real. No kubelet runs, so a stand-in writes the pods' status."
    );
    let _kubelets = lab.run_pods(WORKLOAD_CONTROLLERS);
    let host = Host::new("").with_env("KUBECONFIG", lab.file("admin.conf").to_str().unwrap());
    let host = host.with_env("TERM", &std::env::var("TERM").unwrap_or_else(|_| "dumb".into()));
    place_a_pod(&lab, &host);
    roll_back_a_bad_change(&lab, &host);
}

/// Prints the command, runs it, and checks its exit code.
fn show(host: &Host, command: &str, exit_code: i32) {
    println!("\n$ nodestrap {command}");
    assert_eq!(host.command(command).status().unwrap().code(), Some(exit_code));
}

fn place_a_pod(lab: &Lab, host: &Host) {
    lab.add_pod("router", json!({ "nodeSelector": { INFRA: "" } }));
    let refusal = lab.await_refusal("router");
    let show_pod = || {
        let columns =
            "-o=custom-columns=POD:.metadata.name,SCHEDULED:.status.conditions[0].status,NODE:.spec.nodeName";
        print!("\n$ kubectl get pods\n{}", lab.kubectl(&["get", "pods", columns]));
    };
    show_pod();
    println!("The scheduler says: {refusal}");

    show(host, "plan", 0);
    show(host, "run --once --timeout 1m", 0);
    let node = lab.await_placement("router");
    show_pod();
    println!("\nThe real scheduler has placed the pod on {node}.");
}

fn roll_back_a_bad_change(lab: &Lab, host: &Host) {
    let write_site = |version: u8, image: &str| {
        let health = "health = { rollback = true, timeout = '10s' }";
        host.configure(format!("version = '{version}'\n{health}\napply.shop.path = 'shop.json'"));
        let pod = json!({ "containers": [probed_container(image)] });
        host.files.write("shop.json", workload("Deployment", "shop", pod).to_string());
    };
    println!("\nNow the service starts. Version 1 of the site has a Deployment, and health.rollback is on.");
    write_site(1, "shop:1");
    let mut agent = host.serve();
    println!("Version 2 names an image that does not exist. It has 10 seconds to become healthy.");
    write_site(2, "shop:missing");
    let pushed = Instant::now();
    show(host, "push", 1);
    until("the rollback", || {
        lab.site_report("cp-1")["generation"] == 3 && host.run("status --json").json()["ready"] == true
    });
    let seconds = pushed.elapsed().as_secs();
    show(host, "history", 0);
    let columns = "-o=custom-columns=DEPLOYMENT:.metadata.name,IMAGE:..image,READY:.status.readyReplicas";
    let deployments = lab.kubectl(&["get", "deployments", columns]);
    print!("\n$ kubectl get deployments\n{deployments}");
    assert_has(&deployments, &["shop:1"]);
    println!("\nThe site was ready on version 1 again {seconds} s after the push.");
    agent.stop();
}
