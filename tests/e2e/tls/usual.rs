//! Certificates as the usual guides make them.
//!
//! In `fixtures/v1`, OpenSSL 3.0's plain `x509 -req` wrote each certificate but the authorities'. The
//! name of a file says who signed it, and a chain follows the key.

use rcgen::{
    BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer,
    KeyPair, NameConstraints,
};
use tailrace_config::{Inputs, Settings};
use tailrace_kit::TestCluster;
use tailrace_kit::tls::{Identity, Pki};
use tailrace_protocol::client::{ClientError, Dialer};

use super::keys::fixture;
use super::*;

const KEYS: &str = "ssl.keystore.location";
const TRUST: &str = "ssl.truststore.location";

fn v1(name: &str) -> String {
    fixture(&format!("v1/{name}.pem"))
}

/// Connects as a node with these settings would.
fn dial(
    pki: &Pki,
    more: &[(&str, &str)],
    host: &str,
    broker: &TestBroker,
) -> Result<(), ClientError> {
    let overrides = pki.settings(more).iter().map(|&(key, it)| (key.into(), it.into())).collect();
    let settings = Settings::load(&Inputs { overrides, ..Inputs::default() }).unwrap();
    let dialer = Dialer::for_listener(&settings, "SSL", "").unwrap();
    let port = broker.address().rsplit_once(':').unwrap().1.parse().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(dialer.connect(host, port, "test")).map(drop)
}

fn admits(pki: &Pki, broker: &TestBroker, keys: &str) -> bool {
    dial(pki, &[(KEYS, keys)], "127.0.0.1", broker).is_ok()
}

/// What `signer`, whose subject is `CN=name`, signs for `params`. Its own certificate follows.
fn signed_by(signer: &Identity, name: &str, params: &CertificateParams) -> String {
    let mut own = CertificateParams::default();
    own.distinguished_name.push(rcgen::DnType::CommonName, name);
    let issuer = Issuer::new(own, KeyPair::from_pem(&signer.key).unwrap());
    let key = KeyPair::generate().unwrap();
    key.serialize_pem() + &params.signed_by(&key, &issuer).unwrap().pem() + &signer.certificate
}

#[test]
fn brokers_replicate_with_version_1_certificates_that_have_only_a_common_name() {
    let (keys, trust) = (v1("by-root"), v1("root"));
    let settings = [
        ("listeners", "PLAINTEXT://127.0.0.1:0,SSL://localhost:0"),
        ("inter.broker.listener.name", "SSL"),
        (KEYS, &keys),
        (TRUST, &trust),
        REQUIRED,
    ];
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let topic = cluster.create_topic(&[1, 2], &[("min.insync.replicas", "2")]);
    assert_eq!(cluster.client(1).produce(&topic, 0, batch(&["a"])), Ok(0));
}

#[test]
fn version_1_client_needs_an_authoritys_signature() {
    let pki = Pki::new();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let more = [REQUIRED, (TRUST, &v1("root")), ("ssl.enabled.protocols", version)];
        let broker = start(&pki.settings(&more));
        assert!(admits(&pki, &broker, &v1("by-root")));
        assert!(admits(&pki, &broker, &v1("by-intermediate")));
        assert!(!admits(&pki, &broker, &v1("by-leaf")));
        assert!(!admits(&pki, &broker, &v1("by-namesake-of-root")));
    }
    let trusting_the_leaf = start(&pki.settings(&[REQUIRED, (TRUST, &v1("by-root"))]));
    assert!(admits(&pki, &trusting_the_leaf, &v1("by-root")));
    assert!(!admits(&pki, &trusting_the_leaf, &v1("by-leaf")));
}

#[test]
fn certificate_in_the_trust_store_admits_itself_and_signs_for_nobody() {
    let (pki, other) = (Pki::new(), Pki::new());
    let (own, issued) = (Identity::self_signed("own"), other.issue("issued"));
    let expired = other.issue_expired("expired");
    let trusted = [&pki.authority(), &own.certificate, &issued.certificate, &expired.certificate];
    let trusted = pki.write("trusted.pem", trusted.map(String::as_str).concat());
    let broker = start(&pki.settings(&[REQUIRED, (TRUST, &trusted)]));
    let admits = |pem: String| admits(&pki, &broker, &pki.write("client.pem", pem));
    assert!(admits(pki.issue("ann").pem()) && admits(own.pem()) && admits(issued.pem()));
    assert!(!admits(Identity::self_signed("own").pem()) && !admits(other.issue("issued").pem()));
    assert!(!connects(broker.address(), &pki.client_as(&expired)));
    for (signer, name) in [(&own, "own"), (&issued, "issued")] {
        assert!(!admits(signed_by(signer, name, &CertificateParams::default())));
    }
    let authority =
        pki.issue_with("sub", |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained));
    assert!(admits(signed_by(&authority, "sub", &CertificateParams::default())));
}

