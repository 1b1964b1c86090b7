//! Stray characters in the `AWS_*` variables, in token files and in the keys' settings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use tailrace_kit::Server;

use super::mock_s3::{Fault, MockS3, answer};
use super::s3::await_line;
use super::*;

#[test]
fn white_space_round_a_variable_is_dropped_and_a_blank_one_is_unset() {
    let s3 = MockS3::start();
    let mut command = s3.broker(&[]);
    command.envs([
        ("AWS_ACCESS_KEY_ID", "me\n"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2\n"),
        ("AWS_SESSION_TOKEN", " token\r\n"),
        ("AWS_REGION", "\u{feff}eu-west-1\n"),
        ("AWS_ENDPOINT_URL", &format!("{}\n", s3.url())),
        ("AWS_UNSIGNED_PAYLOAD", ""),
        ("AWS_DEFAULT_CONTENT_TYPE", "a\nb"),
    ]);
    let mut broker = Server::spawn(&mut command);
    tiered_topic(&mut broker.client());
    let headers = s3.state().requests[0].headers.clone();
    assert!(headers["authorization"].contains("Credential=me/"), "{headers:?}");
    assert!(headers["authorization"].contains("/eu-west-1/s3/"), "{headers:?}");
    assert_eq!(headers["x-amz-security-token"], "token");
    broker.stop();
}

#[test]
fn variable_that_cannot_be_used_is_named_and_not_shown() {
    for (variable, text) in [
        ("AWS_ACCESS_KEY_ID", &b"hunter2\nme"[..]),
        ("AWS_SECRET_ACCESS_KEY", b"hunter2\xff"),
        ("AWS_SESSION_TOKEN", b"hunter2\x7f"),
    ] {
        let s3 = MockS3::start();
        let mut broker = Server::spawn(s3.broker(&[]).env(variable, OsStr::from_bytes(text)));
        let mut client = broker.client();
        let topic = client.create_topic(1, &TIERED);
        write(&mut client, &topic, 0..4);
        await_line(&broker, &format!("-0: {variable} "));
        broker.stop();
        assert!(!broker.stderr().contains("hunter2"));
        assert!(s3.state().requests.is_empty());
    }
}

#[test]
fn container_token_may_end_with_a_newline_and_what_it_buys_is_checked() {
    let s3 = MockS3::start();
    let mut ids = ["line\\nbreak"].into_iter();
    s3.set_rule(move |request| {
        (request.path == "/credentials").then(|| {
            let (id, year) = ids.next().map_or(("me", 2999), |id| (id, 2000));
            let keys = format!(
                r#"{{"AccessKeyId": "{id}", "SecretAccessKey": "hunter2", "Token": "hunter2",
                    "Expiration": "{year}-01-01T00:00:00Z"}}"#
            );
            Fault::Answer(answer(200, &[], keys))
        })
    });
    let file = s3.directory.path().join("token");
    std::fs::write(&file, "hunter2\n").unwrap();
    let mut command = s3.broker(&[]);
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    command.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/credentials", s3.url()));
    command.env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", file);
    let mut broker = Server::spawn(&mut command);
    tiered_topic(&mut broker.client());
    assert_eq!(s3.state().requests[0].headers["authorization"], "hunter2");
    await_line(&broker, "the access key's id has a control character");
    broker.stop();
    assert!(!broker.stderr().contains("hunter2"));
}
