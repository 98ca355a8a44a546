//! Folded patches beside the real server's, over every list that the server's OpenAPI says is merged.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::schema::{fields, inner, kinds, with_every_api};

/// The fields on the way to a merged list, each with its definition in the OpenAPI document.
type Route = Vec<(&'static str, &'static Value)>;

fn is_merged(field: &Value) -> bool {
    field["x-kubernetes-patch-strategy"].as_str().is_some_and(|strategy| strategy.contains("merge"))
}

/// Each merged list that a patch can reach from this definition, after its type and its name.
fn lists(definition: &'static str, route: &Route) -> Vec<(String, Route)> {
    let mut found = Vec::new();
    for (name, field) in fields(definition) {
        let route = [&route[..], &[(name.as_str(), field)]].concat();
        found.extend(is_merged(field).then(|| (format!("{definition}.{name}"), route.clone())));
        if let Some(inner) = inner(field).filter(|_| field["type"] != "array" || is_merged(field)) {
            found.extend(lists(inner, &route));
        }
    }
    found
}

/// A valid item of a list. Where a list allows it, item 3 has the merge key of item 0.
fn item(kind: &str, list: &str, number: usize, variant: usize) -> Value {
    let (name, text) = (format!("n{number}"), format!("v{variant}"));
    let (port, protocol) =
        (if number == 3 { 53 } else { 53 + number }, if number == 3 { "UDP" } else { "TCP" });
    match list {
        "containers" | "ephemeralContainers" => json!({ "name": name, "image": text, "args": [text] }),
        "initContainers" => json!({ "name": format!("i{number}"), "image": text }),
        "env" => json!({ "name": name, "value": text }),
        "ports" if kind == "Service" => {
            json!({ "port": port, "protocol": protocol, "name": name, "targetPort": 80 + variant })
        }
        "ports" => json!({ "containerPort": port, "protocol": protocol, "name": format!("{name}{text}") }),
        "volumeMounts" => json!({ "mountPath": format!("/{name}"), "name": "files", "subPath": text }),
        "volumeDevices" => {
            json!({ "devicePath": format!("/{name}"), "name": format!("disk{number}{variant}") })
        }
        "volumes" => json!({ "name": name, "configMap": { "name": text } }),
        "hostAliases" => json!({ "ip": format!("192.0.2.{number}"), "hostnames": [text] }),
        "imagePullSecrets" | "schedulingGates" | "secrets" => json!({ "name": name }),
        "resourceClaims" => json!({ "name": name, "resourceClaimName": text }),
        "topologySpreadConstraints" => {
            let action = if number == 3 { "ScheduleAnyway" } else { "DoNotSchedule" };
            json!({ "topologyKey": format!("k{}", number % 3), "whenUnsatisfiable": action, "maxSkew": 1 + variant })
        }
        "finalizers" => json!(format!("x.test/{name}")),
        "ownerReferences" => json!({ "uid": name, "apiVersion": "v1", "kind": "ConfigMap", "name": text }),
        "webhooks" => json!({
            "name": format!("{name}.x.test"), "clientConfig": { "url": format!("https://127.0.0.1:1/{text}") },
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }),
        "matchConditions" | "variables" => json!({ "name": name, "expression": format!("1 == {variant}") }),
        "drivers" => json!({ "name": name, "nodeID": "a", "allocatable": { "count": variant } }),
        "podCIDRs" => json!(format!("10.{number}.0.0/24")),
        "conditions" => json!({ "type": name, "status": text }),
        _ => panic!("write an item for the list {list}"),
    }
}

