//! OAUTHBEARER: which tokens get in, the provider's keys, and logging in with a client secret.

mod keys;
mod logins;
mod provider;
mod tokens;

use kafka_protocol::ResponseError;
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, TestBroker, eventually, outcome, requests, tailrace};

use self::provider::{AUDIENCE, ISSUER, Key, Provider, claims};
use crate::sasl::{handshake, message};

type Pairs<'a> = [(&'a str, &'a str)];

fn settings<'a>(jwks_url: &'a str, more: &Pairs<'a>) -> Vec<(&'a str, &'a str)> {
    let own = [
        ("listeners", "SASL_PLAINTEXT://127.0.0.1:0"),
        ("sasl.enabled.mechanisms", "OAUTHBEARER"),
        ("sasl.oauthbearer.jwks.endpoint.url", jwks_url),
        ("sasl.oauthbearer.expected.issuer", ISSUER),
        ("sasl.oauthbearer.expected.audience", AUDIENCE),
        ("connection.failed.authentication.delay.ms", "1"),
    ];
    [&own, more].concat()
}

fn start(jwks_url: &str, more: &Pairs) -> TestBroker {
    TestBroker::embedded(Backend::Epoll, &settings(jwks_url, more))
}

/// Returns the session's lifetime in milliseconds.
fn log_in(client: &mut Client, token: &str) -> Result<i64, ResponseError> {
    outcome(client.call(&handshake("OAUTHBEARER")).error_code, ())?;
    let response = client.call(&message(&format!("n,,\x01auth=Bearer {token}\x01\x01")));
    outcome(response.error_code, response.session_lifetime_ms)
}

fn admits(broker: &TestBroker, key: &Key) -> bool {
    log_in(&mut broker.client(), &key.token("ann")).is_ok()
}

fn is_served(client: &mut Client) -> bool {
    client.try_call_version(&requests::metadata(&[]), 12).is_ok()
}
