//! Whether an object is healthy, as a pure function of that object.
//!
//! The rules follow kstatus, from kubernetes-sigs/cli-utils. `docs/health.md` lists where they differ.

mod status;
mod workload;

pub use status::{Health, UNOBSERVED};
pub use workload::of_rollout;
