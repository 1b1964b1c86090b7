//! Lets webpki judge a peer's X.509 v1 certificate, as a plain `openssl x509 -req` writes it.
//!
//! webpki reads only v3. A v1 certificate says what a v3 one with no extensions says, so webpki is
//! shown that, and the issuer's signature is checked against the bytes that were signed. Only the
//! peer's own certificate is shown so: one of v1 further up a chain is still refused.

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};
use x509_parser::asn1_rs::{FromDer, Sequence, ToDer};

/// The field `version`, which v1 leaves out, with the value for v3.
const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];

/// A peer's own certificate, in a form that webpki reads.
pub struct Leaf<'a> {
    pub der: CertificateDer<'a>,
    rewritten: Option<Rewritten<'a>>,
}

/// A `TBSCertificate`, twice.
#[derive(Debug)]
struct Rewritten<'a> {
    signed: &'a [u8],
    shown: Vec<u8>,
}

#[derive(Debug)]
struct AsSigned<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    rewritten: &'a Rewritten<'a>,
}

impl<'a> Leaf<'a> {
    pub fn new(der: &'a [u8]) -> Leaf<'a> {
        Leaf::from_version_1(der).unwrap_or(Leaf { der: der.into(), rewritten: None })
    }

    fn from_version_1(der: &'a [u8]) -> Option<Leaf<'a>> {
        let ([], whole) = Sequence::from_der(der).ok()? else { return None };
        let content = &der[der.len() - whole.content.len()..];
        let (signature, fields) = Sequence::from_der(content).ok()?;
        if fields.content.first() == VERSION_3.first() {
            return None;
        }
        let sequence = |parts: [&[u8]; 2]| Sequence::new(parts.concat().into()).to_der_vec().ok();
        let shown = sequence([&VERSION_3, &fields.content])?;
        let der = sequence([&shown, signature])?.into();
        let signed = &content[..content.len() - signature.len()];
        Some(Leaf { der, rewritten: Some(Rewritten { signed, shown }) })
    }

    /// Gives `verify` the algorithms with which to check this certificate's chain.
    pub fn with_algorithms<T>(
        &self,
        all: &[&dyn SignatureVerificationAlgorithm],
        verify: impl FnOnce(&[&dyn SignatureVerificationAlgorithm]) -> T,
    ) -> T {
        let Some(rewritten) = &self.rewritten else { return verify(all) };
        let own = Vec::from_iter(all.iter().map(|&algorithm| AsSigned { algorithm, rewritten }));
        verify(&Vec::from_iter(own.iter().map(|it| it as &dyn SignatureVerificationAlgorithm)))
    }
}

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Rewritten { signed, shown } = self.rewritten;
        let message = if message == shown { signed } else { message };
        self.algorithm.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
