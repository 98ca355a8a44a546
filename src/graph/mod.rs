//! The step graph: ordering steps, running them and planning them. It knows no particular step.

mod context;
mod dependency;
mod lifecycle;
mod limiter;
mod obstacle;
mod order;
pub mod plan;
mod progress;
mod rate_limit;
mod reason;
mod run;
mod runner;
mod step;
mod wording;
mod writer;

pub use context::{Note, StepContext, Trigger, View};
pub use dependency::UnwatchedInput;
pub use obstacle::Obstacle;
pub use order::{Graph, GraphError, StepSpec};
pub use progress::{Observer, Progress, State, StepStatus};
pub use rate_limit::{Rate, RateLimiter};
pub use reason::{InfraShortage, Kind, Reason, Root};
pub use runner::{End, Runner};
pub use step::{Decision, Role, Step};
pub use wording::{STILL_CHANGING, Wording, explanation, lookalike_note, stranded_note};
