//! SASL listeners, and the SCRAM admin APIs.

use std::fs::{self, Permissions};
use std::num::NonZeroU32;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use ring::{digest, hmac, pbkdf2};
use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::{
    Backend, Client, Server, eventually, on_both_backends, outcome, requests, tailrace,
};
use tailrace_protocol::client::encode_request;
use tailrace_server::Broker;
use tempfile::TempDir;

use crate::quotas::alteration;

on_both_backends!(
    every_mechanism_lets_its_user_produce_and_fetch,
    every_other_api_is_refused_before_authentication,
    unknown_user_and_wrong_password_get_the_same_answer,
    steps_out_of_order_are_refused,
    handshake_v0_is_followed_by_bare_messages,
    stranger_is_bounded_in_bytes_and_time,
    strangers_give_way_to_a_user_and_never_displace_one,
    exchanges_on_one_connection_are_paced,
    connection_authenticates_again_only_as_the_same_user,
    expired_session_is_closed_at_its_next_request,
    quota_follows_the_principal,
    first_user_is_made_once_and_credentials_outlast_a_restart,
    bad_credentials_are_refused,
    deleting_a_user_closes_its_connections_and_no_others,
);

const SHA_256: &str = "SCRAM-SHA-256";
const SHA_512: &str = "SCRAM-SHA-512";

const SETTINGS: [(&str, &str); 5] = [
    ("listeners", "SASL_PLAINTEXT://127.0.0.1:0"),
    ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
    (
        "listener.name.sasl_plaintext.plain.sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required \
         user_alice=\"alice-pw\" user_bob=\"bob-pw\";",
    ),
    (
        "tailrace.scram.bootstrap.users",
        "SCRAM-SHA-256=[name=admin,password=admin-pw],SCRAM-SHA-512=[name=admin,password=admin-pw]",
    ),
    ("connection.failed.authentication.delay.ms", "1"),
];

fn start_in(dir: &Path, backend: Backend, more: &[(&str, &str)]) -> Broker {
    let builder = Broker::builder().data_dir(dir).set("tailrace.io.backend", backend.name());
    SETTINGS
        .iter()
        .chain(more)
        .fold(builder, |it, &(key, value)| it.set(key, value))
        .start()
        .unwrap()
}

struct Rig {
    broker: Broker,
    _dir: TempDir,
}

fn start(backend: Backend, more: &[(&str, &str)]) -> Rig {
    let dir = TempDir::new().unwrap();
    Rig { broker: start_in(dir.path(), backend, more), _dir: dir }
}

fn connect(broker: &Broker) -> Client {
    Client::connect(&broker.bootstrap_servers())
}

fn alice(broker: &Broker) -> Client {
    let mut client = connect(broker);
    log_in(&mut client, "PLAIN", "alice", "alice-pw").unwrap();
    client
}

pub fn handshake(mechanism: &'static str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(mechanism.into())
}

pub fn message(text: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(text.to_owned().into())
}

fn salted(mechanism: &str, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let (kind, mut salted) = match mechanism {
        SHA_256 => (pbkdf2::PBKDF2_HMAC_SHA256, vec![0; 32]),
        _ => (pbkdf2::PBKDF2_HMAC_SHA512, vec![0; 64]),
    };
    let iterations = NonZeroU32::new(iterations).unwrap();
    pbkdf2::derive(kind, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

/// The broker's last answer.
fn exchange(
    client: &mut Client,
    mechanism: &'static str,
    user: &str,
    password: &str,
) -> SaslAuthenticateResponse {
    assert_eq!(client.call(&handshake(mechanism)).error_code, 0);
    if mechanism == "PLAIN" {
        return client.call(&message(&format!("\0{user}\0{password}")));
    }
    let first = format!("n={user},r=ours");
    let challenge = client.call(&message(&format!("n,,{first}"))).auth_bytes;
    let challenge = str::from_utf8(&challenge).unwrap();
    let fields: Vec<_> = challenge.split(',').map(|field| &field[2..]).collect();
    let salt = STANDARD.decode(fields[1]).unwrap();
    let salted = salted(mechanism, password, &salt, fields[2].parse().unwrap());
    let kind = if mechanism == SHA_256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 };
    let sign = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(kind, key), text.as_bytes()).as_ref().to_vec()
    };
    // SHA-256 repeats its nonce here, as old librdkafka does.
    let last = format!("c=biws,r={}{}", if mechanism == SHA_256 { "ours" } else { "" }, fields[0]);
    let (transcript, key) = (format!("{first},{challenge},{last}"), sign(&salted, "Client Key"));
    let signature = sign(digest::digest(kind.digest_algorithm(), &key).as_ref(), &transcript);
    let proof: Vec<u8> = key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
    let answer = client.call(&message(&format!("{last},p={}", STANDARD.encode(proof))));
    if answer.error_code == 0 {
        let expected = STANDARD.encode(sign(&sign(&salted, "Server Key"), &transcript));
        assert_eq!(answer.auth_bytes, format!("v={expected}"));
    }
    answer
}

