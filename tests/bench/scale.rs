//! Clusters of 50, 500 and 5,000 nodes of realistic size.

use std::ops::Range;
use std::time::Instant;

use serde_json::{Value, json};

use crate::builds::builds;
use crate::lab::*;
use crate::stopwatch::{Sample, measure, median, most, since};

const RUNS: usize = 11;

fn in_parallel(range: Range<usize>, work: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for lane in 0..4 {
            let (range, work) = (range.clone(), &work);
            scope.spawn(move || range.skip(lane).step_by(4).for_each(work));
        }
    });
}

/// With the labels, conditions and 50 images of a cloud node: over 11 KB of JSON.
pub fn add_worker(lab: &Lab, number: usize) {
    let (name, zone) = (format!("w{number}"), number % 3);
    let mut labels = format!(
        "topology.kubernetes.io/zone=region-1{zone} failure-domain.beta.kubernetes.io/zone=region-1{zone}"
    );
    for label in ["os=linux", "arch=amd64", "instance-type=large", "region=region-1"] {
        labels += &format!(" kubernetes.io/{label} beta.kubernetes.io/{label}");
    }
    let mut worker = node(&format!("{name} {labels}"));
    let image = |at: usize| {
        let repository = format!("registry.example/team/service-{at}");
        json!({ "names": [format!("{repository}@sha256:{:064x}", number * 50 + at), format!("{repository}:v1.{at}.0")], "sizeBytes": 100_000_000 + at })
    };
    worker["status"]["images"] = (0..50).map(image).collect();
    for kind in ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"] {
        let condition = json!({ "type": kind, "status": "False", "reason": format!("KubeletHasNo{kind}"), "message": format!("kubelet has no {kind}") });
        worker["status"]["conditions"].as_array_mut().unwrap().push(condition);
    }
    lab.create(NODES, worker);
    lab.patch_node(&name, json!({ "spec": { "taints": null } }));
}

/// The time and the bytes of one list of all nodes, fetched in one piece and not parsed.
fn bare_list(lab: &Lab) -> (f64, usize) {
    let start = Instant::now();
    let bytes = lab.fetch(NODES).len();
    (since(start), bytes)
}

fn bootstrap(lab: &Lab, host: &Host) -> Sample {
    lab.delete(&format!("{NODES}?labelSelector={CONTROL_PLANE}"));
    lab.add_node("cp-1 marked");
    for name in lab.matching(INFRA) {
        lab.patch_node(&name, json!({ "metadata": { "labels": { INFRA: null }, "annotations": null } }));
    }
    let sample = measure(&host.command("run --once"), 0);
    assert!(lab.taints("cp-1").is_empty() && lab.matching(INFRA).len() == 2);
    sample
}

/// The requests that 200 changes to other nodes cause, and the service's peak memory.
fn bystander(lab: &Lab, host: &Host) -> (usize, f64) {
    lab.clear_audit();
    let mut agent = host.serve();
    until("the watch", || lab.requests().iter().any(|request| request.starts_with("watch")));
    lab.clear_audit();
    for number in 0..100 {
        let (name, beat) = (format!("w{}", 20 + number % 30), fastrand::u32(..).to_string());
        lab.label(&name, "unrelated", Some(&beat));
        lab.patch(
            &format!("{NODES}/{name}/status"),
            json!({ "status": { "conditions": [{ "type": "Ready", "message": beat }] } }),
        );
    }
    // Its status shows when it has seen all of that.
    lab.annotate("w49", "nodestrap/paused", Some("true"));
    agent.await_status("paused");
    lab.annotate("w49", "nodestrap/paused", None);
    // The server ends each watch after a while, whatever happens.
    (
        lab.requests().iter().filter(|request| !request.starts_with("watch")).count(),
        agent.memory("VmHWM") as f64 / 1024.,
    )
}

fn label_and_await_every_node(lab: &Lab) {
    let everywhere = "[nodes.all]\nselector = 'kubernetes.io/hostname'\nlabels = { pool = 'all' }\n\
        [wait.all]\nresource = 'nodes'\nselector = 'kubernetes.io/hostname'\ncondition = 'Ready'\nafter = ['nodes.all']";
    for (build, host) in builds(&lab.host("cp-1", everywhere)) {
        let bare = json!({ "metadata": { "labels": { "pool": null, INFRA: null }, "annotations": null } });
        in_parallel(1..5000, |number| lab.patch_node(&format!("w{number}"), bare.clone()));
        lab.delete(&format!("{NODES}/cp-1"));
        lab.add_node("cp-1 marked");
        let start = Instant::now();
        let agent = host.serve();
        let (seconds, cpu, peak) =
            (since(start) / 1000., agent.cpu_time().as_secs_f64(), agent.memory("VmHWM") / 1024);
        assert_eq!(lab.matching("pool=all").len(), 5000);
        println!(
            "\nLabelling and awaiting every node, {build}: {seconds:.0} s, of which {cpu:.1} s of its own CPU, in {peak} MiB."
        );
    }
}

pub fn run() {
    let lab = Lab::start(&V1_34);
    let builds = builds(&lab.host("cp-1", "untaint.settle = '0s'"));
    println!(
        "| nodes | list | bare list | build | time to ready | peak, once | peak, service | requests for 200 changes |\n|--:|--:|--:|---|--:|--:|--:|--:|"
    );
    for range in [1..50, 50..500, 500..5000] {
        in_parallel(range.clone(), |number| add_worker(&lab, number));
        let (mut runs, mut lists) = ([Vec::new(), Vec::new()], Vec::new());
        for round in 0..RUNS {
            for at in [round % 2, 1 - round % 2] {
                runs[at].push(bootstrap(&lab, &builds[at].1));
            }
            lists.push(bare_list(&lab));
        }
        let (list, megabytes) = (median(lists.iter().map(|list| list.0)), lists[0].1 as f64 / 1e6);
        for ((build, host), runs) in builds.iter().zip(runs) {
            let (ready, peak) = (median(runs.iter().map(|run| run.ms)), most(runs.iter().map(|run| run.mib)));
            let (requests, service) = bystander(&lab, host);
            println!(
                "| {} | {megabytes:.1} MB | {list:.0} ms | {build} | {ready:.0} ms | {peak:.1} MiB | {service:.1} MiB | {requests} |",
                range.end
            );
        }
    }
    label_and_await_every_node(&lab);
    // No node fits any of them, so each workload is tried on every node.
    in_parallel(0..10_000, |number| {
        let workload = format!("job{}", number / 10);
        let owner = json!({ "apiVersion": "batch/v1", "kind": "Job", "name": workload, "uid": workload, "controller": true });
        let metadata = json!({ "name": format!("p{number}"), "ownerReferences": [owner] });
        lab.create(PODS, json!({ "metadata": metadata, "spec": pod_spec(json!({ "nodeSelector": { "pool": workload } })) }));
    });
    let runs: Vec<_> =
        (0..5).map(|_| builds.each_ref().map(|(_, host)| measure(&host.command("explain"), 1))).collect();
    for (at, (build, host)) in builds.iter().enumerate() {
        let report: Value = host.run("explain --json").exits(1).json();
        let findings = report["findings"].as_array().unwrap().len();
        let (ms, mib) = (median(runs.iter().map(|run| run[at].ms)), most(runs.iter().map(|run| run[at].mib)));
        println!(
            "\nexplain with 10,000 Pending pods, {build}: {findings} findings in {ms:.0} ms and {mib:.0} MiB."
        );
    }
}
