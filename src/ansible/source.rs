//! The files and folders of an inventory, within limits.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::input::yaml::{self, Dialect};
use crate::input::{InputError, Place, file};

pub const LIMIT_MIB: u64 = 16;
const FOLDER_DEPTH_LIMIT: usize = 8;

pub fn entries(folder: &Path, depth: usize) -> Result<Vec<PathBuf>, InputError> {
    let place = Place::file(folder);
    if depth == FOLDER_DEPTH_LIMIT {
        return Err(place.error(format!("folders are nested past the limit of {FOLDER_DEPTH_LIMIT} levels")));
    }
    file::entries_in(folder).map_err(|error| place.error(error))
}

/// One JSON or YAML document. Ansible tries them in that order too.
pub fn structured(source: &str, place: &Place) -> Result<Value, InputError> {
    let mut documents = yaml::json_documents(source, place)
        .or_else(|_| yaml::documents(source, Dialect::Ansible, place))?
        .into_iter();
    match (documents.next(), documents.next()) {
        (_, Some((line, _))) => Err(place.line(line).error("Ansible reads only one document from a file")),
        (first, None) => Ok(first.map(|(_, value)| value).unwrap_or_default()),
    }
}
