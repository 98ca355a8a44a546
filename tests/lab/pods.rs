//! A stand-in for the kubelets. It runs nothing: it writes the status that each pod's image stands for.
//!
//! | the image has | the pod |
//! |---|---|
//! | `missing` | cannot pull it |
//! | `crash` | is in a crash loop |
//! | `succeed`, `fail` | ends that way |
//! | `held` | is left to the test |
//! | anything else | is Ready, unless the ConfigMap in its `envFrom` has the value `bad`; then it crashes |

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::api::RUNTIME;
use super::{Api, Lab, NODES, condition_of};

pub const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,daemonset,statefulset,job";

/// Without its probe, each rollout would have to stay up for ten seconds.
pub fn probed_container(image: &str) -> Value {
    json!({ "name": "main", "image": image, "readinessProbe": { "tcpSocket": { "port": 80 } } })
}

/// Dropping it stops it.
pub struct Kubelets {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Lab {
    /// Starts the real scheduler and these controllers too.
    pub fn run_pods(&self, controllers: &str) -> Kubelets {
        self.start_scheduler();
        self.start_controllers(controllers);
        let is_stopped = Arc::new(AtomicBool::new(false));
        let api = self.api.acting_as("kubelet");
        let stop = is_stopped.clone();
        let thread = std::thread::spawn(move || {
            while !stop.load(SeqCst) {
                follow_pods(&api, &stop);
            }
        });
        Kubelets { is_stopped, thread: Some(thread) }
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        let _ = self.thread.take().unwrap().join();
    }
}

/// It returns when the watch ends.
fn follow_pods(api: &Api, stop: &AtomicBool) -> Option<()> {
    let watch = http::Request::get("/api/v1/pods?watch=true&fieldSelector=spec.nodeName!%3D");
    let mut body = api.open(watch.body(Vec::new()).unwrap())?.into_body();
    let mut unread = Vec::new();
    while !stop.load(SeqCst) {
        let frame =
            RUNTIME.block_on(async { tokio::time::timeout(Duration::from_millis(100), body.frame()).await });
        let Ok(frame) = frame else { continue };
        unread.extend_from_slice(frame?.ok()?.data_ref()?);
        while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
            let event: Value = serde_json::from_slice(&Vec::from_iter(unread.drain(..=end))).ok()?;
            if event["type"] != "DELETED" {
                act_on(api, &event["object"])?;
            }
        }
    }
    Some(())
}

fn act_on(api: &Api, pod: &Value) -> Option<()> {
    let namespace = format!("/api/v1/namespaces/{}", pod["metadata"]["namespace"].as_str()?);
    let path = format!("{namespace}/pods/{}", pod["metadata"]["name"].as_str()?);
    let container = &pod["spec"]["containers"][0];
    let image = container["image"].as_str()?;
    let is_deleted = pod["metadata"]["deletionTimestamp"].is_string();
    let is_new = pod["status"]["phase"] == "Pending" && pod["status"]["containerStatuses"].is_null();
    let get = |path: String| api.call("GET", &path, &Value::Null).1;
    let is_node_down = || {
        condition_of(&get(format!("{NODES}/{}", pod["spec"]["nodeName"].as_str().unwrap())), "Ready")["status"]
            == "Unknown"
    };
    if !(is_deleted || is_new && !image.contains("held")) || is_node_down() {
        return Some(());
    }
    if is_deleted {
        api.call("DELETE", &format!("{path}?gracePeriodSeconds=0"), &Value::Null);
        return Some(());
    }
    let settings = container["envFrom"][0]["configMapRef"]["name"].as_str();
    let settings = settings.map(|name| get(format!("{namespace}/configmaps/{name}"))["data"].to_string());
    let crashes = image.contains("crash") || settings.is_some_and(|data| data.contains("\"bad\""));
    api.call("PATCH", &format!("{path}/status"), &json!({ "status": status_for(container, crashes) }));
    Some(())
}

fn status_for(container: &Value, crashes: bool) -> Value {
    let image = container["image"].as_str().unwrap();
    let ended = |code: u8| json!({ "terminated": { "exitCode": code, "reason": "Ended" } });
    let (phase, state) = match ["missing", "succeed", "fail"].into_iter().find(|word| image.contains(word)) {
        Some("missing") => {
            ("Pending", json!({ "waiting": { "reason": "ErrImagePull", "message": "no such image" } }))
        }
        Some("succeed") => ("Succeeded", ended(0)),
        Some(_) => ("Failed", ended(3)),
        None if crashes => ("Running", json!({ "waiting": { "reason": "CrashLoopBackOff" } })),
        None => ("Running", json!({ "running": {} })),
    };
    let is_ready = state["running"].is_object();
    let status = json!({
        "name": container["name"], "image": image, "imageID": "", "ready": is_ready, "state": state,
        "restartCount": if crashes { 4 } else { 0 }, "lastState": if crashes { ended(3) } else { json!({}) },
    });
    let ready = json!({ "type": "Ready", "status": if is_ready { "True" } else { "False" } });
    json!({ "phase": phase, "conditions": [ready], "containerStatuses": [status] })
}
