//! `nodestrap explain`: the failures that it exists for, staged and then cleared by its remedies.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lab::*;
use crate::rivals::{OPENSHIFT_MASTER, with_rival};

pub fn findings(lab: &Lab, flags: &str) -> Vec<Value> {
    let finished = lab.host("elsewhere", "").run(&format!("explain --json {flags}"));
    let findings = finished.json()["findings"].as_array().unwrap().clone();
    finished.exits(i32::from(!findings.is_empty()));
    findings
}

pub fn codes(findings: &[Value]) -> Vec<&str> {
    findings.iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}

/// Pastes the remedy into a shell.
pub fn follow(lab: &Lab, finding: &Value) {
    finding["remedy"]["commands"]
        .as_array()
        .unwrap()
        .iter()
        .for_each(|command| lab.shell(command.as_str().unwrap()));
}

#[test]
fn a_lost_untaint_is_named_and_its_remedy_places_the_pod() {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.add_nodes(&[&format!("{OPENSHIFT_MASTER} armada=enabled"), "worker"]);
    lab.add_pod("armada", json!({ "nodeSelector": { "armada": "enabled" } }));
    lab.await_refusal("armada");
    let told = [
        "pod-rejected: pod/default/armada",
        &format!("untolerated taint {MASTER}:NoSchedule on cp-1; no match for armada=enabled on worker"),
        &format!("    kubectl taint node cp-1 {MASTER}:NoSchedule-\n"),
        "1 finding at https://127.0.0.1",
    ];
    lab.host("elsewhere", "").run("explain").exits(1).says(&told);
    assert_eq!(lab.writes_and_events(), [""; 0]);

    follow(&lab, &findings(&lab, "")[0]);
    assert_eq!(lab.await_placement("armada"), "cp-1");
    assert!(findings(&lab, "").is_empty());
}

#[test]
fn a_reverted_untaint_is_traced_to_its_writer_and_to_openshifts_scheduler() {
    let lab = Lab::borrow();
    lab.add_node(OPENSHIFT_MASTER);
    assert!(findings(&lab, "").is_empty());
    let untaint = || lab.shell(&format!("kubectl taint node cp-1 {MASTER}-"));
    let await_return = || until("the taint to return", || !lab.taints("cp-1").is_empty());
    with_rival(&lab, || true, || (untaint(), await_return()));
    let found = findings(&lab, "");
    assert_eq!(codes(&found), ["taint-enforced"]);
    assert_has(&found[0].to_string(), &["last written by machine-config-controller", "node/cp-1"]);

    let scheduler = lab.add_openshift_scheduler();
    let found = findings(&lab, "");
    assert_has(&found[0].to_string(), &["mastersSchedulable: false", "masters_schedulable = true"]);
    with_rival(
        &lab,
        || lab.get(&scheduler)["spec"]["mastersSchedulable"] == false,
        || (follow(&lab, &found[0]), untaint()),
    );
    assert_eq!(lab.get(&scheduler)["spec"]["mastersSchedulable"], true);
    assert!(lab.taints("cp-1").is_empty() && findings(&lab, "").is_empty());
}

#[test]
fn a_taint_that_may_be_meant_is_not_called_enforced() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked starting:NoSchedule");
    lab.acting_as("storage-operator").remove_taint("cp-1", "starting");
    assert!(findings(&lab, "").is_empty());
    lab.add_pod("waiting", json!({}));
    assert_eq!(codes(&findings(&lab, "")), ["taint-enforced", "pod-rejected"]);
    let dedicated = lab.host("cp-1", "untaint.enabled = false").run("explain").exits(1);
    dedicated.says(&["1 finding", "kubectl patch -n default pod/waiting"]).never_says("kubectl taint");
}

