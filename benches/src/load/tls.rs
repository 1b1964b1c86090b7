//! The key and certificate that this process gives to the brokers it starts, and that its clients trust.
//!
//! The clients offer one protocol, cipher suite and key exchange, so every broker does the same work. They
//! resume no session.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use rustls::client::Resumption;
use rustls::crypto::ring;
use rustls::version::TLS13;
use rustls::{
    CipherSuite, ClientConfig, NamedGroup, RootCertStore, ServerConfig, ServerConnection,
};
use tailrace_kit::tls::{self, write_private};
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
        let identity = tls::Identity::self_signed(HOST);
        #[allow(deprecated, reason = "the broker uses ring too")]
        let mut provider = ring::default_provider();
        provider.cipher_suites.retain(|suite| suite.suite() == SUITE);
        provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
        let (provider, mut roots) = (Arc::new(provider), RootCertStore::empty());
        roots.add(identity.chain().remove(0))?;
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.resumption = Resumption::disabled();
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_single_cert(identity.chain(), identity.private_key())?;
        Ok(Self {
            key_store_pem: identity.pem(),
            client: Arc::new(client).into(),
            server: Arc::new(server),
        })
    }

    /// Writes a key store in `dir`, and returns the settings that give it to a broker.
    pub fn settings(&self, dir: &Path) -> Result<[String; 2]> {
        let path = dir.join("keystore.pem");
        write_private(&path, &self.key_store_pem)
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
