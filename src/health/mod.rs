//! Whether an object is healthy, as a pure function of that object.
//!
//! The rules follow kstatus, from kubernetes-sigs/cli-utils. `docs/health.md` lists where they differ.

mod first_worker;
mod object;
mod status;
mod workload;

pub use first_worker::{is_dedicated_control_plane, waits_only_for_a_worker};
pub use object::{KINDS_WITH_HEALTH, of_object};
pub use status::{Health, UNOBSERVED};
pub use workload::of_rollout;

#[cfg(test)]
mod tests;
