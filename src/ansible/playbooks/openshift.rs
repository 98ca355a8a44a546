//! openshift-ansible 3. It names each Node after the host's own name, whatever the inventory calls it.

use serde_json::Value;

use super::machine::Machine;
use crate::ansible::inventory::Host;
use crate::ansible::reader::Reader;
use crate::ansible::vars::{registers_node, unmarked};
use crate::scheduling::infra;
use crate::scheduling::label::Labels;

pub const NAME: &str = "openshift-ansible";
const NAMES: [&str; 2] = ["openshift_kubelet_name_override", "openshift_hostname"];
const SCHEDULABLE: [&str; 2] = ["openshift_schedulable", "openshift_scheduleable"];
const RELEASES: [&str; 3] = ["openshift_release", "openshift_image_tag", "openshift_pkg_version"];
const GROUP: &str = "openshift_node_group_name";
const GROUPS: &str = "openshift_node_groups";
const INFRA_SELECTOR: &str = "openshift_hosted_infra_selector";
const CRIO_LABELS: &str = "openshift_crio_docker_gc_node_selector";
const DEFAULT_INFRA: &str = "region=infra";

pub fn covers(host: &Host) -> bool {
    host.is_in(&["nodes", "new_nodes"])
}

/// `is_alone` says that the cluster has no other host.
pub fn machine(reader: &mut Reader<'_>, is_alone: bool) -> Option<Machine> {
    let name = reader.node_name(&NAMES)?;
    if reader.name_override(&NAMES).is_none() {
        reader.note(
            "the inventory does not give the Node's name, which is the host's own and may be another; compare it \
             with kubectl get nodes",
        );
    }
    let is_control_plane = reader.host.is_in(&["masters", "new_masters"]);
    // Node groups came with 3.10, and masters have been schedulable by default since 3.9.
    let is_grouped = reader.has_any(&[GROUP]);
    let is_stated = reader.has_any(&SCHEDULABLE);
    let flag = reader.flag(&SCHEDULABLE);
    match (flag, is_control_plane && !is_stated, is_grouped) {
        (Some(false), ..) => reader.note(
            "it is not marked schedulable, so it is neither untainted nor made an infra node; nodestrap does not cordon it",
        ),
        (_, true, false) => reader.note(
            "it is a master without openshift_schedulable, whose default depends on the release; it is not untainted",
        ),
        (_, true, true) => {
            reader.note("the untaint rests on the default, as nothing sets openshift_schedulable; -e can set it")
        }
        _ => {}
    }
    let mut labels = reader.labels("openshift_node_labels");
    if is_grouped {
        add_group_labels(reader, &mut labels);
    } else if is_alone || !is_control_plane {
        add_compute_role(reader, is_control_plane, &mut labels);
    }
    Some(Machine {
        name,
        is_control_plane,
        // A value that cannot be read neither grants the untaint nor moves the infra labels.
        untainted: is_control_plane && flag.unwrap_or(is_grouped && !is_stated),
        schedulable: flag.unwrap_or(!is_control_plane || is_grouped || is_stated),
        labels,
        taints: Vec::new(),
    })
}

fn role(name: &str) -> String {
    format!("node-role.kubernetes.io/{name}=true")
}

/// One that cannot be read selects nothing, rather than the default.
fn given_infra_selector(reader: &mut Reader<'_>) -> Option<Labels> {
    reader.has_any(&[INFRA_SELECTOR]).then(|| reader.labels(INFRA_SELECTOR))
}

/// Release 3.9 gives it to each node that has none of the infra labels, and to a master that is alone.
fn add_compute_role(reader: &mut Reader<'_>, is_master: bool, labels: &mut Labels) {
    let infra = given_infra_selector(reader).or_else(|| DEFAULT_INFRA.parse().ok()).unwrap_or_default();
    if !is_master && infra.iter().any(|(key, value)| labels.get(key) == Some(value)) {
        return;
    }
    let named = RELEASES.into_iter().find(|name| reader.has_any(&[name]));
    match named.and_then(|name| reader.text(name)) {
        Some(release) if release.trim_start_matches(['v', '-']).split(['.', '-']).take(2).eq(["3", "9"]) => {
            reader.add_labels("the compute role", &role("compute").into(), labels)
        }
        Some(_) => {}
        None => reader.note(&format!(
            "release 3.9 would also set {}; for that, give -e openshift_release=3.9",
            role("compute")
        )),
    }
}

pub fn infra_selector(mut reader: Reader<'_>, machines: &[Machine]) -> Option<Labels> {
    if let Some(given) = given_infra_selector(&mut reader) {
        return Some(given);
    }
    // With node groups, the role label took the place of this default.
    let by_role =
        reader.has_any(&[GROUP]) && machines.iter().any(|machine| machine.labels.contains_key(infra::ROLE));
    let region: Labels = DEFAULT_INFRA.parse().ok()?;
    (!by_role && machines.iter().any(|machine| region.are_on(&machine.labels))).then_some(region)
}

/// Those of the inventory's own node group, else of the installer's.
fn add_group_labels(reader: &mut Reader<'_>, labels: &mut Labels) -> Option<()> {
    let name = reader.text(GROUP)?;
    let found = match reader.collection(GROUPS) {
        Value::Null => stock_group(reader, &name),
        Value::Array(groups) => {
            let is_it = |group: &Value| group.get("name").map(unmarked).is_some_and(|found| *found == name);
            let group = groups.into_iter().find(is_it);
            if group.as_ref().and_then(|group| group.get("edits")).is_some_and(registers_node) {
                reader.skip::<()>(GROUPS, "sets labels or taints through edits");
            }
            group.map(|group| group.get("labels").cloned().unwrap_or_default())
        }
        _ => return reader.skip(GROUPS, "is not a plain list"),
    };
    let found = found.or_else(|| reader.skip(GROUP, "names no known node group"))?;
    reader.add_labels(GROUPS, &found, labels);
    Some(())
}

fn stock_group(reader: &mut Reader<'_>, name: &str) -> Option<Value> {
    let roles: &[&str] = match name.strip_suffix("-crio").unwrap_or(name) {
        "node-config-master" => &["master"],
        "node-config-infra" => &["infra"],
        "node-config-compute" => &["compute"],
        "node-config-master-infra" => &["master", "infra"],
        "node-config-all-in-one" => &["master", "infra", "compute"],
        _ => return None,
    };
    let runtime = name.ends_with("-crio").then(|| match reader.has_any(&[CRIO_LABELS]) {
        true => reader.labels(CRIO_LABELS).to_string(),
        false => "runtime=cri-o".into(),
    });
    Some(roles.iter().map(|name| role(name)).chain(runtime).collect())
}
