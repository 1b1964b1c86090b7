//! Which appends go to the journal, how large it may grow, and what the metrics say of it.

use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::http::LISTENER;
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends};

use super::{await_journal, journal_appends};
use crate::metrics::commit;
use crate::storage::{BROKER, set, set_on_topic};

on_both_backends!(journal_is_measured_and_a_large_batch_passes_it_by);

const DURABILITY: &str = "tailrace.durability";

#[test]
fn topics_and_offsets_follow_the_brokers_durability_unless_they_have_their_own() {
    let settings = [LISTENER, (DURABILITY, "buffered"), ("offsets.topic.num.partitions", "1")];
    let broker = TestBroker::embedded(Backend::Epoll, &settings);
    let (mut client, http) = (broker.client(), broker.inner().http_address().unwrap());
    let append = |client: &mut Client, topic: &Topic| {
        client.produce(topic, 0, batch(&["a"])).unwrap();
    };
    let assert_buffered = |client: &mut Client, topic: &Topic| {
        let (appends, syncs) = (journal_appends(http), broker.inner().counters().syncs);
        for _ in 0..20 {
            append(client, topic);
            commit(client, "readers", topic, &[(0, 1)]);
        }
        assert_eq!(journal_appends(http), appends);
        // Opening a log, and a checkpoint in the background, may add a few.
        assert!(broker.inner().counters().syncs - syncs < 20);
    };
    let heir = client.create_topic(1, &[]);
    assert_buffered(&mut client, &heir);
    assert!(super::journals(broker.data_dir()).is_empty());
    let own = client.create_topic(1, &[(DURABILITY, "synced")]);
    await_journal(http, || append(&mut client, &own));

    set(&mut client, BROKER, "", DURABILITY, "synced");
    await_journal(http, || append(&mut client, &heir));
    await_journal(http, || commit(&mut client, "readers", &heir, &[(0, 1)]));

    set(&mut client, BROKER, "", DURABILITY, "buffered");
    set_on_topic(&mut client, &own, DURABILITY, "buffered");
    assert_buffered(&mut client, &own);
    assert_eq!(client.read_all(&own, 0).len() as i64, client.end_offset(&own, 0));
}

fn journal_is_measured_and_a_large_batch_passes_it_by(backend: Backend) {
    let broker =
        TestBroker::embedded(backend, &[LISTENER, ("tailrace.journal.bytes", "1073741824")]);
    let (mut client, http) = (broker.client(), broker.inner().http_address().unwrap());
    let topic = client.create_topic(1, &[]);
    await_journal(http, || _ = client.produce(&topic, 0, of_size(1000)).unwrap());
    (0..4).for_each(|_| _ = client.produce(&topic, 0, of_size(1000)).unwrap());

    let (metrics, dir) = (broker.metrics(), [("dir", broker.data_dir().to_str().unwrap())]);
    let figure = |name: &str| metrics.sum(&format!("tailrace_journal_{name}"), &dir);
    assert_eq!(["appends_total", "write_duration_seconds_count"].map(figure), [5.0; 2]);
    assert_eq!(["appended_bytes_total", "used_bytes"].map(figure), [5000.0, 5.0 * 4096.0]);
    assert!(figure("write_duration_seconds_sum") > 0.0);
    assert!(figure("used_bytes") < figure("size_bytes"));
    assert!(figure("used_bytes") < figure("written_bytes_total"));
    assert!((1.07e9..=f64::from(1 << 30)).contains(&figure("capacity_bytes")));

    let segment = broker.partition_dir(&topic, 0).join(super::FIRST_SEGMENT);
    let end_bytes = 1000 * client.end_offset(&topic, 0) as u64;
    eventually("the segment has caught up", || {
        let is_free = broker.metrics().sum("tailrace_journal_unwritten_bytes", &dir) == 0.0;
        (is_free && segment.metadata().unwrap().len() == end_bytes).then_some(())
    });

    let syncs = broker.inner().counters().syncs;
    client.produce(&topic, 0, of_size(256 << 10)).unwrap();
    assert!(broker.inner().counters().syncs > syncs);
    assert_eq!(journal_appends(http), 5.0);
}
