//! Reading files and folders within limits.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::place::{InputError, Place};

/// With the line of the first byte that does not decode.
#[derive(Debug, thiserror::Error)]
#[error("line {0} is not UTF-8; save the file as UTF-8")]
struct NotText(usize);

/// UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let valid = bytes.iter().take(encoding_rs::Encoding::utf8_valid_up_to(bytes));
        let line = valid.filter(|byte| **byte == b'\n').count() + 1;
        return Err(io::Error::new(io::ErrorKind::InvalidData, NotText(line)));
    }
    Ok(text.into_owned())
}

/// Reads a text file of at most `limit_mib`.
pub fn read(path: &Path, limit_mib: u64) -> io::Result<String> {
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("the file is larger than the limit of {limit_mib} MiB")));
    }
    decode(&bytes)
}

/// The same, for a file that says what the cluster should hold.
pub fn read_content(path: &Path, limit_mib: u64) -> io::Result<String> {
    refuse_emptied(path).and_then(|()| read(path, limit_mib))
}

/// A power cut or a full disk can leave a file with no bytes. That would be valid, and would ask for nothing.
/// A start cannot know what the file held before, so such a file is always refused.
pub fn refuse_emptied(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|found| found.is_file() && found.len() == 0)
        && File::open(path)?.read(&mut [0])? == 0
    {
        return Err(io::Error::other(
            "the file has no bytes, as after a power cut or a full disk; \
             restore it or, if it is meant to be empty, write a comment or an empty line into it",
        ));
    }
    Ok(())
}

/// Why a file could not be read.
pub fn fault(path: &Path, error: &io::Error) -> InputError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(NotText(line)) => {
            Place::file(path).line(*line).error("this is not UTF-8; save the file as UTF-8")
        }
        None => Place::file(path).error(error),
    }
}

/// The same for a file that the line at `origin` names. That line is to blame if the file cannot be opened.
pub fn fault_from(origin: &Place, path: &Path, error: &io::Error) -> InputError {
    let fault = fault(path, error);
    if fault.place.line_number().is_some() { fault } else { origin.error(fault) }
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
