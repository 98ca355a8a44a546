//! INI inventories. No error quotes a line, which may hold a password.

use std::collections::HashMap;

use super::inventory::{Inventory, InventoryFile};
use super::python;
use super::vars::Vars;
use crate::input::InputError;

pub fn read(source: &str, file: InventoryFile) -> Result<(), InputError> {
    let InventoryFile { place: file, inventory, notes } = file;
    let mut group = "ungrouped";
    let mut part = "hosts";
    // The groups that have been used and have no section yet, each with its first line.
    let mut undeclared = HashMap::new();
    let lines = source.lines().zip(1..);
    let lines = lines.flat_map(|(line, number)| line.split('\r').map(move |line| (line.trim(), number)));
    for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', ';'])) {
        let place = file.line(number);
        let words = 1 + line.matches([' ', '\t', ',', '[', '{', '(']).count();
        inventory.spend(words).map_err(|cause| place.error(cause))?;
        let uncommented = line.split('#').next().unwrap_or_default();
        if uncommented.contains('\u{a0}') {
            notes.add(format!(
                "{place} has a no-break space, which does not part two words as a plain one does"
            ));
        }
        let bare = uncommented.trim_end();
        let header = bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Some(header) = header.filter(|header| !header.contains(']')) {
            (group, part) = header.split_once(':').unwrap_or((header, "hosts"));
            let is_name = !group.is_empty() && !group.contains(char::is_whitespace);
            if !is_name || !["hosts", "vars", "children"].contains(&part) {
                let cause = "a section is [group], [group:vars] or [group:children], without spaces";
                return Err(place.error(cause));
            }
            if part != "vars" {
                undeclared.remove(group);
            } else if !inventory.has_group(group) {
                undeclared.insert(group, number);
            }
            inventory.group(group);
        } else if part == "vars" {
            let (name, value) = line.split_once('=').ok_or_else(|| place.error("expected name=value"))?;
            inventory.group(group).set(name.trim(), &python::literal(value.trim()));
        } else if part == "children" {
            if bare.contains(char::is_whitespace) || bare.contains(['=', ':']) {
                return Err(place.error("expected the name of one group"));
            }
            undeclared.extend((!inventory.has_group(bare)).then_some((bare, number)));
            inventory.add_child(group, bare, &place);
        } else {
            add_hosts(line, group, inventory).map_err(|cause| place.error(cause))?;
        }
    }
    match undeclared.into_iter().min_by_key(|&(group, line)| (line, group)) {
        Some((group, line)) => {
            Err(file.line(line).error(format!("there is no section [{group}] or [{group}:children]")))
        }
        None => Ok(()),
    }
}

fn add_hosts(line: &str, group: &str, inventory: &mut Inventory) -> Result<(), String> {
    let words = python::split(line).ok_or("a quote is not closed")?;
    let Some((hosts, assignments)) = words.split_first() else { return Ok(()) };
    if hosts.ends_with(':') || hosts.contains('=') || hosts == "---" {
        let cause =
            "expected a host name first; if the file is YAML, name it .yaml to see what is wrong with it";
        return Err(cause.into());
    }
    let mut vars = Vars::default();
    for assignment in assignments {
        let advice = "expected name=value after the host; a value with spaces needs quotes";
        let (name, value) = assignment.split_once('=').ok_or(advice)?;
        vars.set(name, &python::literal(value));
    }
    inventory.add_hosts(hosts, group, &vars)
}
