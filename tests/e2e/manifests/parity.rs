//! Seeded pairs of an object and an ordinary edit of its manifest, through `kubectl apply` and through us.

use fastrand::Rng;

use super::*;

/// A kind: its collection, a manifest, and the choices for each of its features. A feature may also be left out.
type Kind = (&'static str, Value, Vec<Vec<Value>>);

/// One feature for each field of `fields`, whose list has its choices. `place` says where a field goes.
fn features(fields: Value, place: impl Fn(Value) -> Value) -> Vec<Vec<Value>> {
    let choices = |(key, values): (&String, &Value)| {
        Vec::from_iter(values.as_array().unwrap().iter().map(|value| place(json!({ key: value }))))
    };
    fields.as_object().unwrap().iter().map(choices).collect()
}

fn in_spec(fields: Value) -> Vec<Vec<Value>> {
    features(fields, |field| json!({ "spec": field }))
}

/// The key `main` holds the fields of the first container, which [`draw`] moves into the list.
fn pod_features(place: impl Fn(Value) -> Value) -> Vec<Vec<Value>> {
    let variable = |name: &str| json!({ "name": name, "value": "1" });
    let from_field = json!({ "name": "A", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } });
    let container = json!({
        "image": ["app:1", "app:2", "app:latest"],
        "args": [["a"], ["a", "b"]],
        "env": [[variable("A")], [variable("A"), variable("B")], [variable("B"), variable("A")], [from_field]],
        "ports": [[{ "containerPort": 80 }], [{ "containerPort": 80, "name": "web" }, { "containerPort": 81 }], [{ "containerPort": 82 }]],
        "resources": [{ "limits": { "cpu": "500m" } }, { "requests": { "memory": "1Gi" } }],
        "livenessProbe": [{ "httpGet": { "port": 80 } }, { "tcpSocket": { "port": 80 } }, { "exec": { "command": ["true"] }, "periodSeconds": 5 }],
        "securityContext": [{ "runAsUser": 1 }, { "capabilities": { "drop": ["ALL"] } }],
    });
    let pod = json!({
        "initContainers": [[{ "name": "i", "image": "i:1" }], [{ "name": "j", "image": "i:1" }, { "name": "i", "image": "i:2" }]],
        "volumes": [[{ "name": "v" }], [{ "name": "v", "configMap": { "name": "c" } }], [{ "name": "v", "secret": { "secretName": "s" } }, { "name": "w", "emptyDir": {} }]],
        "nodeSelector": [{ "a": "1" }, { "b": "2" }],
        "tolerations": [[{ "operator": "Exists" }], [{ "key": "a", "operator": "Exists" }]],
        "serviceAccountName": ["one", "two"],
        "priorityClassName": ["high"],
    });
    [features(container, |field| place(json!({ "main": field }))), features(pod, &place)].concat()
}

