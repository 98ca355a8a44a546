//! The step graph: ordering steps, running them and planning them. It knows no particular step.

mod context;
mod dependency;
mod lifecycle;
mod limiter;
mod order;
pub mod plan;
mod progress;
mod reason;
mod run;
mod runner;
mod step;
mod wording;
mod writer;

pub use context::{StepContext, Trigger};
pub use order::{Entry, Graph, GraphError};
pub use progress::{Observer, Progress, State, StepStatus};
pub use reason::{InfraShortage, Reason};
pub use runner::{End, Runner};
pub use step::{Decision, Role, Step};
pub use wording::{STILL_CHANGING, stranded_note};
