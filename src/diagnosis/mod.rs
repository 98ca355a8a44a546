//! Root causes: from a workload to its pods, their containers and the Events about them, and from a node to its
//! kubelet's words. It is pure, so that a step and `explain` say the same.

mod agent;
mod cause;
mod container;
mod evidence;
mod node;
mod pod;
mod quote;
mod volume;
mod workload;

pub use agent::silent_agent;
pub use cause::Cause;
pub use evidence::{STARTUP_GRACE_PERIOD, Warnings, is_within};
pub use node::{is_starting, of_node};
pub use pod::{STUCK_AFTER, of_pods};
pub use volume::{of_claim, of_claims};
pub use workload::{has_failed, of_workload, refusal};