fn kinds() -> Vec<Kind> {
    let workload = |kind| workload(kind, "app", json!({}));
    let pods = pod_features(|pod| json!({ "spec": { "template": { "spec": pod } } }));
    let strategies = json!([{ "type": "Recreate" }, { "type": "RollingUpdate" }, { "rollingUpdate": { "maxSurge": 2 } }, { "type": "Recreate", "rollingUpdate": null }]);
    let updates = json!([{ "type": "OnDelete" }, { "type": "RollingUpdate" }, { "type": "OnDelete", "rollingUpdate": null }]);
    let job = json!({ "template": { "spec": pod_spec(json!({ "restartPolicy": "Never" })) } });
    let port = |number: u16| json!({ "name": format!("p{number}"), "port": number, "targetPort": "web" });
    let maps = json!([{ "a": "1" }, { "a": "2", "b": "1" }, { "c": "" }]);
    let backend = |name: &str| json!({ "service": { "name": name, "port": { "number": 80 } } });
    let rule = |verbs: Value| json!({ "apiGroups": [""], "resources": ["pods"], "verbs": verbs });
    let deployment = (
        "apis/apps/v1/deployments",
        workload("Deployment"),
        [in_spec(json!({ "replicas": [0, 3], "strategy": strategies })), pods.clone()].concat(),
    );
    let custom = (
        "apis/x.test/v1/gadgets",
        gadget("", json!({})),
        in_spec(json!({
            "on": [true, false], "size": [0, 5], "port": [80, "web"], "list": [["a"], ["b", "a"], [], null], "set": [["a"], ["a", "b"], null],
            "items": [[{ "name": "a", "size": 1 }], [{ "name": "b" }, { "name": "a" }], null], "map": maps,
            "free": [{ "a": { "b": 1 } }, { "a": { "c": [1] }, "d": null }, { "e": "x" }],
        })),
    );
    vec![
        deployment.clone(),
        deployment,
        custom.clone(),
        custom,
        (
            "apis/apps/v1/daemonsets",
            workload("DaemonSet"),
            [in_spec(json!({ "updateStrategy": updates })), pods.clone()].concat(),
        ),
        (
            "apis/apps/v1/statefulsets",
            workload("StatefulSet"),
            [in_spec(json!({ "replicas": [2], "updateStrategy": updates })), pods].concat(),
        ),
        (
            "apis/batch/v1/cronjobs",
            object(
                "batch/v1",
                "CronJob",
                "",
                json!({ "spec": { "schedule": "@daily", "jobTemplate": { "spec": job } } }),
            ),
            [
                in_spec(
                    json!({ "schedule": ["@hourly"], "suspend": [true], "concurrencyPolicy": ["Forbid"] }),
                ),
                pod_features(
                    |pod| json!({ "spec": { "jobTemplate": { "spec": { "template": { "spec": pod } } } } }),
                ),
            ]
            .concat(),
        ),
        (
            "api/v1/services",
            object("v1", "Service", "", json!({ "spec": { "ports": [port(80)] } })),
            in_spec(json!({
                "type": ["ClusterIP", "NodePort", "LoadBalancer"], "selector": maps, "sessionAffinity": ["ClientIP", "None"],
                "ports": [[port(81)], [port(80), port(443)], [{ "name": "p80", "port": 80 }]], "externalIPs": [["192.0.2.7"]],
            })),
        ),
        (
            "api/v1/configmaps",
            object("v1", "ConfigMap", "", json!({})),
            features(json!({ "data": maps, "binaryData": [{ "z": "eg==" }] }), |field| field),
        ),
        (
            "api/v1/secrets",
            object("v1", "Secret", "", json!({})),
            features(json!({ "data": [{ "a": "eA==" }, { "a": "eQ==", "b": "eA==" }] }), |field| field),
        ),
        (
            "apis/networking.k8s.io/v1/ingresses",
            object(
                "networking.k8s.io/v1",
                "Ingress",
                "",
                json!({ "spec": { "defaultBackend": backend("a") } }),
            ),
            in_spec(
                json!({ "ingressClassName": ["a", "b"], "tls": [[{ "secretName": "s" }]], "rules": [[{ "host": "a.test" }], [{ "host": "b.test" }, { "host": "a.test" }]] }),
            ),
        ),
        (
            "apis/policy/v1/poddisruptionbudgets",
            object("policy/v1", "PodDisruptionBudget", "", json!({ "spec": {} })),
            [
                vec![vec![
                    json!({ "spec": { "minAvailable": 1 } }),
                    json!({ "spec": { "maxUnavailable": "50%" } }),
                ]],
                in_spec(
                    json!({ "selector": [{ "matchLabels": { "a": "1" } }, { "matchLabels": { "b": "1" } }] }),
                ),
            ]
            .concat(),
        ),
        (
            "apis/rbac.authorization.k8s.io/v1/roles",
            object("rbac.authorization.k8s.io/v1", "Role", "", json!({})),
            features(
                json!({ "rules": [[rule(json!(["get"]))], [rule(json!(["list"])), rule(json!(["get"]))]] }),
                |field| field,
            ),
        ),
    ]
}

