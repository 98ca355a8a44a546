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
pub use command::{DeployOptions, REVISIONS_KEPT, Release, Target, Version};
pub use definitions::definition_files;
pub use failure::{Failure, TOO_LARGE};
pub use history::{History, NO_PATCHES, Revision, Status};
pub use post_renderer::{Rewrite, relay};
pub use stored::{Details, Hook, fits_its_secret};
