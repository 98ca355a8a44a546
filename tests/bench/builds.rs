//! This build and the last release, to be measured side by side.

use crate::lab::{Host, released};

/// Both run from a new copy. How a file was written decides how many of its pages count as resident.
pub fn builds(host: &Host) -> [(&'static str, Host); 2] {
    [("nodestrap", Host::binary()), ("last release", released("release"))].map(|(name, program)| {
        std::fs::copy(program, host.files.path(name)).unwrap();
        (name, host.running(host.files.path(name)))
    })
}
