//! YAML inventories, and the JSON of `ansible-inventory --list`.

use serde_json::Value;

use super::inventory::InventoryFile;
use super::vars::{Vars, unmarked};
use crate::input::InputError;

pub const NEEDS_ANSIBLE: &str =
    "only Ansible can read this inventory; import the output of `ansible-inventory -i FILE --list`";

pub fn read(root: &Value, mut file: InventoryFile) -> Result<(), InputError> {
    let place = file.place;
    let groups = root.as_object().ok_or_else(|| place.error("expected a map of groups"))?;
    if groups.get("plugin").is_some_and(Value::is_string) {
        return Err(place.error(NEEDS_ANSIBLE));
    }
    for (name, group) in groups.iter().filter(|(name, _)| *name != "_meta") {
        read_group(name, group, &mut file)?;
    }
    for (host, vars) in root.pointer("/_meta/hostvars").and_then(Value::as_object).into_iter().flatten() {
        file.inventory.add_host(host, "all", &Vars::of(vars)).map_err(|cause| place.error(cause))?;
    }
    file.inventory.is_resolved |= groups.contains_key("_meta");
    Ok(())
}

fn read_group(name: &str, group: &Value, file: &mut InventoryFile) -> Result<(), InputError> {
    let place = file.place;
    let error = |cause: &str| place.error(format!("group {name}: {cause}"));
    if !group.is_null() && !group.is_object() {
        return Err(error("expected hosts, vars or children in it"));
    }
    file.inventory.spend(1).map_err(|cause| place.error(cause))?;
    file.inventory.group(name).overlay(&Vars::of(group.get("vars").unwrap_or(&Value::Null)));
    for (key, section) in group.as_object().into_iter().flatten().filter(|(key, _)| *key != "vars") {
        if key != "hosts" && key != "children" {
            let note = error("a key other than hosts, vars and children is skipped, as Ansible skips it");
            file.notes.add(note.to_string());
            continue;
        }
        let members = members(section).ok_or_else(|| error(&format!("{key} must be a map of names")))?;
        for (member, body) in members {
            if key == "children" {
                file.inventory.add_child(name, member, place);
                read_group(member, body, file)?;
            } else {
                file.inventory.add_hosts(member, name, &Vars::of(body)).map_err(|cause| error(&cause))?;
            }
        }
    }
    Ok(())
}

/// A map in YAML, a list of names in JSON, or a single name.
fn members(section: &Value) -> Option<Vec<(&str, &Value)>> {
    let bare = |name| Some((unmarked(name).as_str()?, &Value::Null));
    match section {
        Value::Null => Some(Vec::new()),
        Value::Object(members) => Some(members.iter().map(|(name, body)| (name.as_str(), body)).collect()),
        Value::Array(names) => names.iter().map(bare).collect(),
        name => bare(name).map(|member| vec![member]),
    }
}
