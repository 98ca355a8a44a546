//! Five add-ons: installed on a fresh cluster, applied again unchanged, and guarded.

use std::sync::Mutex;
use std::time::Instant;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::builds::{builds, this_build};
use crate::cluster::{NODE_ONLY, await_rest, fresh_cluster};
use crate::lab::*;
use crate::race::playbook;
use crate::service::at_rest;
use crate::stopwatch::{Sample, measure, median, most, since};

/// Each contender, and its number of fresh clusters.
const CONTENDERS: [(&str, usize); 5] =
    [("floor", 11), ("nodestrap", 11), ("kubectl", 11), ("last release", 11), ("kubernetes.core", 1)];
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// `ADD_ONS` names a folder with one file for each, in place of the made-up ones.
fn files() -> Vec<(String, String)> {
    let Some(folder) = std::env::var_os("ADD_ONS").filter(|folder| !folder.is_empty()) else {
        return crate::catalog::add_ons();
    };
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .enumerate()
        .map(|(at, path)| (format!("file{at}"), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn site(lab: &Lab, files: &[(String, String)]) -> Host {
    let steps = files.iter().map(|(name, _)| format!("apply.{name}.path = 'add-ons/{name}.yaml'\n"));
    let host = lab.host("cp-1", &format!("{NODE_ONLY}{}", String::from_iter(steps)));
    files.iter().for_each(|(name, text)| drop(host.files.write(&format!("add-ons/{name}.yaml"), text)));
    host
}

/// Each object's path and its body, as kubectl reads them.
fn objects(files: &[(String, String)]) -> Vec<(String, Value)> {
    let lab = Lab::start(&V1_34);
    let folder = site(&lab, files).files;
    let read = lab.kubectl(&[
        "create",
        "--dry-run=client",
        "--validate=false",
        "--output=json",
        "-f",
        folder.path("add-ons").to_str().unwrap(),
    ]);
    let place = |object: Value| {
        let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
        let root = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        let types = lab.get(&root)["resources"].take();
        let found = types.as_array().unwrap().iter().find(|found| found["kind"] == kind).unwrap();
        let namespace = object["metadata"]["namespace"].as_str().filter(|_| found["namespaced"] == true);
        let namespace = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        (
            format!(
                "{root}{namespace}/{}/{}",
                found["name"].as_str().unwrap(),
                object["metadata"]["name"].as_str().unwrap()
            ),
            object,
        )
    };
    serde_json::Deserializer::from_str(&read).into_iter().map(|object| place(object.unwrap())).collect()
}

/// Eight at a time, each write with its read-back. Nothing is parsed, and there is no process to start.
fn floor(lab: &Lab, objects: &[(String, Value)]) -> Sample {
    let (first, rest): (Vec<_>, Vec<_>) =
        objects.iter().partition(|(_, object)| object["kind"] == "Namespace");
    let waves = [first, rest].map(|wave| {
        Mutex::new(Vec::from_iter(wave.into_iter().rev().map(|(path, object)| (path, object.to_string()))))
    });
    let (api, start) = (Api::new(&lab.file("admin.conf")), Instant::now());
    for wave in &waves {
        let work = || {
            while let Some((path, body)) = { wave.lock().unwrap().pop() } {
                let write = http::Request::patch(format!("{path}?fieldManager=floor"))
                    .header("content-type", "application/apply-patch+yaml");
                api.send(write.body(body.into()).unwrap());
                api.fetch(path);
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
    }
    Sample { ms: since(start), ..Sample::default() }
}

#[derive(Default)]
struct Turns {
    installs: Vec<Sample>,
    /// From the start until the server serves every definition.
    established: Vec<f64>,
    repeats: Vec<Sample>,
    requests: [usize; 2],
}

fn take_turn(name: &str, turns: &mut Turns, files: &[(String, String)], objects: &[(String, Value)]) {
    let lab = fresh_cluster();
    let [(_, ours), (_, last_release)] = builds(&site(&lab, files));
    // No contender waits for pods, and none run here.
    let ours = ours.without_health();
    let folder = ours.files.path("add-ons");
    let mut command = match name {
        "floor" => None,
        "nodestrap" => Some(ours.command("run --once")),
        "last release" => Some(last_release.command("run --once")),
        "kubectl" => Some(lab.as_admin(lab.release.program("kubectl"))),
        _ => Some(playbook(&lab, "add-ons.yml")),
    };
    match (name, &mut command) {
        ("kubectl", Some(kubectl)) => drop(kubectl.args(["apply", "--server-side", "-f"]).arg(&folder)),
        ("kubernetes.core", Some(ansible)) => drop(ansible.env("ADD_ONS", &folder)),
        _ => {}
    }
    let run = || command.as_ref().map_or_else(|| floor(&lab, objects), |command| measure(command, 0));
    let count = || lab.audit().iter().filter(|entry| entry["user"]["username"] == "kubernetes-admin").count();

    let start = Instant::now();
    turns.installs.push(run());
    // The server works through them in the order of their arrival, so a look at the last costs it least.
    for (path, _) in objects.iter().rev().filter(|(path, _)| path.starts_with(DEFINITIONS)) {
        let [.., plural, group] = Vec::from_iter(path.rsplit('/').next().unwrap().splitn(2, '.'))[..] else {
            unreachable!()
        };
        let version =
            objects.iter().find(|(other, _)| other == path).unwrap().1["spec"]["versions"][0]["name"]
                .as_str()
                .unwrap();
        let is_served = || {
            lab.call("GET", &format!("/apis/{group}/{version}"), &Value::Null)
                .1
                .to_string()
                .contains(&format!("\"{plural}\""))
        };
        until("the definition to be served", is_served);
    }
    turns.established.push(since(start));
    assert!(objects.iter().all(|(path, _)| lab.exists(path)), "{name} did not do the job");
    turns.requests[0] = count();
    if name != "floor" {
        await_rest(&lab);
        for _ in 0..if name == "kubernetes.core" { 1 } else { 3 } {
            lab.clear_audit();
            turns.repeats.push(run());
        }
        turns.requests[1] = count();
    }
}

pub fn run() {
    let files = files();
    let (objects, bytes) = (objects(&files), files.iter().map(|(_, text)| text.len()).sum::<usize>());
    let definitions = objects.iter().filter(|(path, _)| path.starts_with(DEFINITIONS)).count();
    println!("{} objects, of which {definitions} definitions, in {} KB.\n", objects.len(), bytes / 1000);
    let names = CONTENDERS.map(|(name, _)| name);
    let (mut all, mut rng) = (names.map(|_| Turns::default()), fastrand::Rng::with_seed(1));
    for round in 0..CONTENDERS[0].1 {
        let mut order = Vec::from_iter((0..names.len()).filter(|&at| round < CONTENDERS[at].1));
        rng.shuffle(&mut order);
        order.into_iter().for_each(|at| take_turn(names[at], &mut all[at], &files, &objects));
    }
    let ms = |samples: &[Sample]| median(samples.iter().map(|sample| sample.ms));
    println!(
        "| contender | runs | install | × kubectl's speed | until served | requests | unchanged | × kubectl's speed | requests | peak memory |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    for (name, Turns { installs, established, repeats, requests: [first, again] }) in names.iter().zip(&all) {
        let (install, served) = (ms(installs), median(established.iter().copied()));
        print!(
            "| {name} | {} | {install:.0} ms | {:.2} | {served:.0} ms | {first} |",
            installs.len(),
            ms(&all[2].installs) / install
        );
        match repeats.as_slice() {
            [] => println!(" | | | |"),
            _ => println!(
                " {:.0} ms | {:.1} | {again} | {:.0} MiB |",
                ms(repeats),
                ms(&all[2].repeats) / ms(repeats),
                most(installs.iter().map(|run| run.mib))
            ),
        }
    }
}

/// With the real scheduler and controllers. Then again, beside other pods in the add-ons' own namespaces.
pub fn guard() {
    let (lab, files) = (fresh_cluster(), files());
    let _kubelets = lab.run_pods(WORKLOAD_CONTROLLERS);
    let host = this_build(&site(&lab, &files));
    host.files.write("conf.d/untaint.toml", "untaint.enabled = true");
    let host = host.with_env("WATCHDOG_USEC", "30000000");
    at_rest(&lab, &host.serve());
    let namespaces = Vec::from_iter(
        lab.list("/api/v1/pods").into_iter().map(|mut pod| pod["metadata"]["namespace"].take()),
    );
    for count in [0, 5000] {
        for (number, namespace) in (0..count).zip(namespaces.iter().cycle()) {
            let spec =
                json!({ "schedulerName": "none", "containers": [{ "name": "main", "image": "other" }] });
            let pod = json!({ "metadata": { "name": format!("other-{number}") }, "spec": spec });
            lab.create(&format!("/api/v1/namespaces/{}/pods", namespace.as_str().unwrap()), pod);
        }
        let peak = host.serve().memory("VmHWM") as f64 / 1024.;
        println!("After a restart beside {count} other pods: at most {peak:.1} MiB.");
    }
}

/// ConfigMaps of 1 KB, with a Deployment for each ten.
pub fn many() {
    for count in [1000, 2000, 10_000] {
        let lab = fresh_cluster().without_health();
        let object = |number: usize| {
            let (name, settings) =
                (format!("o{number}"), (0..16).map(|at| (format!("key-{at}"), Value::from("v".repeat(54)))));
            let mut map = configmap(&name);
            map["data"] = settings.collect();
            if number.is_multiple_of(10) { workload("Deployment", &name, json!({})) } else { map }
        };
        let text = String::from_iter((0..count).map(|number| format!("---\n{}\n", object(number))));
        let host = this_build(&site(&lab, &[("all".into(), text)]));
        let start = Instant::now();
        let mut agent = host.serve();
        let install = since(start);
        lab.delete(&format!("{CONFIGMAPS}/o1"));
        agent.await_log("o1: created again");
        let mib = agent.memory("VmHWM") as f64 / 1024.;
        agent.stop();
        let pages = lab.list(&format!("{RECORDS}?fieldSelector=type%3Dnodestrap/site"));
        let entries = pages.iter().map(|page| {
            let ByteString(json) = serde_json::from_value(page["data"]["content.json"].clone()).unwrap();
            serde_json::from_slice::<Value>(&json).unwrap()["objects"]
                .as_object()
                .map_or(0, |objects| objects.len())
        });
        assert_eq!(entries.sum::<usize>(), count);
        let again = median((0..5).map(|_| measure(&host.command("run --once"), 0).ms));
        println!(
            "{count} objects: installed in {install:.0} ms, guarded in at most {mib:.1} MiB, unchanged in {again:.0} ms."
        );
    }
}
