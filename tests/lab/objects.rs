//! Staging and inspecting objects in the lab.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Api, until, wait_for};

pub const MASTER: &str = "node-role.kubernetes.io/master";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const INFRA: &str = "node-role.kubernetes.io/infra";
pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const EVENTS: &str = "/api/v1/namespaces/default/events";
pub const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";
pub const HEAD: &str = "/api/v1/namespaces/kube-system/secrets/nodestrap.site";
pub const PAGE: &str = "/api/v1/namespaces/kube-system/secrets/nodestrap.inventory.0";
pub const RECORDS: &str = "/api/v1/namespaces/kube-system/secrets";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
pub const DAEMONSETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";

/// `key[=value]:Effect`.
pub fn taint(text: &str) -> Value {
    let (pair, effect) = text.split_once(':').unwrap();
    match pair.split_once('=') {
        Some((key, value)) => json!({ "key": key, "value": value, "effect": effect }),
        None => json!({ "key": pair, "effect": effect }),
    }
}

/// A Ready node from its name and more words: `key=value` is a label, `key:Effect` a taint, and
/// `marked` both of kubeadm's; there are also `cordoned` and `not-ready`.
pub fn node(words: &str) -> Value {
    let mut words = words.split_whitespace();
    let name = words.next().unwrap();
    let (mut labels, mut taints, mut cordoned, mut ready) =
        (json!({ "kubernetes.io/hostname": name }), Vec::new(), false, "True");
    for word in words {
        match word {
            "cordoned" => cordoned = true,
            "not-ready" => ready = "False",
            "marked" => {
                labels[CONTROL_PLANE] = json!("");
                taints.push(taint(&format!("{CONTROL_PLANE}:NoSchedule")));
            }
            word if word.contains(':') => taints.push(taint(word)),
            word => {
                let (key, value) = word.split_once('=').unwrap();
                labels[key] = json!(value);
            }
        }
    }
    let room = json!({ "cpu": "8", "memory": "32Gi", "pods": "1000" });
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": { "name": name, "labels": labels },
        "spec": { "taints": taints, "unschedulable": cordoned },
        "status": { "allocatable": room, "capacity": room, "conditions": [{ "type": "Ready", "status": ready, "reason": "Kubelet" }] },
    })
}

pub fn pod_spec(more: Value) -> Value {
    let mut spec =
        json!({ "containers": [{ "name": "main", "image": "none" }], "terminationGracePeriodSeconds": 0 });
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

/// A Deployment, DaemonSet or StatefulSet.
pub fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let template = json!({ "metadata": { "labels": { "app": name } }, "spec": pod_spec(pod) });
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": { "name": name },
        "spec": { "selector": { "matchLabels": { "app": name } }, "template": template },
    })
}

pub fn configmap(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": { "a": "b" } })
}

/// A definition that accepts any content.
pub fn crd(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group, "scope": scope, "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": version, "served": true, "storage": true, "schema": schema }],
        },
    })
}

pub fn taints_of(node: &Value) -> Vec<String> {
    let show = |taint: &Value| {
        let value = taint["value"].as_str().map(|value| format!("={value}")).unwrap_or_default();
        format!("{}{value}:{}", taint["key"].as_str().unwrap(), taint["effect"].as_str().unwrap())
    };
    node["spec"]["taints"].as_array().into_iter().flatten().map(show).collect()
}

