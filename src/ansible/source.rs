//! The files and folders of an inventory, within limits.

use std::path::{Path, PathBuf};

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
