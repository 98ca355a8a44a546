//! A person's change of the active generation: `push` and `rollback`. The agents then apply it.

mod activation;
mod agents;
mod error;

pub use activation::{Activated, ClusterSite};
pub use agents::{Agents, await_agents};
pub use error::PushError;