/// The session's lifetime.
fn log_in(
    client: &mut Client,
    mechanism: &'static str,
    user: &str,
    password: &str,
) -> Result<i64, ResponseError> {
    let answer = exchange(client, mechanism, user, password);
    outcome(answer.error_code, answer.session_lifetime_ms)
}

pub fn upsertion(user: &str, password: &str) -> ScramCredentialUpsertion {
    ScramCredentialUpsertion::default()
        .with_name(user.to_owned().into())
        .with_mechanism(1)
        .with_iterations(4097)
        .with_salt("salt".into())
        .with_salted_password(salted(SHA_256, password, b"salt", 4097).into())
}

pub fn change(
    deleted: &[(&str, i8)],
    upsertions: Vec<ScramCredentialUpsertion>,
) -> AlterUserScramCredentialsRequest {
    let deletions = deleted.iter().map(|&(user, mechanism)| {
        ScramCredentialDeletion::default()
            .with_name(user.to_owned().into())
            .with_mechanism(mechanism)
    });
    AlterUserScramCredentialsRequest::default()
        .with_deletions(deletions.collect())
        .with_upsertions(upsertions)
}

fn alter(client: &mut Client, request: AlterUserScramCredentialsRequest) -> Vec<i16> {
    client.call(&request).results.iter().map(|it| it.error_code).collect()
}

/// Each credential as `user mechanism iterations`.
fn listed(client: &mut Client) -> Vec<String> {
    let users = client.call(&DescribeUserScramCredentialsRequest::default()).results;
    let each = users.iter().flat_map(|user| {
        let infos = user.credential_infos.iter();
        infos.map(|it| format!("{} {} {}", user.user, it.mechanism, it.iterations))
    });
    each.collect()
}

fn every_mechanism_lets_its_user_produce_and_fetch(backend: Backend) {
    let rig = start(backend, &[]);
    for (mechanism, user) in [("PLAIN", "alice"), (SHA_256, "admin"), (SHA_512, "admin")] {
        let mut client = connect(&rig.broker);
        assert_eq!(log_in(&mut client, mechanism, user, &format!("{user}-pw")), Ok(0));
        let (topic, large) = (client.create_topic(1, &[]), "x".repeat(600_000));
        assert_eq!(client.produce(&topic, 0, batch(&[large.as_str()])), Ok(0));
        assert_eq!(client.read_all(&topic, 0), [large]);
    }
}

/// A request that decodes, with every field zero or empty.
fn blank_request(key: i16, version: i16) -> Vec<u8> {
    let mut frames = [0, 1].into_iter().flat_map(|fill| {
        // In a flexible version, an empty string or list is a 1.
        (0..40).map(move |count| {
            let head = [key.to_be_bytes(), version.to_be_bytes(), [0; 2], [0; 2], [0; 2]].concat();
            [head, vec![0], vec![fill; count], vec![0; 64]].concat()
        })
    });
    let decodes = |it: &Vec<u8>| tailrace_protocol::wire::decode(it.clone().into()).is_ok();
    let frame = frames.find(decodes).unwrap_or_else(|| panic!("API {key}"));
    [(frame.len() as u32).to_be_bytes().to_vec(), frame].concat()
}