#[test]
fn infra_nodes_with_a_taint_of_their_own_are_cleared_by_the_offered_configuration() {
    let lab = Lab::borrow();
    lab.add_node("a region=infra reserved:NoSchedule");
    let found = findings(&lab, "");
    lab.host("a", found[0]["remedy"]["config"].as_str().unwrap()).run("explain").exits(0);
    lab.cordon("a", true);
    assert_eq!(
        findings(&lab, "")[0]["remedy"],
        json!({ "commands": ["kubectl uncordon a"], "config": null })
    );
}

#[test]
fn infra_labels_on_cordoned_masters_are_named_and_the_remedy_places_the_router() {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.add_nodes(&[
        "192.0.2.1 cordoned region=infra",
        "192.0.2.2 cordoned region=infra",
        "192.0.2.3 cordoned",
        "192.0.2.4",
    ]);
    lab.add_pod("router", json!({ "nodeSelector": { "region": "infra" } }));
    lab.await_refusal("router");
    let found = findings(&lab, "");
    assert_eq!(codes(&found), ["infra-unschedulable", "pod-rejected"]);
    assert_eq!(found[0]["objects"], json!(["node/192.0.2.1", "node/192.0.2.2"]));
    assert_eq!(
        found[1]["rejections"][0],
        json!({ "reason": "cordoned", "count": 2, "nodes": ["192.0.2.1", "192.0.2.2"] })
    );
    assert_eq!(found[0]["remedy"]["commands"], found[1]["remedy"]["commands"]);
    lab.host("192.0.2.4", found[0]["remedy"]["config"].as_str().unwrap()).run("check").exits(0);

    follow(&lab, &found[0]);
    assert_eq!(lab.await_placement("router"), "192.0.2.4");
    assert!(findings(&lab, "").is_empty());
}

#[test]
fn pods_are_grouped_by_workload_and_a_stuck_wait_tells_the_same() {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.start_controllers("deployment,replicaset");
    lab.add_node(&format!("cp-1 {CONTROL_PLANE}= gpu=a:NoSchedule"));
    let mut web =
        workload("Deployment", "web", json!({ "tolerations": [{ "key": "own", "operator": "Exists" }] }));
    web["spec"]["replicas"] = 3.into();
    lab.create("/apis/apps/v1/namespaces/default/deployments", web);
    lab.add_pod("bare", json!({}));
    let greedy = json!([{ "name": "main", "image": "none", "resources": { "requests": { "cpu": "999" } } }]);
    lab.add_pod("greedy", json!({ "containers": greedy, "tolerations": [{ "operator": "Exists" }] }));
    let refusal = lab.await_refusal("greedy");

    let cause = "3 pods Pending: untolerated taint gpu=a:NoSchedule on cp-1";
    let mut agent =
        lab.host("cp-1", "infra.enabled = false\nwait.web.resource = 'deployment/web'").start("run");
    agent.await_status(&format!("0 of 3 pods are available; {cause}"));
    agent.await_log(cause);
    let found = findings(&lab, "");
    assert_eq!(codes(&found), ["pod-rejected", "pod-unscheduled", "pod-rejected"]);
    assert_eq!(found[1]["cause"], format!("1 pod Pending: the scheduler says: {refusal}"));
    assert_eq!(
        (&found[2]["objects"][0], &found[2]["cause"]),
        (&json!("deployment/default/web"), &json!(cause))
    );

    found.iter().for_each(|finding| follow(&lab, finding));
    lab.await_placement("bare");
    let pod = lab.await_bound(&format!("{PODS}?labelSelector=app"));
    assert_has(&lab.get(&format!("{PODS}/{pod}"))["spec"]["tolerations"].to_string(), &["own", "gpu"]);
    assert_eq!(lab.taints("cp-1"), ["gpu=a:NoSchedule"]);
}

