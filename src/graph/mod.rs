//! The step graph: ordering steps, running them and planning them. It knows no particular step.

mod assessment;
mod context;
mod dependency;
mod fights;
mod lifecycle;
mod order;
mod peers;
pub mod plan;
mod progress;
mod rate_limit;
mod reader;
mod reason;
mod run;
mod runner;
mod step;
mod writer;

pub use assessment::{AssessedState, Assessment, Note};
pub use context::{Context, Trigger};
pub use order::{Graph, GraphError, StepSpec};
pub use peers::PeerStatus;
pub use progress::{Observer, Progress, State, StepStatus};
pub use rate_limit::{Rate, RateLimiter};
pub use reader::{MAX_CONCURRENT_READS, Reader, View};
pub use reason::{Reason, ReasonKind, RootCause, STILL_CHANGING};
pub use runner::{End, Runner};
pub use step::{Role, Step, WriteResult};
