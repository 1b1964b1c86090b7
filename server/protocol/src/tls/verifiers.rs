//! Puts a [`Trust`] behind rustls's two interfaces: one for clients, and one for servers.

use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme, crypto};
use webpki::KeyUsage;

use super::certificate::Certificate;
use super::trust::{Basis, Trust, check_name};
use super::version1::Leaf;

#[derive(Debug)]
pub struct ClientVerifier {
    trust: Trust,
    is_required: bool,
    has_warned: AtomicBool,
}

#[derive(Debug)]
pub struct ServerVerifier {
    pub trust: Trust,
    pub checks_name: bool,
}

/// The methods that both interfaces have, by which a peer proves that it holds its key.
macro_rules! handshake_signatures {
    () => {
        handshake_signatures!(verify_tls12_signature);
        handshake_signatures!(verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
    ($method:ident) => {
        fn $method(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::$method(message, &Leaf::new(own).der, signed, &self.trust.algorithms)
        }
    };
}

impl ClientVerifier {
    pub fn new(trust: Trust, is_required: bool) -> ClientVerifier {
        ClientVerifier { trust, is_required, has_warned: AtomicBool::new(false) }
    }

    /// `openssl req -x509` makes an authority unless it is told otherwise.
    fn warn_if_authority(&self, own: &[u8]) {
        if let Ok(certificate) = Certificate::parse(own)
            && certificate.is_authority()
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "the client {:?} is an authority in the trust store, so it can sign for any user; \
                 make it again with `openssl req -x509 -addext basicConstraints=CA:FALSE`",
                certificate.subject()
            );
        }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.issuers
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.verify(own, chain, KeyUsage::client_auth(), now)? == Basis::Itself {
            self.warn_if_authority(own);
        }
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let basis = self.trust.verify(own, chain, KeyUsage::server_auth(), now)?;
        if self.checks_name {
            check_name(own, host, basis)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
