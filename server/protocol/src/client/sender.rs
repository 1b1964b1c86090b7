//! The sending half of a connection: numbers requests, frames them and writes them whole.

use std::fmt::Debug;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::error::ClientError;

/// The sending direction of a stream.
pub(super) trait Writable: AsyncWrite + Debug + Send + Sync + Unpin {}
impl<T: AsyncWrite + Debug + Send + Sync + Unpin> Writable for T {}
type Outlet = Box<dyn Writable>;

/// Writes requests. Dropping it shuts down the sending direction of a plaintext socket.
///
/// A send that is cancelled or times out may leave half a frame on the wire.
#[derive(Debug)]
pub struct Sender {
    socket: Outlet,
    client_id: StrBytes,
    next_correlation_id: i32,
    pub(super) timeout: Duration,
}

impl Sender {
    pub(super) fn new(socket: Outlet, client_id: &str, timeout: Duration) -> Self {
        Self { socket, client_id: client_id.to_owned().into(), next_correlation_id: 0, timeout }
    }

    /// Writes one request and returns its correlation id, without waiting for the response.
    pub async fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<i32, ClientError> {
        let correlation_id = self.next_correlation_id;
        let frame = encode_request(request, version, correlation_id, self.client_id.clone())?;
        self.next_correlation_id = correlation_id.checked_add(1).unwrap_or(0);
        self.send_raw(&frame).await?;
        Ok(correlation_id)
    }

    /// Writes the bytes as they are: the caller supplies any length prefix.
    pub async fn send_raw(&mut self, bytes: &[u8]) -> Result<(), ClientError> {
        let write = async {
            self.socket.write_all(bytes).await?;
            self.socket.flush().await
        };
        let written = tokio::time::timeout(self.timeout, write).await;
        Ok(written.map_err(|_| ClientError::TimedOut(self.timeout))??)
    }
}

/// A whole request frame, length prefix included, ready for `send_raw`.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: StrBytes,
) -> Result<BytesMut, ClientError> {
    let failed = |reason: String| ClientError::Encode { api_key: R::KEY, version, reason };
    let header_version = R::header_version(version);
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id));
    let size_bytes = header
        .compute_size(header_version)
        .and_then(|header_bytes| Ok(header_bytes + request.compute_size(version)?))
        .map_err(|error| failed(error.to_string()))?;
    let length = i32::try_from(size_bytes)
        .map_err(|_| failed(format!("{size_bytes} bytes do not fit in a frame")))?;
    let mut frame = BytesMut::with_capacity(size_of::<i32>() + size_bytes);
    frame.put_i32(length);
    header
        .encode(&mut frame, header_version)
        .and_then(|()| request.encode(&mut frame, version))
        .map_err(|error| failed(error.to_string()))?;
    Ok(frame)
}
