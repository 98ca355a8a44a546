//! The step graph: ordering steps, running them and planning them. It knows no particular step.

mod context;
mod fight;
mod order;
pub mod plan;
mod progress;
mod reason;
mod runner;
mod slot;
mod step;
mod wording;

pub use context::{StepContext, Trigger};
pub use order::{Entry, Graph, GraphError};
pub use progress::{Observer, Progress, State, StepStatus};
pub use reason::{InfraShortage, Reason};
pub use runner::{End, Runner};
pub use step::{Decision, Role, Step};
pub use wording::{Wording, stranded_note};
