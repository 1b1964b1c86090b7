//! The receiving half of a connection: cuts the stream into frames of bounded size and decodes them.

use std::fmt::Debug;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::error::ClientError;

const PREFIX_BYTES: usize = size_of::<i32>();
/// Small responses that arrive together are taken in one read of this size.
const MIN_READ_BYTES: usize = 8 * 1024;

/// The receiving direction of a stream.
pub(super) trait Readable: AsyncRead + Debug + Send + Sync + Unpin {}
impl<T: AsyncRead + Debug + Send + Sync + Unpin> Readable for T {}
type Inlet = Box<dyn Readable>;

/// Reads responses, in the order of their requests. A cancelled receive loses nothing.
#[derive(Debug)]
pub struct Receiver {
    socket: Inlet,
    buffer: BytesMut,
    limit_bytes: usize,
    pub(super) timeout: Duration,
}

impl Receiver {
    pub(super) fn new(socket: Inlet, limit_bytes: usize, timeout: Duration) -> Self {
        Self { socket, buffer: BytesMut::new(), limit_bytes, timeout }
    }

    /// The next response and its correlation id.
    pub async fn receive<R: Request>(
        &mut self,
        version: i16,
    ) -> Result<(i32, R::Response), ClientError> {
        decode_response::<R>(self.receive_frame().await?, version)
    }

    /// The next frame, without its length prefix. Its memory is reused once it is dropped.
    pub async fn receive_frame(&mut self) -> Result<Bytes, ClientError> {
        let timeout = self.timeout;
        let frame = tokio::time::timeout(timeout, self.read_frame()).await;
        frame.map_err(|_| ClientError::TimedOut(timeout))?
    }

    async fn read_frame(&mut self) -> Result<Bytes, ClientError> {
        self.fill(PREFIX_BYTES).await?;
        let size_bytes = (&self.buffer[..]).get_i32();
        let frame_bytes = frame_bytes(size_bytes, self.limit_bytes)?;
        self.fill(PREFIX_BYTES + frame_bytes).await?;
        self.buffer.advance(PREFIX_BYTES);
        Ok(self.buffer.split_to(frame_bytes).freeze())
    }

    async fn fill(&mut self, wanted_bytes: usize) -> Result<(), ClientError> {
        while self.buffer.len() < wanted_bytes {
            // Reading far into the next frame would mean copying that part when the buffer is reused.
            let read_bytes = (wanted_bytes - self.buffer.len()).max(MIN_READ_BYTES);
            self.buffer.reserve(read_bytes);
            if self.socket.read_buf(&mut (&mut self.buffer).limit(read_bytes)).await? == 0 {
                return Err(ClientError::Closed);
            }
        }
        Ok(())
    }
}

pub(super) fn frame_bytes(size_bytes: i32, limit_bytes: usize) -> Result<usize, ClientError> {
    let size = usize::try_from(size_bytes).ok().filter(|&size| size <= limit_bytes);
    size.ok_or(ClientError::FrameSize { size_bytes, limit_bytes })
}

pub(super) fn correlate<T>(expected: i32, (found, response): (i32, T)) -> Result<T, ClientError> {
    if found == expected { Ok(response) } else { Err(ClientError::Correlation { expected, found }) }
}

/// Decodes a frame from `receive_frame` into its correlation id and response, with no copy of
/// record data. Bytes left over are an error, and so is a count that the frame cannot hold.
pub fn decode_response<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, R::Response), ClientError> {
    let failed = |reason: String| ClientError::Decode { api_key: R::KEY, version, reason };
    let decoded = ResponseHeader::decode(&mut frame, R::Response::header_version(version))
        .and_then(|header| Ok((header.correlation_id, R::Response::decode(&mut frame, version)?)))
        .map_err(|error| failed(error.to_string()))?;
    if frame.has_remaining() {
        return Err(failed(format!("{} bytes are left over", frame.remaining())));
    }
    Ok(decoded)
}
