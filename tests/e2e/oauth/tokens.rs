//! Which tokens get in, as whom, and for how long.

use ring::signature::{RSA_PKCS1_SHA256, RSA_PSS_SHA384};
use serde_json::{Value, json};
use tailrace_kit::{Server, on_both_backends};

use super::provider::{encode, now};
use super::*;

on_both_backends!(token_of_each_algorithm_lets_its_user_produce_and_fetch);

fn token_of_each_algorithm_lets_its_user_produce_and_fetch(backend: Backend) {
    let mut nameless = Key::new("nameless");
    nameless.header = json!({"alg": "ES256"});
    let rsa = [Key::rsa("RS256", &RSA_PKCS1_SHA256), Key::rsa("PS384", &RSA_PSS_SHA384)];
    let keys = [&rsa[..], &[Key::new("a"), nameless, Key::ed25519()]].concat();
    let provider = Provider::start(&keys, None);
    let broker = TestBroker::embedded(backend, &settings(&provider.jwks_url, &[]));
    for key in &keys {
        let mut client = broker.client();
        log_in(&mut client, &key.token("ann")).unwrap();
        let topic = client.create_topic(1, &[]);
        client.produce(&topic, 0, batch(&["a"])).unwrap();
        assert_eq!(client.read_all(&topic, 0), ["a"]);
    }
}

#[test]
fn bad_token_gets_nothing_and_the_log_says_why_without_it() {
    let (key, shared) = (Key::new("a"), Key::shared_secret());
    let mut for_encryption = Key::new("b");
    for_encryption.jwk["use"] = "enc".into();
    let provider = Provider::start(&[key.clone(), shared.clone(), for_encryption.clone()], None);
    let directory = tempfile::tempdir().unwrap();
    let mut command = tailrace();
    command
        .args(["serve", "--override=tailrace.http.listener=", "--data-dir"])
        .arg(directory.path());
    let settings = settings(&provider.jwks_url, &[]);
    command.args(settings.iter().map(|(key, value)| format!("--override={key}={value}")));
    let mut server = Server::spawn(&mut command);

    let with = |claim: &str, value: Value| {
        let mut claims = claims("ann", 3600);
        claims[claim] = value;
        claims.as_object_mut().unwrap().retain(|_, it| !it.is_null());
        key.sign(&claims)
    };
    let (sound, body) = (key.token("ann"), encode(claims("admin", 3600).to_string()));
    let parts = Vec::from_iter(sound.split('.'));
    let cases = [
        (with("exp", json!(now() - 60)), "has expired"),
        (with("exp", Value::Null), "lacks exp or iat"),
        (with("nbf", json!(now() + 3600)), "is not valid yet"),
        (with("nbf", json!("9999999999")), "is malformed"),
        (with("aud", json!(["other", "kafka2"])), "expected.audience"),
        (with("aud", Value::Null), "expected.audience"),
        (with("iss", json!("https://other.example")), "expected.issuer"),
        (with("iss", Value::Null), "expected.issuer"),
        (with("sub", json!("")), "has no user"),
        (format!("{}.{body}.", encode(r#"{"alg":"none"}"#)), "is not a JWT that is signed"),
        (format!("{}.{body}.", parts[0]), "signature is wrong"),
        (format!("{}.{body}.{}", parts[0], parts[2]), "signature is wrong"),
        (Key::new("a").token("ann"), "signature is wrong"),
        (shared.token("ann"), "is not a JWT that is signed"),
        (for_encryption.token("ann"), "not among the provider's"),
    ];
    for (before, (token, why)) in cases.iter().enumerate() {
        let mut client = server.client();
        assert_eq!(
            log_in(&mut client, token),
            Err(ResponseError::SaslAuthenticationFailed),
            "{why}"
        );
        assert!(!is_served(&mut client));
        let line = eventually("the failure is logged", || {
            let log = Some(server.stderr()).filter(|it| it.ends_with('\n'))?;
            Some(
                log.lines()
                    .filter(|it| it.contains("authentication failed"))
                    .nth(before)?
                    .to_owned(),
            )
        });
        assert!(line.contains(why) && !line.contains("eyJ"), "{line}");
    }
    let mut client = server.client();
    client.call(&handshake("OAUTHBEARER"));
    let response = client.call(&message(&format!("n,a=admin,\x01auth=Bearer {sound}\x01\x01")));
    assert!(response.error_message.unwrap().contains("invalid_token"));
    assert!(log_in(&mut server.client(), &with("aud", json!(["other", AUDIENCE]))).is_ok());
    assert!(log_in(&mut server.client(), &with("exp", json!(now() - 1))).is_ok());
}

#[test]
fn claim_that_the_settings_name_is_the_user_of_the_acls() {
    let key = Key::new("a");
    let provider = Provider::start(std::slice::from_ref(&key), None);
    let more = [
        ("sasl.oauthbearer.sub.claim.name", "azp"),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:admin"),
    ];
    let broker = start(&provider.jwks_url, &more);
    let create_as = |subject: &str, party: &str| {
        let (mut client, mut claims) = (broker.client(), claims(subject, 3600));
        claims["azp"] = party.into();
        log_in(&mut client, &key.sign(&claims)).unwrap();
        let request =
            requests::create_topics([requests::new_topic(&requests::unique_name(), 1, &[])]);
        outcome(client.call(&request).topics[0].error_code, ())
    };
    assert_eq!(create_as("admin", "ann"), Err(ResponseError::TopicAuthorizationFailed));
    assert_eq!(create_as("ann", "admin"), Ok(()));
}

#[test]
fn session_ends_with_its_token_unless_the_same_user_shows_a_new_one() {
    let key = Key::new("a");
    let provider = Provider::start(std::slice::from_ref(&key), None);
    let more =
        [("sasl.oauthbearer.clock.skew.seconds", "0"), ("connections.max.reauth.ms", "600000")];
    let broker = start(&provider.jwks_url, &more);
    let brief = || {
        eventually("a brief token arrives in time", || {
            let mut client = broker.client();
            let lifetime_ms = log_in(&mut client, &key.sign(&claims("ann", 2))).ok()?;
            assert!((1..=2000).contains(&lifetime_ms), "{lifetime_ms}");
            Some(client)
        })
    };
    let mut renewed = brief();
    assert_eq!(log_in(&mut renewed, &key.token("ann")), Ok(600_000));
    let mut lapsed = brief();
    eventually("the session ends", || (!is_served(&mut lapsed)).then_some(()));
    assert!(is_served(&mut renewed));
    assert!(log_in(&mut renewed, &key.token("bob")).is_err());
}
