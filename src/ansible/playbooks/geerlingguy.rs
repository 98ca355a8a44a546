//! The role geerlingguy.kubernetes. Its defaults are a control plane that allows pods.

use super::machine::Machine;
use crate::ansible::inventory::Host;
use crate::ansible::reader::Reader;
use crate::ansible::vars::unmarked;
use crate::scheduling::label::Labels;

pub const NAME: &str = "geerlingguy.kubernetes";
pub const ROLE: &str = "kubernetes_role";
const ALLOW_PODS: [&str; 2] = ["kubernetes_allow_pods_on_control_plane", "kubernetes_allow_pods_on_master"];

pub fn has_role(host: &Host) -> bool {
    ALLOW_PODS.iter().chain(&[ROLE]).any(|name| host.vars.get(name).is_some())
}

pub fn leads(host: &Host) -> bool {
    has_role(host) && host.vars.get(ROLE).is_none_or(|role| unmarked(role) != "node")
}

pub fn machine(reader: &mut Reader<'_>) -> Option<Machine> {
    let is_control_plane = match reader.has_any(&[ROLE]) {
        true => match reader.text(ROLE)?.as_str() {
            "control_plane" | "master" => true,
            "node" => false,
            other => {
                // After a no-break space, the line's next variable is part of the value.
                let shown = other.split_inclusive(char::is_whitespace).next().unwrap_or_default();
                return reader.skip(ROLE, &format!("is {shown:?}, not control_plane, master or node"));
            }
        },
        false => {
            reader.note("with no kubernetes_role, the role takes it for a control plane");
            true
        }
    };
    let untainted = is_control_plane && allows_pods(reader);
    let name = reader.node_name(&[])?;
    let schedulable = untainted || !is_control_plane;
    let labels = Labels::default();
    Some(Machine { name, is_control_plane, untainted, schedulable, labels, taints: Vec::new() })
}

/// Which of the two names counts depends on the role's version, so both must allow it.
fn allows_pods(reader: &mut Reader<'_>) -> bool {
    let set = Vec::from_iter(ALLOW_PODS.into_iter().filter(|name| reader.has_any(&[name])));
    let flags = Vec::from_iter(set.iter().map(|name| reader.flag(&[name])));
    match flags.as_slice() {
        [] => reader.note(&format!(
            "the untaint rests on the role's default, as nothing sets {}; if the playbook's vars or vars_files \
             set that or {}, give them with -e @FILE",
            ALLOW_PODS[0], ALLOW_PODS[1]
        )),
        [Some(one), Some(other)] if one != other => {
            reader.note(&format!("{} disagree, so it is not untainted", set.join(" and ")))
        }
        _ => {}
    }
    flags.iter().all(|flag| *flag == Some(true))
}