/// Kinds that have all merged lists between them, each with its collection and the rest of a valid object.
fn carriers() -> Vec<(&'static str, String, Value)> {
    let disk = |at: usize| json!({ "name": format!("disk{}{}", at / 2, at % 2), "persistentVolumeClaim": { "claimName": "c" } });
    let volumes = Vec::from_iter((0..10).map(disk).chain([json!({ "name": "files", "emptyDir": {} })]));
    let spec = workload("", "app", json!({ "volumes": volumes }))["spec"].take();
    let mut job = spec["template"].clone();
    job["spec"]["restartPolicy"] = "Never".into();
    let rules = json!({ "resourceRules": [{ "apiGroups": ["x.test"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["none"] }] });
    let mutations = json!([{ "patchType": "JSONPatch", "jsonPatch": { "expression": "[JSONPatch{op: 'remove', path: '/a'}]" } }]);
    let mutating = json!({ "spec": { "matchConstraints": rules, "mutations": mutations, "reinvocationPolicy": "Never" } });
    let namespaced = [
        ("apps/v1/Deployment", "deployments", json!({ "spec": spec })),
        ("apps/v1/DaemonSet", "daemonsets", json!({ "spec": spec })),
        (
            "batch/v1/CronJob",
            "cronjobs",
            json!({ "spec": { "schedule": "@daily", "jobTemplate": { "spec": { "template": job } } } }),
        ),
        ("v1/Service", "services", json!({ "spec": { "clusterIP": "None" } })),
        ("v1/ServiceAccount", "serviceaccounts", json!({})),
    ];
    let global = [
        (
            "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration",
            "mutatingwebhookconfigurations",
            json!({}),
        ),
        (
            "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration",
            "validatingwebhookconfigurations",
            json!({}),
        ),
        (
            "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy",
            "validatingadmissionpolicies",
            json!({ "spec": { "matchConstraints": rules, "validations": [{ "expression": "true" }] } }),
        ),
        (
            "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy",
            "mutatingadmissionpolicies",
            mutating.clone(),
        ),
        (
            "admissionregistration.k8s.io/v1alpha1/MutatingAdmissionPolicy",
            "mutatingadmissionpolicies",
            mutating,
        ),
        ("storage.k8s.io/v1/CSINode", "csinodes", json!({ "spec": { "drivers": [] } })),
        ("v1/Node", "nodes", json!({})),
        ("v1/ComponentStatus", "componentstatuses", json!({})),
    ];
    let all = namespaced
        .into_iter()
        .map(|row| (row, "/namespaces/default"))
        .chain(global.into_iter().map(|row| (row, "")));
    let with_path = |((kind, plural, rest), scope): ((&'static str, &str, Value), &str)| {
        let version = kind.rsplit_once('/').unwrap().0;
        (kind, format!("/{}/{version}{scope}/{plural}", if version == "v1" { "api" } else { "apis" }), rest)
    };
    all.map(with_path).collect()
}

/// The server stores none of these, or lets no patch change them. `kubectl patch --local` has the server's code.
fn is_local(route: &Route) -> bool {
    route.iter().any(|(name, _)| ["ephemeralContainers", "podCIDRs", "conditions"].contains(name))
}

/// The map at the end of the route that has the list. Each list on the way gets one item.
fn parent<'a>(mut value: &'a mut Value, route: &Route, item: impl Fn(&str) -> Value) -> &'a mut Value {
    for (name, field) in &route[..route.len() - 1] {
        value = &mut value[name];
        if field["type"] == "array" {
            *value = json!([item(name)]);
            value = &mut value[0];
        }
    }
    value
}

/// An object, and a patch that changes, adds, deletes, replaces or reorders items of the list.
fn draw(rng: &mut Rng, kind: &str, mut object: Value, route: &Route) -> (Value, Value) {
    let (api_version, kind) = kind.rsplit_once('/').unwrap();
    let (list, field) = *route.last().unwrap();
    let key = field["x-kubernetes-patch-merge-key"].as_str();
    let mut numbers = |counts: std::ops::Range<usize>| {
        let mut all = vec![0, 1, 2, 3, 4];
        rng.shuffle(&mut all);
        all.split_off(5 - rng.usize(counts))
    };
    let (present, named) = (numbers(0..5), numbers(1..4));
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    parent(&mut object, route, |name| item(kind, name, 0, 0))[list] =
        present.iter().map(|&at| item(kind, list, at, 0)).collect();

    let mut patch = json!({});
    let changes = parent(&mut patch, route, |name| json!({ "name": item(kind, name, 0, 0)["name"] }));
    let mut items = Vec::from_iter(named.iter().map(|&at| item(kind, list, at, 1)));
    let identity = |item: &Value| key.map_or(item.clone(), |key| json!({ key: item[key] }));
    match (rng.u8(..8), key) {
        (0, Some(key)) => items[0] = json!({ key: items[0][key], "$patch": "delete" }),
        (1, Some(_)) => items.push(json!({ "$patch": "replace" })),
        (0 | 1, None) => changes[format!("$deleteFromPrimitiveList/{list}")] = json!([items.remove(0)]),
        (2, _) => {
            let rest =
                present.iter().rev().filter(|at| !named.contains(at)).map(|&at| item(kind, list, at, 0));
            changes[format!("$setElementOrder/{list}")] =
                items.iter().cloned().chain(rest).map(|item| identity(&item)).collect();
        }
        (3 | 4, Some(key)) => {
            for item in &mut items {
                let (last, value) = item.as_object().unwrap().iter().next_back().unwrap();
                *item = json!({ key: item[key], last: value });
            }
        }
        (5, Some(_)) if list == "volumes" => {
            items[0] =
                json!({ "name": items[0]["name"], "emptyDir": {}, "$retainKeys": ["emptyDir", "name"] });
        }
        _ => {}
    }
    if !items.is_empty() {
        changes[list] = items.into();
    }
    (object, patch)
}

/// Without what differs between any two objects.
fn content(mut object: Value) -> Value {
    let metadata = object["metadata"].take();
    object["metadata"] = json!([metadata["finalizers"], metadata["ownerReferences"]]);
    object["status"].take();
    object
}

/// A patch of 53/UDP changes 53/TCP if that comes first. No apply takes the result, so we refuse it at load.
fn has_one_port_twice(value: &Value) -> bool {
    let ports = value["ports"].as_array().map_or(&[][..], Vec::as_slice);
    let keys = BTreeSet::from_iter(
        ports.iter().map(|port| format!("{} {} {}", port["containerPort"], port["port"], port["protocol"])),
    );
    let mut inner = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values())
        .chain(value.as_array().into_iter().flatten());
    keys.len() < ports.len() || inner.any(has_one_port_twice)
}

