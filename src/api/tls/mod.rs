//! TLS with the certificates and keys that Go takes. Where rustls cannot, the error says which property
//! is the cause.

mod key;
mod p521;
mod refusal;
mod trust;

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

pub use key::{certificates, client_key};
pub use trust::Trust;

pub fn config(trust: &Trust, certificate: Option<Arc<CertifiedKey>>) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(trust::cryptography().into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust.clone()));
    Ok(match certificate {
        // The usual way would parse the certificate, and refuse X.509 version 1. It is for the server to judge.
        Some(certificate) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certificate))),
        None => builder.with_no_client_auth(),
    })
}
