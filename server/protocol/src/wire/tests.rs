use std::path::Path;

use allocation_counter::measure;
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::apis::{APIS, Api};
use super::error::MAX_ELEMENTS;
use super::samples::{is_flexible, sample, sample_with_nulls, varint, versions};
use super::walk::walk;
use super::{Request, WireError, advertised, decode, set_throttle_time};

fn api(key: ApiKey) -> &'static Api {
    APIS.iter().find(|api| api.key == key).unwrap()
}

fn encode(api: &Api, version: i16, header: &RequestHeader, request: &Request) -> Vec<u8> {
    let mut frame = Vec::new();
    header.encode(&mut frame, (api.header_version)(version)).unwrap();
    request.encode(&mut frame, version);
    frame
}

fn header(key: ApiKey, version: i16) -> RequestHeader {
    RequestHeader::default()
        .with_request_api_key(key as i16)
        .with_request_api_version(version)
        .with_correlation_id(7)
}

/// A frame with a valid header and the given body.
fn frame(key: ApiKey, version: i16, body: &[u8]) -> Bytes {
    let mut frame = Vec::new();
    header(key, version).encode(&mut frame, key.request_header_version(version)).unwrap();
    frame.extend(body);
    frame.into()
}

fn assert_round_trip(api: &Api, version: i16, header: RequestHeader, request: Request) {
    let frame = encode(api, version, &header, &request);
    let walked = walk(&frame, api.shape, version, is_flexible(api, version));
    assert_eq!(walked.map(|it| it.size_bytes), Ok(frame.len()), "{:?} v{version}", api.key);
    assert_eq!(decode(frame.into()), Ok((header, request)));
}

#[test]
fn walk_ends_where_the_encoder_did_in_every_api_and_version() {
    for (api, version) in versions() {
        for seed in 0..100 {
            let context = format!("{:?} v{version} seed {seed}", api.key);
            let mut frame = Bytes::from(sample(api, version, seed));
            let header = RequestHeader::decode(&mut frame, (api.header_version)(version)).unwrap();
            let request = (api.decode_body)(&mut frame, version).expect(&context);
            assert!(frame.is_empty(), "{context}");
            assert_round_trip(api, version, header, request);
        }
    }
}

