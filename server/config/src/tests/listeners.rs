use super::*;
use crate::Listener;

const KRAFT: &str = "listeners=inside://:9092, OUTSIDE://[::1]:9094,CONTROLLER://:9093
advertised.listeners=INSIDE://kafka:19092,CONTROLLER://kafka:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=INSIDE:PLAINTEXT,outside:plaintext,CONTROLLER:SSL";

fn listener(name: &str, host: &str, port: u16, advertised: Option<(&str, u16)>) -> Listener {
    Listener {
        tls: None,
        sasl: None,
        name: name.to_owned(),
        host: host.to_owned(),
        port,
        advertised_host: advertised.map(|(host, _)| host.to_owned()),
        advertised_port: advertised.map(|(_, port)| port),
    }
}

#[test]
fn client_listeners_are_bound_and_the_controllers_is_not() {
    let settings = load(KRAFT);
    let expected = [
        listener("INSIDE", "", 9092, Some(("kafka", 19092))),
        listener("OUTSIDE", "::1", 9094, None),
    ];
    assert_eq!(settings.broker().listeners, expected);
    assert_has(&warnings(&settings), ":1: listener CONTROLLER is not bound");
}

#[test]
fn listen_replaces_the_files_listeners_and_their_advertised_addresses() {
    let inputs = Inputs { listen: Some("[::1]:0".into()), ..Inputs::default() };
    for file in [KRAFT, "advertised.listeners=PLAINTEXT://kafka:9092"] {
        let settings = load_with(file, inputs.clone()).unwrap();
        assert_eq!(settings.broker().listeners, [listener("PLAINTEXT", "::1", 0, None)]);
    }
}

#[test]
fn listen_keeps_an_address_advertised_by_the_environment() {
    let inputs = Inputs {
        listen: Some("0.0.0.0:9092".into()),
        env: pairs(&[("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://kafka:1")]),
        ..Inputs::default()
    };
    let expected = [listener("PLAINTEXT", "0.0.0.0", 9092, Some(("kafka", 1)))];
    assert_eq!(Settings::load(&inputs).unwrap().broker().listeners, expected);
}

#[test]
fn advertising_a_host_while_bound_to_the_default_loopback_is_a_warning() {
    let settings = load("advertised.listeners=PLAINTEXT://kafka:9092");
    assert_has(&warnings(&settings), "binds only 127.0.0.1:9092");
}

#[test]
fn listeners_that_cannot_work_are_errors() {
    for (file, why) in [
        ("listeners=localhost:9092", "must list NAME://HOST:PORT"),
        ("listeners=PLAINTEXT://:99999", "must list NAME://HOST:PORT"),
        ("listeners=,", "no listener for clients"),
        ("listeners=C://:1\ncontroller.listener.names=C", "no listener for clients"),
        ("listeners=OTHER://:1", "not in listener.security.protocol.map"),
        ("listeners=PLAINTEXT://:1,PLAINTEXT://:2", "names PLAINTEXT twice"),
        (
            "listeners=PLAINTEXT://:1,B://:1\nlistener.security.protocol.map=B:PLAINTEXT",
            "share port",
        ),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "clients cannot connect to 0.0.0.0"),
        (
            "advertised.listeners=B://b:1\nlistener.security.protocol.map=B:PLAINTEXT",
            "not in listeners",
        ),
    ] {
        assert_has(&errors(file), why);
    }
    for listen in ["9092", "::1:9092", "host:port", ""] {
        let inputs = Inputs { listen: Some(listen.into()), ..Inputs::default() };
        assert_has(
            &Settings::load(&inputs).unwrap_err().to_string(),
            "--listen: expected HOST:PORT",
        );
    }
}
