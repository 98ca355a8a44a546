//! The `group_vars` and `host_vars` beside an inventory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use super::notes::Notes;
use super::source;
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
        let mut paths = names.filter_map(|name| Some(folder?.join(kind).join(name)));
        let vars = paths.find(|path| path.exists()).map(|path| load(&path, &self.budget, self.notes));
        Ok(slot.insert(vars.transpose()?.unwrap_or_default()))
    }
}

fn load(path: &Path, budget: &Budget, notes: &mut Notes) -> Result<Vars, InputError> {
    let counts = |entry: &Path| {
        entry.extension().is_none() || (entry.is_file() && file::has_extension(entry, &EXTENSIONS))
    };
    let mut vars = Vars::default();
    source::walk(path, 0, counts, &mut |path, text| {
        let place = Place::file(path);
        if is_encrypted(text) {
            notes.add(format!("{place} is encrypted and was not read; if it sets labels or taints, import `ansible-inventory --list`"));
            return Ok(());
        }
        parse(text, &place, budget).map(|later| vars.overlay(&later))
    })?;
    Ok(vars)
}

pub fn parse(source: &str, place: &Place, budget: &Budget) -> Result<Vars, InputError> {
    match yaml::single_document(source, Dialect::Ansible, place, budget)? {
        map if map.is_object() || map.is_null() => Ok(Vars::of(&map)),
        _ => Err(place.error("expected a map of variables, as name: value")),
    }
}
