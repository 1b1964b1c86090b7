//! The broker as a library, in someone else's program.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use tailrace_kit::batches::batch;
use tailrace_kit::{Client, http, requests};
use tailrace_protocol::client::Connection;
use tailrace_server::Broker;
use tempfile::tempdir;

fn start(data_dir: &Path) -> Broker {
    Broker::builder().data_dir(data_dir).listen("127.0.0.1:0").start().unwrap()
}

#[test]
fn two_brokers_in_one_process_share_nothing() {
    let directories = [tempdir().unwrap(), tempdir().unwrap()];
    let [first, second] = directories.each_ref().map(|directory| start(directory.path()));
    let [mut a, mut b] =
        [&first, &second].map(|broker| Client::connect(&broker.bootstrap_servers()));
    let name = requests::unique_name();
    let (in_a, in_b) = (a.create_named(&name, 1, &[]), b.create_named(&name, 1, &[]));
    assert_eq!(a.produce(&in_a, 0, batch(&["a"])), Ok(0));

    first.shutdown().unwrap();
    assert!(a.is_closed());
    assert_eq!(b.produce(&in_b, 0, batch(&["b"])), Ok(0));
    assert_eq!(b.read_all(&in_b, 0), ["b"]);
    second.shutdown().unwrap();
}

#[test]
fn shutdown_or_drop_frees_the_directory_and_keeps_the_data() {
    let directory = tempdir().unwrap();
    let broker = start(directory.path());
    let mut client = Client::connect(&broker.bootstrap_servers());
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    std::thread::spawn(|| broker.shutdown().unwrap()).join().unwrap();

    let broker = start(directory.path());
    Client::connect(&broker.bootstrap_servers()).produce(&topic, 0, batch(&["b"])).unwrap();
    drop(broker);

    let broker = start(directory.path());
    assert_eq!(Client::connect(&broker.bootstrap_servers()).read_all(&topic, 0), ["a", "b"]);
    broker.shutdown().unwrap();
}

#[test]
fn failed_start_is_an_error_that_holds_nothing() {
    let (directory, taken) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let builder = || Broker::builder().data_dir(directory.path());
    let port_taken = builder().listen(address.as_str()).start().err().unwrap();
    assert!(port_taken.to_string().contains(&address), "{port_taken}");
    let bad_value = builder().listen("127.0.0.1:0").set("num.partitions", "many").start();
    let bad_value = bad_value.err().unwrap();
    assert!(bad_value.to_string().contains("num.partitions"), "{bad_value}");
    start(directory.path()).shutdown().unwrap();
}

#[test]
fn http_is_served_only_if_it_is_asked_for_and_ends_with_the_broker() {
    let directory = tempdir().unwrap();
    assert_eq!(start(directory.path()).http_address(), None);

    let builder = Broker::builder().data_dir(directory.path()).listen("127.0.0.1:0");
    let broker = builder.set(http::LISTENER.0, http::LISTENER.1).start().unwrap();
    let address = broker.http_address().unwrap();
    let mut idle = TcpStream::connect(address).unwrap();
    assert_eq!(http::get(address, "/readyz"), (200, "serving\n".into()));
    broker.shutdown().unwrap();
    idle.set_nonblocking(true).unwrap();
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    start(directory.path()).shutdown().unwrap();
}

async fn run_two_brokers() {
    let directories = [tempdir().unwrap(), tempdir().unwrap()];
    for broker in directories.each_ref().map(|directory| start(directory.path())) {
        let mut connection =
            Connection::connect(broker.bootstrap_servers(), "tests").await.unwrap();
        let request = requests::create_topics([requests::new_topic(&requests::name("t"), 1, &[])]);
        assert_eq!(connection.call(&request).await.unwrap().topics[0].error_code, 0);
        broker.shutdown().unwrap();
    }
}

#[tokio::test]
async fn brokers_run_inside_a_current_thread_runtime() {
    run_two_brokers().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn brokers_run_inside_a_multi_thread_runtime() {
    run_two_brokers().await;
}
