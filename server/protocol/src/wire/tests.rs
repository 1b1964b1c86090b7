use std::fmt::Debug;
use std::path::Path;

use allocation_counter::measure;
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{self, *};
use kafka_protocol::protocol::{Decodable, StrBytes};

use super::limits::{MAX_ELEMENTS, MAX_STRING_BYTES, MAX_TOPIC_NAME_BYTES, MAX_VARINTS};
use super::samples::{Sample, frame, header, sample, samples};
use super::{Frame, Request, WireError};

/// Room for the decoder's error, and a backtrace in it.
const ERROR_BYTES: u64 = 16 << 10;

/// Calls a generic function with every version of every request.
macro_rules! in_every_version {
    ($check:ident) => {
        macro_rules! call {
            ($name:ident) => {
                let versions = <messages::$name as kafka_protocol::protocol::Message>::VERSIONS;
                (versions.min..=versions.max).for_each($check::<messages::$name>);
            };
        }
        crate::with_requests!(call_each);
    };
}

macro_rules! call_each {
    ($($name:ident $({ $($fields:tt)* })?,)*) => { $(call!($name);)* };
}

fn decode<R: Request>(frame: impl Into<Bytes>) -> Result<R, WireError> {
    Ok(Frame::new(frame.into())?.decode(&mut |_| true)?.1)
}

fn encode<R: Request>(request: &R, version: i16) -> Vec<u8> {
    let mut frame = frame::<R>(version, &[]);
    request.encode(&mut frame, version).unwrap();
    frame
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn text(size_bytes: usize) -> StrBytes {
    "a".repeat(size_bytes).into()
}

fn produce(name: StrBytes, records: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(records));
    let topic = TopicProduceData::default().with_name(name.into());
    ProduceRequest::default().with_topic_data(vec![topic.with_partition_data(vec![partition])])
}

/// The peak of what the generated decoder alone allocates for a body that it refuses.
fn unaided_bytes<M: Decodable>(version: i16, body: &[&[u8]]) -> u64 {
    let mut body = Bytes::from(body.concat());
    measure(|| assert!(M::decode(&mut body, version).is_err())).bytes_max
}

#[test]
fn generated_decoders_allocate_nothing_for_a_length_that_the_frame_cannot_hold() {
    let (fixed, compact) = (&i32::MAX.to_be_bytes()[..], &varint(i32::MAX as usize)[..]);
    let one_topic: &[u8] = &[0, 0, 0, 1, 0, 0];
    let peaks = [
        ("array", unaided_bytes::<MetadataRequest>(1, &[fixed])),
        ("compact array", unaided_bytes::<MetadataRequest>(12, &[compact])),
        ("nested array", unaided_bytes::<ProduceRequest>(3, &[&[0; 8], one_topic, fixed])),
        ("string", unaided_bytes::<SaslHandshakeRequest>(1, &[fixed])),
        ("compact string", unaided_bytes::<ApiVersionsRequest>(3, &[compact])),
        ("bytes", unaided_bytes::<SaslAuthenticateRequest>(1, &[fixed])),
        ("compact bytes", unaided_bytes::<SaslAuthenticateRequest>(2, &[compact])),
        ("count of tags", unaided_bytes::<ApiVersionsRequest>(3, &[&[1, 1], compact])),
        ("tag's size", unaided_bytes::<ApiVersionsRequest>(3, &[&[1, 1, 1, 9], compact])),
        ("response's array", unaided_bytes::<MetadataResponse>(1, &[fixed])),
        ("response's compact array", unaided_bytes::<MetadataResponse>(12, &[&[0; 4], compact])),
    ];
    for (what, peak_bytes) in peaks {
        assert!(peak_bytes < ERROR_BYTES, "{what}: {peak_bytes}");
    }
}

/// The reason for `Bounded`.
#[test]
fn generated_decoders_allocate_many_times_a_frame_that_has_a_byte_for_each_element() {
    let body: [&[u8]; 3] = [&[0; 8], &(1_i32 << 20).to_be_bytes(), &[0xff; 1 << 20]];
    assert!(unaided_bytes::<ProduceRequest>(3, &body) > 64 << 20);
    let frame = Bytes::from(frame::<ProduceRequest>(3, &body.concat()));
    let too_many = Err(WireError::TooManyElements { api_key: ApiKey::Produce });
    let used = measure(|| assert_eq!(decode::<ProduceRequest>(frame), too_many));
    assert!(used.bytes_max < ERROR_BYTES, "{used:?}");
}

#[test]
fn requests_decode_as_they_do_without_limits() {
    fn check<R: Request + Debug + PartialEq>(version: i16) {
        for Sample { request, frame, .. } in samples::<R>(version).take(20) {
            let decoded = Frame::new(frame.into()).unwrap().decode(&mut |_| true);
            assert_eq!(decoded, Ok((header::<R>(version), request)));
        }
    }
    in_every_version!(check);
}

