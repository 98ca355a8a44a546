//! Helm's own formats: a chart, a release as it is stored in the cluster, and its command line.

mod chart;
mod command;
mod definitions;
mod failure;
mod folder;
mod history;
mod post_renderer;
mod stored;
pub mod values;

pub use chart::Chart;
pub use command::{REVISIONS_KEPT, Release};
pub use failure::Failure;
pub use history::{History, Revision, Status};
pub use post_renderer::relay;
pub use stored::{Details, Hook};
