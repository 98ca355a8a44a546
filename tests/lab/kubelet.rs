//! What a kubelet writes when things go wrong.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Api, NODES};

pub const NO_NETWORK: &str = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady \
    message:Network plugin returns error: cni plugin not initialized";

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

impl Api {
    /// `status` is `False` or `Unknown`.
    pub fn set_ailing(&self, node: &str, status: &str, message: &str) {
        let condition = json!({ "type": "Ready", "status": status, "reason": "KubeletNotReady", "message": message, "lastTransitionTime": now() });
        self.patch(&format!("{NODES}/{node}/status"), json!({ "status": { "conditions": [condition] } }));
    }

    /// `list` is `containerStatuses` or `initContainerStatuses`.
    pub fn set_container(&self, pod: &str, list: &str, mut status: Value) {
        let spec = &self.get(pod)["spec"][list.replace("Statuses", "s")][0];
        (status["name"], status["image"], status["imageID"]) =
            (spec["name"].clone(), spec["image"].clone(), "".into());
        if status["state"]["running"].is_object() {
            status["state"]["running"]["startedAt"] = now().into();
        }
        self.patch(&format!("{pod}/status"), json!({ "status": { list: [status] } }));
    }

    /// A Warning Event about the object at `path`.
    pub fn warn(&self, path: &str, reason: &str, message: &str, count: u32) {
        let object = self.get(path);
        let (meta, namespace) = (&object["metadata"], object["metadata"]["namespace"].as_str().unwrap());
        let event = json!({
            "metadata": { "generateName": "warning" }, "type": "Warning", "reason": reason, "message": message,
            "involvedObject": { "kind": object["kind"], "namespace": namespace, "name": meta["name"], "uid": meta["uid"] },
            "count": count, "lastTimestamp": now(),
        });
        self.create(&format!("/api/v1/namespaces/{namespace}/events"), event);
    }
}
