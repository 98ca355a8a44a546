//! The pool of connections to a server, through a proxy if there is one.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::kubeconfig::{Credentials, unusable};
use super::proxy::Proxy;
use super::{Error, tls};

const IDLE_CONNECTIONS: usize = 16;

/// kube's own stack gives a SOCKS proxy no password. It also leaves Nagle's algorithm on, which holds
/// the first request of each resumed TLS session back for 40 ms.
pub fn open(
    Credentials { cluster, user }: &Credentials,
    certificate: Option<Arc<CertifiedKey>>,
) -> Result<kube::Client, Error> {
    // kube's errors can quote a token.
    let blame = |cause: &str| unusable(user.delegated.error(cause));
    let tls =
        tls::config(&cluster.trust, certificate).map_err(|error| Error::Credentials(error.to_string()))?;
    let secure = Secure { tls, name: cluster.server_name.clone() };
    let pool = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .build(secure.around(route(&secure, cluster.proxy.clone())));

    let mut config = kube::Config::new(cluster.url.clone());
    config.auth_info = user.delegated.value.clone();
    let provider =
        config.auth_layer().map_err(|_| blame("has an auth-provider that gave no token; use exec"))?;
    let headers =
        config.extra_headers_layer().map_err(|_| blame("has a control character in a field for as"))?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(provider)
        .layer(headers)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, &config.default_namespace))
}

/// As in client-go, an HTTPS proxy is checked as the server is.
struct Secure {
    tls: ClientConfig,
    name: Option<ServerName<'static>>,
}

impl Secure {
    fn around<T>(&self, inner: T) -> HttpsConnector<T> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
        if let Some(name) = &self.name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        builder.enable_http1().wrap_connector(inner)
    }
}

/// The way to the server, below its TLS. It has one type, as each would cost a copy of the HTTP client.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

fn route(secure: &Secure, proxy: Option<Proxy>) -> Route {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(Proxy { address, login }) = proxy else {
        return Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    };
    if address.scheme_str() == Some("socks5") {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = login {
            socks = socks.with_auth(user, password);
        }
        return Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    }
    let mut tunnel = Tunnel::new(address, secure.around(tcp));
    let basic = |(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
    if let Some(Ok(header)) = login.map(|login| basic(login).parse()) {
        tunnel = tunnel.with_auth(header);
    }
    Route::new(tunnel.map_err(BoxError::from))
}
