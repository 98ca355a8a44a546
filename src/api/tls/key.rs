//! Certificates and the client's key, from PEM. Each error follows the name of what holds them.

use std::sync::Arc;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::parse_x509_certificate;

use super::{p521, refusal};

/// Whatever else the text holds is passed over.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let found = Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten());
    if found.is_empty() { Err("holds no certificate in PEM") } else { Ok(found) }
}

pub fn client_key(chain: Vec<CertificateDer<'static>>, pem: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    let leaf = chain.first().and_then(|der| parse_x509_certificate(der).ok());
    let (_, leaf) = leaf.ok_or("is for a client certificate that is damaged")?;
    let der = PrivateKeyDer::from_pem_slice(pem).map_err(|_| match String::from_utf8_lossy(pem) {
        text if text.contains("ENCRYPTED") => "is encrypted; decrypt it with openssl pkey",
        _ => "holds no private key in PEM",
    })?;
    let key = signing_key(der.secret_der()).ok_or_else(|| match refusal::unusable_key(&leaf, true) {
        Some(what) => format!("is {what}, which nodestrap cannot use; {}", refusal::REISSUE),
        None => "cannot be loaded: it is damaged or lacks its public half, which openssl pkey would put back"
            .into(),
    })?;
    if key.public_key().is_none_or(|public| *public != *leaf.public_key().raw) {
        return Err("is not the key of the client certificate".into());
    }
    Ok(CertifiedKey::new(chain, key).into())
}

/// Like Go, it tries each format whatever the PEM's label says.
fn signing_key(der: &[u8]) -> Option<Arc<dyn SigningKey>> {
    let formats =
        [PrivateKeyDer::Pkcs1(der.into()), PrivateKeyDer::Pkcs8(der.into()), PrivateKeyDer::Sec1(der.into())];
    let usual = formats.iter().find_map(|key| any_supported_type(key).ok());
    usual.or_else(|| Some(Arc::new(p521::Key::from_der(der)?)))
}
