//! Everyone else who writes to the cluster: kubelets, kubeadm, controllers and rivals.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Value, json};
use tokio::time::sleep_until;

use super::facts::{self, CONTROL_PLANE, INFRA, has_taint, label, list};
use super::model::{CONFIGMAPS, DAEMONSETS, MERGE, NODES, NOT_READY, Request, STRATEGIC, SYSTEM_CONFIGMAPS};
use super::scenario::Meddling;
use super::world::World;
use super::{manifests, patches, removals, site, workloads};
use crate::clock::Instant;

pub fn write(world: &World, method: &str, path: &str, body: Value) {
    let kind = if path.starts_with(NODES) && path.ends_with("/status") { STRATEGIC } else { MERGE };
    let request = Request::new(method, path, kind, body);
    let (code, stored) = world.handle(&request);
    world.note(|| {
        format!(
            "others: {method} {path} {} -> {code} at {}",
            request.body, stored["metadata"]["resourceVersion"]
        )
    });
}

/// The node's taints with `key` taken out, and `added` put in.
fn taints(node: &Value, key: &str, added: Option<Value>) -> Value {
    list(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != key).cloned().chain(added).collect()
}

fn own_tolerations() -> Value {
    json!([{ "operator": "Exists", "effect": "NoSchedule" }])
}

/// Nothing is written if the meddling is in force already.
pub fn meddle(world: &World, meddling: Meddling) {
    use Meddling::*;
    let (scenario, objects, stamp) = (&world.scenario, world.objects(), world.now().to_string());
    let name = match meddling {
        StripTolerations if facts::tolerated_keys(&objects).is_empty() => return,
        StripTolerations => {
            let stripped =
                json!({ "spec": { "template": { "spec": { "tolerations": own_tolerations() } } } });
            return write(world, "PATCH", &format!("{DAEMONSETS}/net"), stripped);
        }
        DeleteApplied(number) | EditApplied(number) => {
            let name = manifests::NAMES[number];
            let path = format!("{CONFIGMAPS}/{name}?fieldManager=rival");
            return match (meddling, manifests::live(&objects, name)) {
                (_, None) => {}
                (DeleteApplied(_), _) => write(world, "DELETE", &path, Value::Null),
                _ => write(world, "PATCH", &path, json!({ "data": { "edition": "theirs" } })),
            };
        }
        Namesake(_) if !scenario.has_add_ons => return,
        Namesake(number) => {
            let name = manifests::NAMES[number];
            write(world, "DELETE", &manifests::path(name), Value::Null);
            let map = json!({ "metadata": { "name": name }, "data": { "edition": "theirs" } });
            return write(world, "POST", &format!("{CONFIGMAPS}?fieldManager=rival"), map);
        }
        DeleteHead => return write(world, "DELETE", &site::head_path(), Value::Null),
        DeleteInventory => {
            let existing =
                manifests::NAMES.into_iter().filter(|name| manifests::live(&objects, name).is_some());
            world
                .unlisted
                .borrow_mut()
                .extend(existing.filter(|_| scenario.allows_remedies).map(str::to_owned));
            write(world, "DELETE", &site::page_path(), Value::Null);
            return world.page_deleted_at.set(Some(world.now()));
        }
        DeletePart => {
            let head = site::content(objects.get(&site::head_path()));
            return site::part_paths(site::active(&head))
                .for_each(|path| write(world, "DELETE", &path, Value::Null));
        }
        RevertPatch | DeletePatched | CreateUnwanted(_) if !scenario.has_patches => return,
        RevertPatch if patches::carried(&objects).is_none() => return,
        RevertPatch => {
            let path = format!("{}?fieldManager=kubeadm", patches::path());
            return write(world, "PATCH", &path, json!({ "data": { "upstream": "theirs" } }));
        }
        DeletePatched => return write(world, "DELETE", &patches::path(), Value::Null),
        CreateUnwanted(is_held) => {
            let finalizers = Vec::from_iter(is_held.then_some("x.test/drain"));
            let metadata = json!({ "name": "kube-proxy", "finalizers": finalizers });
            return write(world, "POST", DAEMONSETS, json!({ "metadata": metadata }));
        }
        CrashPod if scenario.workloads.is_none() => return,
        CrashPod => return write(world, "PATCH", &workloads::status_path(), workloads::with_ready_pods(0)),
        ResetPool => "w1".into(),
        Retaint(node) | MaintenanceTaint(node) => scenario.node(node % scenario.agents),
        OwnTaint(node) | OwnLabel(node) | StripLabels(node) | Cordon(node) | Heartbeat(node) => {
            scenario.node(node)
        }
    };
    let Some(node) = facts::node(&objects, &name) else { return };
    let taint = |key: &str, value: &str, effect: &str| {
        let mut added = json!({ "key": key, "effect": effect });
        if !value.is_empty() {
            added["value"] = value.into();
        }
        (!has_taint(node, key)).then(|| json!({ "spec": { "taints": taints(node, key, Some(added)) } }))
    };
    let labels =
        |is_needed: bool, labels: Value| is_needed.then(|| json!({ "metadata": { "labels": labels } }));
    let patch = match meddling {
        Retaint(_) => taint(CONTROL_PLANE, "", "NoSchedule").filter(|_| label(node, CONTROL_PLANE).is_some()),
        MaintenanceTaint(_) => taint("maintenance", &stamp, "NoSchedule"),
        OwnTaint(_) if has_taint(node, "theirs") => {
            Some(json!({ "spec": { "taints": taints(node, "theirs", None) } }))
        }
        OwnTaint(_) => taint("theirs", &stamp, "PreferNoSchedule"),
        OwnLabel(_) => labels(true, json!({ "theirs": stamp })),
        StripLabels(_) => labels(
            label(node, "armada").or(label(node, INFRA)).is_some(),
            json!({ "armada": null, INFRA: null }),
        ),
        ResetPool => labels(label(node, "pool") != Some("db"), json!({ "pool": "db" })),
        Cordon(_) => Some(json!({ "spec": { "unschedulable": node["spec"]["unschedulable"] != true } })),
        StripTolerations | DeleteApplied(_) | EditApplied(_) | RevertPatch | DeletePatched
        | CreateUnwanted(_) | Namesake(_) | DeleteHead | DeleteInventory | DeletePart | CrashPod => None,
        Heartbeat(_) => {
            let beat = json!({ "status": { "conditions": [{ "type": "Ready", "message": stamp }] } });
            return write(world, "PATCH", &format!("{NODES}/{name}/status"), beat);
        }
    };
    if let Some(patch) = patch {
        write(world, "PATCH", &format!("{NODES}/{name}"), patch);
    }
}