fn move_main_container(value: &mut Value) {
    if let Some(main) = value.as_object_mut().and_then(|fields| fields.remove("main")) {
        value["containers"][0] = with(value["containers"][0].take(), main);
    }
    value.as_object_mut().into_iter().flatten().for_each(|(_, inner)| move_main_container(inner));
}

/// A manifest, and the same with up to three of its features changed.
fn draw(rng: &mut Rng, (_, base, own): &Kind, name: &str) -> [Value; 2] {
    let metadata = json!({ "labels": [{ "a": "1" }, { "b": "2" }], "annotations": [{ "a": "1" }, { "a": "2", "b": "1" }] });
    let all = [own.clone(), features(metadata, |field| json!({ "metadata": field }))].concat();
    let before = Vec::from_iter(all.iter().map(|choices| rng.usize(..=choices.len())));
    let mut after = before.clone();
    for _ in 0..rng.usize(1..4) {
        // The first features are the kind's own, and the likeliest to need care.
        let at = rng.usize(..all.len()).min(rng.usize(..all.len()));
        after[at] = (before[at] + rng.usize(1..=all[at].len())) % (all[at].len() + 1);
    }
    [before, after].map(|picks| {
        let chosen = all.iter().zip(picks).filter_map(|(choices, at)| choices.get(at).cloned());
        let mut manifest = chosen.fold(with(base.clone(), json!({ "metadata": { "name": name } })), with);
        move_main_container(&mut manifest);
        manifest
    })
}

/// Without what differs between any two objects, and what each tool keeps for itself.
fn content(mut object: Value) -> Value {
    let mut metadata = object["metadata"].take();
    let own = |key: &str| key.contains('/') || key.contains('.');
    metadata["annotations"].as_object_mut().unwrap().retain(|key, _| !own(key));
    object["metadata"] = json!([metadata["labels"], metadata["annotations"]]);
    object["status"].take();
    if object["kind"] == "Service" {
        object["spec"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("clusterIP"));
        for port in object["spec"]["ports"].as_array_mut().unwrap() {
            port["nodePort"] = port["nodePort"].is_number().into();
        }
    }
    object
}

/// A takeover works the server's defaults out anew, where kubectl keeps those of the manifest before.
/// The manual lists that. `serviceAccount` is an old name from which the server restores the new one.
fn remove_old_defaults(value: &mut Value, edited: &Value) {
    for key in ["imagePullPolicy", "rollingUpdate", "serviceAccount", "serviceAccountName"] {
        if let Some(fields) = value.as_object_mut().filter(|_| edited[key].is_null()) {
            fields.remove(key);
        }
    }
    match value {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, inner)| remove_old_defaults(inner, &edited[key]))
        }
        Value::Array(items) => {
            items.iter_mut().zip(0..).for_each(|(item, at)| remove_old_defaults(item, &edited[at]))
        }
        _ => {}
    }
}

