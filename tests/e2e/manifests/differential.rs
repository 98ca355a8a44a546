//! `plan --exit-code` beside `kubectl diff --server-side`, over seeded manifests and edits.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// Keeps each field of `fields` or not. `{ "any": [..] }` stands for one of those values.
fn draw(rng: &mut Rng, fields: Value) -> Value {
    let mut drawn = json!({});
    for (key, value) in fields.as_object().unwrap() {
        if rng.u8(..3) > 0 {
            drawn[key] = match value["any"].as_array() {
                Some(choices) => rng.choice(choices).unwrap().clone(),
                None if value.is_object() => draw(rng, value.clone()),
                None => value.clone(),
            };
        }
    }
    drawn
}

fn any(choices: Value) -> Value {
    json!({ "any": choices })
}

pub fn definition() -> Value {
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let item =
        json!({ "type": "object", "required": ["name"], "properties": { "name": text, "size": number } });
    gadgets(json!({
        "on": { "type": "boolean" }, "text": text, "size": { "type": "integer", "default": 3 },
        "port": { "x-kubernetes-int-or-string": true },
        "list": { "type": "array", "items": text },
        "set": { "type": "array", "items": text, "x-kubernetes-list-type": "set" },
        "items": { "type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] },
        "map": { "type": "object", "additionalProperties": text },
        "free": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
    }))
}

/// A manifest, and the collection that it goes into.
fn manifest(rng: &mut Rng, name: &str) -> (Value, &'static str) {
    let (flag, text) = (any(json!([true, false])), any(json!(["", "x"])));
    let (map, list) =
        (any(json!([{}, { "a": "" }, { "a": "x", "b": "y" }])), any(json!([[], [""], ["x", "y"]])));
    let (manifest, collection) = match rng.u8(..10) {
        0 => (
            object("v1", "ConfigMap", name, draw(rng, json!({ "data": map, "immutable": false }))),
            CONFIGMAPS,
        ),
        1 => (
            object(
                "v1",
                "Secret",
                name,
                draw(rng, json!({ "stringData": map, "type": any(json!(["", "Opaque"])) })),
            ),
            SECRETS,
        ),
        2 => {
            let rest = json!({ "automountServiceAccountToken": flag, "imagePullSecrets": any(json!([[], [{ "name": "x" }]])) });
            (
                object("v1", "ServiceAccount", name, draw(rng, rest)),
                "/api/v1/namespaces/default/serviceaccounts",
            )
        }
        3 => {
            let port = with(
                json!({ "port": 80 }),
                draw(rng, json!({ "targetPort": any(json!([80, "web"])), "protocol": "TCP" })),
            );
            let spec = with(
                json!({ "ports": [port] }),
                draw(rng, json!({ "selector": map, "publishNotReadyAddresses": flag })),
            );
            (object("v1", "Service", name, json!({ "spec": spec })), "/api/v1/namespaces/default/services")
        }
        4 => {
            let rules = any(json!([[], [{}], [{ "ports": [{ "port": 53 }] }]]));
            let selector = any(json!([{}, { "matchLabels": { "a": "x" } }]));
            let spec = draw(rng, json!({ "podSelector": selector, "ingress": rules, "egress": rules }));
            (
                object("networking.k8s.io/v1", "NetworkPolicy", name, json!({ "spec": spec })),
                "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
            )
        }
        5..8 => {
            let container = draw(
                rng,
                json!({
                    "args": list, "tty": flag, "env": any(json!([[], [{ "name": "a", "value": "" }, { "name": "b", "value": "x" }]])),
                    "resources": { "requests": { "cpu": any(json!(["1000m", "0.5", 1])), "memory": any(json!(["1024Mi", "1e3", "0"])) } },
                    "securityContext": { "allowPrivilegeEscalation": flag, "runAsUser": 0 },
                }),
            );
            let tolerations =
                any(json!([[], [{ "operator": "Exists" }], [{ "key": "a", "operator": "Exists" }]]));
            let pod = draw(
                rng,
                json!({ "hostNetwork": flag, "nodeSelector": map, "tolerations": tolerations, "dnsPolicy": "" }),
            );
            let pod = with(
                pod,
                json!({ "containers": [with(container, json!({ "name": "main", "image": "none" }))] }),
            );
            let spec =
                draw(rng, json!({ "replicas": any(json!([0, 1, 2])), "paused": flag, "strategy": {} }));
            (with(workload("Deployment", name, pod), json!({ "spec": spec })), DEPLOYMENTS)
        }
        _ => {
            let spec = json!({
                "on": flag, "text": text, "size": any(json!([0, 3])), "port": any(json!([0, "0"])), "list": list, "set": list, "map": map,
                "items": any(json!([[], [{ "name": "a", "size": 0 }, { "name": "b" }]])), "free": any(json!([{}, { "a": { "b": [] }, "c": 1.5 }])),
            });
            (gadget(name, draw(rng, spec)), GADGETS)
        }
    };
    (with(manifest, json!({ "metadata": draw(rng, json!({ "labels": map })) })), collection)
}

fn pointers(value: &Value, at: &str, found: &mut Vec<String>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, inner)| (key.replace('/', "~1"), inner)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, inner)| (at.to_string(), inner)).collect(),
        _ => Vec::new(),
    };
    for (key, inner) in children {
        found.push(format!("{at}/{key}"));
        pointers(inner, &format!("{at}/{key}"), found);
    }
}

