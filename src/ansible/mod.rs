//! An Ansible inventory as nodestrap configuration. Nothing is run, and no template is evaluated.

mod extra;
mod ini;
mod intent;
mod inventory;
mod notes;
mod pattern;
mod playbooks;
mod python;
mod reader;
mod render;
mod source;
mod tree;
mod var_files;
mod vars;

use std::path::Path;

use serde_json::Value;

use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, InputError, Place, file};
use inventory::{Host, Inventory, InventoryFile};
pub use notes::Notes;

/// What Ansible skips in an inventory folder.
const IGNORED: [&str; 9] = ["bak", "cfg", "md", "orig", "pyc", "retry", "rst", "swp", "txt"];
/// Kubespray keeps passwords and kubeadm's patches in the last three.
const IGNORED_FOLDERS: [&str; 6] =
    ["group_vars", "host_vars", "vars_plugins", "artifacts", "credentials", "patches"];

/// The hosts in the inventory's order, as Ansible would list them. What cannot be read but need not
/// stop us goes into `notes`.
pub fn list(path: &Path, extra: &[String], notes: &mut Notes) -> Result<Vec<Host>, InputError> {
    read(path, extra, Inventory::default(), notes)
}

pub fn import(path: &Path, extra: &[String], notes: &mut Notes) -> Result<String, InputError> {
    convert(&read(path, extra, Inventory::new(&playbooks::IMPLIED_GROUPS), notes)?, path, notes)
}

/// One file's text, with no file beside it.
#[cfg(test)]
pub fn import_text(source: &str) -> Result<String, InputError> {
    let place = &Place::named("");
    let notes = &mut Notes::default();
    let mut inventory = Inventory::new(&playbooks::IMPLIED_GROUPS);
    parse(source, false, &Budget::default(), InventoryFile { place, inventory: &mut inventory, notes })?;
    let mut files = var_files::Files::new(None, Budget::default(), notes);
    convert(&inventory.resolve(&mut files, &Default::default(), place)?, Path::new(""), notes)
}

fn convert(hosts: &[Host], path: &Path, notes: &mut Notes) -> Result<String, InputError> {
    let cause = "no host is set up for Kubespray, openshift-ansible or geerlingguy.kubernetes";
    let cluster = playbooks::interpret(hosts, notes).ok_or_else(|| Place::file(path).error(cause))?;
    Ok(render::config(&intent::decide(cluster, notes), path))
}

fn read(
    path: &Path,
    extra: &[String],
    mut inventory: Inventory,
    notes: &mut Notes,
) -> Result<Vec<Host>, InputError> {
    let extra = extra::read(extra)?;
    let budget = Budget::default();
    source::walk(path, 0, is_inventory, &mut |path, text| {
        let is_named_yaml = file::has_extension(path, &var_files::EXTENSIONS);
        let place = &Place::file(path);
        parse(text, is_named_yaml, &budget, InventoryFile { place, inventory: &mut inventory, notes })
    })?;
    let folder = if path.is_dir() { path.to_owned() } else { path.with_file_name("") };
    let mut files = var_files::Files::new((!inventory.is_resolved).then_some(folder), budget, notes);
    inventory.resolve(&mut files, &extra, &Place::file(path))
}

fn is_inventory(entry: &Path) -> bool {
    !file::has_extension(entry, &IGNORED) && !IGNORED_FOLDERS.iter().any(|name| entry.ends_with(name))
}

fn parse(source: &str, is_named_yaml: bool, budget: &Budget, file: InventoryFile) -> Result<(), InputError> {
    if source.starts_with("#!") || var_files::is_encrypted(source) {
        return Err(file.place.error(tree::NEEDS_ANSIBLE));
    }
    // Whatever its name, a file is YAML if it reads as a map of groups.
    let is_tree =
        |root: &Value| root.as_object().is_some_and(|groups| groups.values().any(|group| group.is_object()));
    match yaml::single_document(source, Dialect::Ansible, file.place, budget) {
        root if is_named_yaml || source.trim_start().starts_with('{') => tree::read(&root?, file),
        Ok(root) if is_tree(&root) => tree::read(&root, file),
        Err(error) if budget.spend(0, 0).is_err() => Err(error),
        _ => ini::read(source, file),
    }
}
