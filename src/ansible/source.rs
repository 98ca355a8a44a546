//! The files and folders of an inventory, within limits.

use std::path::Path;

use crate::input::{InputError, Place, file};

const LIMIT_MIB: u64 = 16;
const FOLDER_DEPTH_LIMIT: usize = 8;

pub fn read(path: &Path) -> Result<String, InputError> {
    file::read(path, LIMIT_MIB).map_err(|error| file::fault(path, &error))
}

/// Gives `take` a file and its text. In a folder, it follows each entry that `counts`.
pub fn walk(
    path: &Path,
    depth: usize,
    counts: fn(&Path) -> bool,
    take: &mut impl FnMut(&Path, &str) -> Result<(), InputError>,
) -> Result<(), InputError> {
    if !path.is_dir() {
        return take(path, &read(path)?);
    }
    let place = Place::file(path);
    if depth == FOLDER_DEPTH_LIMIT {
        return Err(place.error(format!("folders are nested past the limit of {FOLDER_DEPTH_LIMIT} levels")));
    }
    let entries = file::entries_in(path).map_err(|error| place.error(error))?;
    entries.iter().filter(|entry| counts(entry)).try_for_each(|entry| walk(entry, depth + 1, counts, take))
}
