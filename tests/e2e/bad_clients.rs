//! A client that sends nonsense, or stalls, loses its own connection and harms no other.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{
    FetchRequest, FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, ProduceRequest,
    ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Request, StrBytes};
use tailrace_kit::batches::{batch, of_size, values};
use tailrace_kit::requests::{FOREVER_MS, end_of_epoch, fetch, list_offsets, metadata, produce};
use tailrace_kit::{Backend, PATIENCE, TestBroker, eventually, on_both_backends};
use tailrace_protocol::client::{ClientError, encode_request};

on_both_backends!(
    malformed_frame_closes_only_its_connection,
    request_cut_short_at_any_byte_stores_nothing,
    request_before_a_malformed_one_is_answered,
    request_limit_is_the_setting,
    request_may_arrive_a_byte_at_a_time,
    mangled_requests_never_stop_the_broker,
    idle_connection_is_closed_and_a_busy_one_is_not,
    client_that_stalls_inside_a_request_is_closed,
    client_that_never_reads_is_no_longer_read,
    client_that_never_reads_is_closed,
    text_in_latin_1_is_served,
);

fn encoded<R: Request>(request: &R, version: i16) -> Vec<u8> {
    encode_request(request, version, 1, StrBytes::default()).unwrap().to_vec()
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as i32).to_be_bytes(), body].concat()
}

/// A frame whose header has correlation id 1 and an empty client id.
fn request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    framed(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0, 0], body].concat())
}

fn malformed_frame_closes_only_its_connection(backend: Backend) {
    const METADATA: i16 = MetadataRequest::KEY;
    let (broker, mut bystander, topic) = TestBroker::with_topic(backend, 1);
    let waiting = bystander.send(&fetch(&topic, [(0, 0)]).with_max_wait_ms(FOREVER_MS));
    let huge_records = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\x7f\xff\xff\xff";
    for (fault, bytes) in [
        ("negative length", vec![0xff; 4]),
        ("length over the limit", ((100_i32 << 20) + 1).to_be_bytes().to_vec()),
        ("empty frame", framed(&[])),
        ("half a header", framed(&[0, 3, 0, 1, 0])),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("TLS", b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec()),
        ("unknown API", request(999, 0, &[])),
        ("negative API", request(-1, 0, &[])),
        ("version too new", request(METADATA, 99, &[0; 8])),
        ("version too old", request(FetchRequest::KEY, 3, &[0; 20])),
        ("no body", request(METADATA, 1, &[])),
        ("huge array", request(METADATA, 1, &i32::MAX.to_be_bytes())),
        ("huge compact array", request(METADATA, 12, &[0, 0xff, 0xff, 0xff, 0xff, 0x07])),
        ("huge tag count", request(METADATA, 12, &[0xff, 0xff, 0xff, 0xff, 0x07])),
        ("huge string", request(METADATA, 1, &[0, 0, 0, 1, 0x7f, 0xff, b'a'])),
        ("huge records", request(ProduceRequest::KEY, 3, huge_records)),
    ] {
        let mut offender = broker.client();
        offender.send_raw(&bytes).unwrap();
        assert!(offender.is_closed(), "{fault}");
    }
    broker.client().produce(&topic, 0, batch(&["a"])).unwrap();
    let response = bystander.receive::<FetchRequest>(waiting);
    assert_eq!(values(&response.responses[0].partitions[0]), ["a"]);
}

fn request_cut_short_at_any_byte_stores_nothing(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let whole = encoded(&produce(&topic, [(0, batch(&["a"]))]), 13);
    for end in 4..whole.len() {
        let mut misframed = broker.client();
        misframed.send_raw(&framed(&whole[4..end])).unwrap();
        assert!(misframed.is_closed(), "cut at {end}");
        // And one that hangs up there.
        broker.client().send_raw(&whole[..end]).unwrap();
    }
    assert_eq!(client.produce(&topic, 0, batch(&["b"])), Ok(0));
}

fn request_before_a_malformed_one_is_answered(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let good = encoded(&produce(&topic, [(0, batch(&["a"]))]), 13);
    client.send_raw(&[good, request(999, 0, &[])].concat()).unwrap();
    assert_eq!(
        client.receive::<ProduceRequest>(1).responses[0].partition_responses[0].error_code,
        0
    );
    assert!(client.is_closed());
}

fn request_limit_is_the_setting(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("socket.request.max.bytes", "10000")]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    assert_eq!(client.produce(&topic, 0, of_size(9000)), Ok(0));
    client.send(&produce(&topic, [(0, of_size(10_000))]));
    assert!(client.is_closed());
    assert_eq!(broker.client().end_offset(&topic, 0), 1);
}

fn request_may_arrive_a_byte_at_a_time(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut other = broker.client();
    for byte in encoded(&produce(&topic, [(0, batch(&["slow"]))]), 13) {
        // This round trip gives the broker time to see each byte alone.
        assert_eq!(other.end_offset(&topic, 0), 0);
        client.send_raw(&[byte]).unwrap();
    }
    client.receive::<ProduceRequest>(1);
    assert_eq!(client.read_all(&topic, 0), ["slow"]);
}

