//! Who gets through a handshake, as whom, and what is logged about the rest.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rcgen::{BasicConstraints, DnType, DnValue, IsCa};
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use tailrace_kit::batches::of_size;
use tailrace_kit::tls::{Pki, client_config};
use tailrace_kit::{on_both_backends, requests};

use super::*;
use crate::quotas::alteration;

on_both_backends!(records_make_the_round_trip_in_both_versions);

fn records_make_the_round_trip_in_both_versions(backend: Backend) {
    let pki = Pki::new();
    let broker = TestBroker::embedded(backend, &pki.settings(&[]));
    for version in [&TLS12, &TLS13] {
        let config = client_config(&pki.authority(), None, &[version]);
        assert_round_trip(Client::connect_tls(broker.address(), &config));
    }
}

/// Only the user's quota can throttle the client.
#[track_caller]
fn assert_user(mut client: Client, user: &str) {
    let topic = client.create_topic(1, &[]);
    let quota = alteration(&[("user", Some(user))], &[("producer_byte_rate", Some(100.0))]);
    assert_eq!(client.call(&quota).entries[0].error_code, 0);
    let response = client.call(&requests::produce(&topic, [(0, of_size(10_000))]));
    assert!(response.throttle_time_ms > 0, "the client is not {user}");
}

#[test]
fn versions_and_suites_that_are_not_enabled_are_refused() {
    let pki = Pki::new();
    for (setting, accepted, refused) in [
        (("ssl.enabled.protocols", "TLSv1.2"), &TLS12, &TLS13),
        (("ssl.cipher.suites", "TLS_AES_256_GCM_SHA384"), &TLS13, &TLS12),
    ] {
        let broker = start(&pki.settings(&[setting]));
        assert!(connects(broker.address(), &client_config(&pki.authority(), None, &[accepted])));
        assert!(!connects(broker.address(), &client_config(&pki.authority(), None, &[refused])));
    }
}

#[test]
fn principal_is_the_subject_as_java_writes_it() {
    let pki = Pki::new();
    let broker = start(&pki.settings(&[REQUIRED]));
    let identity = pki.issue_with("Doe, J=#1+<x>;", |params| {
        let email = DnValue::Ia5String("a@b.c".try_into().unwrap());
        params.distinguished_name.push(DnType::OrganizationalUnitName, " café ");
        params.distinguished_name.push(DnType::from_oid(&[1, 2, 840, 113549, 1, 9, 1]), email);
    });
    assert_user(
        Client::connect_tls(broker.address(), &pki.client_as(&identity)),
        r"1.2.840.113549.1.9.1=#16056140622e63,OU=\ café\ ,CN=Doe\, J\=\#1\+\<x\>\;",
    );
}

#[test]
fn mapping_rules_name_the_user_and_refuse_a_subject_that_none_matches() {
    let pki = Pki::new();
    let rules = ("ssl.principal.mapping.rules", "RULE:^CN=app-(.*)$/$1/L");
    let broker = start(&pki.settings(&[REQUIRED, rules]));
    assert!(!connects(broker.address(), &pki.client_as(&pki.issue("ann"))));
    let config = pki.client_as(&pki.issue("app-Billing"));
    assert_user(Client::connect_tls(broker.address(), &config), "billing");
}

#[test]
fn requested_certificate_may_be_missing_but_not_untrusted() {
    let pki = Pki::new();
    let broker = start(&pki.settings(&[("ssl.client.auth", "requested")]));
    assert!(!connects(broker.address(), &pki.client_as(&Pki::new().issue("ann"))));
    assert_user(Client::connect_tls(broker.address(), &pki.client()), "ANONYMOUS");
    assert_user(Client::connect_tls(broker.address(), &pki.client_as(&pki.issue("ann"))), "CN=ann");
}

/// Shows its certificate once, so that a later connection can only get in by resuming.
#[derive(Debug)]
struct Once(Arc<dyn ResolvesClientCert>, AtomicBool);

impl ResolvesClientCert for Once {
    fn resolve(&self, hints: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.resolve(hints, schemes).filter(|_| !self.1.swap(true, Ordering::Relaxed))
    }

    fn has_certs(&self) -> bool {
        true
    }
}

#[test]
fn resumed_session_keeps_its_principal() {
    let pki = Pki::new();
    let broker = start(&pki.settings(&[REQUIRED]));
    for (name, version) in [("ann", &TLS12), ("bob", &TLS13)] {
        let mut config = client_config(&pki.authority(), Some(&pki.issue(name)), &[version]);
        let resolver = config.client_auth_cert_resolver.clone();
        config.client_auth_cert_resolver = Arc::new(Once(resolver, false.into()));
        let _first = Client::connect_tls(broker.address(), &config);
        assert_user(Client::connect_tls(broker.address(), &config), &format!("CN={name}"));
    }
}

#[test]
fn each_failed_handshake_is_one_clear_line_and_a_probe_is_none() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let mut server = spawn(pki.directory(), &pki.settings(&[REQUIRED]));
    let address = server.address();
    drop(TcpStream::connect(&address).unwrap());

    assert!(Client::try_connect(&address).is_err());
    assert!(logged(&server, "sent plaintext to a TLS port").contains("with 127.0.0.1:"));
    let authority =
        pki.issue_with("ann", |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained));
    for (config, why) in [
        (pki.client_as(&authority), "is an authority's own"),
        (pki.client(), "showed no certificate"),
        (pki.client_as(&pki.issue_expired("ann")), "certificate has expired"),
        (pki.client_as(&stranger.issue("ann")), "certificate is not trusted"),
        (stranger.client(), "rejected the broker's certificate"),
    ] {
        assert!(!connects(&address, &config));
        assert!(logged(&server, why).contains("with 127.0.0.1:"));
    }
    assert!(connects(&address, &pki.client_as(&pki.issue("ann"))));
    server.stop();
    assert_eq!(server.stderr().matches("TLS handshake").count(), 6);
    assert!(!server.stderr().contains("readable by others"));
}
