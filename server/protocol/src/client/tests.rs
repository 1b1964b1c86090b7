//! The client against a scripted peer on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, FetchRequest, MetadataRequest, MetadataResponse,
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Encodable, Request};

use super::{
    ClientError, Connection, Dialer, Limits, Login, Mechanism, SecurityProtocol, decode_response,
};

/// A peer that answers each request with the next reply, then reads one more and closes.
fn peer(replies: Vec<Vec<u8>>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || -> std::io::Result<()> {
        let (mut socket, _) = listener.accept()?;
        let mut replies = replies.into_iter();
        loop {
            let mut length = [0; 4];
            socket.read_exact(&mut length)?;
            socket.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize])?;
            let Some(reply) = replies.next() else { return Ok(()) };
            socket.write_all(&reply)?;
        }
    });
    address
}

fn frame(correlation_id: i32, response: &impl Encodable, version: i16) -> Vec<u8> {
    let mut body = correlation_id.to_be_bytes().to_vec();
    response.encode(&mut body, version).unwrap();
    [&(body.len() as i32).to_be_bytes(), &body[..]].concat()
}

fn metadata_up_to_v5() -> ApiVersionsResponse {
    let metadata = ApiVersion::default().with_api_key(MetadataRequest::KEY).with_max_version(5);
    ApiVersionsResponse::default().with_api_keys(vec![metadata])
}

async fn connect(replies: Vec<Vec<u8>>) -> Connection {
    let replies = [vec![frame(0, &metadata_up_to_v5(), 4)], replies].concat();
    Connection::connect(peer(replies), "test").await.unwrap()
}

async fn error_after(replies: Vec<Vec<u8>>) -> ClientError {
    connect(replies).await.call(&MetadataRequest::default()).await.unwrap_err()
}

#[tokio::test]
async fn call_uses_the_highest_shared_version() {
    let response = MetadataResponse::default().with_cluster_id(Some("c".repeat(20_000).into()));
    let mut connection = connect(vec![frame(1, &response, 5)]).await;
    assert_eq!(connection.call(&MetadataRequest::default()).await.unwrap(), response);
    let error = connection.call(&FetchRequest::default()).await.unwrap_err();
    assert_eq!(error.to_string(), "the broker shares no version of Fetch with this client");
}

#[tokio::test]
async fn older_broker_is_asked_again_in_version_zero() {
    let refusal = ApiVersionsResponse::default().with_error_code(35);
    let address = peer(vec![frame(0, &refusal, 0), frame(1, &metadata_up_to_v5(), 0)]);
    let connection = Connection::connect(address, "test").await.unwrap();
    assert_eq!(connection.versions::<MetadataRequest>().unwrap().max, 5);
}

#[tokio::test]
async fn responses_that_arrive_together_are_received_in_order() {
    let both = [1, 2].map(|id| frame(id, &MetadataResponse::default(), 5)).concat();
    let mut connection = connect(vec![Vec::new(), both]).await;
    for id in [1, 2] {
        assert_eq!(connection.send(&MetadataRequest::default(), 5).await.unwrap(), id);
    }
    for id in [1, 2] {
        assert_eq!(connection.receive::<MetadataRequest>(5).await.unwrap().0, id);
    }
}

#[tokio::test]
async fn each_bad_reply_has_its_own_error() {
    assert!(matches!(error_after(Vec::new()).await, ClientError::Closed));
    for length in [-1, i32::MAX] {
        let error = error_after(vec![length.to_be_bytes().to_vec()]).await;
        assert!(matches!(error, ClientError::FrameSize { .. }), "{error}");
    }
    let error = error_after(vec![frame(7, &MetadataResponse::default(), 5)]).await;
    assert!(matches!(error, ClientError::Correlation { expected: 1, found: 7 }), "{error}");
    let error = error_after(vec![frame(1, &MetadataResponse::default(), 0)]).await;
    assert!(matches!(error, ClientError::Decode { .. }), "{error}");
}

#[tokio::test]
async fn silent_broker_times_out() {
    let mut connection = connect(Vec::new()).await;
    connection.set_timeout(Duration::from_millis(10));
    assert!(matches!(connection.receive_frame().await, Err(ClientError::TimedOut(_))));
}

