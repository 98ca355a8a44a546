//! One push or rollback over many sites, in batches. `docs/fleet.md` says what users see.
//!
//! 1. `push_plan.rs` or `rollback_plan.rs` reads every site and writes nothing. It gives a [`Rollout`]: a job for each site that
//!    needs one, and a result for each other site.
//! 2. `batches.rs` gives the jobs their turns, and stops after too many failures.
//! 3. `job.rs` is one site's turn.
//!
//! Nothing is stored on this machine. A later run finds from the sites' own generations how far an earlier one came.

mod batches;
mod job;
mod last_change;
mod plan;
mod push_plan;
mod recheck;
mod result;
mod rollback_plan;
mod share;
mod snapshot;

pub use batches::{BatchPolicy, run_batches};
pub use job::Job;
pub use plan::Rollout;
pub use push_plan::{PushOptions, plan_push};
pub use recheck::fail_replaced;
pub use result::{SiteOutcome, SiteResult};
pub use rollback_plan::plan_rollback;
pub use share::Share;
