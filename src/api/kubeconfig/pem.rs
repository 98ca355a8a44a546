//! A certificate or a key, which a kubeconfig holds or names.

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
            Self::Named(path) => Ok(path.with(read_text(&path)?.into_bytes())),
        }
    }
}

/// The path is not shown, as people paste a key in its place.
pub fn read_text(path: &Setting<PathBuf>) -> Result<String, InputError> {
    file::read(&path.value, LIMIT_MIB).map_err(|error| path.error(format!("cannot be read: {error}")))
}
