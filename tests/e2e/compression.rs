//! Codecs, their framings, and a topic's `compression.type`.

use kafka_protocol::ResponseError::UnsupportedCompressionType;
use tailrace_engine::{BatchBuilder, Compression};
use tailrace_kit::batches::*;
use tailrace_kit::requests::produce;
use tailrace_kit::{Backend, TestBroker, on_both_backends, outcome};

on_both_backends!(
    snappy_is_accepted_raw_and_in_xerial_frames,
    topic_codec_replaces_the_producers,
    zstd_needs_produce_v7,
);

fn snappy_is_accepted_raw_and_in_xerial_frames(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let long = "snappy ".repeat(100);
    let plain = batch(&[&long, "short"]);
    let header = edited(&plain, at::ATTRIBUTES, &2_i16.to_be_bytes());
    let squeeze = |bytes| snap::raw::Encoder::new().compress_vec(bytes).unwrap();

    let raw = squeeze(&plain[at::RECORDS..]);
    let mut xerial = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in plain[at::RECORDS..].chunks(300).map(squeeze) {
        xerial.extend((block.len() as u32).to_be_bytes());
        xerial.extend(block);
    }
    for payload in [raw, xerial] {
        let offset = client.produce(&topic, 0, with_payload(&header, &payload)).unwrap();
        let read = client.fetch(&topic, 0, offset).unwrap();
        assert_eq!(whole(&read)[0].as_bytes()[at::RECORDS..], payload);
        assert_eq!(values(&read), [&long, "short"]);
    }
}

fn topic_codec_replaces_the_producers(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let (producer, now) = (client.new_producer(), now_ms());
    for (setting, wanted) in ["uncompressed", "gzip", "snappy", "lz4", "zstd"].iter().zip(CODECS) {
        let topic = client.create_topic(1, &[("compression.type", setting)]);
        for (codec, sequence) in CODECS.into_iter().zip((0..).step_by(2)) {
            let mut builder =
                BatchBuilder::new().compression(codec).producer(producer, 0, sequence);
            builder.push(now, None, Some(b"a"));
            builder.push(now - 7, None, Some(b"b"));
            let offset = client.produce(&topic, 0, builder.build().unwrap()).unwrap();

            let read = client.fetch(&topic, 0, offset).unwrap();
            let batches = whole(&read);
            let header = batches[0].header();
            assert_eq!(header.compression().unwrap(), wanted, "from {codec:?}");
            assert_eq!((header.producer_id(), header.base_sequence()), (producer, sequence));
            let stored =
                |offset, timestamp, value: &str| Stored { offset, timestamp, value: value.into() };
            assert_eq!(
                records(&read),
                [stored(offset, now, "a"), stored(offset + 1, now - 7, "b")]
            );
        }
    }
}

fn zstd_needs_produce_v7(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let request = produce(&topic, [(0, compressed(Compression::Zstd, &["a"]))]);
    for (version, expected) in [(6, Err(UnsupportedCompressionType)), (7, Ok(0))] {
        let response = client.call_version(&request, version);
        let answer = &response.responses[0].partition_responses[0];
        assert_eq!(outcome(answer.error_code, answer.base_offset), expected);
    }
}
