//! Scripts for writing, reading and deleting records.

use bytes::Bytes;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::*;
use tailrace_engine::Compression;
use tailrace_kit::Topic;
use tailrace_kit::batches::{self, at, batch, damaged, edited, sequenced, timed};
use tailrace_kit::requests::{self, EARLIEST, end_of_epoch, fetch, list_offsets, produce};

use super::side::{Side, text};

/// Three batches at fixed times, so that both brokers must return the very same bytes.
fn filled(side: &mut Side, name: &str) -> Topic {
    let topic = side.topic(name, 2, &[("retention.ms", "-1")]);
    for (codec, times) in [
        (Compression::None, [1000, 2000]),
        (Compression::Zstd, [3000, 9000]),
        (Compression::Gzip, [5000, 9000]),
    ] {
        side.client.produce(&topic, 0, timed(codec, &times)).unwrap();
    }
    topic
}

/// Compressed, with the offset deltas 0, 5 and 0.
fn misnumbered() -> Bytes {
    let record = |delta: u8, value: u8| [14, 0, 0, 2 * delta, 1, 2, value, 0];
    let records = [record(0, b'a'), record(5, b'b'), record(0, b'c')].concat();
    let payload = zstd::encode_all(&records[..], 0).unwrap();
    batches::with_payload(&timed(Compression::Zstd, &[1000; 3]), &payload)
}

pub fn producing(side: &mut Side) {
    let (topic, missing) = (side.topic("plain", 1, &[]), side.missing_topic());
    let good = batch(&["a", "b"]);
    let one = |topic: &Topic, batch: &Bytes| produce(topic, [(0, batch.clone())]);
    side.sweep("good", 0, &one(&topic, &good));
    side.sweep("zstd", 0, &one(&topic, &batches::compressed(Compression::Zstd, &["a"])));
    side.sweep("missing topic", 0, &one(&missing, &good));
    side.sweep("missing partition", 0, &produce(&topic, [(9, good.clone())]));
    side.sweep("bad acks", 0, &one(&topic, &good).with_acks(2));
    let bad = [
        ("bad checksum", damaged(&good, at::CRC, &[0; 4])),
        ("empty", Bytes::new()),
        ("cut short", good.slice(..good.len() - 1)),
        ("two batches", [&good[..], &good[..]].concat().into()),
        ("false count", edited(&good, at::COUNT, &3_i32.to_be_bytes())),
        ("base offset", damaged(&good, at::BASE_OFFSET, &5_i64.to_be_bytes())),
        ("control", edited(&good, at::ATTRIBUTES, &[0, 0x20])),
        ("undecodable", edited(&good, at::ATTRIBUTES, &[0, 1])),
        ("future", timed(Compression::None, &[i64::MAX / 2])),
        ("too large", batches::of_size(1_048_589)),
    ];
    for (label, batch) in bad {
        side.ask(label, &one(&topic, &batch));
    }
    let compacted = side.topic("compacted", 1, &[("cleanup.policy", "compact")]);
    side.ask("keyless", &one(&compacted, &batch(&["a"])));
    side.ask("several keyless", &one(&compacted, &batch(&["a", "b", "c"])));
    let stamped = side.topic("stamped", 1, &[("message.timestamp.type", "LogAppendTime")]);
    side.ask("append time", &one(&stamped, &good));

    let renumbered =
        side.topic("renumbered", 1, &[("retention.ms", "-1"), ("compression.type", "gzip")]);
    side.ask("misnumbered", &one(&renumbered, &misnumbered()));
    let same_codec = side.topic("same-codec", 1, &[]);
    let answer = side.client.produce(&same_codec, 0, misnumbered());
    side.note("misnumbered in its own codec", 0, format!("{answer:?}"));
    let stored = side.client.fetch_partitions(&fetch(&renumbered, [(0, 0)])).remove(0);
    side.note("renumbered", 0, batches::records(&stored));

    let id = side.client.new_producer();
    for version in side.versions::<InitProducerIdRequest>() {
        side.ask_tidied("new producer", version, &requests::init_producer_id(), |_, response| {
            response.producer_id.0 = response.producer_id.0.min(0);
        });
    }
    let nameless = requests::init_producer_id().with_transactional_id(Some(text("").into()));
    side.sweep("empty transactional id", 0, &nameless);
    side.sweep("id without epoch", 3, &requests::init_producer_id().with_producer_id(id.into()));
    let steps = [
        ("first", 0, 0),
        ("next", 0, 1),
        ("gap", 0, 5),
        ("new epoch midway", 1, 2),
        ("new epoch", 1, 0),
        ("old epoch", 0, 2),
    ];
    for (label, epoch, sequence) in steps {
        let request = one(&topic, &sequenced(id, epoch, sequence, &["a"]));
        side.ask(label, &request);
        side.ask(&format!("{label} again"), &request);
    }
}