/// Takes the cluster one write nearer to having all its nodes and a running DaemonSet. Returns whether
/// there was one to make.
pub fn reconcile(world: &World) -> bool {
    let Some((method, path, body)) =
        next_for_daemonset(world).or_else(|| next_for_nodes(world)).or_else(|| next_for_add_ons(world))
    else {
        return false;
    };
    write(world, method, &path, body);
    true
}

pub fn register_nodes(world: &World) {
    while let Some((method, path, body)) = next_for_nodes(world) {
        write(world, method, &path, body);
    }
}

pub fn lose_pods(world: &World) {
    let status = json!({ "desiredNumberScheduled": 0, "updatedNumberScheduled": 0, "numberAvailable": 0 });
    write(world, "PATCH", &format!("{DAEMONSETS}/net/status"), json!({ "status": status }));
}

fn next_for_nodes(world: &World) -> Option<(&'static str, String, Value)> {
    let objects = world.objects();
    world.scenario.nodes().find_map(|name| {
        let Some(node) = facts::node(&objects, &name) else {
            let labels = if name == "w1" { json!({ "pool": "db" }) } else { json!({}) };
            let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
            return Some(("POST", NODES.into(), json!({ "metadata": { "name": name, "labels": labels }, "status": status })));
        };
        let patch = if name.starts_with("cp") && label(node, CONTROL_PLANE).is_none() {
            let mark = json!({ "key": CONTROL_PLANE, "effect": "NoSchedule" });
            json!({ "metadata": { "labels": { CONTROL_PLANE: "" } }, "spec": { "taints": taints(node, CONTROL_PLANE, Some(mark)) } })
        } else if has_taint(node, NOT_READY) {
            json!({ "spec": { "taints": taints(node, NOT_READY, None) } })
        } else {
            return None;
        };
        Some(("PATCH", format!("{NODES}/{name}"), patch))
    })
}

/// The Deployment rolls out, kubeadm creates the object to patch, and a controller lifts the finalizer of the one to remove.
fn next_for_add_ons(world: &World) -> Option<(&'static str, String, Value)> {
    if let Some(status) = workloads::next_status(world) {
        return Some(("PATCH", workloads::status_path(), status));
    }
    let objects = world.objects();
    if world.scenario.has_patches && patches::live(&objects).is_none() {
        let map = json!({ "metadata": { "name": "dns" }, "data": { "upstream": "theirs", "own": "kept" } });
        return Some(("POST", format!("{SYSTEM_CONFIGMAPS}?fieldManager=kubeadm"), map));
    }
    removals::unwanted(&objects)?["metadata"].get("deletionTimestamp")?;
    Some(("PATCH", removals::path(), json!({ "metadata": { "finalizers": null } })))
}

/// Its controller counts the nodes first. The pods turn available in a later write.
fn next_for_daemonset(world: &World) -> Option<(&'static str, String, Value)> {
    let objects = world.objects();
    let Some(daemonset) = facts::daemonset(&objects) else {
        let spec = json!({ "updateStrategy": { "type": "RollingUpdate" }, "template": { "spec": { "tolerations": own_tolerations() } } });
        let manifest = json!({ "metadata": { "name": "net" }, "spec": spec });
        return world.scenario.has_add_ons.then(|| ("POST", DAEMONSETS.into(), manifest));
    };
    let (status, generation, nodes) =
        (&daemonset["status"], &daemonset["metadata"]["generation"], facts::nodes(&objects).count());
    let patch = if status["observedGeneration"] != *generation || status["desiredNumberScheduled"] != nodes {
        json!({ "observedGeneration": generation, "desiredNumberScheduled": nodes, "updatedNumberScheduled": nodes })
    } else if status["numberAvailable"] != nodes {
        json!({ "numberAvailable": nodes })
    } else {
        return None;
    };
    Some(("PATCH", format!("{DAEMONSETS}/net/status"), json!({ "status": patch })))
}

pub async fn run_controllers(world: Rc<World>, stalled_until: Rc<Cell<Instant>>) {
    loop {
        world.dawdle(200).await;
        sleep_until(stalled_until.get()).await;
        // The two are separate programs, and either may get there first.
        let nodes_first = world.now().is_multiple_of(3);
        match next_for_nodes(&world).filter(|_| nodes_first) {
            Some((method, path, body)) => write(&world, method, &path, body),
            None if reconcile(&world) => {}
            None => world.changed.notified().await,
        }
    }
}
