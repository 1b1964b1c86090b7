//! Damage to a running broker's files, which the scrubber or a fetch finds.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_kit::batches::whole;
use tailrace_kit::{Backend, TestBroker, eventually, on_both_backends};

use super::{HTTP, fill, metric, segments};

on_both_backends!(
    damage_is_counted_once_and_fails_only_the_fetches_that_start_in_it,
    bytes_that_another_program_has_just_changed_are_not_served
);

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

fn bytes_that_another_program_has_just_changed_are_not_served(backend: Backend) {
    for (segment_bytes, appends_after) in
        [("1048576", false), ("1048576", true), ("1000000000", true)]
    {
        let broker = TestBroker::embedded(backend, &[]);
        let mut client = broker.client();
        let topic = client.create_topic(1, &[("segment.bytes", segment_bytes)]);
        fill(&mut client, &topic, 0, 10, 200_000);
        assert!(whole(&client.fetch(&topic, 0, 0).unwrap()).len() > 2);

        // A file's time moves in ticks.
        std::thread::sleep(Duration::from_millis(30));
        let segment = &segments(&broker.partition_dir(&topic, 0))[0];
        let segment = std::fs::File::options().write(true).open(segment).unwrap();
        segment.write_all_at(&[0], 2 * 200_000 + 1000).unwrap();
        if appends_after {
            fill(&mut client, &topic, 0, 1, 200_000);
        }
        // `whole` checks each batch. The memory tail may have a sound copy of the third.
        assert!(whole(&client.fetch(&topic, 0, 0).unwrap()).len() >= 2);
    }
}