/// Embedded, because a mangled request may name any topic.
fn mangled_requests_never_stop_the_broker(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let (topic, untouched) = (client.create_topic(2, &[]), client.create_topic(4, &[]));
    let write = produce(&topic, [(0, batch(&["a"])), (1, batch(&["b"]))]);
    let read = fetch(&topic, [(0, 0), (1, 0)]).with_session_epoch(0).with_min_bytes(i32::MIN);
    let samples = [
        encoded(&write, 3),
        encoded(&write, 13),
        encoded(&read, 4),
        encoded(&read, 18),
        encoded(&metadata(&[&topic.name]), 12),
        encoded(&list_offsets(&topic, 0, 5), 10),
        encoded(&end_of_epoch(&topic, 0, 0), 4),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for sample in samples.iter().cycle().take(700) {
        let mut frame = sample.clone();
        // One byte, so a fetch cannot gain both a wait and something to wait for.
        let position = random.usize(6..frame.len());
        frame[position] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap();
        let mut offender = broker.client();
        offender.send_raw(&frame).unwrap();
        let answer = offender.receive_frame();
        assert!(matches!(answer, Ok(_) | Err(ClientError::Closed)), "{answer:?} for {frame:?}");
    }
    for partition in 0..4 {
        assert_eq!(client.produce(&untouched, partition, batch(&["a"])), Ok(0));
    }
}

fn idle_connection_is_closed_and_a_busy_one_is_not(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("connections.max.idle.ms", "2000")]);
    let mut busy = broker.client();
    let mut mute = TcpStream::connect(broker.address()).unwrap();
    let mut idle = broker.client();
    eventually("the idle connection is closed", || {
        busy.call(&metadata(&[]));
        (!idle.stays_silent()).then_some(())
    });
    assert!(idle.is_closed());
    busy.call(&metadata(&[]));
    mute.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(mute.read(&mut [0]).unwrap(), 0);
}

const QUICK_STALL: (&str, &str) = ("tailrace.socket.stall.timeout.ms", "500");

fn client_that_stalls_inside_a_request_is_closed(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[QUICK_STALL]);
    let mut between_requests = broker.client();
    let topic = between_requests.create_topic(1, &[]);
    let frame = encoded(&produce(&topic, [(0, of_size(500_000))]), 13);
    let stalled = [2, 4, 100, frame.len() - 1].map(|sent_bytes| {
        let mut client = broker.client();
        client.send_raw(&frame[..sent_bytes]).unwrap();
        (sent_bytes, client)
    });
    for (sent_bytes, mut client) in stalled {
        assert!(client.is_closed(), "after {sent_bytes} bytes");
    }
    assert_eq!(between_requests.end_offset(&topic, 0), 0);
}

/// Fetches, enough to fill a write, whose responses leave from a file and from memory.
fn floods(broker: &TestBroker) -> [Vec<u8>; 2] {
    let mut client = broker.client();
    [1_000_000, 2000].map(|size_bytes| {
        let topic = client.create_topic(1, &[]);
        client.produce(&topic, 0, of_size(size_bytes)).unwrap();
        encoded(&fetch(&topic, [(0, 0)]), 18).repeat(100)
    })
}

fn client_that_never_reads_is_no_longer_read(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("tailrace.socket.stall.timeout.ms", "600000")]);
    for flood in floods(&broker) {
        let mut deaf = TcpStream::connect(broker.address()).unwrap();
        deaf.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        // Far more than the sockets' buffers hold.
        let blocked = (0..(128 << 20) / flood.len()).find_map(|_| deaf.write_all(&flood).err());
        assert_eq!(blocked.map(|error| error.kind()), Some(ErrorKind::WouldBlock));
        broker.client().call(&metadata(&[]));
    }
}

fn client_that_never_reads_is_closed(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[QUICK_STALL]);
    for flood in floods(&broker) {
        let mut deaf = TcpStream::connect(broker.address()).unwrap();
        deaf.set_write_timeout(Some(PATIENCE)).unwrap();
        let start = Instant::now();
        let refused = std::iter::repeat_with(|| deaf.write_all(&flood))
            .take_while(|_| start.elapsed() < PATIENCE)
            .find_map(|written| written.err().map(ClientError::from));
        assert!(matches!(refused, Some(ClientError::Closed)), "{refused:?}");
        broker.client().call(&metadata(&[]));
    }
}

fn text_in_latin_1_is_served(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let request = FindCoordinatorRequest::default();
    for version in [3, 4] {
        let request = match version {
            3 => request.clone().with_key("caf?".into()),
            _ => request.clone().with_coordinator_keys(vec!["caf?".into(), "tea".into()]),
        };
        let frame = encode_request(&request, version, 7, "caf?".into()).unwrap();
        let latin = frame.iter().map(|&byte| if byte == b'?' { 0xe9 } else { byte });
        client.send_raw(&Vec::from_iter(latin)).unwrap();
        let mut frame = client.receive_frame().unwrap();
        assert_eq!(ResponseHeader::decode(&mut frame, 1).unwrap().correlation_id, 7);
        let answer = FindCoordinatorResponse::decode(&mut frame, version).unwrap();
        let keys = Vec::from_iter(answer.coordinators.iter().map(|it| it.key.as_str()));
        assert_eq!(keys, if version == 4 { &["caf\u{fffd}", "tea"][..] } else { &[] });
    }
}