#[test]
fn trusted_self_signed_client_that_is_an_authority_gets_in_with_a_warning() {
    let (pki, key) = (Pki::new(), KeyPair::generate().unwrap());
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let certificate = params.self_signed(&key).unwrap().pem();
    let trusted = pki.write("trusted.pem", &certificate);
    let mut server = spawn(pki.directory(), &pki.settings(&[REQUIRED, (TRUST, &trusted)]));
    let config = pki.client_as(&Identity { key: key.serialize_pem(), certificate });
    assert!(connects(&server.address(), &config) && connects(&server.address(), &config));
    assert!(logged(&server, "can sign for any user").contains("basicConstraints=CA:FALSE"));
}

#[test]
fn common_name_counts_only_without_a_dns_name_and_without_name_constraints() {
    let pki = Pki::new();
    let reaches = |pem: String, host: &str| {
        let broker = start(&pki.settings(&[(KEYS, &pki.write("served.pem", pem))]));
        match dial(&pki, &[], host, &broker) {
            Ok(()) => true,
            Err(error) => {
                assert!(error.to_string().contains("does not name the host"), "{error}");
                false
            }
        }
    };
    let bare = |name| pki.issue_with(name, |it| it.subject_alt_names.clear()).pem();
    assert!(reaches(bare("LocalHost"), "localhost"));
    assert!(!reaches(bare("other"), "localhost") && !reaches(bare("127.0.0.1"), "127.0.0.1"));
    let elsewhere = CertificateParams::new(["other".to_owned()]).unwrap().subject_alt_names;
    let both = pki.issue_with("localhost", |it| it.subject_alt_names = elsewhere);
    assert!(!reaches(both.pem(), "localhost"));

    let limited = pki.issue_with("limited", |it| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("example.com".into())];
        it.name_constraints =
            Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
        it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    });
    let mut params = CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, "localhost");
    assert!(!reaches(signed_by(&limited, "limited", &params), "localhost"));
}

#[test]
fn config_check_refuses_what_other_nodes_would_and_gives_the_command() {
    let pki = Pki::new();
    let check = |pem: String, trust: &str| {
        let keys = pki.write("node.pem", pem);
        let text = format!(
            "process.roles=broker\nnode.id=2\ncontroller.quorum.voters=1@127.0.0.1:1\n\
             controller.listener.names=C\nlistener.security.protocol.map=C:PLAINTEXT\n\
             listeners=SSL://localhost:0\ninter.broker.listener.name=SSL\n\
             ssl.client.auth=required\n{KEYS}={keys}\n{TRUST}={trust}"
        );
        let output = tailrace().args(["config", "check", &pki.write("settings", text)]).output();
        let output = output.unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let read = |name| std::fs::read_to_string(v1(name)).unwrap();
    assert_eq!(check(read("by-root"), &v1("root")), (true, String::new()));
    let (passes, said) = check(read("by-root"), &pki.truststore);
    assert!(passes && said.contains("is not trusted by this node's own trust store"), "{said}");

    let node = |change: fn(&mut CertificateParams)| pki.issue_with("node", change).pem();
    let ours = &pki.truststore;
    for (pem, trust, why) in [
        (node(|it| it.subject_alt_names.clear()), ours, "does not name the host"),
        (node(|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)), ours, "CA:TRUE"),
        (
            node(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
            ours,
            "has an extendedKeyUsage",
        ),
        (read("by-root-with-sha1"), &v1("root"), "SHA-1"),
        (read("by-leaf"), &v1("root"), "lacks CA:TRUE"),
    ] {
        let (passes, said) = check(pem, trust);
        let has_command = said.contains("openssl x509 -req") && said.contains("=DNS:localhost");
        assert!(!passes && said.contains(why) && has_command, "{said}");
    }
}
