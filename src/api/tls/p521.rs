//! ECDSA on the curve P-521, which Go has and ring lacks.

use p521::SecretKey;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, SigningKey, VerifyingKey};
use p521::pkcs8::{DecodePrivateKey, EncodePublicKey};
use ring::digest;
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, alg_id,
};
use rustls::sign::Signer;
use rustls::{SignatureAlgorithm, SignatureScheme};

pub const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

pub static WITH_SHA256: Verifier = Verifier(&digest::SHA256, alg_id::ECDSA_SHA256);
pub static WITH_SHA384: Verifier = Verifier(&digest::SHA384, alg_id::ECDSA_SHA384);
pub static WITH_SHA512: Verifier = Verifier(&digest::SHA512, alg_id::ECDSA_SHA512);

#[derive(Debug)]
pub struct Verifier(&'static digest::Algorithm, AlgorithmIdentifier);

impl SignatureVerificationAlgorithm for Verifier {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let verify = || {
            let hash = digest::digest(self.0, message);
            VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(hash.as_ref(), &Signature::from_der(signature)?)
        };
        verify().map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}

/// Its `Debug` does not show the key.
#[derive(Debug, Clone)]
pub struct Key(SigningKey);

impl Key {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let secret = SecretKey::from_pkcs8_der(der).ok().or_else(|| SecretKey::from_sec1_der(der).ok())?;
        Some(Self(secret.into()))
    }
}

impl rustls::sign::SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(p521::PublicKey::from(self.0.verifying_key()).to_public_key_der().ok()?.into_vec().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let failed = |_| rustls::Error::General("cannot sign with the key".into());
        let signature: Signature = self.0.try_sign(message).map_err(failed)?;
        Ok(signature.to_der().as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