pub fn reading(side: &mut Side) {
    let (topic, missing) = (filled(side, "filled"), side.missing_topic());
    let from = |offset| fetch(&topic, [(0, offset)]);
    side.sweep("all", 0, &fetch(&topic, [(0, 0), (1, 0), (9, 0)]));
    side.sweep("inside a batch", 0, &from(3));
    side.sweep("at the end", 0, &from(6));
    side.sweep("past the end", 0, &from(7));
    side.sweep("committed", 0, &from(0).with_isolation_level(1));
    side.sweep("tiny limit", 0, &from(0).with_max_bytes(1));
    side.sweep("missing topic", 0, &fetch(&missing, [(0, 0)]));
    let limit = timed(Compression::None, &[1000, 2000]).len() as i32 + 4;
    side.ask("limit inside a batch", &from(0).with_max_bytes(limit));
    let mut newer = from(0);
    newer.topics[0].partitions[0].current_leader_epoch = 5;
    side.sweep("newer epoch", 9, &newer);
    let mut diverged = from(9);
    diverged.topics[0].partitions[0].last_fetched_epoch = 0;
    side.sweep("diverged", 12, &diverged);

    for time in [-1, -2, -3, -4, -5, -6, -9, 0, 2500, 3001, 9001] {
        side.sweep(&format!("time {time}"), 0, &list_offsets(&topic, 0, time));
        side.ask(&format!("time {time} of none"), &list_offsets(&topic, 1, time));
    }
    side.sweep("time of missing", 0, &list_offsets(&missing, 0, -1));
    for epoch in [-1, 0, 5] {
        side.sweep(&format!("epoch {epoch}"), 0, &end_of_epoch(&topic, 0, epoch));
    }
    side.sweep("epoch of missing", 0, &end_of_epoch(&missing, 0, 0));
}

pub fn sessions(side: &mut Side) {
    let topic = filled(side, "filled");
    let id = side.ask("open", &fetch(&topic, [(0, 6), (1, 0)]).with_session_epoch(0)).session_id;
    let next = |epoch| FetchRequest::default().with_session_id(id).with_session_epoch(epoch);
    side.ask("idle", &next(1));
    side.client.produce(&topic, 1, timed(Compression::None, &[1])).unwrap();
    side.ask("news", &next(2));
    side.ask("wrong epoch", &next(9));
    side.ask("unknown", &next(1).with_session_id(id ^ 0x4000_0000));
    side.ask_in("older version", 12, &next(3));
    side.client = side.connect();
    side.ask("reconnected", &next(3));
}

pub fn trimming(side: &mut Side) {
    let (topic, missing) = (filled(side, "trimmed"), side.missing_topic());
    let compacted = side.topic("compacted", 1, &[("cleanup.policy", "compact")]);
    let wanted = |topic: &Topic| {
        DescribableLogDirTopic::default().with_topic(topic.name.clone()).with_partitions(vec![0, 9])
    };
    let dirs = |topics| DescribeLogDirsRequest::default().with_topics(topics);
    side.sweep("directories", 0, &dirs(Some(vec![wanted(&topic), wanted(&missing)])));
    side.sweep("directories of nothing", 0, &dirs(Some(vec![])));
    side.ask_tidied("all directories", 4, &dirs(None), |side, response| {
        response.results[0].topics.retain(|topic| side.owns(&topic.name));
    });

    let trim = |topic: &Topic, index, offset| {
        let partition =
            DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset);
        let topic = DeleteRecordsTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(vec![partition]);
        DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000)
    };
    side.sweep("past the end", 0, &trim(&topic, 0, 7));
    side.sweep("negative", 0, &trim(&topic, 0, -2));
    side.sweep("missing topic", 0, &trim(&missing, 0, 0));
    side.sweep("missing partition", 0, &trim(&topic, 9, 0));
    side.sweep("compacted", 0, &trim(&compacted, 0, 0));
    for (label, offset) in [("inside a batch", 3), ("backwards", 1), ("everything", -1)] {
        side.sweep(label, 0, &trim(&topic, 0, offset));
        side.ask(&format!("earliest after {label}"), &list_offsets(&topic, 0, EARLIEST));
        side.ask(&format!("time after {label}"), &list_offsets(&topic, 0, 0));
        side.ask(&format!("fetch below after {label}"), &fetch(&topic, [(0, 2)]));
        side.ask(&format!("fetch at after {label}"), &fetch(&topic, [(0, 3)]));
    }
    side.ask("produce", &produce(&topic, [(0, batch(&["a"]))]));
}
