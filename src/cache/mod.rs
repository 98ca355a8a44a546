//! Watches, and the stores that they feed.

mod cluster;
pub mod store;
mod watch;

pub use cluster::{Cluster, Session};
