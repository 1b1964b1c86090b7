//! Judges this node's certificates as other nodes would, if their settings are like its own.

use rustls::CertificateError as Fault;
use rustls::pki_types::{ServerName, UnixTime};
use tailrace_config::{Listener, Settings};
use webpki::KeyUsage;

use super::failure::says;
use super::server_config::{load_trust, provider};
use super::store;
use super::trust::{Basis, check_name};
use crate::review::Review;

/// Adds what other nodes would refuse. What cannot be loaded is left to others to report. It blocks.
pub fn review_certificates(settings: &Settings, review: &mut Review) {
    let config = settings.broker();
    if config.quorum.can_run_alone {
        return;
    }
    let route = &config.inter_broker;
    if let Some(listener) = config.listeners.iter().find(|it| it.name == route.listener) {
        let is_one_host = |host: &&String| !["", "0.0.0.0", "::"].contains(&host.as_str());
        let host = listener.advertised_host.as_ref().or(Some(&listener.host).filter(is_one_host));
        judge(settings, listener, &route.mechanism, host, review);
    }
    if let Some((listener, route)) =
        config.controller_listener.as_ref().zip(config.controller.as_ref())
    {
        let host = config.quorum.voters.get(&config.node_id).map(|it| &it.host);
        judge(settings, listener, &route.mechanism, host, review);
    }
}

/// `host` is what the others call this node, if the settings say.
fn judge(
    settings: &Settings,
    listener: &Listener,
    mechanism: &str,
    host: Option<&String>,
    review: &mut Review,
) -> Option<()> {
    let (own, name) = (listener.tls.as_ref()?, &listener.name);
    let peer = settings.outgoing(name, mechanism).ok()?.tls?;
    let bytes = store::read(&own.identity).ok()?;
    let (_, chain) = store::identity(&own.identity, &bytes, own.key_password.as_ref()).ok()?;
    let (certificate, chain) = chain.split_first()?;
    let trusted = peer.authorities.as_ref().map(store::read).transpose().ok()?.unwrap_or_default();
    let trust = load_trust(peer.authorities.as_ref(), &trusted, &provider()).ok()?;

    let verify = |usage| trust.verify(certificate, chain, usage, UnixTime::now());
    let as_server = verify(KeyUsage::server_auth());
    let as_client = own.client_auth.as_ref().and_then(|_| verify(KeyUsage::client_auth()).err());
    let host = host.and_then(|it| ServerName::try_from(it.as_str()).ok());
    let basis = as_server.clone().unwrap_or(Basis::Chain);
    let named = host.as_ref().filter(|_| peer.checks_name);
    let misnamed = named.and_then(|host| check_name(certificate, host, basis).err());

    let about = format!("the certificate of listener {name}, in {},", own.identity);
    let faults = [as_server.err(), as_client, misnamed].into_iter().flatten();
    let (untrusted, refused): (Vec<_>, Vec<_>) = faults.partition(|it| *it == Fault::UnknownIssuer);
    if let Some(fault) = refused.first() {
        let alternative = match &host {
            Some(address @ ServerName::IpAddress(_)) => format!("IP:{}", address.to_str()),
            Some(host) => format!("DNS:{}", host.to_str()),
            None => "DNS:HOST".to_owned(),
        };
        review.errors.push(format!(
            "other nodes would refuse {about} which {}; sign it again with `openssl x509 -req \
             -in NODE.csr -CA CA.pem -CAkey CA.key -sha256 -days 365 -out NODE.pem -extfile \
             <(printf 'subjectAltName={alternative}\\nextendedKeyUsage=serverAuth,clientAuth')`",
            says(fault)
        ));
    } else if !untrusted.is_empty() {
        review.warnings.push(format!(
            "{about} is not trusted by this node's own trust store; if the others have the same, \
             add the authority with `keytool -importcert -keystore STORE -file CA.pem`"
        ));
    }
    Some(())
}
