//! `make demo`: a Pending pod on a real control plane, and nodestrap getting it placed.

mod lab;

use lab::*;
use serde_json::json;

fn main() {
    println!("Starting a throwaway Kubernetes {} on loopback, with one freshly marked node.", V1_34.version);
    let lab = Lab::start(&V1_34);
    lab.start_scheduler();
    lab.add_node("cp-1 marked");
    lab.add_pod("router", json!({ "nodeSelector": { INFRA: "" } }));
    let refusal = lab.await_refusal("router");
    let show_pod = || {
        let columns =
            "-o=custom-columns=POD:.metadata.name,SCHEDULED:.status.conditions[0].status,NODE:.spec.nodeName";
        print!("\n$ kubectl get pods\n{}", lab.kubectl(&["get", "pods", columns]));
    };
    show_pod();
    println!("The scheduler says: {refusal}");

    let host = Host::new("").with_env("KUBECONFIG", lab.file("admin.conf").to_str().unwrap());
    let host = host.with_env("TERM", &std::env::var("TERM").unwrap_or_else(|_| "dumb".into()));
    for command in ["plan", "run --once --timeout 1m"] {
        println!("\n$ nodestrap {command}");
        assert!(host.command(command).status().unwrap().success());
    }
    let node = lab.await_placement("router");
    show_pod();
    println!("\nThe real scheduler has placed the pod on {node}.");
}
