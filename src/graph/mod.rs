//! The step graph: ordering steps, running them and planning them. It knows no particular step.

mod fight;
mod order;
pub mod plan;
mod progress;
mod runner;
mod slot;
mod step;
mod view;

pub use order::{Entry, Graph, GraphError};
pub use progress::{Observer, Progress, State, StepStatus};
pub use runner::{End, Runner};
pub use step::{Decision, Role, Step};
pub use view::View;
