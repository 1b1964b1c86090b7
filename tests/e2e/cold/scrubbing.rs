//! The scrubber finds damage that a zero-copy fetch would pass on.

use std::os::unix::fs::FileExt;

use kafka_protocol::ResponseError;
use tailrace_kit::batches::whole;
use tailrace_kit::{Backend, TestBroker, eventually, on_both_backends};

use super::{HTTP, fill, metric, segments};

on_both_backends!(damage_is_counted_once_and_fails_only_the_fetches_that_start_in_it);

fn damage_is_counted_once_and_fails_only_the_fetches_that_start_in_it(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[HTTP, ("tailrace.scrub.interval.ms", "20")]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    fill(&mut client, &topic, 0, 10, 50_000);
    let scrubbed_bytes = || metric(&broker, "tailrace_scrubbed_bytes_total", &[]);
    let damaged_ranges = || metric(&broker, "tailrace_damaged_ranges_total", &[]);
    let wait_for_passes = || {
        let enough_bytes = scrubbed_bytes() + 3 * 500_000;
        eventually("the log is scrubbed", || (scrubbed_bytes() >= enough_bytes).then_some(()));
    };
    wait_for_passes();
    assert_eq!(damaged_ranges(), 0);

    let segment = &segments(&broker.partition_dir(&topic, 0))[0];
    let segment = std::fs::File::options().write(true).open(segment).unwrap();
    segment.write_all_at(&[0], 4 * 50_000 + 1000).unwrap();
    wait_for_passes();
    assert_eq!(damaged_ranges(), 1);

    let mut batches = |offset| client.fetch(&topic, 0, offset).map(|data| whole(&data).len());
    assert_eq!([0, 4, 5].map(&mut batches), [Ok(4), Err(ResponseError::CorruptMessage), Ok(5)]);
}
