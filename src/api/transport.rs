//! What a client sends its requests over.

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::stream::LocalBoxStream;
use tower::BoxError;

use super::validity::Validity;

pub type Body = LocalBoxStream<'static, Result<Bytes, BoxError>>;
pub type Reply = Result<http::Response<Body>, BoxError>;

/// Carries a request to a server, with no deadline and no retry.
pub trait Transport {
    fn send(&self, request: http::Request<Bytes>) -> LocalBoxFuture<'_, Reply>;
}

pub struct Endpoint<T: ?Sized = dyn Transport> {
    pub transport: Box<T>,
    /// `scheme://host:port`, without any credentials that the URL held.
    pub server: String,
    /// A failure to connect may be its fault.
    pub proxy: Option<String>,
    /// Of the client certificate, unless a plugin renews it.
    pub validity: Option<Validity>,
}
