//! What a trust store trusts: whatever its authorities sign, and each of its certificates itself.
//!
//! webpki checks every chain. A certificate that is no authority is never an anchor, so it vouches
//! for nothing but itself.

use std::sync::Arc;

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::{CertificateError as Fault, DistinguishedName, OtherError};
use webpki::{EndEntityCert, KeyUsage};

use super::certificate::Certificate;
use super::version1::Leaf;

#[derive(Debug)]
pub struct Trust {
    anchors: Vec<TrustAnchor<'static>>,
    certificates: Vec<CertificateDer<'static>>,
    /// By these a client chooses which of its certificates to show.
    pub issuers: Vec<DistinguishedName>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

/// Why a certificate is trusted.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// It is in the store.
    Itself,
    Chain,
    /// A chain in which an authority is limited to some names.
    ConstrainedChain,
}

impl Trust {
    pub fn new(algorithms: WebPkiSupportedAlgorithms) -> Trust {
        Trust { anchors: Vec::new(), certificates: Vec::new(), issuers: Vec::new(), algorithms }
    }

    pub fn add(&mut self, der: CertificateDer<'static>) -> Result<(), String> {
        let certificate = Certificate::parse(&der)?;
        let (subject, issuer) = certificate.encoded_names();
        let name = if certificate.is_authority() {
            let anchor = webpki::anchor_from_trusted_cert(&der);
            let anchor = anchor.map_err(|error| format!("a certificate is unusable ({error})"))?;
            self.anchors.push(anchor.to_owned());
            subject
        } else {
            issuer
        };
        if self.issuers.iter().all(|it| it.as_ref() != name) {
            self.issuers.push(name.to_vec().into());
        }
        self.certificates.push(der);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.certificates.is_empty()
    }

    /// Checks all but the names in `own`.
    pub fn verify(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<Basis, Fault> {
        if self.certificates.iter().any(|it| it == own) {
            let certificate = Certificate::parse(own).map_err(|_| Fault::BadEncoding)?;
            return certificate.check_dates_at(now).map(|()| Basis::Itself);
        }
        let leaf = Leaf::new(own);
        let parsed = EndEntityCert::try_from(&leaf.der).map_err(fault)?;
        leaf.with_algorithms(self.algorithms.all, |algorithms| {
            let path = parsed
                .verify_for_usage(algorithms, &self.anchors, chain, now, usage, None, None)
                .map_err(fault)?;
            let is_free = |der: &[u8]| Certificate::parse(der).is_ok_and(|it| !it.limits_names());
            let is_free = path.anchor().name_constraints.is_none()
                && path.intermediate_certificates().all(|it| is_free(&it.der()));
            Ok(if is_free { Basis::Chain } else { Basis::ConstrainedChain })
        })
    }
}

/// As in Java, the common name counts if the certificate has no DNS name, and never for an address.
pub fn check_name(own: &[u8], host: &ServerName<'_>, basis: Basis) -> Result<(), Fault> {
    let leaf = Leaf::new(own);
    let parsed = EndEntityCert::try_from(&leaf.der).map_err(fault)?;
    let is_common_name = || {
        let ServerName::DnsName(host) = host else { return false };
        let name = Certificate::parse(own).ok().and_then(|it| it.only_host_name());
        name.is_some_and(|name| covers(&name, host.as_ref()))
    };
    match parsed.verify_is_valid_for_subject_name(host) {
        Ok(()) => Ok(()),
        // webpki holds only the alternative names to an authority's limits.
        Err(_) if basis != Basis::ConstrainedChain && is_common_name() => Ok(()),
        Err(_) => Err(Fault::NotValidForName),
    }
}

/// A `*` stands for one whole label, and never directly under a top-level domain.
fn covers(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, own))) => domain.contains('.') && domain.eq_ignore_ascii_case(own),
        _ => name.eq_ignore_ascii_case(host),
    }
}

fn fault(error: webpki::Error) -> Fault {
    use webpki::Error::*;
    match error {
        BadDer | BadDerTime | TrailingData(_) => Fault::BadEncoding,
        CertExpired { .. } | InvalidCertValidity => Fault::Expired,
        CertNotValidYet { .. } => Fault::NotValidYet,
        UnknownIssuer => Fault::UnknownIssuer,
        InvalidSignatureForPublicKey => Fault::BadSignature,
        RequiredEkuNotFoundContext(_) => Fault::InvalidPurpose,
        other => Fault::Other(OtherError(Arc::new(other))),
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn wildcard_in_a_common_name_stands_for_one_label() {
        assert!(covers("Kafka-1", "kafka-1") && covers("*.example.com", "a.Example.com"));
        for (name, host) in [
            ("*.example.com", "a.b.example.com"),
            ("*.example.com", "example.com"),
            ("*.com", "example.com"),
            ("*", "kafka"),
        ] {
            assert!(!covers(name, host), "{name} {host}");
        }
    }
}
