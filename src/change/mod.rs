//! What a write is, its guard and its read-back.

pub mod amendment;
pub mod applied;
pub mod diff;
pub mod fields;
mod node;
mod proposal;
mod stake;
pub mod summary;
pub mod write;

pub use proposal::{Change, Premise, Write};
pub use stake::Stake;