fn every_other_api_is_refused_before_authentication(backend: Backend) {
    let rig = start(backend, &[]);
    let mut user = alice(&rig.broker);
    let open = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
    let mut apis = user.call_version(&ApiVersionsRequest::default(), 0).api_keys;
    apis.retain(|api| open.iter().all(|&key| key as i16 != api.api_key));
    assert!(apis.len() > 30);
    let topic = user.create_topic(1, &[]);
    let produce = requests::produce(&topic, [(0, batch(&["sneaked in"]))]);
    let produce = encode_request(&produce, 9, 1, StrBytes::default()).unwrap().to_vec();
    let blank = apis.iter().filter(|api| api.api_key != ApiKey::Produce as i16);
    for frame in blank.map(|api| blank_request(api.api_key, api.min_version)).chain([produce]) {
        for steps in 0..3 {
            let mut stranger = connect(&rig.broker);
            if steps > 0 {
                stranger.call(&handshake(SHA_256));
            }
            if steps > 1 {
                assert_eq!(stranger.call(&message("n,,n=admin,r=x")).error_code, 0);
            }
            stranger.send_raw(&frame).unwrap();
            assert!(stranger.is_closed(), "API {} after {steps} steps", frame[5]);
        }
    }
    assert_eq!(user.end_offset(&topic, 0), 0);
}

fn unknown_user_and_wrong_password_get_the_same_answer(backend: Backend) {
    let rig = start(backend, &[]);
    for (mechanism, known) in [("PLAIN", "alice"), (SHA_256, "admin"), (SHA_512, "admin")] {
        let [wrong, unknown] = [known, "nobody"].map(|user| {
            let mut client = connect(&rig.broker);
            let answer = exchange(&mut client, mechanism, user, "bob-pw");
            assert!(client.is_closed());
            answer
        });
        assert_eq!(wrong.error_code, SaslAuthenticationFailed.code());
        assert_eq!(wrong, unknown);
    }
}

fn steps_out_of_order_are_refused(backend: Backend) {
    let rig = start(backend, &[]);
    let mut client = connect(&rig.broker);
    let answer = client.call(&handshake("GSSAPI"));
    assert_eq!((answer.error_code, answer.mechanisms.len()), (UnsupportedSaslMechanism.code(), 3));
    assert!(client.is_closed());

    let mut client = connect(&rig.broker);
    assert_eq!(client.call(&message("\0alice\0alice-pw")).error_code, IllegalSaslState.code());
    assert!(client.is_closed());

    let mut client = connect(&rig.broker);
    client.call(&handshake("PLAIN"));
    assert_eq!(client.call(&handshake("PLAIN")).error_code, IllegalSaslState.code());
    assert!(client.is_closed());
}

fn handshake_v0_is_followed_by_bare_messages(backend: Backend) {
    let rig = start(backend, &[]);
    let send = |token: &[u8]| {
        let mut client = connect(&rig.broker);
        assert_eq!(client.call_version(&handshake("PLAIN"), 0).error_code, 0);
        client.send_raw(&[&(token.len() as u32).to_be_bytes(), token].concat()).unwrap();
        client
    };
    let mut client = send(b"\0bob\0bob-pw");
    assert_eq!(client.receive_frame().unwrap(), Bytes::new());
    client.create_topic(1, &[]);
    for bad in ["", "\0", "\0bob\0alice-pw"] {
        assert!(send(bad.as_bytes()).is_closed());
    }
}

fn stranger_is_bounded_in_bytes_and_time(backend: Backend) {
    let never = ("tailrace.handshake.timeout.ms", "3600000");
    let rig = start(backend, &[("sasl.server.max.receive.size", "200"), never]);
    let mut client = connect(&rig.broker);
    client.send_raw(&201_u32.to_be_bytes()).unwrap();
    assert!(client.is_closed());

    let rig = start(backend, &[("tailrace.handshake.timeout.ms", "100")]);
    let mut client = eventually("a client connects in time", || {
        Client::try_connect(&rig.broker.bootstrap_servers()).ok()
    });
    assert!(client.is_closed());
}

