//! `[patch.NAME]`.

mod differential;
mod folding;
mod keeping;
mod live;
mod restarts;
mod texts;

use serde_json::{Value, json};

use crate::lab::*;

const IT: &str = "/api/v1/namespaces/default/configmaps/it";
const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";

/// Two nodes, and a ConfigMap and a Deployment that someone else owns.
fn site() -> Loan {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked"]);
    lab.create(CONFIGMAPS, configmap("it"));
    lab.create(DEPLOYMENTS, workload("Deployment", "web", json!({})));
    lab
}

fn config(resource: &str, patch: &Value, more: &str) -> String {
    format!("{QUICK}[patch.it]\nresource = '{resource}'\npatch = '{patch}'\n{more}\n")
}

/// Sets the ConfigMap's key `a`.
fn setting(value: &str, more: &str) -> String {
    config("configmap/it", &json!({ "data": { "a": value } }), more)
}

fn value(lab: &Lab) -> Value {
    lab.get(IT)["data"]["a"].take()
}

fn revert(api: &Api) {
    api.acting_as("operator").patch(IT, json!({ "data": { "a": "b" } }));
}

/// A Deployment with lists of each sort, and patches of it.
fn strategic_cases() -> (Value, Vec<Value>) {
    let env =
        json!([{ "name": "A", "value": "1" }, { "name": "B", "value": "2" }, { "name": "C", "value": "3" }]);
    let main = json!({ "name": "main", "image": "none", "args": ["x"], "env": env, "ports": [{ "containerPort": 80 }] });
    let pod = json!({ "containers": [main, { "name": "side", "image": "none" }], "tolerations": [{ "key": "a" }], "nodeSelector": { "a": "b" } });
    let in_pod = |spec: Value| json!({ "spec": { "template": { "spec": spec } } });
    let in_main = |mut fields: Value| {
        fields["name"] = "main".into();
        in_pod(json!({ "containers": [fields] }))
    };
    let patches = vec![
        json!({ "spec": { "replicas": 3 }, "metadata": { "labels": { "x.test/a": "" } } }),
        in_pod(json!({ "containers": [{ "name": "side", "image": "new" }] })),
        in_pod(json!({ "containers": [{ "name": "third", "image": "new" }] })),
        in_pod(json!({ "containers": [{ "name": "side", "$patch": "delete" }] })),
        in_pod(json!({ "tolerations": [{ "key": "b" }], "nodeSelector": null })),
        in_pod(json!({ "nodeSelector": { "$patch": "replace", "c": "d" }, "hostNetwork": false })),
        in_main(json!({ "args": ["y"], "ports": [{ "containerPort": 81 }] })),
        in_main(json!({ "env": [{ "name": "B", "value": "9" }, { "name": "D", "value": "4" }] })),
        in_main(json!({ "env": [{ "name": "C", "value": "9" }, { "name": "A", "value": null }] })),
        in_main(json!({ "resources": { "limits": { "cpu": "1000m", "memory": 1024 } } })),
    ];
    (workload("Deployment", "lists", pod), patches)
}

/// The spec that the real kubectl leaves.
fn patched_by_kubectl(lab: &Lab, object: &Value, patch: &Value) -> Value {
    let path = format!("{DEPLOYMENTS}/lists");
    lab.call("DELETE", &path, &Value::Null);
    lab.create(DEPLOYMENTS, object.clone());
    lab.kubectl(&["patch", "deployment/lists", "-p", &patch.to_string()]);
    let spec = lab.get(&path)["spec"].take();
    lab.delete(&path);
    spec
}
