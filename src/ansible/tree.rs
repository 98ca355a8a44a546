//! YAML inventories, and the JSON of `ansible-inventory --list`.

use serde_json::Value;

use super::inventory::Inventory;
use super::notes::Notes;
use super::pattern;
use super::vars::{Vars, unmarked};
use crate::input::{InputError, Place};

pub const NEEDS_ANSIBLE: &str =
    "only Ansible can read this inventory; import the output of `ansible-inventory -i FILE --list`";

pub fn read(
    root: &Value,
    place: &Place,
    inventory: &mut Inventory,
    notes: &mut Notes,
) -> Result<(), InputError> {
    let groups = root.as_object().ok_or_else(|| place.error("expected a map of groups"))?;
    if groups.get("plugin").is_some_and(Value::is_string) {
        return Err(place.error(NEEDS_ANSIBLE));
    }
    for (name, group) in groups.iter().filter(|(name, _)| *name != "_meta") {
        read_group(name, group, place, inventory, notes)?;
    }
    for (host, vars) in root.pointer("/_meta/hostvars").and_then(Value::as_object).into_iter().flatten() {
        inventory.add_host(host, "all", &Vars::of(vars)).map_err(|cause| place.error(cause))?;
    }
    inventory.is_resolved |= groups.contains_key("_meta");
    Ok(())
}

fn read_group(
    name: &str,
    group: &Value,
    place: &Place,
    inventory: &mut Inventory,
    notes: &mut Notes,
) -> Result<(), InputError> {
    let error = |cause: &str| place.error(format!("group {name}: {cause}"));
    let section = |key: &str| group.get(key).unwrap_or(&Value::Null);
    if !group.is_null() && !group.is_object() {
        return Err(error("expected hosts, vars or children in it"));
    }
    inventory.spend(1).map_err(|cause| place.error(cause))?;
    inventory.group(name).overlay(&Vars::of(section("vars")));
    for key in group.as_object().into_iter().flat_map(|sections| sections.keys()).filter(|&key| key != "vars")
    {
        if key != "hosts" && key != "children" {
            notes.add(
                error("a key other than hosts, vars and children is skipped, as Ansible skips it")
                    .to_string(),
            );
            continue;
        }
        for (member, body) in
            members(section(key)).ok_or_else(|| error(&format!("{key} must be a map of names")))?
        {
            if key == "children" {
                inventory.add_child(name, member, place);
                read_group(member, body, place, inventory, notes)?;
            } else {
                let (hosts, vars) = (pattern::expand(member).map_err(|cause| error(&cause))?, Vars::of(body));
                hosts
                    .iter()
                    .try_for_each(|host| inventory.add_host(host, name, &vars))
                    .map_err(|cause| error(&cause))?;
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