fn strangers_give_way_to_a_user_and_never_displace_one(backend: Backend) {
    let never = ("tailrace.handshake.timeout.ms", "3600000");
    let rig = start(backend, &[("max.connections", "4"), never]);
    let mut user = alice(&rig.broker);
    // Its pass is given up before a request is served.
    let topic = user.create_topic(1, &[]);
    let [mut oldest, _other] = [(); 2].map(|()| connect(&rig.broker));
    let mut late = eventually("a stranger gives way", || {
        Client::try_connect(&rig.broker.bootstrap_servers()).ok()
    });
    assert!(oldest.is_closed());
    log_in(&mut late, "PLAIN", "bob", "bob-pw").unwrap();
    assert_eq!([user.end_offset(&topic, 0), late.end_offset(&topic, 0)], [0, 0]);
}

fn exchanges_on_one_connection_are_paced(backend: Backend) {
    let rig = start(backend, &[]);
    let (started, mut client) = (Instant::now(), alice(&rig.broker));
    for _ in 0..3 {
        log_in(&mut client, "PLAIN", "alice", "alice-pw").unwrap();
    }
    // A slow broker can only make this pass.
    assert!(started.elapsed() >= Duration::from_millis(300));
}

fn connection_authenticates_again_only_as_the_same_user(backend: Backend) {
    let rig = start(backend, &[("connections.max.reauth.ms", "3600000")]);
    let mut client = alice(&rig.broker);
    let topic = client.create_topic(1, &[]);
    assert_eq!(log_in(&mut client, "PLAIN", "alice", "alice-pw"), Ok(3_600_000));
    assert_eq!(client.produce(&topic, 0, batch(&["renewed"])), Ok(0));
    assert_eq!(log_in(&mut client, "PLAIN", "bob", "bob-pw"), Err(SaslAuthenticationFailed));
    assert!(client.is_closed());

    let mut client = connect(&rig.broker);
    log_in(&mut client, SHA_256, "admin", "admin-pw").unwrap();
    assert_eq!(log_in(&mut client, SHA_512, "admin", "admin-pw"), Err(SaslAuthenticationFailed));
}

fn expired_session_is_closed_at_its_next_request(backend: Backend) {
    let rig = start(backend, &[("connections.max.reauth.ms", "50")]);
    let (mut quiet, mut busy) = (alice(&rig.broker), alice(&rig.broker));
    eventually("the session ends", || busy.try_call_version(&requests::metadata(&[]), 12).err());
    assert_eq!(log_in(&mut quiet, "PLAIN", "alice", "alice-pw"), Ok(50));
}

fn quota_follows_the_principal(backend: Backend) {
    let rig = start(backend, &[]);
    let (mut alice, mut bob) = (alice(&rig.broker), connect(&rig.broker));
    log_in(&mut bob, "PLAIN", "bob", "bob-pw").unwrap();
    let quota = alteration(&[("user", Some("bob"))], &[("producer_byte_rate", Some(100.0))]);
    assert_eq!(alice.call(&quota).entries[0].error_code, 0);
    let request = requests::produce(&alice.create_topic(1, &[]), [(0, of_size(100_000))]);
    assert_eq!(alice.call(&request).throttle_time_ms, 0);
    assert!(bob.call(&request).throttle_time_ms > 0);
}

fn first_user_is_made_once_and_credentials_outlast_a_restart(backend: Backend) {
    let dir = TempDir::new().unwrap();
    let store = dir.path().join("metadata/raft.redb");
    let mode = || fs::metadata(&store).unwrap().permissions().mode() & 0o777;
    let broker = start_in(dir.path(), backend, &[]);
    let mut client = alice(&broker);
    assert_eq!(listed(&mut client), ["admin 1 4096", "admin 2 4096"]);
    assert_eq!(alter(&mut client, change(&[("admin", 1)], vec![upsertion("carol", "pw")])), [0, 0]);
    assert_eq!(log_in(&mut connect(&broker), SHA_256, "carol", "pw"), Ok(0));
    assert_eq!(alter(&mut client, change(&[("admin", 2)], vec![])), [0]);
    broker.shutdown().unwrap();
    assert_eq!(mode(), 0o600);
    fs::set_permissions(&store, Permissions::from_mode(0o644)).unwrap();

    let broker = start_in(dir.path(), backend, &[]);
    assert_eq!(mode(), 0o600);
    assert_eq!(listed(&mut alice(&broker)), ["carol 1 4097"]);
    assert_eq!(log_in(&mut connect(&broker), SHA_256, "carol", "pw"), Ok(0));
    let deleted = log_in(&mut connect(&broker), SHA_256, "admin", "admin-pw");
    assert_eq!(deleted, Err(SaslAuthenticationFailed));
}

