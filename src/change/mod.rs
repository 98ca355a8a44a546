//! What a write is, its guard and its read-back.

pub mod applied;
mod node;
mod proposal;
mod stake;
pub mod write;

pub use proposal::{Change, Write};
pub use stake::Stake;