#[test]
fn count_that_its_frame_cannot_hold_allocates_nothing() {
    fn refuses<R: Request>(version: i16, before: &[u8], count: &[u8]) {
        let frame = [before, count, &[0; 16]].concat();
        let decode = || assert!(decode_response::<R>(frame.into(), version).is_err());
        let peak_bytes = allocation_counter::measure(decode).bytes_max;
        assert!(peak_bytes < 1 << 20, "API {} v{version} took {peak_bytes}", R::KEY);
    }
    let (fixed, varint) = (1_000_000_i32.to_be_bytes(), [0xc0, 0x84, 0x3d]);
    refuses::<ApiVersionsRequest>(0, &[0; 6], &fixed);
    refuses::<ApiVersionsRequest>(4, &[0; 6], &varint);
    // In the tagged field of supported features.
    refuses::<ApiVersionsRequest>(4, &[0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 3], &varint);
    refuses::<SaslHandshakeRequest>(1, &[0; 6], &fixed);
    refuses::<SaslAuthenticateRequest>(1, &[0; 8], &i32::MAX.to_be_bytes());
    refuses::<MetadataRequest>(12, &[0; 9], &varint);
    refuses::<FetchRequest>(16, &[0; 15], &[0xff, 0xff, 0xff, 0xff, 0xff]);
}

fn dialer(mechanism: Mechanism) -> Dialer {
    let login = Login::new(mechanism, "ann", "secret");
    Dialer::new(SecurityProtocol::SaslPlaintext, None, Some(login)).unwrap()
}

#[tokio::test]
async fn open_leaves_unread_what_follows_the_login() {
    use tokio::io::AsyncReadExt;
    let accepted = [frame(2, &SaslAuthenticateResponse::default(), 1), b"hi".to_vec()].concat();
    let port = peer(vec![frame(1, &SaslHandshakeResponse::default(), 1), accepted]).port();
    let mut stream = dialer(Mechanism::Plain).open("127.0.0.1", port).await.unwrap();
    assert_eq!(stream.read_u16().await.unwrap().to_be_bytes(), *b"hi");
}

#[tokio::test]
async fn broker_that_accepts_scram_without_a_proof_of_its_own_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        for id in 1..=3 {
            let mut length = [0; 4];
            socket.read_exact(&mut length).unwrap();
            let mut request = vec![0; u32::from_be_bytes(length) as usize];
            socket.read_exact(&mut request).unwrap();
            let request = String::from_utf8_lossy(&request);
            let nonce = request.rsplit(",r=").next().unwrap();
            let said = if id == 2 { format!("r={nonce}x,s=AA==,i=4096") } else { "v=AA==".into() };
            let reply = match id {
                1 => frame(id, &SaslHandshakeResponse::default(), 1),
                _ => {
                    frame(id, &SaslAuthenticateResponse::default().with_auth_bytes(said.into()), 1)
                }
            };
            socket.write_all(&reply).unwrap();
        }
    });
    let error = dialer(Mechanism::ScramSha256).open("127.0.0.1", port).await.unwrap_err();
    assert!(error.to_string().ends_with("did not prove that it knows the user"), "{error}");
}

#[tokio::test]
async fn login_to_a_silent_broker_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let limits = Limits { timeout: Duration::from_millis(10), ..Limits::default() };
    let dialer = dialer(Mechanism::Plain).with_limits(limits);
    let opened = dialer.open("127.0.0.1", silent.local_addr().unwrap().port()).await;
    assert!(matches!(opened, Err(ClientError::TimedOut(_))));
}

#[test]
fn credentials_must_match_the_protocol() {
    let login = Login::new(Mechanism::Plain, "ann", "secret");
    let refusal =
        |protocol| Dialer::new(protocol, None, Some(login.clone())).unwrap_err().to_string();
    assert_eq!(refusal(SecurityProtocol::SaslSsl), "SASL_SSL needs TLS settings");
    assert_eq!(refusal(SecurityProtocol::Plaintext), "PLAINTEXT takes no SASL credentials");
}