#[test]
fn nulls_pass_the_walk_and_are_judged_by_the_decoder() {
    let (mut accepted, mut refused) = (0, 0);
    for (api, version) in versions() {
        for seed in 0..50 {
            let frame = sample_with_nulls(api, version, seed);
            assert_eq!(
                walk(&frame, api.shape, version, is_flexible(api, version)).map(|it| it.size_bytes),
                Ok(frame.len())
            );
            match decode(frame.into()) {
                Ok((header, request)) => {
                    assert_round_trip(api, version, header, request);
                    accepted += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(accepted > 0 && refused > 0);
}

#[test]
fn table_has_every_version_that_the_crate_has() {
    for (api, (request, versions)) in APIS.iter().zip(Request::defaults()) {
        assert_eq!(api.versions, versions, "{:?}", api.key);
        for version in versions.min..=versions.max {
            assert_round_trip(api, version, header(api.key, version), request.clone());
        }
    }
}

#[test]
fn throttle_time_is_set_where_the_encoder_puts_it() {
    for (api, (request, versions)) in APIS.iter().zip(Request::defaults()) {
        for version in versions.min..=versions.max {
            let mut body = request.response(version, 0);
            set_throttle_time(&mut body, api.key, version, 0x0102_0304);
            assert_eq!(body, request.response(version, 0x0102_0304), "{:?} v{version}", api.key);
        }
    }
}

#[test]
fn walk_allocates_nothing() {
    for (api, version) in versions() {
        let frame = sample(api, version, 1);
        let used = measure(|| {
            walk(&frame, api.shape, version, is_flexible(api, version)).unwrap();
            walk(&frame[..9], api.shape, version, is_flexible(api, version)).unwrap_err();
        });
        assert_eq!(used.count_total, 0);
    }
}

#[test]
fn every_truncated_frame_is_refused() {
    for (api, version) in versions() {
        for seed in 0..4 {
            let frame = Bytes::from(sample(api, version, seed));
            for end in 0..frame.len() {
                assert!(decode(frame.slice(..end)).is_err(), "{:?} v{version} at {end}", api.key);
            }
        }
    }
}

#[test]
fn mutated_frames_allocate_in_proportion_to_their_size() {
    const SPLICES: [&[u8]; 6] = [
        &[0x7f, 0xff, 0xff, 0xff],
        &[0x00, 0x03, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff, 0x0f],
        &[0xff, 0xff, 0x0f],
        &[0x00],
        &[0x01],
    ];
    let (mut accepted, mut refused) = (0, 0);
    for (api, version) in versions() {
        for seed in 0..500 {
            let mut rng = Rng::with_seed(seed);
            let mut frame = sample(api, version, seed / 10);
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(2..frame.len());
                let end = (at + rng.usize(..5)).min(frame.len());
                let random = [rng.u8(..)];
                let splice = if rng.bool() { &random } else { SPLICES[rng.usize(..SPLICES.len())] };
                frame.splice(at..end, splice.iter().copied());
            }
            // The constant leaves room for a backtrace in the decoder's error.
            let allowed = 16_384 + 200 * frame.len() as u64;
            let used = measure(|| match decode(frame.into()) {
                Ok(_) => accepted += 1,
                Err(_) => refused += 1,
            });
            assert!(used.bytes_max <= allowed, "{:?} v{version} seed {seed}: {used:?}", api.key);
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
}

#[test]
fn huge_count_in_a_tiny_frame_is_refused_by_name() {
    let error = decode(frame(ApiKey::Metadata, 1, &i32::MAX.to_be_bytes())).unwrap_err();
    assert_eq!(error.to_string(), "malformed Metadata v1 request: the frame ends inside topics");
}

#[test]
fn elements_are_capped_across_the_whole_request() {
    let topics = |count: usize| {
        let mut body = Vec::new();
        varint(&mut body, count + 1);
        // Each topic has an empty name and one empty tagged field, so it counts twice.
        body.extend([1, 1, 9, 0].repeat(count));
        body.extend([0, 0, 0, 0]);
        decode(frame(ApiKey::Metadata, 9, &body)).map(drop)
    };
    let used = measure(|| assert_eq!(topics(MAX_ELEMENTS / 2), Ok(())));
    assert!(used.bytes_max < 80 << 20, "{used:?}");
    let too_many = WireError::TooManyElements { api_key: ApiKey::Metadata };
    assert_eq!(topics(MAX_ELEMENTS / 2 + 1), Err(too_many));
}

#[test]
fn known_tag_with_a_false_size_is_refused() {
    let fetch = |stated_size: u8| {
        // The fixed fields, no topics, none forgotten, no rack, then the cluster id "c".
        let body = [&[0; 25][..], &[1, 1, 1], &[1, 0, stated_size, 2, b'c', 0]].concat();
        decode(frame(ApiKey::Fetch, 12, &body))
    };
    assert!(fetch(2).is_ok());
    for size in [1, 3] {
        assert!(fetch(size).unwrap_err().to_string().contains("cluster_id"));
    }
}

#[test]
fn records_are_a_slice_of_the_frame() {
    let records = Bytes::from(vec![7; 1000]);
    let partition = PartitionProduceData::default().with_records(Some(records.clone()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition]);
    let request = Request::Produce(ProduceRequest::default().with_topic_data(vec![topic]));
    let frame = Bytes::from(encode(api(ApiKey::Produce), 9, &header(ApiKey::Produce, 9), &request));
    let Ok((_, Request::Produce(decoded))) = decode(frame.clone()) else { panic!() };
    let decoded = decoded.topic_data[0].partition_data[0].records.as_ref().unwrap();
    assert_eq!(*decoded, records);
    assert!(frame.as_ptr_range().contains(&decoded.as_ptr()));
}

#[test]
fn bytes_after_the_request_are_ignored() {
    assert!(decode(frame(ApiKey::Metadata, 12, &[0; 7])).is_ok());
}

#[test]
fn unsupported_version_keeps_the_correlation_id() {
    for (api_key, version) in [(ApiKey::ApiVersions, 5), (ApiKey::Produce, 2), (ApiKey::Fetch, -1)]
    {
        let error = WireError::UnsupportedVersion { api_key, version, correlation_id: 7 };
        assert_eq!(decode(frame(api_key, version, &[]).slice(..8)), Err(error));
    }
}

#[test]
fn unknown_api_is_refused() {
    let error = WireError::UnsupportedApi { api_key: 0x4745 };
    assert_eq!(decode(Bytes::from_static(b"GET / HTTP/1.1")), Err(error));
}

#[test]
fn only_produce_is_advertised_wider_than_it_is_served() {
    assert_eq!(advertised().count(), APIS.len());
    for (key, range) in advertised() {
        let served = api(key).versions;
        let min = if key == ApiKey::Produce { 0 } else { served.min };
        assert_eq!((range.min, range.max), (min, served.max));
    }
}

#[test]
#[ignore = "writes into the source tree; fuzz/seed runs it"]
fn seed_the_fuzz_corpus() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/corpus/request");
    std::fs::create_dir_all(&dir).unwrap();
    for (api, version) in versions() {
        for seed in 0..4 {
            let name = format!("{:?}-v{version}-{seed}", api.key);
            std::fs::write(dir.join(name), sample(api, version, seed)).unwrap();
        }
    }
}
