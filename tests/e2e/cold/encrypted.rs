//! The copy path: records over TLS, from each place where they can be.

use kafka_protocol::messages::FetchRequest;
use tailrace_kit::batches::{at, whole};
use tailrace_kit::requests::fetch;
use tailrace_kit::tls::Pki;
use tailrace_kit::{Backend, Client, TestBroker, eventually, on_both_backends};

use super::{HTTP, assert_replays, evict_all, fill, metric, unread_topic};

on_both_backends!(
    records_arrive_whole_from_memory_the_page_cache_and_the_disk,
    unread_response_holds_no_cold_memory_and_is_whole_when_it_is_read,
);

fn start(backend: Backend, settings: &[(&str, &str)]) -> (TestBroker, impl Fn() -> Client + use<>) {
    let pki = Pki::new();
    let broker = TestBroker::embedded(backend, &pki.settings(&[settings, &[HTTP]].concat()));
    let address = broker.address().to_owned();
    (broker, move || Client::connect_tls(&address, &pki.client()))
}

fn records_arrive_whole_from_memory_the_page_cache_and_the_disk(backend: Backend) {
    let (broker, connect) = start(backend, &[]);
    let mut client = connect();
    let source_bytes = |client: &mut Client, source| {
        // The last send is counted by the time that the next request is answered.
        client.new_producer();
        metric(&broker, "tailrace_fetch_source_bytes_total", &[("source", source)])
    };
    let followed = client.create_topic(1, &[]);
    let batches = fill(&mut client, &followed, 0, 2, 100_001);
    assert_replays(&mut client, &followed, 0, &batches);
    assert_eq!(source_bytes(&mut client, "memory"), 2 * 100_001);

    let topic = unread_topic(&mut client, 1, &[]);
    let batches = fill(&mut client, &topic, 0, 6, 700_001);
    assert_replays(&mut client, &topic, 0, &batches);
    assert_eq!(source_bytes(&mut client, "page_cache"), 6 * 700_001);

    evict_all(&broker.partition_dir(&topic, 0));
    assert_replays(&mut client, &topic, 0, &batches);
    assert_eq!(source_bytes(&mut client, "disk"), 6 * 700_001);
    assert_eq!(metric(&broker, "tailrace_fetch_path_bytes_total", &[("path", "zero_copy")]), 0);
}

fn unread_response_holds_no_cold_memory_and_is_whole_when_it_is_read(backend: Backend) {
    let (broker, connect) = start(backend, &[("socket.send.buffer.bytes", "16384")]);
    let (mut client, mut slow) = (connect(), connect());
    let topic = unread_topic(&mut client, 1, &[]);
    let batches = fill(&mut client, &topic, 0, 1, 1_000_000);
    evict_all(&broker.partition_dir(&topic, 0));

    let id = slow.send(&fetch(&topic, [(0, 0)]).with_max_wait_ms(60_000));
    eventually("the response has been staged, and let go", || {
        let is_staged = metric(&broker, "tailrace_client_cold_bytes_total", &[]) > 0;
        (is_staged && metric(&broker, "tailrace_memory_used_bytes", &[("pool", "cold")]) == 0)
            .then_some(())
    });
    assert!(
        metric(&broker, "tailrace_fetch_source_bytes_total", &[("source", "disk")]) < 1_000_000
    );
    let response = slow.receive::<FetchRequest>(id);
    assert!(
        whole(&response.responses[0].partitions[0])[0].as_bytes()[at::MAGIC..]
            == batches[0][at::MAGIC..]
    );
}