#[test]
fn a_stock_kubeadm_cluster_has_no_findings() {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.start_controllers("nodelifecycle,daemonset,deployment,replicaset");
    for words in ["cp-1 marked", "w1", "w2 cordoned"] {
        lab.create(NODES, node(&format!("{words} kubernetes.io/os=linux")));
    }
    let (kubeadm, kubeconfig) = (lab.release.program("kubeadm"), lab.file("super-admin.conf"));
    let flags =
        format!("--apiserver-advertise-address 192.0.2.1 --kubernetes-version {}", lab.release.version);
    lab.shell(&format!(
        "'{}' init phase addon kube-proxy {flags} --kubeconfig '{}'",
        kubeadm.display(),
        kubeconfig.display()
    ));
    // A network plugin that tolerates only NoSchedule, and a storage driver that is meant for workers.
    let narrow =
        json!({ "hostNetwork": true, "tolerations": [{ "operator": "Exists", "effect": "NoSchedule" }] });
    lab.create(DAEMONSETS, workload("DaemonSet", "network", narrow));
    lab.create(
        DAEMONSETS,
        workload("DaemonSet", "storage", json!({ "priorityClassName": "system-node-critical" })),
    );
    until("every pod to be bound", || {
        let pods = lab.list("/api/v1/pods");
        pods.len() == 8 && pods.iter().all(|pod| pod["spec"]["nodeName"].is_string())
    });
    lab.host("elsewhere", "").run("explain").exits(0).says(&["0 findings at"]);

    let at_risk = findings(&lab, "--taint a=b:NoExecute");
    assert_eq!(codes(&at_risk), ["daemonset-at-risk"; 2]);
    assert_has(&at_risk[0].to_string(), &["kube-system/network", "a=b:NoExecute would evict it"]);
}

#[test]
fn with_partial_rights_it_reports_what_it_can_and_what_it_could_not_read() {
    let lab = Lab::borrow();
    lab.start_scheduler();
    lab.add_node("cp-1 marked");
    lab.add_pod("stuck", json!({}));
    let refusal = lab.await_refusal("stuck");
    let (host, kubeconfig) = (Host::new(""), lab.service_account("viewer"));
    host.files.write(".kube/config", std::fs::read(kubeconfig).unwrap());
    let home = host.files.path("").display().to_string();
    let host = host.with_env("HOME", &home);
    host.run("explain").exits(1).says(&["Not read: cannot list pods", "0 findings in what could be read"]);

    lab.shell("kubectl create role viewer --verb=list --resource=pods");
    lab.shell("kubectl create rolebinding viewer --role=viewer --serviceaccount=default:viewer");
    until("the rights", || host.run("explain -n default").stdout.contains(&refusal));
    let report = host.run("explain --json -n default").exits(1).json();
    assert_eq!(report["unread"].as_array().unwrap().len(), 6);
    assert_has(
        &report["unread"].to_string(),
        &["cannot list nodes", "cannot list daemonsets", "cannot list events"],
    );
    lab.delete(&format!("{PODS}/stuck"));
    host.run("explain -n default").exits(0).says(&["in what could be read"]);
}

#[test]
fn the_manual_covers_every_code() {
    let kinds = [
        "pod",
        "pods",
        "taint",
        "infra",
        "daemonset",
        "machineset",
        "node",
        "image",
        "container",
        "probe",
        "reference",
        "volume",
        "sandbox",
        "job",
        "progress",
        "credentials",
        "clock",
    ];
    let is_code = |text: &&str| {
        !text.contains(' ') && text.split_once('-').is_some_and(|(kind, _)| kinds.contains(&kind))
    };
    let files = ["explain", "diagnosis"]
        .into_iter()
        .flat_map(|name| std::fs::read_dir(format!("{}/src/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap());
    let sources = Vec::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
    let found = BTreeSet::from_iter(sources.iter().flat_map(|source| source.split('"')).filter(is_code));
    let rows = include_str!("../../docs/explain.md").lines();
    let listed = BTreeSet::from_iter(
        rows.filter_map(|line| line.strip_prefix("| `")?.split('`').next()).filter(is_code),
    );
    assert_eq!((found.len(), &found), (25, &listed));
}
