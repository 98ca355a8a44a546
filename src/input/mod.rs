//! Reading files and YAML within limits, places and errors, and showing outside text safely.

pub mod base64;
mod budget;
pub mod decrypted;
pub mod file;
mod place;
pub mod quiet;
pub mod secrecy;
pub mod text;
pub mod tree;
pub mod vault;
pub mod yaml;

pub use budget::Budget;
pub use decrypted::Decrypted;
pub use place::{InputError, Place};
pub use secrecy::{PublicWords, Withheld};
