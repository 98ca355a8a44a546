//! The Helm releases under test.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::release::fetch;

pub struct Helm {
    pub version: &'static str,
    folder: OnceLock<PathBuf>,
}

pub static HELM_3: Helm = Helm { version: "3.19.0", folder: OnceLock::new() };
pub static HELM_4: Helm = Helm { version: "4.2.0", folder: OnceLock::new() };

impl Helm {
    /// The one that holds the program.
    pub fn folder(&self) -> &str {
        self.folder.get_or_init(|| fetch(&format!("helm-{}", self.version))).to_str().unwrap()
    }

    pub fn program(&self) -> PathBuf {
        PathBuf::from(self.folder()).join("helm")
    }
}
