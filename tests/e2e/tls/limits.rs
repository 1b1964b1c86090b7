//! Bounds on handshakes and on the connections of one address.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use tailrace_kit::PATIENCE;
use tailrace_kit::tls::Pki;

use super::*;
use crate::storage::set;

const BROKER: i8 = 4;
const PER_IP: &str = "max.connections.per.ip";

/// A connection that has sent the first bytes of a handshake, and sends no more.
fn stalled(address: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&[22, 3, 1]).unwrap();
    stream
}

fn has_ipv6() -> bool {
    TcpListener::bind("[::1]:0").inspect_err(|error| eprintln!("not run: no IPv6: {error}")).is_ok()
}

#[test]
fn stalled_handshakes_hold_up_neither_other_clients_nor_the_shutdown() {
    let pki = Pki::new();
    let broker = start(&pki.settings(&[("tailrace.handshake.timeout.ms", "600000")]));
    let _stalled: Vec<_> = (0..32).map(|_| stalled(broker.address())).collect();
    assert_round_trip(Client::connect_tls(broker.address(), &pki.client()));
    drop(broker);
}

#[test]
fn handshake_that_takes_too_long_is_closed() {
    let pki = Pki::new();
    let broker = start(&pki.settings(&[("tailrace.handshake.timeout.ms", "100")]));
    let silent = TcpStream::connect(broker.address()).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    for mut stream in [silent, stalled(broker.address())] {
        let read = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{read:?}");
    }
}

#[test]
fn stalled_handshake_gives_its_place_to_a_new_client() {
    let pki = Pki::new();
    let limits =
        [("tailrace.handshake.max.connections", "1"), ("tailrace.handshake.timeout.ms", "600000")];
    let broker = start(&pki.settings(&limits));
    let served = Client::connect_tls(broker.address(), &pki.client());
    let mut first = stalled(broker.address());
    eventually("it gives way", || connects(broker.address(), &pki.client()).then_some(()));
    let read = first.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{read:?}");
    assert_round_trip(served);
}

#[test]
fn handshake_waits_for_max_connections() {
    let pki = Pki::new();
    let broker = start(&pki.settings(&[("max.connections", "1")]));
    let first = Client::connect_tls(broker.address(), &pki.client());
    std::thread::scope(|scope| {
        let second = scope.spawn(|| connects(broker.address(), &pki.client()));
        // A slow broker can only make this pass.
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(!second.is_finished());
        drop(first);
        assert!(second.join().unwrap());
    });
}

#[test]
fn address_at_its_limit_is_refused_until_it_closes_a_connection() {
    let broker = start(&[(PER_IP, "2")]);
    let (first, second) = (broker.client(), broker.client());
    assert!(Client::try_connect(broker.address()).is_err());
    drop(first);
    eventually("there is room", || Client::try_connect(broker.address()).ok());
    assert_round_trip(second);
}

#[test]
fn limits_change_while_the_broker_runs() {
    let broker = start(&[("max.connections", "1")]);
    let (mut admin, connects) = (broker.client(), || Client::try_connect(broker.address()));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(connects);
        set(&mut admin, BROKER, "", "max.connections", "100");
        assert!(waiting.join().unwrap().is_ok());
    });
    set(&mut admin, BROKER, "1", PER_IP, "1");
    eventually("a second is refused", || connects().err());
    set(&mut admin, BROKER, "", "max.connections.per.ip.overrides", "127.0.0.1:500");
    let mut open = vec![eventually("the override is in force", || connects().ok())];
    open.extend((2..100).map(|_| broker.client()));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(connects);
        // A slow broker can only make this pass.
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(!waiting.is_finished());
        open.pop();
        assert!(waiting.join().unwrap().is_ok());
    });
}

#[test]
fn override_for_an_ipv4_address_applies_on_an_ipv6_socket() {
    if !has_ipv6() {
        return;
    }
    let broker = start(&[
        ("listeners", "PLAINTEXT://[::ffff:127.0.0.1]:0,SIX://[::1]:0"),
        ("listener.security.protocol.map", "SIX:PLAINTEXT"),
        (PER_IP, "0"),
        ("max.connections.per.ip.overrides", "127.0.0.1:1,[::2]:5"),
    ]);
    let _only = broker.client();
    assert!(Client::try_connect(broker.address()).is_err());
    assert!(Client::try_connect(&broker.listener("SIX")).is_err());
}

#[test]
fn tls_listener_serves_ipv6() {
    if !has_ipv6() {
        return;
    }
    let pki = Pki::new();
    let broker = start(&pki.settings(&[("listeners", "SSL://[::1]:0")]));
    assert_round_trip(Client::connect_tls(broker.address(), &pki.client()));
}
