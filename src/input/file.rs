//! Reading files and folders within limits.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// Reads a text file of at most `limit_mib`. A byte order mark picks the encoding; bytes that do
/// not decode become U+FFFD, so that a stray one in a comment does no harm.
pub fn read(path: &Path, limit_mib: u64) -> io::Result<String> {
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("the file is larger than the limit of {limit_mib} MiB")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// What `folder` holds, in name order, less hidden files and editors' backups.
pub fn entries_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        paths.extend((!name.starts_with(b".") && !name.ends_with(b"~")).then(|| entry.path()));
    }
    paths.sort();
    Ok(paths)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

/// A pipe is read only where the user has named it. Among a folder's files, it is an accident.
pub fn files_in(folder: &Path, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
    let files: Vec<_> =
        entries_in(folder)?.into_iter().filter(|path| has_extension(path, extensions)).collect();
    match files.iter().find(|path| path.metadata().is_ok_and(|found| found.file_type().is_fifo())) {
        Some(pipe) => Err(io::Error::other(format!("{} is not a regular file but a pipe", pipe.display()))),
        None => Ok(files),
    }
}
