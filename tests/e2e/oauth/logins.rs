//! The `tailrace` command and other nodes, which get their tokens from the provider.

use tailrace_kit::TestCluster;
use tailrace_kit::tls::Pki;
use tailrace_protocol::client::{ClientFile, Dialer};

use super::provider::SECRET;
use super::*;

fn client_file(files: &Pki, url: &str, lines: &str) -> String {
    let text = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url={url}\n{lines}"
    );
    files.write("client.properties", text)
}

#[test]
fn command_logs_in_with_a_client_secret_or_a_token_in_a_file() {
    let (keys, pki) = ([Key::new("a")], Pki::new());
    let issuer = Provider::start(&keys, Some(pki.issue("provider")));
    let publisher = Provider::start(&keys, None);
    let broker = start(&publisher.jwks_url, &[]);
    let run = |url: &str, lines: &str| {
        let file = client_file(&pki, url, lines);
        let arguments = ["topic", "list", "-b", broker.address(), "--command-config", &file];
        let output = tailrace().args(arguments).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let module = |secret: &str| {
        format!(
            "sasl.jaas.config=OAuthBearerLoginModule required clientId=ann scope=\"read write\" \
             clientSecret=\"{secret}\" ssl.truststore.location=\"{}\";",
            pki.truststore
        )
    };
    let (passes, said) = run(&issuer.token_url, &module(SECRET));
    assert!(passes && !said.contains("ignored"), "{said}");
    assert_eq!(issuer.state().grants, ["grant_type=client_credentials&scope=read+write"]);
    let (passes, said) = run(&issuer.token_url, &module("wrong-hunter2"));
    assert!(!passes && said.contains("invalid_client") && !said.contains("hunter2"), "{said}");

    let in_file = |token: String| format!("file://{}", pki.write("token", token + "\r\n"));
    assert!(run(&in_file(keys[0].token("ann")), "").0);
    let (passes, said) = run(&in_file(Key::new("a").token("ann")), "");
    assert!(!passes && said.contains("invalid_token"), "{said}");
}

#[test]
fn connection_outlives_its_first_token() {
    let (files, provider) = (Pki::new(), Provider::start(&[Key::new("a")], None));
    provider.state().token_life_s = 2;
    let broker = start(&provider.jwks_url, &[("sasl.oauthbearer.clock.skew.seconds", "0")]);
    let lines = format!("sasl.jaas.config=Module required clientId=ann clientSecret={SECRET};");
    let file = ClientFile::read(client_file(&files, &provider.token_url, &lines).as_ref()).unwrap();
    let dialer = Dialer::for_client(file).unwrap();
    // A machine that stalls for the last fifth of a session loses the connection.
    eventually("one connection has used three tokens", || {
        let mut client = Client::dial(&dialer, broker.address()).ok()?;
        let before = provider.state().grants.len();
        eventually("it renews twice, or is closed", || match is_served(&mut client) {
            true => (provider.state().grants.len() >= before + 2).then_some(true),
            false => Some(false),
        })
        .then_some(())
    });
}

#[test]
fn nodes_form_a_quorum_and_replicate_with_tokens() {
    let provider = Provider::start(&[Key::new("a")], None);
    let more = [
        ("listeners", "PLAINTEXT://127.0.0.1:0,IN://127.0.0.1:0"),
        ("listener.security.protocol.map", "IN:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"),
        ("inter.broker.listener.name", "IN"),
        ("sasl.mechanism.inter.broker.protocol", "OAUTHBEARER"),
        ("sasl.mechanism.controller.protocol", "OAUTHBEARER"),
        ("sasl.oauthbearer.token.endpoint.url", &provider.token_url),
        ("sasl.oauthbearer.client.credentials.client.id", "node"),
        ("sasl.oauthbearer.client.credentials.client.secret", SECRET),
    ];
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings(&provider.jwks_url, &more));
    let topic = cluster.create_topic(&[1, 2], &[("min.insync.replicas", "2")]);
    assert_eq!(cluster.client(1).produce(&topic, 0, batch(&["a"])), Ok(0));
}
