//! Has `jsonwebtoken` check signatures with ring, which TLS uses too.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};

static RING: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::Provider("this provider only verifies".into()).into()),
    verifier_factory: |&algorithm, key| Ok(Box::new(PublicKey { algorithm, key: key.clone() })),
    key_utils: KeyUtils::new_unimplemented(),
};

/// The provider is the process's. One that an embedding program has chosen stays, and serves as well.
pub fn install() {
    if CryptoProvider::try_get_default().is_none() {
        // It fails only if another thread has just installed one.
        let _ = RING.install_default();
    }
}

struct PublicKey {
    algorithm: Algorithm,
    key: DecodingKey,
}

impl JwtVerifier for PublicKey {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Verifier<Vec<u8>> for PublicKey {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        use ring::signature::*;
        let verified = match self.key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let scheme = match self.algorithm {
                    Algorithm::RS256 => &RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::RS384 => &RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::RS512 => &RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::PS256 => &RSA_PSS_2048_8192_SHA256,
                    Algorithm::PS384 => &RSA_PSS_2048_8192_SHA384,
                    Algorithm::PS512 => &RSA_PSS_2048_8192_SHA512,
                    _ => return Err(Error::new()),
                };
                // Java's `BigInteger` puts a zero first, and some providers publish that.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                RsaPublicKeyComponents { n, e: e.as_slice() }.verify(scheme, message, signature)
            }
            DecodingKeyKind::SecretOrDer(point) => {
                let scheme: &'static dyn VerificationAlgorithm = match self.algorithm {
                    Algorithm::ES256 => &ECDSA_P256_SHA256_FIXED,
                    Algorithm::ES384 => &ECDSA_P384_SHA384_FIXED,
                    Algorithm::EdDSA => &ED25519,
                    _ => return Err(Error::new()),
                };
                UnparsedPublicKey::new(scheme, point).verify(message, signature)
            }
        };
        verified.map_err(|_| Error::new())
    }
}
