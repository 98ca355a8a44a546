//! An Ansible inventory as nodestrap configuration. Nothing is run, and no template is evaluated.

mod ini;
mod intent;
mod inventory;
mod pattern;
mod playbooks;
mod python;
mod render;
mod tree;
mod vars;

use std::path::Path;

use serde_json::Value;

use crate::text::{self, InputError, Place};
use crate::yaml::{self, Dialect};
use inventory::{Host, Inventory};

const LIMIT_MIB: u64 = 16;
/// What Ansible skips in an inventory folder.
const IGNORED: [&str; 9] = ["bak", "cfg", "md", "orig", "pyc", "retry", "rst", "swp", "txt"];

/// The hosts in the inventory's order. What cannot be read but need not stop us goes into `notes`.
pub fn read(path: &Path, notes: &mut Vec<String>) -> Result<Vec<Host>, InputError> {
    let mut inventory = Inventory::default();
    let folder = if path.is_dir() {
        let files = text::entries_in(path).map_err(|error| Place::file(path).error(error))?;
        for file in files.iter().filter(|file| file.is_file() && !text::has_extension(file, &IGNORED)) {
            read_file(file, &mut inventory)?;
        }
        path.to_owned()
    } else {
        read_file(path, &mut inventory)?;
        path.with_file_name("")
    };
    let mut files = vars::Files::new((!inventory.is_resolved).then_some(folder), notes);
    inventory.resolve(&mut files, &Place::file(path))
}

pub fn import(hosts: &[Host], source: &Path, notes: &mut Vec<String>) -> Result<String, InputError> {
    let cause = "no host is set up for Kubespray, openshift-ansible or geerlingguy.kubernetes";
    let cluster = playbooks::interpret(hosts, notes).ok_or_else(|| Place::file(source).error(cause))?;
    Ok(render::config(&intent::decide(cluster, notes), source))
}

fn read_file(path: &Path, inventory: &mut Inventory) -> Result<(), InputError> {
    let place = Place::file(path);
    let source = text::read(path, LIMIT_MIB).map_err(|error| place.error(error))?;
    if source.starts_with("#!") || vars::is_encrypted(&source) {
        return Err(place.error(tree::NEEDS_ANSIBLE));
    }
    // Whatever its name, a file is YAML if it reads as a map of groups.
    let is_tree =
        |root: &Value| root.as_object().is_some_and(|groups| groups.values().any(|group| group.is_object()));
    match structured(&source, &place) {
        root if text::has_extension(path, &vars::EXTENSIONS) || source.trim_start().starts_with('{') => {
            tree::read(&root?, &place, inventory)
        }
        Ok(root) if is_tree(&root) => tree::read(&root, &place, inventory),
        _ => ini::read(&source, &place, inventory),
    }
}

/// One JSON or YAML document. Ansible tries them in that order too.
fn structured(source: &str, place: &Place) -> Result<Value, InputError> {
    let mut documents = yaml::json_documents(source, place)
        .or_else(|_| yaml::documents(source, Dialect::Ansible, place))?
        .into_iter();
    match (documents.next(), documents.next()) {
        (_, Some((line, _))) => Err(place.line(line).error("Ansible reads only one document from a file")),
        (first, None) => Ok(first.map(|(_, value)| value).unwrap_or_default()),
    }
}
