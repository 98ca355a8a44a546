//! Talking to the API: credentials, the node's identity, requests, discovery, retries and wire types.

mod background;
pub mod client;
mod connection;
pub mod discovery;
mod error;
mod field_error;
mod identity;
mod kubeconfig;
mod lanes;
pub mod machine;
mod proxy;
pub mod refusal;
pub mod request;
pub mod resource;
pub mod retry;
pub mod schema;
mod session;
mod tls;
pub mod transport;
pub mod validity;
pub mod wakeup;
pub mod wire;

pub use error::{Error, found};
pub use identity::Identity;
pub use refusal::Refusal;
