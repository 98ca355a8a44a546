//! What ready claims, stated on the server's objects and with none of the product's code.

use serde_json::Value;

use super::model::{DAEMONSETS, NODES, Objects};
use super::scenario::Scenario;
use super::world::World;
use super::{manifests, patches, removals, site, workloads};

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const INFRA: &str = "node-role.kubernetes.io/infra";

pub type Fact<'a> = (&'static str, Box<dyn Fn(&Objects) -> bool + 'a>);

pub fn node<'a>(objects: &'a Objects, name: &str) -> Option<&'a Value> {
    objects.get(&format!("{NODES}/{name}")).map(|node| &**node)
}

pub fn nodes(objects: &Objects) -> impl Iterator<Item = &Value> {
    objects.iter().filter(|(path, _)| path.starts_with(NODES)).map(|(_, node)| &**node)
}

pub fn daemonset(objects: &Objects) -> Option<&Value> {
    objects.get(&format!("{DAEMONSETS}/net")).map(|daemonset| &**daemonset)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    list(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == key)
}

pub fn label<'a>(node: &'a Value, key: &str) -> Option<&'a str> {
    node["metadata"]["labels"][key].as_str()
}

/// Of an object, or of a patch.
pub fn says_bootstrapped(node: &Value) -> bool {
    list(&node["status"]["conditions"])
        .iter()
        .any(|found| found["type"] == "Bootstrapped" && found["status"] == "True")
}

/// Whether this body of a request renews the condition, and sets no status.
pub fn is_heartbeat(body: &Value) -> bool {
    list(&body["status"]["conditions"])
        .iter()
        .any(|found| found["type"] == "Bootstrapped" && found["status"].is_null())
}

/// Seconds since the simulation began.
pub fn heartbeat_time(node: &Value) -> Option<u64> {
    let condition =
        list(&node["status"]["conditions"]).iter().find(|found| found["type"] == "Bootstrapped")?;
    let time = humantime::parse_rfc3339(condition["lastHeartbeatTime"].as_str()?).unwrap();
    Some(time.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs())
}

pub fn tolerated_keys(objects: &Objects) -> Vec<&str> {
    let tolerations =
        daemonset(objects).map_or(&[][..], |found| list(&found["spec"]["template"]["spec"]["tolerations"]));
    tolerations.iter().filter_map(|toleration| toleration["key"].as_str()).collect()
}

/// What the steps promise of the agent's own node.
pub fn is_in_order(node: &Value) -> bool {
    label(node, CONTROL_PLANE).is_some()
        && label(node, "armada") == Some("enabled")
        && !has_taint(node, CONTROL_PLANE)
        && !has_taint(node, "maintenance")
}

pub fn serves_infra(node: &Value) -> bool {
    let repels = list(&node["spec"]["taints"]).iter().any(|taint| taint["effect"] != "PreferNoSchedule");
    label(node, INFRA).is_some() && node["spec"]["unschedulable"] != true && !repels
}

/// Those that are read afresh each time that the agent turns ready.
pub fn always_read(own: &str) -> Vec<Fact<'_>> {
    vec![
        ("its node is in order", Box::new(|objects| node(objects, own).is_some_and(is_in_order))),
        ("a schedulable node has the infra label", Box::new(|objects| nodes(objects).any(serves_infra))),
    ]
}

/// All that are kept true. They are read afresh before READY=1, and before the verdict is stored.
/// `files` is the edition of the machine's files, and `edition` that of the generation which it runs.
pub fn guarded<'a>(
    world: &'a World,
    own: &'a str,
    files: Option<usize>,
    edition: Option<usize>,
) -> Vec<Fact<'a>> {
    let scenario = &world.scenario;
    let mut facts = always_read(own);
    if let Some(pool) = files.and_then(|files| scenario.pool(files)) {
        let is_in_pool =
            move |objects: &Objects| node(objects, "w1").is_none_or(|node| label(node, "pool") == Some(pool));
        facts.push(("w1 is in its pool", Box::new(is_in_pool)));
    }
    facts.extend(edition.into_iter().flat_map(|edition| of_site(world, edition)));
    facts
}

/// Those that a generation of this edition promises.
pub fn of_site(world: &World, edition: usize) -> Vec<Fact<'_>> {
    let (scenario, mut facts) = (&world.scenario, Vec::<Fact>::new());
    let tolerates = move |objects: &Objects| tolerated_keys(objects).contains(&scenario.tolerated(edition));
    facts.push(("the DaemonSet has its toleration", Box::new(tolerates)));
    facts.push(("the shared manifest is applied", Box::new(|objects| manifests::exist(objects, "site"))));
    let has_own = move |objects: &Objects| manifests::exist(objects, manifests::NAMES[1 + edition]);
    facts.push(("the edition's own manifest is applied", Box::new(has_own)));
    let is_active = move |objects: &Objects| {
        world.edition_of(&site::active(&site::content(objects.get(&site::head_path())))["digest"])
            == Some(edition)
    };
    facts.push(("its generation is active", Box::new(is_active)));
    if scenario.workloads.is_some() {
        facts.push((
            "the workload is healthy",
            Box::new(move |objects| workloads::is_healthy(objects, edition)),
        ));
    }
    if scenario.has_patches {
        facts.push(("the patch is made", Box::new(move |objects| patches::holds(objects, edition))));
        facts.push(("kube-proxy is gone", Box::new(|objects| removals::unwanted(objects).is_none())));
    }
    facts
}

/// Those that are found once for each cluster and Node.
pub fn found_once(scenario: &Scenario) -> Vec<Fact<'static>> {
    let has_rolled_out = |objects: &Objects| {
        let status = daemonset(objects).map_or(&Value::Null, |daemonset| &daemonset["status"]);
        status["numberAvailable"].as_u64() >= status["desiredNumberScheduled"].as_u64().max(Some(1))
    };
    let facts: Vec<Fact> = vec![("the DaemonSet has pods", Box::new(has_rolled_out))];
    if scenario.has_add_ons { facts } else { Vec::new() }
}
