//! Which property of which certificate made rustls refuse, and what to do about it.

use std::time::UNIX_EPOCH;

use rustls::pki_types::CertificateDer;
use rustls::{CertificateError as Fault, Error};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::*;
use x509_parser::parse_x509_certificate;
use x509_parser::public_key::PublicKey;

use crate::clock;

pub const REISSUE: &str = "reissue the certificate with an ECDSA P-256 or RSA 2048 key";
const KNOWN_TO_GO: &[u8] = &[15, 17, 19, 30, 31, 32, 33, 36, 37, 54];
const KNOWN_TO_RUSTLS: &[u8] = &[15, 17, 19, 30, 31, 37];

/// Such as "an RSA key of 1024 bits". ring verifies with more kinds of key than it signs with.
pub fn unusable_key(certificate: &X509Certificate<'_>, is_for_signing: bool) -> Option<String> {
    let key = certificate.public_key();
    let curve = key.algorithm.parameters.as_ref().and_then(|curve| curve.as_oid().ok());
    let is_known = |curve| [OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521].contains(&curve);
    match key.parsed() {
        Ok(PublicKey::RSA(rsa)) => {
            let bits = rsa.modulus.iter().skip_while(|&&byte| byte == 0).count() * 8;
            let fits = if is_for_signing {
                [2048, 3072, 4096].contains(&bits)
            } else {
                (2048..=8192).contains(&bits)
            };
            match rsa.try_exponent() {
                _ if !fits => Some(format!("an RSA key of {bits} bits")),
                Ok(exponent @ ..65537) if is_for_signing => {
                    Some(format!("an RSA key with the exponent {exponent}"))
                }
                _ => None,
            }
        }
        Ok(PublicKey::EC(_)) if curve.is_some_and(is_known) => None,
        Ok(PublicKey::EC(_)) => Some("an ECDSA key that is not on P-256, P-384 or P-521".into()),
        _ if key.algorithm.algorithm == OID_SIG_ED25519 => None,
        _ => Some("a key that is not RSA, ECDSA or Ed25519".into()),
    }
}

pub fn is_for_servers(certificate: &X509Certificate<'_>) -> bool {
    let usage = certificate.extended_key_usage();
    usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.any || usage.value.server_auth))
}

/// One that is marked critical, and is not among these of 2.5.29.
fn unknown_extension(certificate: &X509Certificate<'_>, known: &[u8]) -> Option<String> {
    let is_known = |oid: &Oid<'_>| matches!(oid.as_bytes(), [85, 29, number] if known.contains(number));
    let found = certificate.extensions().iter().find(|one| one.critical && !is_known(&one.oid))?;
    Some(format!("has the critical extension {}; reissue it with that not critical", found.oid))
}

/// What Go holds against an issuer. A certificate of version 1 has no way to say that it is an authority.
pub fn unfit_to_sign(certificate: &X509Certificate<'_>) -> Option<String> {
    let usage = certificate.key_usage();
    let lack = if !certificate.is_ca() && certificate.version().0 >= 2 {
        "CA:TRUE"
    } else if !usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign())) {
        "the key usage keyCertSign"
    } else if !is_for_servers(certificate) {
        "the extended key usage serverAuth"
    } else {
        return unknown_extension(certificate, KNOWN_TO_GO);
    };
    Some(format!("may not sign others for a server; reissue it with {lack}"))
}

fn out_of_date(certificate: &X509Certificate<'_>) -> Option<String> {
    let now = i64::try_from(clock::wall().duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
    match certificate.validity() {
        dates if dates.not_after.timestamp() < now => {
            Some(format!("expired on {}; renew it", dates.not_after))
        }
        dates if dates.not_before.timestamp() > now => {
            Some(format!("is not valid before {}; is this machine's clock behind?", dates.not_before))
        }
        _ => None,
    }
}

fn unusable_signature(certificate: &X509Certificate<'_>) -> Option<String> {
    let what = match &certificate.signature_algorithm.algorithm {
        oid if *oid == OID_SIG_ECDSA_WITH_SHA512 => {
            "ECDSA and SHA-512, which nodestrap checks only for P-521"
        }
        oid if *oid == OID_PKCS1_SHA1WITHRSA => "SHA-1",
        _ => return None,
    };
    Some(format!("is signed with {what}; reissue it with SHA-256"))
}

/// `chain` is what the server sent, and `listed` what we trust.
pub fn explain(error: Error, chain: &[&CertificateDer<'_>], listed: &[CertificateDer<'_>]) -> Error {
    let Error::InvalidCertificate(fault) = &error else { return error };
    let chain = Vec::from_iter(chain.iter().filter_map(|der| Some(parse_x509_certificate(der).ok()?.1)));
    let Some((leaf, last)) = chain.first().zip(chain.last()) else { return error };
    let listed = listed.iter().filter_map(|der| Some(parse_x509_certificate(der).ok()?.1));
    let issuers = Vec::from_iter(listed.filter(|issuer| issuer.subject() == last.issuer()));

    let of_leaf = |cause: &str| Some(format!("the server's certificate {cause}"));
    type Judge = fn(&X509Certificate<'_>) -> Option<String>;
    let above_leaf = |judge: Judge| {
        let intermediates = chain.iter().skip(1).map(|one| ("an intermediate certificate", one));
        let mut named = intermediates.chain(issuers.iter().map(|one| ("the certificate authority", one)));
        named.find_map(|(name, certificate)| Some(format!("{name} {}", judge(certificate)?)))
    };
    let first = |judge: Judge| judge(leaf).and_then(|cause| of_leaf(&cause)).or_else(|| above_leaf(judge));
    let cause = match fault {
        Fault::NotValidForName | Fault::NotValidForNameContext { .. } => match leaf.subject_alternative_name() {
            Ok(Some(_)) => of_leaf("is for other names; add this one to it, or set tls-server-name to one of them"),
            _ => of_leaf("has no subjectAltName; reissue it with one"),
        },
        Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. } => {
            of_leaf("is not for a server; reissue it with the extended key usage serverAuth")
        }
        _ if leaf.version().0 < 2 => of_leaf("is of X.509 version 1, so it has no subjectAltName; reissue it with one"),
        Fault::Other(_) if leaf.is_ca() => {
            of_leaf("is marked as an authority; reissue it with CA:FALSE, or make it the certificate-authority")
        }
        Fault::UnknownIssuer if issuers.is_empty() => {
            of_leaf("is signed by an unknown authority; is the kubeconfig for another cluster?")
        }
        _ => first(out_of_date)
            .or_else(|| above_leaf(unfit_to_sign))
            .or_else(|| first(|one| unknown_extension(one, KNOWN_TO_RUSTLS)))
            .or_else(|| first(|one| Some(format!("has {}; {REISSUE}", unusable_key(one, false)?))))
            .or_else(|| first(unusable_signature).filter(|_| !matches!(fault, Fault::UnknownIssuer | Fault::BadSignature)))
            .or_else(|| match fault {
                Fault::BadSignature | Fault::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => of_leaf("is signed by another authority of the same name; is the kubeconfig for another cluster?"),
                Fault::UnknownIssuer => of_leaf("has more intermediates above it than the authority's pathlen allows"),
                _ => None,
            }),
    };
    cause.map_or(error, Error::General)
}