#[test]
fn nothing_is_allocated_before_it_is_granted() {
    fn check<R: Request + Debug>(version: i16) {
        for Sample { request, frame, .. } in samples::<R>(version).take(10) {
            let frame = Frame::new(Bytes::from(frame).clone()).unwrap();
            let (mut claims, mut is_decoded) = (0, false);
            let used = measure(|| {
                let mut grant = |_| {
                    claims += 1;
                    true
                };
                is_decoded = frame.decode::<R>(&mut grant).is_ok();
            });
            // Each array, and each struct's first unknown tag, is one allocation.
            assert!(is_decoded && used.count_total <= claims, "v{version} {request:?}: {used:?}");
            if claims > 0 {
                let refusal = frame.decode::<R>(&mut |_| false).unwrap_err();
                assert_eq!(refusal, WireError::TooManyElements { api_key: frame.api_key });
            }
        }
    }
    in_every_version!(check);
}

#[test]
fn every_truncated_frame_is_refused() {
    fn check<R: Request>(version: i16) {
        for sample in samples::<R>(version).take(2) {
            let frame = Bytes::from(sample.frame);
            for end in 0..frame.len() {
                assert!(decode::<R>(frame.slice(..end)).is_err(), "{} v{version} at {end}", R::KEY);
            }
        }
    }
    in_every_version!(check);
}

#[test]
fn mutated_frames_allocate_in_proportion_to_their_size_and_their_claims() {
    const SPLICES: [&[u8]; 7] = [
        &[0x7f, 0xff, 0xff, 0xff],
        &[0x00, 0x03, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff, 0x0f],
        &[0xff, 0xff, 0x0f],
        &[0x80],
        &[0x00],
        &[0x01],
    ];
    fn check<R: Request>(version: i16) {
        // So that a large count has the bytes which the decoder asks for.
        let padding = vec![0xff; 1 << 18];
        let mut rng = Rng::with_seed(version as u64);
        for sample in samples::<R>(version).take(10).flat_map(|it| vec![it.frame; 20]) {
            let mut frame = sample;
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(4..frame.len());
                let end = (at + rng.usize(..5)).min(frame.len());
                let random = [rng.u8(..)];
                let splice = if rng.bool() { &random } else { SPLICES[rng.usize(..SPLICES.len())] };
                frame.splice(at..end, splice.iter().copied());
            }
            let bare = Bytes::copy_from_slice(&frame);
            let used = measure(|| drop(decode::<R>(bare)));
            let most_bytes = (16 << 10) + 200 * frame.len() as u64;
            assert!(used.bytes_max <= most_bytes, "{} v{version}: {used:?}", R::KEY);

            let frame = Frame::new([&frame[..], &padding].concat().into()).unwrap();
            // Text is mended just before it is claimed.
            let mut allowed_bytes = ERROR_BYTES as usize + 6 * MAX_STRING_BYTES;
            let used = measure(|| {
                let _ = frame.decode::<R>(&mut |claim| {
                    allowed_bytes += 448 * claim.elements + claim.copied_bytes;
                    true
                });
            });
            assert!(used.bytes_max <= allowed_bytes as u64, "{} v{version}: {used:?}", R::KEY);
        }
    }
    in_every_version!(check);
}

/// This fails for a request whose fields of bytes are not all in the list.
#[test]
fn every_string_is_mended_and_nothing_else_is() {
    fn check<R: Request + Debug + PartialEq>(version: i16) {
        for Sample { seed, mut frame, values, .. } in samples::<R>(version).take(10) {
            let is_string = |stray| {
                let value = |index, size| vec![if index == stray { 0xff } else { b'a' }; size];
                sample::<R>(version, seed, &value).is_none()
            };
            let expected = sample::<R>(version, seed, &|index, size| match is_string(index) {
                true => "\u{fffd}".repeat(size).into(),
                false => vec![0xff; size],
            });
            values.into_iter().for_each(|value| frame[value].fill(0xff));
            assert_eq!(decode(frame), Ok(expected.unwrap().request), "v{version}");
        }
    }
    in_every_version!(check);
}

#[test]
fn string_that_mending_makes_too_long_is_refused_but_a_client_id_is_cut() {
    let strays = [0xff; MAX_STRING_BYTES / 3 + 1];
    let string = [&(strays.len() as i16).to_be_bytes(), &strays[..]].concat();
    assert!(decode::<SaslHandshakeRequest>(frame::<SaslHandshakeRequest>(1, &string)).is_err());
    let frame = Frame::new([&[0, 18, 0, 0, 0, 0, 0, 7], &string[..]].concat().into()).unwrap();
    let (header, _) = frame.decode::<ApiVersionsRequest>(&mut |_| true).unwrap();
    assert_eq!(header.client_id.unwrap().as_str(), "\u{fffd}".repeat(strays.len() - 1));
}

/// The reason for the list's `bytes`: a flexible version writes both in the same way.
#[test]
fn strings_have_a_limit_and_bytes_have_none() {
    let long = text(MAX_STRING_BYTES + 1);
    for (id, is_served) in [(text(MAX_STRING_BYTES), true), (long.clone(), false)] {
        let request = produce(text(1), long.clone().into()).with_transactional_id(Some(id.into()));
        assert_eq!(decode::<ProduceRequest>(encode(&request, 9)).is_ok(), is_served);
    }
}

