//! A Kafka that was killed, or lost its power.

use std::fs;

use tailrace_kit::batches::batch;
use tailrace_kit::requests;

use super::rig::*;

/// With nothing known to be synced.
fn crashed() -> Rig {
    let rig = Rig::new();
    for dir in ["a", "b"].map(|it| rig.kafka(it)) {
        fs::remove_file(dir.join(".kafka_cleanshutdown")).unwrap();
        fs::write(dir.join("recovery-point-offset-checkpoint"), "0\n0\n").unwrap();
    }
    rig
}

#[test]
fn torn_tail_is_left_out_and_unsynced_indexes_are_rebuilt() {
    let rig = crashed();
    edit(&segments(&rig.partition("archive-0"))[0], |bytes| bytes.truncate(bytes.len() - 1));
    append(&segments(&rig.partition("archive-1"))[0], &[0; 4096]);
    let aborts = files(&rig.partition("orders-0"), "txnindex");
    edit(&aborts[0], Vec::clear);
    let report = rig.import(&[]);
    assert_warns(&report, "Kafka did not stop cleanly");
    assert_warns(&report, "archive-0 ends at offset 3");

    let (_broker, mut client) = rig.start();
    assert_eq!(read(&mut client, "archive", 0), numbered("archive 0", 0..3));
    assert_eq!(read(&mut client, "archive", 1), numbered("archive 1", 0..4));
    assert_eq!(read(&mut client, "profiles", 0), numbered("profile", 4..7));
    let [archive, orders] = ["archive", "orders"].map(|it| topic(&mut client, it));
    assert_eq!(client.produce(&archive, 0, batch(&["new"])), Ok(3));
    let data = client.fetch_partitions(&requests::fetch(&orders, [(0, 0)]).with_isolation_level(1));
    assert_eq!(data[0].aborted_transactions.as_ref().unwrap()[0].first_offset, 2);
}

#[test]
fn damage_in_what_was_synced_or_sealed_is_refused() {
    let rig = crashed();
    flip_last_byte(&segments(&rig.partition("orders-0"))[0]);
    rig.refuses(&[], "orders-0/00000000000000000000.log is damaged");

    let rig = crashed();
    let archive = rig.partition("archive-0");
    fs::write(archive.with_file_name("recovery-point-offset-checkpoint"), "0\n1\narchive 0 4\n")
        .unwrap();
    flip_last_byte(&segments(&archive)[0]);
    rig.refuses(&[], "archive-0/00000000000000000000.log is damaged");
}

#[test]
fn compaction_that_was_half_swapped_in_is_left_to_kafka() {
    let rig = crashed();
    let segment = segments(&rig.partition("profiles-0")).remove(0);
    fs::rename(&segment, segment.with_extension("log.swap")).unwrap();
    rig.refuses(&[], "Kafka stopped while compacting");
}

#[test]
fn log_that_ends_before_its_start_is_left_to_kafka() {
    let rig = crashed();
    let starts = rig.partition("archive-0").with_file_name("log-start-offset-checkpoint");
    fs::write(starts, "0\n1\narchive 0 9\n").unwrap();
    rig.refuses(&[], "archive-0 ends at 4, before its start at 9");
}
