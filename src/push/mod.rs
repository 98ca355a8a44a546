//! A person's change of one site's active generation: `push` and `rollback`. The agents then apply it.

mod activation;
mod agents;
mod error;
mod files;
mod intent;
mod preview;

pub use activation::{Activated, ClusterSite};
pub use agents::{Agents, NO_REPORT_YET, await_agents};
pub use error::PushError;
pub use files::{check_charts, checked_files};
pub use intent::{Intent, check_version, rollback_target};
pub use preview::Preview;
