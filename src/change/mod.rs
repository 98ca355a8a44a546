//! What a write is, its guard and its read-back.

pub mod applied;
mod node;
mod proposal;
pub mod write;

pub use proposal::{Change, Stake, Write};
