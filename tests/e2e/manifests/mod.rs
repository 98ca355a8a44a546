//! Manifests over time: what `[apply.NAME]` does once the objects, or the manifests, change.

mod deleting;
mod differential;
mod drift;
mod economy;
mod foresight;
mod jobs;
mod kills;
mod migration;
mod orphans;
mod parity;
mod playbooks;
mod pushing;
mod rolling;
mod storage;
mod takeover;
mod verdict;
mod versions;
mod waiting;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::lab::*;

const STEP: &str = "apply.all";

const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn site() -> Loan {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked", "cp-3 marked"]);
    lab
}

fn two_node_site(release: &'static Release) -> Loan {
    let lab = Lab::borrow_of(release);
    lab.add_nodes(&["cp-1 marked", "cp-2 marked"]);
    lab
}

/// A machine with one step, which has these keys and objects.
fn machine(lab: &Lab, node: &str, keys: &str, objects: &[Value]) -> Host {
    let host = lab.host(node, "");
    carry(&host, keys, objects);
    host
}

fn carry(host: &Host, keys: &str, objects: &[Value]) {
    host.configure(format!("untaint.settle = '0s'\n[apply.all]\npath = 'all.json'\n{keys}"));
    host.files.write("all.json", objects.iter().map(|object| format!("{object}\n")).collect::<String>());
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    with(json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } }), rest)
}

/// Merges `more` in.
fn with(mut object: Value, more: Value) -> Value {
    let Value::Object(fields) = more else { return more };
    if !object.is_object() {
        object = json!({});
    }
    for (key, value) in fields {
        object[&key] = with(object[&key].take(), value);
    }
    object
}

/// A ConfigMap whose key `a` has this value.
fn map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({ "data": { "a": value } }))
}

fn map_path(name: &str) -> String {
    format!("{CONFIGMAPS}/{name}")
}

/// Each ConfigMap as `name=value`.
fn maps(lab: &Lab) -> String {
    let show = |map: &Value| format!("{}={}", map["metadata"]["name"], map["data"]["a"]).replace('"', "");
    Vec::from_iter(lab.list(CONFIGMAPS).iter().map(show)).join(" ")
}

fn edit_map(lab: &Lab, name: &str, value: &str) {
    lab.acting_as("helm").patch(&map_path(name), json!({ "data": { "a": value } }));
}

fn job(name: &str, image: &str, spec: Value) -> Value {
    let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "main", "image": image }] });
    object("batch/v1", "Job", name, json!({ "spec": with(json!({ "template": { "spec": pod } }), spec) }))
}

/// A definition of `Gadget` in `x.test/v1`, whose `spec` has these properties.
fn gadgets(properties: Value) -> Value {
    let mut definition = crd("x.test", "v1", "Gadget", "Namespaced");
    let spec = json!({ "type": "object", "properties": properties });
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({ "type": "object", "properties": { "spec": spec } });
    definition
}

const GADGETS: &str = "/apis/x.test/v1/namespaces/default/gadgets";

fn gadget(name: &str, spec: Value) -> Value {
    object("x.test/v1", "Gadget", name, json!({ "spec": spec }))
}

/// The JSON in the head or in a page of the inventory.
pub fn content_of(secret: &Value) -> Value {
    let ByteString(json) = serde_json::from_value(secret["data"]["content.json"].clone()).unwrap();
    serde_json::from_slice(&json).unwrap()
}

pub fn inventory(lab: &Lab) -> Value {
    content_of(&lab.get(PAGE))
}

pub fn generations(lab: &Lab) -> Vec<Value> {
    content_of(&lab.get(HEAD))["generations"].as_array().unwrap().clone()
}

fn active_number(lab: &Lab) -> u64 {
    generations(lab).pop().unwrap()["number"].as_u64().unwrap()
}

/// An empty one takes the key out.
fn set_version(host: &Host, version: &str) {
    host.files.write(
        "conf.d/version.toml",
        if version.is_empty() { "\n".into() } else { format!("version = '{version}'") },
    );
}

/// A machine with this version, whose one ConfigMap `m` has that as its value.
fn versioned(lab: &Lab, node: &str, version: &str) -> Host {
    let host = machine(lab, node, "", &[map("m", version)]);
    set_version(&host, version);
    host
}

/// A new machine registers under an old name.
fn replace_node(lab: &Lab, name: &str) {
    lab.delete(&format!("{NODES}/{name}"));
    lab.add_node(&format!("{name} marked"));
}

fn reason(host: &Host) -> String {
    host.step(STEP)["reason"].as_str().unwrap_or_default().into()
}

/// Waits until the running service says this of the step, and returns all that it says.
#[track_caller]
fn await_reason(host: &Host, part: &str) -> String {
    wait_for(&format!("the reason {part:?}"), || Some(reason(host)).filter(|reason| reason.contains(part)))
}

/// A kubeconfig with `config/rbac.yaml`'s ClusterRole and these rules, as `resource: verb verb`.
fn account(lab: &Lab, name: &str, rules: &[&str]) -> std::path::PathBuf {
    let rule = |line: &&str| {
        let (resource, verbs) = line.split_once(": ").unwrap();
        json!({ "apiGroups": ["*"], "resources": [resource], "verbs": Vec::from_iter(verbs.split(' ')) })
    };
    lab.kubectl(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/config/rbac.yaml")]);
    lab.create(
        CLUSTER_ROLES,
        json!({ "metadata": { "name": name }, "rules": Vec::from_iter(rules.iter().map(rule)) }),
    );
    let (kubeconfig, subject) = (
        lab.service_account(name),
        json!({ "kind": "ServiceAccount", "namespace": "default", "name": name }),
    );
    lab.bind(name, name, subject.clone());
    lab.bind(&format!("{name}-nodes"), "nodestrap", subject);
    let api = Api::new(&kubeconfig);
    until("the rights", || api.exists(NODES));
    kubeconfig
}
