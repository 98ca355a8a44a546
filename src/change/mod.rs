//! What a write is, its guard and its read-back.

pub mod apply_request;
pub mod diff;
pub mod field_set;
pub mod fields;
pub mod lease;
mod node;
mod outcome;
pub mod patch_request;
mod proposal;
pub mod release;
pub mod summary;
pub mod takeover;
mod text_diff;
pub mod write;
mod written_field;

pub use outcome::{Outcome, WriteOutput};
pub use proposal::{Change, GENERATION_FAILED, PRUNED, Transaction, Write};
pub use written_field::WrittenField;
