//! Whether the server's certificate is to be believed. rustls checks the chain and the name, and we
//! add the rules that Go has for an issuer.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

use super::{key, p521, refusal};

#[derive(Debug, Clone)]
pub enum Trust {
    Authorities(Arc<[CertificateDer<'static>]>),
    /// `insecure-skip-tls-verify`.
    Anyone,
}

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];
    static IN_CERTIFICATES: Algorithms = &[&p521::WITH_SHA256, &p521::WITH_SHA384, &p521::WITH_SHA512];
    static IN_HANDSHAKES: Algorithms = &[&p521::WITH_SHA512];
    let usual = cryptography().signature_verification_algorithms;
    WebPkiSupportedAlgorithms {
        all: [usual.all, IN_CERTIFICATES].concat().leak(),
        mapping: [usual.mapping, &[(p521::SCHEME, IN_HANDSHAKES)]].concat().leak(),
    }
});

impl Trust {
    pub fn of(pem: &[u8]) -> Result<Self, &'static str> {
        let mut found = key::certificates(pem)?;
        found.retain(|der| parse_x509_certificate(der).is_ok());
        if found.is_empty() {
            Err("holds a damaged certificate")
        } else {
            Ok(Self::Authorities(found.into()))
        }
    }

    /// The machine's own authorities.
    pub fn system() -> Self {
        Self::Authorities(rustls_native_certs::load_native_certs().certs.into())
    }

    fn unless_anyone(
        &self,
        leaf: &CertificateDer<'_>,
        check: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => check().map_err(|error| refusal::explain(error, &[leaf], &[])),
        }
    }
}

fn is_valid(certificate: &X509Certificate<'_>, now: UnixTime) -> bool {
    let now = i64::try_from(now.as_secs()).ok().and_then(|seconds| ASN1Time::from_timestamp(seconds).ok());
    now.is_some_and(|now| certificate.validity().is_valid_at(now))
}

/// How many intermediates may follow it, unless it may not sign at all. rustls would believe whatever
/// a listed key has signed, and reads no key usage.
fn room_below(der: &CertificateDer<'_>, now: UnixTime) -> Option<usize> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    let limit = certificate.basic_constraints().ok()?.and_then(|found| found.value.path_len_constraint);
    (refusal::unfit_to_sign(&certificate).is_none() && is_valid(&certificate, now))
        .then(|| limit.map_or(usize::MAX, |limit| limit as usize))
}

/// An authority is shown no more intermediates than it allows, so no longer path can be found.
fn check_chain(
    leaf: &ParsedCertificate<'_>,
    sent: &[CertificateDer<'_>],
    listed: &[CertificateDer<'static>],
    now: UnixTime,
) -> Result<(), Error> {
    let sent = Vec::from_iter(sent.iter().filter(|der| room_below(der, now).is_some()).cloned());
    let mut by_room = BTreeMap::new();
    for (der, room) in listed.iter().filter_map(|der| Some((der, room_below(der, now)?))) {
        let roots = by_room.entry(room.min(sent.len())).or_insert_with(RootCertStore::empty);
        roots.add_parsable_certificates([der.clone()]);
    }
    let mut verdict = Err(CertificateError::UnknownIssuer.into());
    for (room, roots) in by_room {
        let (shown, _) = sent.split_at(room);
        verdict = verdict
            .or_else(|_| verify_server_cert_signed_by_trust_anchor(leaf, &roots, shown, now, ALGORITHMS.all));
    }
    verdict
}

/// For a certificate that is itself listed, and so needs no signature.
fn check_listed(der: &CertificateDer<'_>, now: UnixTime) -> Result<(), Error> {
    let (_, certificate) = parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    match refusal::is_for_servers(&certificate) {
        false => Err(CertificateError::InvalidPurpose.into()),
        true if !is_valid(&certificate, now) => Err(CertificateError::Expired.into()),
        true => Ok(()),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::Authorities(listed) = self else { return Ok(ServerCertVerified::assertion()) };
        let verify = || {
            let parsed = ParsedCertificate::try_from(leaf)?;
            if listed.contains(leaf) {
                check_listed(leaf, now)?;
            } else {
                check_chain(&parsed, intermediates, listed, now)?;
            }
            verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
        };
        let chain = Vec::from_iter([leaf].into_iter().chain(intermediates));
        verify().map_err(|error| refusal::explain(error, &chain, listed))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_anyone(leaf, || verify_tls12_signature(message, leaf, signature, &ALGORITHMS))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_anyone(leaf, || verify_tls13_signature(message, leaf, signature, &ALGORITHMS))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is small and needs only a C compiler"
)]
pub fn cryptography() -> CryptoProvider {
    // By default P-384 goes first, which costs milliseconds on each connection.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..ring::default_provider() }
}
