//! Where in the input a fault is.

use std::fmt::{self, Display};
use std::path::Path;

use super::secrecy::Withheld;

/// A fault in something that the user gave us, with the place to look.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct InputError {
    pub place: Place,
    pub cause: String,
    /// The message of the program that found the fault.
    pub withheld: Option<Withheld>,
}

/// A file and line, a variable or a flag.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    source: String,
    line: Option<usize>,
}

impl Place {
    pub fn named(source: impl Display) -> Self {
        Self { source: source.to_string(), line: None }
    }

    /// For what was read from the cluster.
    pub fn generation() -> Self {
        Self::named("the active generation")
    }

    pub fn file(path: &Path) -> Self {
        Self::named(path.display())
    }

    pub fn line(&self, line: usize) -> Self {
        Self { source: self.source.clone(), line: Some(line) }
    }

    /// The one that the file is in.
    pub fn folder(&self) -> &Path {
        Path::new(&self.source).parent().unwrap_or(Path::new(""))
    }

    pub fn line_number(&self) -> Option<usize> {
        self.line
    }

    pub fn error(&self, cause: impl Display) -> InputError {
        InputError { place: self.clone(), cause: cause.to_string(), withheld: None }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}
