//! `/healthz` and `/readyz`, and the listener that serves them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};
use tailrace_kit::batches::of_size;
use tailrace_kit::http::{LISTENER, Metrics, get, get_as};
use tailrace_kit::{
    Backend, PATIENCE, Server, TestBroker, eventually, on_both_backends, requests, serve,
};
use tempfile::tempdir;

on_both_backends!(
    broker_is_alive_but_not_ready_while_it_recovers,
    broker_is_not_ready_while_it_drains,
);

fn broker_is_alive_but_not_ready_while_it_recovers(backend: Backend) {
    let directory = tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let topic = server.client().create_topic(1, &[]);
    server.stop();
    // Opening a pipe waits for its other end, and so does the recovery.
    let pipe = topic.directory(directory.path(), 0).join("partition.metadata");
    fs::remove_file(&pipe).unwrap();
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();

    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let address = server.http_address();
    assert_eq!(get(address, "/healthz"), (200, "alive\n".into()));
    assert_eq!(get(address, "/readyz"), (503, "recovering\n".into()));
    assert_eq!(Metrics::scrape(address).sum("tailrace_scrape_complete", &[]), 0.0);

    let _other_end = File::options().read(true).write(true).open(pipe).unwrap();
    server.address();
    assert_eq!(get(address, "/readyz"), (200, "serving\n".into()));
    server.stop();
}

fn broker_is_not_ready_while_it_drains(backend: Backend) {
    let directory = tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let (mut client, address) = (server.client(), server.http_address());
    let (topic, large) = (client.create_topic(16, &[]), of_size(1_000_000));
    (0..16).for_each(|partition| _ = client.produce(&topic, partition, large.clone()).unwrap());
    // The drain waits for this response, which is too large for the socket and is never read.
    client.send(&requests::fetch(&topic, (0..16).map(|partition| (partition, 0))));
    eventually("the response has begun", || {
        (Metrics::scrape(address).sum("tailrace_fetch_path_bytes_total", &[]) > 0.0).then_some(())
    });
    server.terminate();
    let answer = eventually("it drains", || Some(get(address, "/readyz")).filter(|it| it.0 != 200));
    assert_eq!(answer, (503, "stopping\n".into()));
    assert_eq!(get(address, "/healthz").0, 200);
    drop(client);
    assert!(server.wait().success());
}

#[test]
fn broker_is_ready_until_its_last_directory_is_offline() {
    let root = tempdir().unwrap();
    let dirs = ["a", "b"].map(|name| root.path().join(name).display().to_string());
    let builder = tailrace_server::Broker::builder().listen("127.0.0.1:0");
    let broker = builder.set("log.dirs", dirs.join(",")).set(LISTENER.0, LISTENER.1).start();
    let address = broker.as_ref().unwrap().http_address().unwrap();
    let lose = |dir: &str| {
        fs::remove_file(Path::new(dir).join("tailrace.identity")).unwrap();
        let online = || Metrics::scrape(address).sum("tailrace_log_dir_online", &[("dir", dir)]);
        eventually("the directory is offline", || (online() == 0.0).then_some(()));
        get(address, "/readyz")
    };
    assert_eq!(lose(&dirs[1]), (200, "serving, with 1 of 2 log directories online\n".into()));
    assert_eq!(lose(&dirs[0]), (503, "every log directory is offline\n".into()));
    assert_eq!(get(address, "/healthz").0, 200);
}

#[test]
fn listener_on_loopback_refuses_foreign_names_unless_they_are_allowed() {
    const KEY: &str = "tailrace.http.allowed.hosts";
    let own = ["localhost", "LOCALHOST:9404", "a.localhost.", "127.0.0.1:1", "[::1]:2", "10.0.0.7"];
    let foreign = ["rebound.test", "localhost.rebound.test:9404", "127.0.0.1.rebound.test", "a b"];
    let plain = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    let address = plain.inner().http_address().unwrap();
    for path in ["/", "/status.json", "/metrics", "/readyz"] {
        own.iter().for_each(|host| assert_eq!(get_as(address, host, path).0, 200, "{host}"));
        for host in foreign {
            let (status, body) = get_as(address, host, path);
            assert!(status == 403 && body.contains(KEY), "{host}{path}: {status}");
        }
    }
    for (allowed, statuses) in [("other.test, Proxy.test", [200, 403]), ("*", [200, 200])] {
        let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER, (KEY, allowed)]);
        let status = |host| get_as(broker.inner().http_address().unwrap(), host, "/healthz").0;
        assert_eq!(["proxy.test:443", "rebound.test"].map(status), statuses);
    }
    let directory = tempdir().unwrap();
    let builder = tailrace_server::Broker::builder().data_dir(directory.path());
    let refused = builder.listen("127.0.0.1:0").set(KEY, "http://proxy.test").start().unwrap_err();
    assert!(refused.to_string().contains("host names"), "{refused}");
}

#[test]
fn idle_and_malformed_connections_are_closed_and_keep_no_probe_out() {
    let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    let address = broker.inner().http_address().unwrap();
    let open = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // The broker may hang up before it has taken everything.
        let _ = stream.write_all(bytes);
        stream
    };
    let endless = format!("GET /metrics HTTP/1.1\r\nName: {}\r\n\r\n", "x".repeat(100_000));
    let mut streams = Vec::from_iter((0..100).map(|_| open(b"GET /metr")));
    streams.extend([open(b"\0\xff\r\n\r\n"), open(endless.as_bytes())]);
    assert_eq!(get(address, "/healthz").0, 200);
    assert_eq!(get(address, "/nothing").0, 404);
    for mut stream in streams {
        let mut answer = Vec::new();
        if let Err(error) = stream.read_to_end(&mut answer) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 4"));
    }
}
