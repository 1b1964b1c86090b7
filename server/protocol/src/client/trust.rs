//! A client's rustls settings, from stores that may be renewed. Everything here blocks.

use std::sync::{Arc, Mutex, PoisonError};

use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use tailrace_config::OutgoingTls;

use crate::tls::server_config::{Contents, blame, load_trust, provider_of};
use crate::tls::store;
use crate::tls::verifiers::ServerVerifier;

/// What the key store and the trust store held at one moment.
type Files = (Option<Contents>, Vec<u8>);

pub(crate) struct Stores {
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
            tracing::warn!("connections to other hosts keep their old TLS files: {why}");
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
    let trust = load_trust(config.authorities.as_ref(), authorities, &provider)?;
    let verifier = ServerVerifier { trust, checks_name: config.checks_name };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match config.own.as_ref().zip(own.as_ref()) {
        Some((own, contents)) => {
            let (key, _) = contents.key(own, &provider).map_err(blame(&own.identity))?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    }))
}
