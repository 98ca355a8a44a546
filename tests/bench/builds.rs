//! This build and the last release, to be measured side by side.

use std::path::PathBuf;

use crate::lab::{Host, released};

pub fn builds(host: &Host) -> [(&'static str, Host); 2] {
    [("nodestrap", this_build(host)), ("last release", copied(host, "last release", released("release")))]
}

pub fn this_build(host: &Host) -> Host {
    copied(host, "nodestrap", Host::binary())
}

/// Each build runs from a new copy. How a file was written decides how many of its pages count as resident.
fn copied(host: &Host, name: &str, program: PathBuf) -> Host {
    std::fs::copy(program, host.files.path(name)).unwrap();
    host.running(host.files.path(name))
}
