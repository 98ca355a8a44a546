//! The `group_vars` and `host_vars` beside an inventory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use super::notes::Notes;
use super::source::{LIMIT_MIB, entries};
use super::vars::Vars;
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, InputError, Place, file};

pub const EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];

pub fn is_encrypted(source: &str) -> bool {
    source.starts_with("$ANSIBLE_VAULT")
}

pub struct Files<'a> {
    folder: Option<PathBuf>,
    read: HashMap<String, Vars>,
    budget: Budget,
    notes: &'a mut Notes,
}

impl<'a> Files<'a> {
    pub fn new(folder: Option<PathBuf>, budget: Budget, notes: &'a mut Notes) -> Self {
        Self { folder, read: HashMap::new(), budget, notes }
    }

    /// The first of `NAME`, `NAME.yml`, `NAME.yaml` and `NAME.json` under `kind` counts.
    pub fn of(&mut self, kind: &str, name: &str) -> Result<&Vars, InputError> {
        let slot = match self.read.entry(format!("{kind}/{name}")) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(slot) => slot,
        };
        let names =
            [name.to_owned()].into_iter().chain(EXTENSIONS.map(|extension| format!("{name}.{extension}")));
        let folder =
            self.folder.as_ref().filter(|_| !name.contains('/') && !name.trim_matches('.').is_empty());
        let mut vars = Vars::default();
        if let Some(path) =
            names.filter_map(|name| Some(folder?.join(kind).join(name))).find(|path| path.exists())
        {
            load(&path, 0, &mut vars, &self.budget, self.notes)?;
        }
        Ok(slot.insert(vars))
    }
}

fn load(
    path: &Path,
    depth: usize,
    vars: &mut Vars,
    budget: &Budget,
    notes: &mut Notes,
) -> Result<(), InputError> {
    let place = Place::file(path);
    if path.is_dir() {
        let entries = entries(path, depth)?;
        let counts = |entry: &&PathBuf| {
            entry.extension().is_none() || (entry.is_file() && file::has_extension(entry, &EXTENSIONS))
        };
        return entries
            .iter()
            .filter(counts)
            .try_for_each(|entry| load(entry, depth + 1, vars, budget, notes));
    }
    let source = file::read(path, LIMIT_MIB).map_err(|error| file::fault(path, &error))?;
    if is_encrypted(&source) {
        notes.add(format!("{place} is encrypted and was not read; if it sets labels or taints, import `ansible-inventory --list`"));
        return Ok(());
    }
    parse(&source, &place, budget).map(|later| vars.overlay(&later))
}

pub fn parse(source: &str, place: &Place, budget: &Budget) -> Result<Vars, InputError> {
    match yaml::single_document(source, Dialect::Ansible, place, budget)? {
        map if map.is_object() || map.is_null() => Ok(Vars::of(&map)),
        _ => Err(place.error("expected a map of variables, as name: value")),
    }
}
