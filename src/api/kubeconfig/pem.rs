//! A certificate or a key, which a kubeconfig holds or names.

use std::io;
use std::path::PathBuf;

use super::field::{Field, Setting};
use super::files::{LIMIT_MIB, Stamp};
use crate::input::{InputError, file};

pub enum Pem {
    Held(Setting<Vec<u8>>),
    Named(Setting<PathBuf>),
}

impl Pem {
    pub fn locate(
        parent: &Field<'_>,
        [data, path]: [&'static str; 2],
        stamp: &mut Stamp,
    ) -> Result<Option<Self>, InputError> {
        if let Some(held) = parent.get(data).base64()? {
            return Ok(Some(Self::Held(held)));
        }
        Ok(parent.get(path).path()?.inspect(|path| stamp.add(&path.value)).map(Self::Named))
    }

    pub fn read(self) -> Result<Setting<Vec<u8>>, InputError> {
        match self {
            Self::Held(held) => Ok(held),
            Self::Named(path) => match file::read(&path.value, LIMIT_MIB) {
                // A file in DER is no text. The caller then says that it holds no PEM.
                Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(path.with(Vec::new())),
                text => Ok(path.with(text.map_err(|error| unreadable(&path, &error))?.into_bytes())),
            },
        }
    }
}

pub fn read_text(path: &Setting<PathBuf>) -> Result<String, InputError> {
    file::read(&path.value, LIMIT_MIB).map_err(|error| unreadable(path, &error))
}

/// The path is not shown, as people paste a key in its place.
fn unreadable(path: &Setting<PathBuf>, error: &io::Error) -> InputError {
    path.error(format!("cannot be read: {error}"))
}