fn named(mut object: Value, name: &str) -> Value {
    object["metadata"]["name"] = name.into();
    object
}

fn host_for(lab: &Lab, cases: &[(String, Value, Value)]) -> Host {
    let table = |(name, object, patch): &(String, Value, Value)| {
        format!(
            "[patch.{name}]\nresource = '{}/{name}'\npatch = '{patch}'\n",
            object["kind"].as_str().unwrap()
        )
    };
    let host = lab.host(
        "cp-1",
        &format!("{QUICK}[apply.all]\npath = 'all.json'\n{}", String::from_iter(cases.iter().map(table))),
    );
    host.files.write(
        "all.json",
        String::from_iter(cases.iter().map(|(name, object, _)| named(object.clone(), name).to_string())),
    );
    host
}

fn patched_locally(lab: &Lab, text: &str, patch: &Value) -> Vec<Value> {
    let file = lab.sandbox.write("local.yaml", text);
    let output = lab.kubectl(&[
        "patch",
        "--local",
        "-f",
        file.to_str().unwrap(),
        "-p",
        &patch.to_string(),
        "-o",
        "json",
    ]);
    serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_folded_patch_gives_what_the_server_gives_for_every_merged_list() {
    agrees_with_the_server(180, 100);
}

#[test]
#[ignore = "make test-extra"]
fn each_of_500_folded_patches_gives_what_the_server_gives() {
    agrees_with_the_server(900, 500);
}

fn agrees_with_the_server(seeds: u64, min_patches: usize) {
    let (lab, kinds, carriers) = (with_every_api().without_health(), kinds(), carriers());
    lab.add_node("cp-1 marked");
    let all = BTreeSet::from_iter(
        kinds.values().flat_map(|definition| lists(definition, &Vec::new())).map(|(list, _)| list),
    );
    let routes = carriers.iter().flat_map(|carrier| {
        lists(kinds[carrier.0], &Vec::new()).into_iter().map(move |(list, route)| (list, route, carrier))
    });
    let routes = Vec::from_iter(routes);
    let (mut stored, mut local, mut expected, mut covered) =
        (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for (seed, list) in (0..seeds).zip(all.iter().cycle()) {
        let (mut rng, name) = (Rng::with_seed(seed), format!("case-{seed}"));
        let candidates =
            Vec::from_iter(routes.iter().filter(|(found, route, _)| {
                found == list && !(is_local(route) && list.contains(".Container."))
            }));
        let (_, route, (kind, collection, rest)) =
            rng.choice(candidates).unwrap_or_else(|| panic!("no carrier has {list}"));
        let (object, patch) = draw(&mut rng, kind, rest.clone(), route);
        if is_local(route) {
            // Each costs a start of kubectl.
            local.extend((seed < seeds / 4).then_some((name, object, patch)));
            covered.insert(list.clone());
            continue;
        }
        let theirs = format!("{collection}/theirs-{seed}");
        lab.call("POST", collection, &named(object.clone(), &format!("theirs-{seed}")));
        if let (200, result) = lab.call_as("PATCH", &theirs, "application/strategic-merge-patch+json", &patch)
            && !has_one_port_twice(&result)
        {
            expected.push((format!("{collection}/{name}"), content(result)));
            stored.push((name, object, patch));
            covered.insert(list.clone());
        }
    }
    println!("{} lists; {} patches by the server, and {} by kubectl", all.len(), stored.len(), local.len());
    assert_eq!(covered, all);
    assert!(stored.len() >= min_patches && all.len() > 30, "{} patches of {} lists", stored.len(), all.len());

    let host = host_for(&lab, &stored);
    lab.clear_audit();
    host.bootstrap();
    for ((path, expected), (name, object, patch)) in expected.iter().zip(&stored) {
        assert_eq!(content(lab.get(path)), *expected, "{name}: {patch} on {object}");
    }
    // So each was created with its patch, and none needed another write.
    assert_eq!(lab.writes().iter().filter(|write| write.contains("/case-")).count(), stored.len());

    let rendered = patched_locally(&lab, &host_for(&lab, &local).run("render").exits(0).stdout, &json!({}));
    assert_eq!(rendered.len(), local.len());
    for (ours, (name, object, patch)) in rendered.into_iter().zip(&local) {
        let mut object = named(object.clone(), name);
        remove_empty_lists(&mut object);
        let mut both = json!([ours, patched_locally(&lab, &object.to_string(), patch).remove(0)]);
        remove_empty_lists(&mut both);
        assert_eq!(both[0], both[1], "{name}: {patch} on {object}");
    }
}

/// As the server does when it stores an object.
fn remove_empty_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, inner| *inner != json!([]));
            fields.values_mut().for_each(remove_empty_lists);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_empty_lists),
        _ => {}
    }
}
