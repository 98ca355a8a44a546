//! The connections under a client.

use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use rustls::crypto::{CryptoProvider, ring};
use tower::{BoxError, ServiceBuilder};

/// kube's own stack leaves Nagle's algorithm on, which holds the first request of each resumed TLS
/// session back for 40 ms. It is used only through a proxy, for its tunnels.
pub fn build(config: kube::Config) -> Result<kube::Client, kube::Error> {
    // It fails only if one is installed already.
    let _ = cryptography().install_default();
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let pool = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace))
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
