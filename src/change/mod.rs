//! What a write is, its guard and its read-back.

pub mod amendment;
pub mod applied;
pub mod diff;
pub mod field_set;
pub mod fields;
pub mod lease;
mod node;
mod outcome;
mod proposal;
pub mod release;
mod stake;
pub mod summary;
pub mod takeover;
pub mod write;

pub use outcome::Outcome;
pub use proposal::{Change, Premise, Write};
pub use stake::Stake;
