//! Health, trials and rollbacks, with the real scheduler and controllers. `lab/pods.rs` stands in for the kubelets.

mod after_ready;
mod companions;
mod differential;
mod kills;
mod rollbacks;
mod rollbacks_of_charts;
mod stale_status;
mod stuck;
mod trials;
mod waiting;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::lab::*;

const STEP: &str = "health.apply.app";
const OWN_DAEMONSETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// A control plane whose pods run.
struct Cluster {
    /// They stop before the lab is put back.
    _kubelets: Kubelets,
    lab: Loan,
}

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Cluster {
    fn with_nodes(nodes: &[&str]) -> Self {
        let lab = Lab::borrow();
        lab.add_nodes(nodes);
        Self { _kubelets: lab.run_pods(WORKLOAD_CONTROLLERS), lab }
    }

    fn new() -> Self {
        Self::with_nodes(&["cp-1 marked"])
    }

    /// A machine with the step `apply.app`, which has these objects. `keys` may go on with other tables.
    fn machine(&self, node: &str, keys: &str, objects: &[Value]) -> Host {
        let host = self.host(node, "").with_env("PATH", HELM_4.folder());
        carry(&host, keys, objects);
        host
    }

    fn image_of(&self, deployment: &str) -> String {
        let live = self.get(&format!("{DEPLOYMENTS}/{deployment}"));
        live["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().into()
    }

    fn set_image(&self, deployment: &str, image: &str) {
        let containers = json!([{ "name": "main", "image": image }]);
        let patch = json!({ "spec": { "template": { "spec": { "containers": containers } } } });
        let path = format!("{DEPLOYMENTS}/{deployment}");
        assert_eq!(
            self.acting_as("person")
                .call_as("PATCH", &path, "application/strategic-merge-patch+json", &patch)
                .0,
            200
        );
    }

    /// Lets the pods with this image run, once one has a node.
    fn release_pods(&self, image: &str) {
        let is_held = |pod: &Value| {
            pod["spec"]["containers"][0]["image"] == image
                && pod["spec"]["nodeName"].is_string()
                && pod["status"]["phase"] == "Pending"
        };
        let pods = wait_for("a pod to run", || {
            Some(Vec::from_iter(self.list(PODS).into_iter().filter(is_held))).filter(|pods| !pods.is_empty())
        });
        pods.iter()
            .for_each(|pod| self.run_pod(&format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap())));
    }

    fn has_map(&self, name: &str) -> bool {
        self.exists(&format!("{CONFIGMAPS}/{name}"))
    }

    fn active_generation(&self) -> Value {
        crate::manifests::generations(self).pop().unwrap()
    }
}

fn carry(host: &Host, keys: &str, objects: &[Value]) {
    host.configure(format!(
        "untaint.settle = '0s'\ninfra.enabled = false\n[apply.app]\npath = 'app.json'\n{keys}"
    ));
    write_objects(host, "app.json", objects);
}

fn write_objects(host: &Host, file: &str, objects: &[Value]) {
    host.files.write(file, String::from_iter(objects.iter().map(|object| format!("---\n{object}\n"))));
}

/// Writes the chart `chart`.
fn write_chart(host: &Host, objects: &[Value]) {
    host.files.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0");
    let escaped = |object: &Value| format!("---\n{}\n", serde_json::to_string_pretty(object).unwrap());
    host.files.write("chart/templates/all.yaml", String::from_iter(objects.iter().map(escaped)));
}

fn with(mut object: Value, more: Value) -> Value {
    json_patch::merge(&mut object, &more);
    object
}

fn running(kind: &str, name: &str, image: &str) -> Value {
    workload(kind, name, json!({ "containers": [probed_container(image)] }))
}

fn deployment(name: &str, image: &str) -> Value {
    running("Deployment", name, image)
}

/// Its pods read this ConfigMap when they start.
fn configured_by(name: &str, image: &str, map: &str) -> Value {
    let container =
        with(probed_container(image), json!({ "envFrom": [{ "configMapRef": { "name": map } }] }));
    workload("Deployment", name, json!({ "containers": [container] }))
}

fn job(name: &str, image: &str) -> Value {
    let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "main", "image": image }] });
    let spec = json!({ "backoffLimit": 0, "template": { "spec": pod } });
    json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": name }, "spec": spec })
}

fn claim(name: &str, class: &str) -> Value {
    let spec = json!({ "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name }, "spec": spec })
}

/// Each generation as `NUMBER OUTCOME`.
fn history(host: &Host) -> Vec<String> {
    let rows = host.run("history --json").exits(0).json()["generations"].take();
    let words = |row: &Value| format!("{} {}", row["generation"], row["outcome"].as_str().unwrap());
    rows.as_array().unwrap().iter().map(words).collect()
}

/// Waits until the running service says this of the step, and returns the step.
#[track_caller]
fn await_reason(host: &Host, step: &str, part: &str) -> Value {
    wait_for(&format!("{step} to say {part:?}"), || {
        Some(host.step(step))
            .filter(|step| step["reason"].as_str().is_some_and(|reason| reason.contains(part)))
    })
}
