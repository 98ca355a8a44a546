//! The service's reactions and its cost at rest. The server's audit log is the clock.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::lab::*;
use crate::stopwatch::{median, most, since};

const CONFIG: &str = "untaint.settle = '0s'";

/// When the first request that `picks` picks had succeeded.
fn answered(audit: &[Value], picks: impl Fn(&str, &str) -> bool) -> SystemTime {
    let is_it = |entry: &&Value| {
        let request =
            format!("{} {}", entry["verb"].as_str().unwrap(), entry["requestURI"].as_str().unwrap());
        matches!(entry["responseStatus"]["code"].as_u64(), Some(200 | 201))
            && picks(&request, entry["userAgent"].as_str().unwrap_or_default())
    };
    humantime::parse_rfc3339(audit.iter().find(is_it).unwrap()["stageTimestamp"].as_str().unwrap()).unwrap()
}

fn until_untainted(audit: &[Value], node: &str, from: SystemTime) -> f64 {
    let untaint = format!("patch {NODES}/{node}?");
    let gone =
        answered(audit, |request, agent| request.starts_with(&untaint) && agent.starts_with("nodestrap"));
    gone.duration_since(from).unwrap().as_secs_f64() * 1000.
}

fn print(what: &str, samples: &[f64]) {
    let (median, slowest) = (median(samples.iter().copied()), most(samples.iter().copied()));
    println!("{what}: median {median:.1} ms, slowest {slowest:.1} ms, of {}.", samples.len());
}

/// Three agents have waited for different times when the real API server starts.
pub fn wake() {
    let (lab, waits) = (Lab::durable(), [30, 5, 0]);
    let mut samples = waits.map(|_| Vec::new());
    for _ in 0..7 {
        lab.delete(NODES);
        waits.iter().for_each(|wait| lab.add_node(&format!("n{wait} marked")));
        lab.clear_audit();
        lab.kill("kube-apiserver");
        let agents = [0, 1, 2].map(|at| {
            let agent = lab.host(&format!("n{}", waits[at]), "infra.enabled = false").start("run --once");
            sleep(Duration::from_secs(waits[at] - waits.get(at + 1).unwrap_or(&0)));
            agent
        });
        lab.start_api();
        while lab.call("GET", "/readyz", &Value::Null).0 != 200 {
            sleep(Duration::from_millis(10));
        }
        agents.into_iter().for_each(|mut agent| drop(agent.finish().exits(0)));
        let audit = lab.audit();
        let ready = answered(&audit, |request, _| request == "get /readyz");
        samples
            .iter_mut()
            .zip(waits)
            .for_each(|(samples, wait)| samples.push(until_untainted(&audit, &format!("n{wait}"), ready)));
    }
    samples.iter().zip(waits).for_each(|(samples, wait)| {
        print(&format!("API ready to taint gone, after {wait} s and the API's start"), samples)
    });
}

/// From just before the last pod's status is written until `READY=1` has come. The real controllers are in between.
pub fn health() {
    let lab = Lab::durable();
    lab.add_node("cp-1 marked");
    let _kubelets = lab.run_pods(WORKLOAD_CONTROLLERS);
    let host = lab.host("cp-1", &format!("{CONFIG}\napply.web.path = 'web.json'"));
    let sample = |number: usize| {
        let image = format!("held:{number}");
        let pod = json!({ "containers": [probed_container(&image)] });
        host.files.write("web.json", workload("Deployment", "web", pod).to_string());
        let mut agent = host.start("run");
        let is_new = |pod: &Value| {
            pod["spec"]["containers"][0]["image"] == image && pod["spec"]["nodeName"].is_string()
        };
        let pod = wait_for("the pod", || lab.list(PODS).into_iter().find(is_new));
        agent.await_status("health.apply.web waiting");
        sleep(Duration::from_millis(500));
        let start = Instant::now();
        lab.run_pod(&format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap()));
        agent.await_ready();
        since(start)
    };
    print("The last pod Ready to READY=1, with a trial", &Vec::from_iter((0..32).map(sample).skip(1)));
}

