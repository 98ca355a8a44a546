//! Objects as the API sends them, and the part of each that we keep.

pub mod event;
pub mod machineset;
pub mod node;
pub mod object;
pub mod openshift;
pub mod outline;
pub mod pod;
pub mod pod_health;
pub mod revision;

fn time(stamp: Option<&str>) -> Option<std::time::SystemTime> {
    humantime::parse_rfc3339(stamp?).ok()
}
