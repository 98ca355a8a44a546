//! What apply and patch steps hold, their record in the cluster, and who may apply it.

mod bundle;
mod content;
mod ignore;
mod key;
mod patch;
mod reader;
mod recipe;
pub mod record;
mod source;
pub mod standing;
pub mod strategic;

pub use bundle::{Bundle, Wanted};
pub use content::{Content, Manifests};
pub use key::Key;
pub use patch::Patch;
pub use source::Manifest;
