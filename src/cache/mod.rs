//! Watches, the stores that they feed, and noticing that the cluster was replaced.

mod binding;
mod cluster;
mod reflector;
mod store;
mod watch;

pub use cluster::Cluster;
pub use reflector::Reflector;
pub use store::{Interest, Store};
