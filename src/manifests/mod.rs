//! What apply, patch and helm steps hold, their record in the cluster, and who may apply it.

mod bundle;
mod content;
mod duplicates;
mod ignore;
mod key;
mod kustomize;
mod namesakes;
mod overlay;
mod patch;
pub mod patch_fields;
mod reader;
mod recipe;
pub mod record;
mod release;
mod secret;
mod source;
pub mod standing;
pub mod strategic;

pub use bundle::{Bundle, Desired};
pub use content::{Content, Manifests};
pub use key::Key;
pub use overlay::{BuildError, Overlay};
pub use patch::Patch;
pub use release::Release;
pub use source::Manifest;
