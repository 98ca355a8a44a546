//! The connections under a client.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt};
use http::Uri;
use http_body_util::BodyExt;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use rustls::crypto::{CryptoProvider, ring};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::proxy::Proxy;

const IDLE_CONNECTIONS: usize = 16;

pub type Body = LocalBoxStream<'static, Result<Bytes, BoxError>>;

/// Carries a request to a server, with no deadline and no retry.
pub trait Transport {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> LocalBoxFuture<'_, Result<http::Response<Body>, BoxError>>;
}

pub struct Endpoint<T: ?Sized = dyn Transport> {
    pub transport: Box<T>,
    /// `scheme://host:port`, without any credentials that the URL held.
    pub server: String,
    /// A failure to connect may be its fault.
    pub proxy: Option<String>,
}

impl Transport for kube::Client {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> LocalBoxFuture<'_, Result<http::Response<Body>, BoxError>> {
        Box::pin(async {
            let response = kube::Client::send(self, request.map(Into::into)).await?;
            Ok(response.map(|body| body.into_data_stream().err_into().boxed_local()))
        })
    }
}

/// A credential plugin runs here, and blocks.
pub(super) fn connect(
    config: &kube::Config,
    proxy: Option<Proxy>,
) -> Result<Endpoint<kube::Client>, kube::Error> {
    let url = &config.cluster_url;
    let address =
        url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
    Ok(Endpoint {
        server: format!("{}://{address}", url.scheme_str().unwrap_or("https")),
        proxy: proxy.as_ref().map(|proxy| proxy.address.to_string()),
        transport: Box::new(build(config, proxy)?),
    })
}

/// kube's own stack gives a SOCKS proxy no password. It also leaves Nagle's algorithm on, which holds
/// the first request of each resumed TLS session back for 40 ms.
fn build(config: &kube::Config, proxy: Option<Proxy>) -> Result<kube::Client, kube::Error> {
    // It fails only if one is installed already.
    let _ = cryptography().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector = config.rustls_https_connector_with_connector(route(config, tcp, proxy)?)?;
    let pool = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, &config.default_namespace))
}

/// The way to the server, below its TLS. It has one type, as each would cost a copy of the HTTP client.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

fn route(config: &kube::Config, tcp: HttpConnector, proxy: Option<Proxy>) -> Result<Route, kube::Error> {
    let Some(Proxy { address, login }) = proxy else {
        return Ok(Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    if address.scheme_str() == Some("socks5") {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = login {
            socks = socks.with_auth(user, password);
        }
        return Ok(Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    }
    let mut tunnel = Tunnel::new(address, config.rustls_https_connector_with_connector(tcp)?);
    let basic = |(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
    if let Some(Ok(header)) = login.map(|login| basic(login).parse()) {
        tunnel = tunnel.with_auth(header);
    }
    Ok(Route::new(tunnel.map_err(BoxError::from)))
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is small and needs only a C compiler"
)]
fn cryptography() -> CryptoProvider {
    // By default P-384 goes first, which costs milliseconds on each connection.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..ring::default_provider() }
}
