//! Where a listener's keys come from, and what stops the start.
//!
//! The fixtures hold one throwaway RSA key and its self-signed certificate, as keytool 17 and
//! OpenSSL 3 write them. The stores open with `test-store`, and the PEM key with `test-key`.
//! `keytool.jks` opens with `test-störe`, and its key with `test-key`.

use std::os::unix::fs::PermissionsExt;

use rustls::ALL_VERSIONS;
use tailrace_kit::tls::{Identity, Pki, client_config};
use tailrace_server::Broker;

use super::*;

const LOCATION: &str = "ssl.keystore.location";
const PASSWORD: &str = "ssl.keystore.password";
const CERTIFICATE: &str = include_str!("fixtures/certificate.pem");
const ENCRYPTED_KEY: &str = include_str!("fixtures/encrypted-key.pem");

pub fn fixture(name: &str) -> String {
    format!("{}/e2e/tls/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn pkcs12_from_keytool_and_openssl_is_read_whatever_the_type_says() {
    let pki = Pki::new();
    for name in ["keytool.p12", "openssl.p12", "openssl-legacy.p12"] {
        let broker = start(&pki.settings(&[(LOCATION, &fixture(name)), (PASSWORD, "test-store")]));
        assert!(connects(broker.address(), &client_config(CERTIFICATE, None, ALL_VERSIONS)));
    }
}

#[test]
fn jks_key_may_have_a_password_of_its_own() {
    let (pki, store) = (Pki::new(), fixture("keytool.jks"));
    let more = [(LOCATION, &*store), (PASSWORD, "test-störe"), ("ssl.key.password", "test-key")];
    let broker = start(&pki.settings(&more));
    assert!(connects(broker.address(), &client_config(CERTIFICATE, None, ALL_VERSIONS)));
}

#[test]
fn pkcs12_trust_store_admits_only_its_own() {
    let pki = Pki::new();
    let store = fixture("keytool-trust.p12");
    let broker = start(&pki.settings(&[
        REQUIRED,
        ("ssl.truststore.location", &store),
        ("ssl.truststore.password", "test-store"),
    ]));
    let key = include_str!("fixtures/key.pem").to_owned();
    // The authority in the store signed it.
    let certificate = include_str!("fixtures/signed-certificate.pem").to_owned();
    let trusted = Identity { key, certificate };
    assert!(connects(broker.address(), &pki.client_as(&trusted)));
    assert!(!connects(broker.address(), &pki.client_as(&pki.issue("other"))));
}

#[test]
fn inline_encrypted_pem_needs_no_line_breaks() {
    let pki = Pki::new();
    let broker = start(&[
        ("listeners", "SSL://127.0.0.1:0"),
        ("ssl.keystore.type", "PEM"),
        ("ssl.keystore.key", &ENCRYPTED_KEY.replace('\n', " ")),
        ("ssl.key.password", "test-key"),
        ("ssl.keystore.certificate.chain", &CERTIFICATE.replace('\n', "")),
        ("ssl.truststore.certificates", &pki.authority().replace('\n', "\\n")),
        REQUIRED,
    ]);
    let config = client_config(CERTIFICATE, Some(&pki.issue("ann")), ALL_VERSIONS);
    assert!(connects(broker.address(), &config));
}

#[test]
fn each_listener_may_have_keys_of_its_own() {
    let (inside, outside) = (Pki::new(), Pki::new());
    let broker = start(&inside.settings(&[
        ("listeners", "IN://127.0.0.1:0,OUT://127.0.0.1:0"),
        ("listener.security.protocol.map", "IN:SSL,OUT:SSL"),
        ("listener.name.out.ssl.keystore.location", &outside.keystore),
    ]));
    for (name, right, wrong) in [("IN", &inside, &outside), ("OUT", &outside, &inside)] {
        assert!(connects(&broker.listener(name), &right.client()));
        assert!(!connects(&broker.listener(name), &wrong.client()));
    }
}

#[test]
fn unusable_keys_stop_the_start_with_one_line() {
    let pki = Pki::new();
    let expired = pki.write("expired", pki.issue_expired("old").pem());
    let mismatched = pki.write("mismatched", pki.issue("a").key + &pki.issue("b").certificate);
    let encrypted = pki.write("encrypted", format!("{ENCRYPTED_KEY}{CERTIFICATE}"));
    let (keyless, junk) = (pki.write("keyless", CERTIFICATE), pki.write("junk", "hunter2"));
    let (p12, jks, trust) = (fixture("keytool.p12"), fixture("keytool.jks"), fixture("trust.jks"));
    let cut = pki.write("cut", &std::fs::read(&trust).unwrap()[..100]);
    let unreadable =
        pki.write("unreadable", "-----BEGIN CERTIFICATE-----AAAA-----END CERTIFICATE-----");
    let (opens, jceks) = ((PASSWORD, "test-störe"), pki.write("jceks", [0xce; 40]));
    let cases: [(&[(&str, &str)], &str); 17] = [
        (&[(LOCATION, "/no/such/file")], "ssl.keystore.location=/no/such/file: No such file"),
        (&[(LOCATION, &expired)], "\"CN=old\" expired on Jan  1 00:00:00 2001"),
        (&[(LOCATION, &mismatched)], "the key does not match the certificate of \"CN=b\""),
        (&[(LOCATION, &encrypted)], "needs ssl.key.password"),
        (&[(LOCATION, &encrypted), ("ssl.key.password", "hunter2")], "ssl.key.password is wrong"),
        (&[(LOCATION, &p12)], "needs ssl.keystore.password"),
        (&[(LOCATION, &p12), (PASSWORD, "hunter2")], "ssl.keystore.password is wrong"),
        (&[(LOCATION, &keyless)], "no private key"),
        (&[(LOCATION, &junk)], "is not JKS, PKCS12 or PEM"),
        (&[(LOCATION, &jks)], "needs ssl.keystore.password"),
        (&[(LOCATION, &jks), (PASSWORD, "hunter2")], "ssl.keystore.password is wrong"),
        (&[(LOCATION, &jks), opens], "its key needs ssl.key.password"),
        (&[(LOCATION, &jks), opens, ("ssl.key.password", "hunter2")], "ssl.key.password is wrong"),
        (&[(LOCATION, &trust), (PASSWORD, "test-store")], "no private key"),
        (&[REQUIRED, ("ssl.truststore.location", &cut)], "cannot be read as JKS"),
        (&[REQUIRED, ("ssl.truststore.location", &unreadable)], "malformed"),
        (&[(LOCATION, &jceks)], "keytool -importkeystore"),
    ];
    for (settings, why) in cases {
        let builder = Broker::builder().data_dir(pki.directory().join("data"));
        let builder =
            pki.settings(settings).iter().fold(builder, |it, &(key, value)| it.set(key, value));
        let error = builder.start().unwrap_err().to_string();
        assert!(error.starts_with("listener SSL cannot use ") && error.contains(why), "{error}");
        assert!(error.lines().count() == 1 && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn config_check_opens_the_stores_and_warns_of_an_exposed_key() {
    let pki = Pki::new();
    let check = |store: &str| {
        let file =
            pki.write("settings", format!("listeners=SSL://127.0.0.1:0\n{LOCATION}={store}"));
        let output = tailrace().args(["config", "check", &file]).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(check(&pki.keystore), (true, String::new()));
    let (passes, said) = check(&pki.write("expired", pki.issue_expired("old").pem()));
    assert!(!passes && said.starts_with("error: listener SSL cannot use "), "{said}");

    std::fs::set_permissions(&pki.keystore, PermissionsExt::from_mode(0o640)).unwrap();
    let (passes, said) = check(&pki.keystore);
    assert!(passes && said.starts_with("warning: ") && said.contains("chmod go-r"), "{said}");
}
