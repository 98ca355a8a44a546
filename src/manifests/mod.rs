//! What apply, patch and helm steps hold, and what the inventory knows of each object.

mod amendments;
mod bundle;
mod chart_objects;
mod content;
mod duplicates;
mod entry;
mod final_newlines;
mod ignore;
mod images;
mod key;
mod kustomize;
mod namesakes;
mod overlay;
mod patch;
pub mod patch_fields;
mod reader;
mod recipe;
mod release;
pub mod rendering;
mod secret;
mod source;
pub mod strategic;
pub mod tolerations;

pub use amendments::Amendments;
pub use bundle::{Bundle, Desired, Stamp};
pub use chart_objects::{ChartObjects, ChartReader, LiveFields};
pub use content::{Content, EXTENSIONS, Manifests};
pub use entry::{Adopted, Entries, Entry, Undo, UndoAction};
pub use final_newlines::FinalNewlines;
pub use images::images_in;
pub use key::Key;
pub use overlay::{BuildError, Overlay};
pub use patch::Patch;
pub use release::Release;
pub use source::Manifest;
