//! How much one reading may hold, however many files it spans.

use std::cell::Cell;

/// A scalar counts once, and a list or a map twice, as it takes twice the time to read.
const VALUE_LIMIT: usize = 1_000_000;
const TEXT_LIMIT_MIB: usize = 64;

/// What has been spent so far.
#[derive(Clone, Default)]
pub struct Budget {
    values: Cell<usize>,
    bytes: Cell<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum Overdrawn {
    #[error("the limit of {VALUE_LIMIT} values")]
    Values,
    #[error("the limit of {TEXT_LIMIT_MIB} MiB")]
    Text,
}

impl Budget {
    pub fn spend(&self, values: usize, bytes: usize) -> Result<(), Overdrawn> {
        self.values.update(|spent| spent + values);
        self.bytes.update(|spent| spent + bytes);
        match (self.values.get() > VALUE_LIMIT, self.bytes.get() > TEXT_LIMIT_MIB << 20) {
            (true, _) => Err(Overdrawn::Values),
            (_, true) => Err(Overdrawn::Text),
            _ => Ok(()),
        }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.spend(0, 0).is_err()
    }

    /// For text that is read a second time.
    pub fn rewind(&self, earlier: &Self) {
        self.values.set(earlier.values.get());
        self.bytes.set(earlier.bytes.get());
    }
}

impl Overdrawn {
    pub fn cause(&self) -> String {
        format!("here the input passes {self}")
    }
}
