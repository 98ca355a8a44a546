//! Five made-up add-ons with the shape of published ones: 140 objects and 600 KB of YAML, most of it in definitions.

use serde_json::{Value, json};

use crate::lab::{configmap, crd, workload};

/// Each add-on's name, the number of fields in each of its definitions, and its number of controllers.
const ADD_ONS: [(&str, &[usize], usize); 5] = [
    ("network", &[190, 130, 130, 50, 40, 40, 30, 30, 20, 20, 20, 20, 20, 20, 20, 10, 10, 10, 10, 10], 3),
    ("certificates", &[210, 210, 130, 50, 30, 30], 5),
    ("balancer", &[30, 30, 20, 20, 20, 10, 10], 2),
    ("ingress", &[], 2),
    ("storage", &[], 1),
];
const WORDS: &str =
    "the value that the controller gives to each node when no other setting of this resource applies to it";

fn schema(fields: usize, depth: usize, rng: &mut fastrand::Rng) -> Value {
    let words = Vec::from_iter(WORDS.split(' '));
    let description = Vec::from_iter((0..rng.usize(10..62)).map(|_| *rng.choice(&words).unwrap())).join(" ");
    if fields < 2 {
        return json!({ "type": rng.choice(["string", "integer", "boolean"]), "description": description });
    }
    let parts = if fields > 12 && depth < 3 { 5 } else { fields };
    let properties =
        (0..parts).map(|at| (format!("field{at}"), schema((fields + at) / parts, depth + 1, rng)));
    let properties = serde_json::Map::from_iter(properties);
    json!({ "type": "object", "description": description, "properties": properties })
}

fn controller(namespace: &str, name: &str, is_daemon: bool) -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io";
    let object = |version: &str, kind: &str, mut rest: Value| {
        (rest["apiVersion"], rest["kind"], rest["metadata"]) =
            (version.into(), kind.into(), json!({ "name": name }));
        rest
    };
    let rule =
        |plural| json!({ "apiGroups": [""], "resources": [plural], "verbs": ["get", "list", "watch"] });
    let mut objects = Vec::new();
    for role in ["ClusterRole", "Role"] {
        let subject = json!({ "kind": "ServiceAccount", "name": name, "namespace": namespace });
        let binding =
            json!({ "roleRef": { "apiGroup": rbac, "kind": role, "name": name }, "subjects": [subject] });
        let rules = ["pods", "services", "endpoints", "configmaps", "events"].map(rule);
        objects.push(object(&format!("{rbac}/v1"), role, json!({ "rules": rules })));
        objects.push(object(&format!("{rbac}/v1"), &format!("{role}Binding"), binding));
    }
    let env = Vec::from_iter((0..12).map(|at| json!({ "name": format!("SETTING_{at}"), "value": "on" })));
    let container = json!({
        "name": "main", "image": format!("example.test/{name}:1.0"), "env": env, "ports": [{ "containerPort": 8080 }],
        "readinessProbe": { "httpGet": { "path": "/ready", "port": 8080 } }, "resources": { "requests": { "cpu": "10m" } },
    });
    let pod = json!({ "serviceAccountName": name, "containers": [container] });
    objects.push(object("v1", "ServiceAccount", json!({})));
    objects.push(object(
        "v1",
        "Service",
        json!({ "spec": { "selector": { "app": name }, "ports": [{ "port": 8080 }] } }),
    ));
    objects
        .extend([configmap(name), workload(if is_daemon { "DaemonSet" } else { "Deployment" }, name, pod)]);
    for object in objects.iter_mut().filter(|object| !object["kind"].as_str().unwrap().starts_with("Cluster"))
    {
        object["metadata"]["namespace"] = namespace.into();
    }
    objects
}

/// In block style, as publishers write it.
fn write_yaml(value: &Value, indent: usize, out: &mut String) {
    let entries: Vec<_> = match value {
        Value::Object(map) if !map.is_empty() => {
            map.iter().map(|(key, inner)| (format!("{key}:"), inner)).collect()
        }
        Value::Array(items) if !items.is_empty() => items.iter().map(|inner| ("-".into(), inner)).collect(),
        Value::String(text) if text.contains(' ') => {
            let words = Vec::from_iter(text.split(' '));
            return *out += &String::from_iter(
                words.chunks(11).map(|line| format!("\n{:indent$}{}", "", line.join(" "))),
            );
        }
        Value::String(text) if text.len() > 2 && text.starts_with(char::is_alphabetic) => {
            return *out += &format!(" {text}");
        }
        other => return *out += &format!(" {other}"),
    };
    for (label, inner) in entries {
        *out += &format!("\n{:indent$}{label}", "");
        write_yaml(inner, indent + 2, out);
    }
}

/// Each one's name and its file's text.
pub fn add_ons() -> Vec<(String, String)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let file = |(name, definitions, controllers): (&str, &[usize], usize)| {
        let mut objects =
            vec![json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } })];
        for (at, &fields) in definitions.iter().enumerate() {
            let mut definition = crd(&format!("{name}.example"), "v1", &format!("Thing{at}"), "Namespaced");
            let root =
                json!({ "type": "object", "properties": { "spec": schema(fields * 2 / 3, 0, &mut rng) } });
            definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = root;
            objects.push(definition);
        }
        objects.extend((0..controllers).flat_map(|at| controller(name, &format!("{name}-{at}"), at == 0)));
        let mut text = String::new();
        for object in &objects {
            text += "---";
            write_yaml(object, 0, &mut text);
            text += "\n";
        }
        (name.to_owned(), text)
    };
    ADD_ONS.map(file).into()
}
