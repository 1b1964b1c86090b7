//! A client's rustls settings, from stores that may be renewed. Everything here blocks.

use std::sync::{Arc, Mutex, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tailrace_config::{OutgoingTls, Store};

use crate::tls::server_config::{Contents, blame, provider_of};
use crate::tls::store;

/// What the key store and the trust store held at one moment.
type Files = (Option<Contents>, Vec<u8>);

pub(super) struct Stores {
    config: OutgoingTls,
    state: Mutex<State>,
}

struct State {
    files: Files,
    client: Arc<ClientConfig>,
    /// Why the files as they are now were refused, once that has been logged.
    complaint: Option<String>,
}

impl Stores {
    pub fn load(config: OutgoingTls) -> Result<Stores, String> {
        let files = read(&config)?;
        let client = build(&config, &files)?;
        Ok(Stores { config, state: Mutex::new(State { files, client, complaint: None }) })
    }

    /// Follows the files. While they are unusable, the last good ones serve.
    pub fn current(&self) -> Arc<ClientConfig> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let renewed = read(&self.config).and_then(|files| {
            if files != state.files {
                (state.client, state.files) = (build(&self.config, &files)?, files);
            }
            Ok(())
        });
        if let Err(why) = &renewed
            && state.complaint.as_ref() != Some(why)
        {
            tracing::warn!("connections to other nodes keep their old TLS files: {why}");
        }
        state.complaint = renewed.err();
        state.client.clone()
    }
}

fn read(config: &OutgoingTls) -> Result<Files, String> {
    let own = config.own.as_ref().map(Contents::read).transpose()?;
    let authorities = config.authorities.as_ref().map(|it| store::read(it).map_err(blame(it)));
    Ok((own, authorities.transpose()?.unwrap_or_default()))
}

fn build(config: &OutgoingTls, (own, authorities): &Files) -> Result<Arc<ClientConfig>, String> {
    let (provider, versions) = provider_of(&config.suites);
    let roots = roots(config.authorities.as_ref(), authorities)?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|error| error.to_string())?;
    let builder = if config.checks_name {
        builder.with_root_certificates(roots)
    } else {
        let algorithms = provider.signature_verification_algorithms;
        builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
    };
    Ok(Arc::new(match config.own.as_ref().zip(own.as_ref()) {
        Some((own, contents)) => {
            let (key, _) = contents.key(own, &provider).map_err(blame(&own.identity))?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    }))
}

fn roots(store: Option<&Store>, bytes: &[u8]) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match store {
        Some(store) => store::authorities(store, bytes).map_err(blame(store))?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    match store {
        _ if !roots.is_empty() => Ok(roots),
        Some(store) => Err(blame(store)("it holds no usable certificate".to_owned())),
        None => Err("the system trusts no authority; set ssl.truststore.location".to_owned()),
    }
}

/// Checks all of a broker's certificate but the names in it.
#[derive(Debug)]
struct AnyName {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let own = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(
            &own,
            &self.roots,
            chain,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