pub fn condition_of(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

impl Api {
    /// See [`node`]. It also does the node controller's part, lifting the taint that admission adds.
    pub fn add_node(&self, words: &str) {
        let node = node(words);
        self.create(NODES, node.clone());
        self.patch_node(
            node["metadata"]["name"].as_str().unwrap(),
            json!({ "spec": { "taints": node["spec"]["taints"] } }),
        );
    }

    pub fn add_nodes(&self, nodes: &[&str]) {
        nodes.iter().for_each(|words| self.add_node(words));
    }

    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("{NODES}/{name}"))
    }

    pub fn patch_node(&self, name: &str, patch: Value) {
        self.patch(&format!("{NODES}/{name}"), patch);
    }

    pub fn label(&self, name: &str, key: &str, value: Option<&str>) {
        self.patch_node(name, json!({ "metadata": { "labels": { key: value } } }));
    }

    pub fn annotate(&self, name: &str, key: &str, value: Option<&str>) {
        self.patch_node(name, json!({ "metadata": { "annotations": { key: value } } }));
    }

    pub fn cordon(&self, name: &str, cordoned: bool) {
        self.patch_node(name, json!({ "spec": { "unschedulable": cordoned } }));
    }

    pub fn set_ready(&self, name: &str, ready: bool) {
        let condition = json!({ "type": "Ready", "status": if ready { "True" } else { "False" } });
        self.patch(&format!("{NODES}/{name}/status"), json!({ "status": { "conditions": [condition] } }));
    }

    /// Rewrites the taints with a guarded patch.
    pub fn edit_taints(&self, name: &str, edit: impl Fn(&mut Vec<Value>)) {
        until("a guarded write", || {
            let node = self.node(name);
            let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
            edit(&mut taints);
            let patch = json!({ "metadata": { "resourceVersion": node["metadata"]["resourceVersion"] }, "spec": { "taints": taints } });
            self.call("PATCH", &format!("{NODES}/{name}"), &patch).0 == 200
        });
    }

    pub fn add_taint(&self, name: &str, text: &str) {
        self.edit_taints(name, |taints| taints.extend((!taints.contains(&taint(text))).then(|| taint(text))));
    }

    pub fn remove_taint(&self, name: &str, key: &str) {
        self.edit_taints(name, |taints| taints.retain(|taint| taint["key"] != key));
    }

    /// What kubeadm's `mark-control-plane` does.
    pub fn mark(&self, name: &str) {
        let mut taints = self.node(name)["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(taint(&format!("{CONTROL_PLANE}:NoSchedule")));
        self.patch_node(
            name,
            json!({ "metadata": { "labels": { CONTROL_PLANE: "" } }, "spec": { "taints": taints } }),
        );
    }

    pub fn taints(&self, name: &str) -> Vec<String> {
        taints_of(&self.node(name))
    }

    pub fn labels(&self, name: &str) -> BTreeMap<String, String> {
        serde_json::from_value(self.node(name)["metadata"]["labels"].take()).unwrap()
    }

    /// The names of the nodes that a selector matches.
    pub fn matching(&self, selector: &str) -> Vec<String> {
        let nodes = self.list(&format!("{NODES}?labelSelector={}", selector.replace('=', "%3D")));
        nodes.iter().map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn verdict(&self, name: &str) -> Value {
        condition_of(&self.node(name), "Bootstrapped")
    }

    /// Which generation the node's agent says that it runs.
    pub fn site_report(&self, name: &str) -> Value {
        self.node(name)["metadata"]["annotations"]["nodestrap/site"]
            .as_str()
            .map(|json| json.parse().unwrap())
            .unwrap_or_default()
    }

    /// Dates its condition this many seconds back. A running agent takes that for a restore of etcd.
    pub fn set_heartbeat_age(&self, name: &str, seconds: u64) {
        let time = std::time::SystemTime::now() - std::time::Duration::from_secs(seconds);
        let condition = json!({ "type": "Bootstrapped", "lastHeartbeatTime": humantime::format_rfc3339_seconds(time).to_string() });
        self.patch(&format!("{NODES}/{name}/status"), json!({ "status": { "conditions": [condition] } }));
    }

    pub fn add_pod(&self, name: &str, spec: Value) {
        self.create(PODS, json!({ "metadata": { "name": name }, "spec": pod_spec(spec) }));
    }

    /// Waits until the scheduler has refused the pod, and returns its message.
    pub fn await_refusal(&self, pod: &str) -> String {
        wait_for("the scheduler to refuse the pod", || {
            let scheduled = condition_of(&self.get(&format!("{PODS}/{pod}")), "PodScheduled");
            assert_ne!(scheduled["status"], "True", "{pod} was placed");
            scheduled["message"].as_str().map(str::to_owned)
        })
    }

    /// Waits until the scheduler has bound the pod, and returns the node.
    pub fn await_placement(&self, pod: &str) -> String {
        wait_for("the scheduler to place the pod", || {
            self.get(&format!("{PODS}/{pod}"))["spec"]["nodeName"].as_str().map(str::to_owned)
        })
    }

    /// Waits until any pod at `path` is bound, and returns its name.
    pub fn await_bound(&self, path: &str) -> String {
        wait_for("a bound pod", || {
            let pod = self.list(path).into_iter().find(|pod| pod["spec"]["nodeName"].is_string())?;
            pod["metadata"]["name"].as_str().map(str::to_owned)
        })
    }

    /// The kubelet's part: the pod at `path` runs and is Ready.
    pub fn run_pod(&self, path: &str) {
        let status = json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
        self.patch(&format!("{path}/status"), json!({ "status": status }));
    }

    /// Of a workload, which goes up with each roll.
    pub fn generation(&self, path: &str) -> u64 {
        self.get(path)["metadata"]["generation"].as_u64().unwrap()
    }

    /// Of a DaemonSet in `kube-system`.
    pub fn tolerations(&self, name: &str) -> Value {
        self.get(&format!("{DAEMONSETS}/{name}"))["spec"]["template"]["spec"]["tolerations"].take()
    }

    pub fn bind(&self, name: &str, role: &str, subject: Value) {
        let role = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role });
        let binding = json!({ "metadata": { "name": name }, "roleRef": role, "subjects": [subject] });
        self.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding);
    }

    pub fn define(&self, group: &str, version: &str, kind: &str, scope: &str) {
        self.create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            crd(group, version, kind, scope),
        );
        let paths = [
            format!("/apis/{group}"),
            format!("/apis/{group}/{version}"),
            format!("/apis/{group}/{version}/{}s", kind.to_lowercase()),
        ];
        until("the definition to be served", || paths.iter().all(|path| self.exists(path)));
    }

    /// OpenShift's Scheduler resource, with `mastersSchedulable: false`. Returns its path.
    pub fn add_openshift_scheduler(&self) -> String {
        self.define("config.openshift.io", "v1", "Scheduler", "Cluster");
        let path = "/apis/config.openshift.io/v1/schedulers";
        let spec = json!({ "mastersSchedulable": false, "policy": { "name": "kept" } });
        self.create(path, json!({ "apiVersion": "config.openshift.io/v1", "kind": "Scheduler", "metadata": { "name": "cluster" }, "spec": spec }));
        format!("{path}/cluster")
    }
}
