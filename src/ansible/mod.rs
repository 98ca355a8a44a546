//! An Ansible inventory as nodestrap configuration. Nothing is run, and no template is evaluated.

mod ini;
mod intent;
mod inventory;
mod pattern;
mod playbooks;
mod python;
mod reader;
mod render;
mod source;
mod tree;
mod var_files;
mod vars;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, InputError, Place, file};
use inventory::{Host, Inventory};
use source::{LIMIT_MIB, entries};

/// What Ansible skips in an inventory folder.
const IGNORED: [&str; 9] = ["bak", "cfg", "md", "orig", "pyc", "retry", "rst", "swp", "txt"];
/// Kubespray keeps passwords and kubeadm's patches in the last three.
const IGNORED_FOLDERS: [&str; 6] =
    ["group_vars", "host_vars", "vars_plugins", "artifacts", "credentials", "patches"];

/// The hosts in the inventory's order, as Ansible would list them. What cannot be read but need not
/// stop us goes into `notes`.
pub fn list(path: &Path, notes: &mut Vec<String>) -> Result<Vec<Host>, InputError> {
    read(path, Inventory::default(), notes)
}

pub fn import(path: &Path, notes: &mut Vec<String>) -> Result<String, InputError> {
    let hosts = read(path, Inventory::new(&playbooks::IMPLIED_GROUPS), notes)?;
    let cause = "no host is set up for Kubespray, openshift-ansible or geerlingguy.kubernetes";
    let cluster = playbooks::interpret(&hosts, notes).ok_or_else(|| Place::file(path).error(cause))?;
    Ok(render::config(&intent::decide(cluster, notes), path))
}

fn read(path: &Path, mut inventory: Inventory, notes: &mut Vec<String>) -> Result<Vec<Host>, InputError> {
    read_sources(path, 0, &mut inventory, notes)?;
    let folder = if path.is_dir() { path.to_owned() } else { path.with_file_name("") };
    let mut files = var_files::Files::new((!inventory.is_resolved).then_some(folder), notes);
    inventory.resolve(&mut files, &Place::file(path))
}

fn read_sources(
    path: &Path,
    depth: usize,
    inventory: &mut Inventory,
    notes: &mut Vec<String>,
) -> Result<(), InputError> {
    if !path.is_dir() {
        return read_file(path, inventory, notes);
    }
    let counts = |entry: &&PathBuf| {
        !file::has_extension(entry, &IGNORED) && !IGNORED_FOLDERS.iter().any(|name| entry.ends_with(name))
    };
    entries(path, depth)?
        .iter()
        .filter(counts)
        .try_for_each(|entry| read_sources(entry, depth + 1, inventory, notes))
}

fn read_file(path: &Path, inventory: &mut Inventory, notes: &mut Vec<String>) -> Result<(), InputError> {
    let place = Place::file(path);
    let source = file::read(path, LIMIT_MIB).map_err(|error| place.error(error))?;
    if source.starts_with("#!") || var_files::is_encrypted(&source) {
        return Err(place.error(tree::NEEDS_ANSIBLE));
    }
    // Whatever its name, a file is YAML if it reads as a map of groups.
    let is_tree =
        |root: &Value| root.as_object().is_some_and(|groups| groups.values().any(|group| group.is_object()));
    match yaml::single_document(&source, Dialect::Ansible, &place, &Budget::default()) {
        root if file::has_extension(path, &var_files::EXTENSIONS) || source.trim_start().starts_with('{') => {
            tree::read(&root?, &place, inventory, notes)
        }
        Ok(root) if is_tree(&root) => tree::read(&root, &place, inventory, notes),
        _ => ini::read(&source, &place, inventory),
    }
}