/// A JSON patch of a field of `of`, which is the manifest or the live object. The server may refuse it.
fn edit(rng: &mut Rng, of: &Value) -> Value {
    let mut paths = vec!["/metadata/labels".to_owned()];
    pointers(of, "", &mut paths);
    let is_the_servers = |path: &str| {
        ["/apiVersion", "/kind", "/status", "/metadata"].iter().any(|start| path.starts_with(start))
            && !["/metadata/labels", "/metadata/annotations"].iter().any(|start| path.starts_with(start))
    };
    paths.retain(|path| !is_the_servers(path));
    let path = rng.choice(paths).unwrap();
    let values = match of.pointer(&path).unwrap_or(&json!({})) {
        _ if rng.u8(..4) == 0 => {
            return json!([{ "op": "remove", "path": path.replace("stringData", "data") }]);
        }
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Number(_) => vec![json!(0), json!(1), json!(3)],
        Value::Array(items) => vec![
            json!([]),
            json!([{}]),
            json!(["z"]),
            items.iter().rev().cloned().collect(),
            json!([&items[..], &[json!({ "name": "z" })]].concat()),
        ],
        map @ Value::Object(_) => vec![
            json!({}),
            with(map.clone(), json!({ "z": "eg==" })),
            with(map.clone(), json!({ "matchLabels": { "z": "" } })),
        ],
        _ => ["", "z", "eg==", "1", "500m", "1Gi"].map(Value::from).into(),
    };
    let is_item = path.rsplit('/').next().unwrap().parse::<usize>().is_ok();
    json!([{ "op": if is_item { "replace" } else { "add" }, "path": path.replace("stringData", "data"), "value": rng.choice(values) }])
}

fn agrees_with_kubectl_diff(seeds: std::ops::Range<u64>) {
    let lab = two_node_site(&V1_34).without_health();
    let host = machine(&lab, "cp-1", "", &[definition(), gadget("first", json!({}))]);
    host.bootstrap();
    let (mut tally, mut disagreements) = (BTreeMap::new(), Vec::new());
    for seed in seeds.clone() {
        let (mut rng, name) = (Rng::with_seed(seed), format!("pair-{seed}"));
        let (manifest, collection) = manifest(&mut rng, &name);
        lab.delete(PAGE);
        carry(&host, "", std::slice::from_ref(&manifest));
        host.bootstrap();
        let path = format!("{collection}/{name}");
        let live = lab.get(&path);
        let mut edits = std::iter::repeat_with(|| {
            let of = if rng.bool() { &live } else { &manifest };
            edit(&mut rng, of)
        });
        let changes_it = |edit: &Value| {
            let (code, stored) =
                lab.acting_as("editor").call_as("PATCH", &path, "application/json-patch+json", edit);
            code == 200 && stored != live
        };
        let edit = edits.find(changes_it).unwrap();

        let mut kubectl = lab.as_admin(lab.release.program("kubectl"));
        kubectl
            .env("PATH", "/usr/bin:/bin")
            .args(["diff", "--server-side", "--force-conflicts", "-f"])
            .arg(host.files.path("all.json"));
        let (theirs, ours) = (kubectl.output().unwrap(), host.run("plan --exit-code"));
        let diff = String::from_utf8_lossy(&[theirs.stdout, theirs.stderr].concat()).into_owned();
        let mut changed = diff.lines().filter(|line| ["+ ", "- "].iter().any(|sign| line.starts_with(sign)));
        let (kind, code) = match theirs.status.code().unwrap() {
            0 => ("the same", 0),
            // The server takes a NetworkPolicy's empty list for a change, although it stores the same.
            1 if manifest["kind"] == "NetworkPolicy"
                && changed.all(|line| line.contains("  generation: ")) =>
            {
                ("only the generation", 0)
            }
            1 => ("different", 1),
            _ => ("no longer fits", 1),
        };
        *tally.entry(kind).or_insert(0) += 1;
        if ours.code != Some(code) {
            disagreements.push(format!("seed {seed}: {manifest}\n{edit}\n{diff}\n{}", ours.stdout));
        }
    }
    println!("by kubectl: {tally:?}");
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    assert!(
        ["the same", "different"].iter().all(|kind| tally[kind] > (seeds.end - seeds.start) / 10),
        "{tally:?}"
    );
}

#[test]
fn plan_agrees_with_kubectl_diff_on_50_pairs() {
    agrees_with_kubectl_diff(0..50);
}

#[test]
#[ignore = "takes minutes: make test-extra"]
fn plan_agrees_with_kubectl_diff_on_500_more_pairs() {
    agrees_with_kubectl_diff(50..550);
}