pub fn repair() {
    let lab = Lab::durable();
    lab.add_node(&format!("cp-1 {CONTROL_PLANE}="));
    let (mut repairs, mut stops) = (Vec::new(), Vec::new());
    // A new agent each time, as one would soon take this for a fight.
    for _ in 0..31 {
        let mut agent = lab.host("cp-1", CONFIG).serve();
        sleep(Duration::from_millis(200));
        lab.clear_audit();
        lab.add_taint("cp-1", &format!("{CONTROL_PLANE}:NoSchedule"));
        agent.await_status("untaint");
        agent.await_ready();
        let audit = lab.audit();
        let back = answered(&audit, |request, agent| {
            request.starts_with("patch") && !agent.starts_with("nodestrap")
        });
        repairs.push(until_untainted(&audit, "cp-1", back));
        let start = Instant::now();
        agent.stop().exits(0);
        stops.push(since(start));
    }
    print("Taint back to taint gone", &repairs);
    print("SIGTERM to exit", &stops);
}

/// One step has 31 DaemonSets among 155 objects. Each is deleted once, as more would be a fight. No pods run.
pub fn restore() {
    let lab = Lab::durable().without_health();
    lab.add_node("cp-1 marked");
    let host = lab
        .host("cp-1", &format!("{CONFIG}\napply.all = {{ path = 'all.json', namespace = 'kube-system' }}"));
    let names = Vec::from_iter((0..31).map(|number| format!("net-{number}")));
    let daemonsets = names.iter().map(|name| workload("DaemonSet", name, serde_json::json!({})));
    let objects = daemonsets.chain((0..124).map(|number| configmap(&format!("map-{number}"))));
    host.files.write("all.json", objects.map(|object| object.to_string()).collect::<String>());
    let agent = host.serve();
    let time = |name: &String| {
        sleep(Duration::from_millis(200));
        lab.clear_audit();
        lab.delete(&format!("{DAEMONSETS}/{name}"));
        agent.await_log(&format!("/{name}: created again"));
        let audit = lab.audit();
        let [deleted, back] = ["delete", "patch"].map(|verb| {
            answered(&audit, |request, _| request.starts_with(&format!("{verb} {DAEMONSETS}/{name}")))
        });
        back.duration_since(deleted).unwrap().as_secs_f64() * 1000.
    };
    print("Object deleted to object back", &Vec::from_iter(names.iter().map(time)));
}

pub fn idle() {
    let lab = Lab::durable();
    lab.add_node("cp-1 marked");
    at_rest(&lab, &lab.host("cp-1", CONFIG).with_env("WATCHDOG_USEC", "30000000").serve());
}

pub fn at_rest(lab: &Lab, agent: &Agent) {
    // The last Events are on their way.
    sleep(Duration::from_secs(5));
    lab.clear_audit();
    let (before, log, minutes) = (agent.cpu_time(), agent.log(), 3);
    sleep(Duration::from_mins(minutes));
    let share = (agent.cpu_time() - before).div_duration_f64(Duration::from_mins(minutes));
    let (requests, writes, lines) = (
        lab.requests().len(),
        lab.writes_and_events().len(),
        agent.log().lines().count() - log.lines().count(),
    );
    println!(
        "In {minutes} minutes: {requests} requests, {writes} writes, {lines} log lines, {:.4}% of a core.",
        share * 100.
    );
    println!("Resident: {:.1} MiB.", agent.memory("VmRSS") as f64 / 1024.);
}

/// Two services side by side, each on a node of its own. One is scraped every five seconds.
pub fn metrics() {
    let (lab, port) = (Lab::start(&V1_34), free_port());
    let sides = [("off", String::new()), ("on", format!("metrics.listen = '127.0.0.1:{port}'"))].map(
        |(name, setting)| {
            lab.add_node(&format!("{name} marked"));
            let proxy = Proxy::start(&lab, |_| Fault::None);
            let agent = lab
                .host(name, &format!("{CONFIG}\ninfra.enabled = false\n{setting}"))
                .using(&proxy.kubeconfig)
                .serve();
            (name, proxy, agent)
        },
    );
    for _ in 0..21 {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        assert_has(&std::io::read_to_string(stream).unwrap(), &["nodestrap_ready 1"]);
        sleep(Duration::from_secs(5));
    }
    for (name, proxy, agent) in &sides {
        let (requests, mib) = (proxy.seen().len(), agent.memory("VmRSS") as f64 / 1024.);
        println!("Metrics {name}: {requests} requests from the start to 105 s, {mib:.2} MiB resident.");
    }
}