/// The reason for the list's `topic_names`: other strings may be longer.
#[test]
fn name_of_a_topic_with_partitions_has_a_lower_limit() {
    for (extra_bytes, is_served) in [(0, true), (1, false)] {
        let request = produce(text(MAX_TOPIC_NAME_BYTES + extra_bytes), Bytes::new());
        for version in [3, 9] {
            assert_eq!(decode::<ProduceRequest>(encode(&request, version)).is_ok(), is_served);
        }
    }
}

#[test]
fn huge_count_in_a_tiny_frame_is_malformed() {
    let frame = frame::<MetadataRequest>(1, &i32::MAX.to_be_bytes());
    let error = decode::<MetadataRequest>(frame).unwrap_err();
    assert!(error.to_string().starts_with("malformed Metadata v1 request: "), "{error}");
}

#[test]
fn elements_are_capped_across_the_whole_request() {
    let topics = |count: usize| {
        // Each topic has an empty name and one empty tagged field, so it counts twice.
        let body = [varint(count + 1), [1, 1, 9, 0].repeat(count), vec![0; 4]].concat();
        decode::<MetadataRequest>(frame::<MetadataRequest>(9, &body)).map(drop)
    };
    let used = measure(|| assert_eq!(topics(MAX_ELEMENTS / 2), Ok(())));
    assert!(used.bytes_max < 80 << 20, "{used:?}");
    let too_many = WireError::TooManyElements { api_key: ApiKey::Metadata };
    assert_eq!(topics(MAX_ELEMENTS / 2 + 1), Err(too_many));
}

#[test]
fn elements_are_claimed_once_though_mending_reads_them_twice() {
    // Three keys, of which the second is not UTF-8.
    let frame = frame::<FindCoordinatorRequest>(4, &[0, 4, 2, b'a', 2, 0xe9, 1, 0]);
    let mut elements = 0;
    let decoded =
        Frame::new(frame.into()).unwrap().decode::<FindCoordinatorRequest>(&mut |claim| {
            elements += claim.elements;
            true
        });
    assert!(decoded.is_ok());
    assert_eq!(elements, 3);
}

#[test]
fn known_tag_cannot_be_repeated_without_end() {
    // The fixed fields, no topics, none forgotten, no rack, and then null cluster ids.
    let count = MAX_VARINTS / 3;
    let body = [vec![0; 25], vec![1; 3], varint(count), [0, 1, 0].repeat(count)].concat();
    let too_many = WireError::TooManyElements { api_key: ApiKey::Fetch };
    assert_eq!(decode::<FetchRequest>(frame::<FetchRequest>(12, &body)), Err(too_many));
}

#[test]
fn mended_copies_are_claimed_with_their_bookkeeping() {
    // A cluster id of one stray byte, again and again. Each is kept, and none is an element.
    let count = 10_000;
    let body = [vec![0; 25], vec![1; 3], varint(count), [0, 2, 2, 0xe9].repeat(count)].concat();
    let frame = Frame::new(frame::<FetchRequest>(12, &body).into()).unwrap();
    let mut allowed_bytes = ERROR_BYTES;
    let used = measure(|| {
        let decoded = frame.decode::<FetchRequest>(&mut |claim| {
            allowed_bytes += claim.copied_bytes as u64;
            true
        });
        assert!(decoded.is_ok());
    });
    assert!(used.bytes_max <= allowed_bytes, "{used:?} for {allowed_bytes}");
}

#[test]
fn varint_of_more_than_32_bits_is_refused() {
    for last in [0x10, 0x80] {
        let frame = frame::<ListGroupsRequest>(3, &[0x80, 0x80, 0x80, 0x80, last, 0]);
        assert!(decode::<ListGroupsRequest>(frame).is_err());
    }
}

#[test]
fn records_are_a_slice_of_the_frame() {
    let records = Bytes::from(vec![0xf7; 1000]);
    let frame = Bytes::from(encode(&produce(text(1), records.clone()), 9));
    let decoded = decode::<ProduceRequest>(frame.clone()).unwrap();
    let decoded = decoded.topic_data[0].partition_data[0].records.as_ref().unwrap();
    assert_eq!(*decoded, records);
    assert!(frame.as_ptr_range().contains(&decoded.as_ptr()));
}

#[test]
fn bytes_after_the_request_are_ignored() {
    assert!(decode::<MetadataRequest>(frame::<MetadataRequest>(12, &[0; 7])).is_ok());
}

#[test]
fn unknown_api_is_refused() {
    let error = WireError::UnsupportedApi { api_key: 0x4745 };
    assert_eq!(Frame::new(Bytes::from_static(b"GET / HTTP/1.1")).err(), Some(error));
}

#[test]
#[ignore = "writes into the source tree; fuzz/seed runs it"]
fn seed_the_fuzz_corpus() {
    fn write<R: Request>(version: i16) {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/corpus/request");
        std::fs::create_dir_all(&dir).unwrap();
        for Sample { seed, frame, .. } in samples::<R>(version).take(4) {
            std::fs::write(dir.join(format!("{}-v{version}-{seed}", R::KEY)), frame).unwrap();
        }
    }
    in_every_version!(write);
}
