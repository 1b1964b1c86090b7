//! The key and certificate that this process gives to the brokers it starts, and that its clients trust.
//!
//! The clients offer one protocol, cipher suite and key exchange, so every broker does the same work. They
//! resume no session.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::client::Resumption;
use rustls::crypto::ring;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::version::TLS13;
use rustls::{
    CipherSuite, ClientConfig, NamedGroup, RootCertStore, ServerConfig, ServerConnection,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// For reports.
pub const TLS_TERMS: &str = "TLS 1.3, TLS_AES_256_GCM_SHA384, X25519, ECDSA on P-256";
/// The first choice of Java and of OpenSSL.
const SUITE: CipherSuite = CipherSuite::TLS13_AES_256_GCM_SHA384;
const HOST: &str = "localhost";

pub struct Identity {
    key_store_pem: String,
    client: TlsConnector,
    server: Arc<ServerConfig>,
}

impl Identity {
    pub fn get() -> Result<&'static Self> {
        static IDENTITY: LazyLock<Result<Identity>> = LazyLock::new(Identity::new);
        IDENTITY.as_ref().map_err(|error| anyhow!("cannot make a certificate: {error:#}"))
    }

    fn new() -> Result<Self> {
        let signing_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let cert = CertificateParams::new([HOST.to_owned()])?.self_signed(&signing_key)?;
        #[allow(deprecated, reason = "the broker uses ring too")]
        let mut provider = ring::default_provider();
        provider.cipher_suites.retain(|suite| suite.suite() == SUITE);
        provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
        let (provider, mut roots) = (Arc::new(provider), RootCertStore::empty());
        roots.add(cert.der().clone())?;
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.resumption = Resumption::disabled();
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![cert.der().clone()], key.into())?;
        Ok(Self {
            key_store_pem: signing_key.serialize_pem() + &cert.pem(),
            client: Arc::new(client).into(),
            server: Arc::new(server),
        })
    }

    /// Writes a key store in `dir`, and returns the settings that give it to a broker.
    pub fn settings(&self, dir: &Path) -> Result<[String; 2]> {
        let path = dir.join("keystore.pem");
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(self.key_store_pem.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let location = format!("ssl.keystore.location={}", path.display());
        Ok(["ssl.keystore.type=PEM".to_owned(), location])
    }

    /// The server's side of a new connection.
    pub fn session(&self) -> Result<ServerConnection> {
        Ok(ServerConnection::new(self.server.clone())?)
    }

    pub(super) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> Result<TlsStream<S>> {
        Ok(self.client.connect(HOST.try_into()?, socket).await?)
    }
}
