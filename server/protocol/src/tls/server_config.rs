//! Makes a listener's rustls settings from its stores, and checks them on the way.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ALL_VERSIONS, CipherSuite, ServerConfig, SupportedProtocolVersion};
use tailrace_config::{Store, TlsConfig};

use super::certificate::Certificate;
use super::store;
use super::trust::Trust;
use super::verifiers::ClientVerifier;

/// What a listener's stores held at one moment.
#[derive(Clone, PartialEq)]
pub struct Contents {
    identity: Vec<u8>,
    authorities: Vec<u8>,
}

pub struct Loaded {
    /// It has a session cache of its own, so no session outlives the trust that admitted it.
    pub server: Arc<ServerConfig>,
    /// Describes the certificate.
    pub summary: String,
}

pub fn blame(store: &Store) -> impl Fn(String) -> String {
    move |why| format!("cannot use {store}: {why}")
}

pub fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, as the manual says")]
    ring::default_provider()
}

/// A provider that offers only `suites`, and the versions that those belong to.
pub fn provider_of(
    suites: &[CipherSuite],
) -> (Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>) {
    let mut provider = provider();
    provider.cipher_suites.retain(|suite| suites.contains(&suite.suite()));
    let mut versions = ALL_VERSIONS.to_vec();
    versions.retain(|&it| provider.cipher_suites.iter().any(|suite| suite.version() == it));
    (Arc::new(provider), versions)
}

impl Contents {
    pub fn read(config: &TlsConfig) -> Result<Contents, String> {
        let read = |store| store::read(store).map_err(blame(store));
        let identity = read(&config.identity)?;
        let authorities = config.client_auth.as_ref().map(|it| read(&it.authorities));
        Ok(Contents { identity, authorities: authorities.transpose()?.unwrap_or_default() })
    }

    pub fn load(&self, config: &TlsConfig) -> Result<Loaded, String> {
        let (provider, versions) = provider_of(&config.suites);

        let (key, summary) = self.key(config, &provider).map_err(blame(&config.identity))?;
        let verifier = match &config.client_auth {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(auth) => {
                let trust = load_trust(Some(&auth.authorities), &self.authorities, &provider)?;
                Arc::new(ClientVerifier::new(trust, auth.is_required))
            }
        };
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        Ok(Loaded { server: Arc::new(server), summary })
    }

    pub fn key(
        &self,
        config: &TlsConfig,
        provider: &CryptoProvider,
    ) -> Result<(CertifiedKey, String), String> {
        let (key, chain) =
            store::identity(&config.identity, &self.identity, config.key_password.as_ref())?;
        let key = provider.key_provider.load_private_key(key).map_err(
            |_| "the key is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
        )?;
        let own = Certificate::parse(chain.first().ok_or("it holds no certificate")?)?;
        // rustls has this check too, but refuses the X.509 v1 that `openssl x509 -req` may write.
        if key.public_key().is_some_and(|public| public.as_ref() != own.public_key()) {
            return Err(format!("the key does not match the certificate of {:?}", own.subject()));
        }
        own.check_dates()?;
        let summary = format!("{:?}, valid until {}", own.subject(), own.expiry());
        Ok((CertifiedKey::new(chain, key), summary))
    }
}

/// What `store`, which holds `bytes`, trusts. Without a store, what the system does.
pub(crate) fn load_trust(
    store: Option<&Store>,
    bytes: &[u8],
    provider: &CryptoProvider,
) -> Result<Trust, String> {
    let certificates = match store {
        Some(store) => store::trusted(store, bytes).map_err(blame(store))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut trust = Trust::new(provider.signature_verification_algorithms);
    // A bundle of many authorities may hold one that cannot be read. It then admits nobody.
    let fault = certificates.into_iter().filter_map(|it| trust.add(it).err()).last();
    match store {
        _ if !trust.is_empty() => Ok(trust),
        Some(store) => Err(blame(store)(fault.unwrap_or("it holds no certificate".to_owned()))),
        None => Err("the system trusts no authority; set ssl.truststore.location".to_owned()),
    }
}