fn bad_credentials_are_refused(backend: Backend) {
    let rig = start(backend, &[]);
    let (mut client, good) = (alice(&rig.broker), upsertion("carol", "pw"));
    let good = || good.clone();
    for (upsertions, code) in [
        (vec![good().with_name("".into())], UnacceptableCredential),
        (vec![good().with_iterations(4095)], UnacceptableCredential),
        (vec![good().with_iterations(16385)], UnacceptableCredential),
        (vec![good().with_salt(Bytes::new())], UnacceptableCredential),
        (vec![good().with_mechanism(2)], UnacceptableCredential),
        (vec![good().with_mechanism(3)], UnsupportedSaslMechanism),
        (vec![good(), good()], DuplicateResource),
    ] {
        assert_eq!(alter(&mut client, change(&[], upsertions)), [code.code()]);
    }
    assert_eq!(alter(&mut client, change(&[("carol", 1)], vec![])), [ResourceNotFound.code()]);
    assert_eq!(listed(&mut client), ["admin 1 4096", "admin 2 4096"]);
}

fn spawn(dir: &TempDir) -> Server {
    let mut command = tailrace();
    command.args(["serve", "--override=tailrace.http.listener=127.0.0.1:0", "--data-dir"]);
    command.arg(dir.path()).args(SETTINGS.map(|(key, value)| format!("--override={key}={value}")));
    Server::spawn(&mut command)
}

#[test]
fn request_of_a_stranger_is_refused_before_its_body_is_read() {
    let dir = TempDir::new().unwrap();
    let mut server = spawn(&dir);
    let mut client = server.client();
    // Metadata v1, which ends inside its header.
    client.send_raw(&[0, 0, 0, 8, 0, 3, 0, 1, 0, 0, 0, 1]).unwrap();
    assert!(client.is_closed());
    server.stop();
    assert!(server.stderr().contains("it sent Metadata without authenticating"));
}

#[test]
fn wrong_password_gives_one_line_and_no_secret_is_logged() {
    let dir = TempDir::new().unwrap();
    let mut server = spawn(&dir);
    let mut client = server.client();
    assert_eq!(log_in(&mut client, "PLAIN", "alice", "bad-pw"), Err(SaslAuthenticationFailed));
    assert!(client.is_closed());
    server.stop();
    let log = server.stderr();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("from 127.0.0.1:")).collect();
    assert_eq!(lines.len(), 1, "{log}");
    assert!(lines[0].ends_with("PLAIN authentication failed for user \"alice\": wrong password"));
    assert!(!log.contains("-pw"), "{log}");
}

fn deleting_a_user_closes_its_connections_and_no_others(backend: Backend) {
    let rig = start(backend, &[]);
    let topic = alice(&rig.broker).create_topic(1, &[]);
    let [mut idle, mut waiting, mut deleting, mut spared] = [SHA_256, SHA_256, SHA_256, SHA_512]
        .map(|mechanism| {
            let mut client = connect(&rig.broker);
            log_in(&mut client, mechanism, "admin", "admin-pw").unwrap();
            client
        });
    waiting.send(&requests::fetch(&topic, [(0, 0)]).with_max_wait_ms(requests::FOREVER_MS));
    let deletion = ScramCredentialDeletion::default().with_name("admin".into()).with_mechanism(1);
    let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    // A user who deletes itself hears that it has.
    assert_eq!(deleting.call(&request).results[0].error_code, 0);

    assert!(idle.is_closed() && waiting.is_closed() && deleting.is_closed());
    assert_eq!(spared.produce(&topic, 0, batch(&["still here"])), Ok(0));
}