/// Returns how many pairs end exactly alike, and how many are custom resources.
fn ends_where_kubectl_apply_ends(count: u64) -> (usize, usize) {
    let (lab, kinds) = (two_node_site(&V1_34).without_health(), kinds());
    machine(&lab, "cp-1", "", &[differential::definition(), gadget("first", json!({}))]).bootstrap();
    lab.delete(PAGE);
    ["theirs", "ours"].iter().for_each(|name| drop(lab.kubectl(&["create", "namespace", name])));
    let path = |kind: &Kind, namespace: &str, name: &str| {
        let (root, plural) = kind.0.rsplit_once('/').unwrap();
        format!("/{root}/namespaces/{namespace}/{plural}/{name}")
    };
    let kubectl = |verb: &[&str], namespace: &str, objects: Vec<Value>| {
        let file = lab.sandbox.write(
            "objects.json",
            json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string(),
        );
        lab.try_kubectl(
            &[verb, &["--validate=false", "--namespace", namespace, "-f", file.to_str().unwrap()]].concat(),
        )
    };
    let draw_pair = |seed: u64| {
        let (kind, name) = (&kinds[seed as usize % kinds.len()], format!("pair-{seed}"));
        let [before, after] = draw(&mut Rng::with_seed(seed), kind, &name);
        (
            seed,
            kind,
            name,
            before,
            with(after, json!({ "metadata": { "annotations": { "x.test/edited": "" } } })),
        )
    };
    let mut pairs = Vec::from_iter((0..count).map(draw_pair));
    kubectl(&["apply"], "theirs", pairs.iter().map(|pair| pair.3.clone()).collect());
    kubectl(&["apply"], "theirs", pairs.iter().map(|pair| pair.4.clone()).collect());
    // An edit that kubectl cannot make is not compared.
    pairs.retain(|(_, kind, name, ..)| {
        lab.get(&path(kind, "theirs", name))["metadata"]["annotations"]["x.test/edited"] == ""
    });

    // The tool that made the object goes by the seed. For an odd seed, the edit is the first that we apply.
    let made_by = |tool: u64| pairs.iter().filter(move |pair| pair.0 / 2 % 5 == tool);
    for (tool, verb) in [&["apply"][..], &["create"], &["apply", "--server-side"]].into_iter().enumerate() {
        kubectl(verb, "ours", made_by(tool as u64).map(|pair| pair.3.clone()).collect());
    }
    for (_, kind, _, before, _) in made_by(3) {
        lab.acting_as("OpenAPI-Generator")
            .create(path(kind, "ours", "").trim_end_matches('/'), before.clone());
    }
    // Without a record of what a tool applied, we keep a Secret's keys, and all of an object that shares no field.
    let is_taken_over_first = |(seed, _, _, before, _): &&(u64, &Kind, String, Value, Value)| {
        seed % 2 == 0
            || seed / 2 % 5 == 4
            || (seed / 2 % 5 > 0 && before["spec"]["selector"]["matchLabels"]["app"].is_null())
    };
    let first = Vec::from_iter(pairs.iter().filter(is_taken_over_first).map(|pair| pair.3.clone()));
    let host = machine(&lab, "cp-1", "namespace = 'ours'", &first);
    host.bootstrap();
    carry(&host, "namespace = 'ours'", &Vec::from_iter(pairs.iter().map(|pair| pair.4.clone())));
    let run = host.run("run --once --timeout 2m");

    let (mut differences, mut by_old_defaults) = (Vec::new(), 0);
    for pair @ (seed, kind, name, before, after) in &pairs {
        let mut ends = ["theirs", "ours"].map(|namespace| content(lab.get(&path(kind, namespace, name))));
        if ends[0] != ends[1] && !is_taken_over_first(&pair) {
            ends.iter_mut().for_each(|end| remove_old_defaults(end, after));
            by_old_defaults += 1;
        }
        let [theirs, ours] = ends;
        if theirs != ours {
            differences.push(format!(
                "seed {seed}:\n  before {before}\n  after  {after}\n  theirs {theirs}\n  ours   {ours}"
            ));
        }
    }
    let custom = pairs.iter().filter(|pair| pair.3["kind"] == "Gadget").count();
    println!("{} pairs, {custom} of them custom; {by_old_defaults} differ in an old default", pairs.len());
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    run.exits(0);
    host.run("plan --exit-code").exits(0);
    (pairs.len() - by_old_defaults, custom)
}

#[test]
fn an_ordinary_edit_ends_where_kubectl_apply_ends_whichever_tool_made_the_object() {
    let (alike, custom) = ends_where_kubectl_apply_ends(72);
    assert!(alike >= 60 && custom >= 10);
}

#[test]
#[ignore = "make test-extra"]
fn each_of_360_edits_ends_where_kubectl_apply_ends() {
    let (alike, custom) = ends_where_kubectl_apply_ends(360);
    assert!(alike >= 300 && custom >= 50);
}
