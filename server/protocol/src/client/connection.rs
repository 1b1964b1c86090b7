//! One connection to one broker: connects, learns the broker's API versions, and pairs requests
//! with responses.

use std::fmt::{Debug, Display};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, EnvelopeRequest};
use kafka_protocol::protocol::{Request, StrBytes, VersionRange};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::codec::{correlate, decode_response, encode_request, frame_bytes};
use super::credentials::Credentials;
use super::error::ClientError;
use super::sasl::{Carrier, log_in};
use super::versions::spoken_versions;

const PREFIX_BYTES: usize = size_of::<i32>();
/// Small responses that arrive together are taken in one read of this size.
const MIN_READ_BYTES: usize = 8 * 1024;

/// The bounds of one connection.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Limits {
    /// The longest wait to connect, to send one request or to receive one response.
    pub timeout: Duration,
    /// The largest response frame.
    pub max_frame_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), max_frame_bytes: 100 * 1024 * 1024 }
    }
}

trait Socket: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin> Socket for T {}

/// A connection to one broker. Responses come in the order of their requests.
///
/// A send that is cancelled or times out may leave half a frame on the wire. A cancelled receive loses
/// nothing.
#[derive(Debug)]
pub struct Connection {
    socket: Box<dyn Socket>,
    limits: Limits,
    client_id: StrBytes,
    next_correlation_id: i32,
    /// What has been read and not yet received.
    buffer: BytesMut,
    api_versions: Vec<ApiVersion>,
    renewal: Option<(Arc<Credentials>, Instant)>,
}

impl Connection {
    /// Connects to `HOST:PORT` with the default limits and asks for the broker's API versions.
    pub async fn connect(address: impl Display, client_id: &str) -> Result<Self, ClientError> {
        let (address, limits) = (address.to_string(), Limits::default());
        let socket = tokio::time::timeout(limits.timeout, TcpStream::connect(&address))
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|source| ClientError::Connect { address, source })?;
        socket.set_nodelay(true)?;
        Self::over(socket, client_id, limits).await
    }

    /// As [`Self::connect`], over a stream that is connected already, such as a TLS one.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin + 'static,
        client_id: &str,
        limits: Limits,
    ) -> Result<Self, ClientError> {
        let mut connection = Self {
            socket: Box::new(stream),
            limits,
            client_id: client_id.to_owned().into(),
            next_correlation_id: 0,
            buffer: BytesMut::new(),
            api_versions: Vec::new(),
            renewal: None,
        };
        let response = connection.negotiate().await?;
        if response.error_code != 0 {
            return Err(ClientError::Handshake(response.error_code));
        }
        connection.api_versions = response.api_keys;
        Ok(connection)
    }

    async fn negotiate(&mut self) -> Result<ApiVersionsResponse, ClientError> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str("tailrace"))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        let version = spoken_versions::<ApiVersionsRequest>().max;
        let expected = self.send(&request, version).await?;
        let frame = self.receive_frame().await?;
        // An older broker refuses in version 0, which every broker speaks. In all versions the error
        // code comes right after the correlation id.
        if frame.get(4..6) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            return self.exchange(&ApiVersionsRequest::default(), 0).await;
        }
        correlate(expected, decode_response::<ApiVersionsRequest>(frame, version)?)
    }

    /// The versions of `R` that both sides speak.
    pub fn versions<R: Request>(&self) -> Result<VersionRange, ClientError> {
        // No broker lists it.
        if R::KEY == EnvelopeRequest::KEY {
            return Ok(R::VERSIONS);
        }
        self.api_versions
            .iter()
            .find(|api| api.api_key == R::KEY)
            .map(|api| VersionRange { min: api.min_version, max: api.max_version })
            .map(|theirs| theirs.intersect(&spoken_versions::<R>()))
            .filter(|shared| !shared.is_empty())
            .ok_or(ClientError::Unsupported { api_key: R::KEY })
    }

    /// Changes the timeout of later sends and receives.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.limits.timeout = timeout;
    }

    /// Sends a request in the highest shared version and waits for its response.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        self.call_version(request, self.versions::<R>()?.max).await
    }

    /// Sends a request in `version`, advertised or not, and waits for its response. It first renews
    /// a SASL session that is due.
    pub async fn call_version<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError> {
        if self.renew_at().is_some_and(|due| due <= Instant::now()) {
            Box::pin(self.renew()).await?;
        }
        self.exchange(request, version).await
    }

    /// When the SASL session is due for renewal, if it ends at all. A fifth of it is left then.
    /// Whoever uses [`Self::send`] must [`Self::renew`] by then.
    pub fn renew_at(&self) -> Option<Instant> {
        self.renewal.as_ref().map(|&(_, due)| due)
    }

    /// Logs in again, if the session ends at all. No response may be outstanding.
    pub async fn renew(&mut self) -> Result<(), ClientError> {
        if let Some((login, _)) = self.renewal.clone() {
            self.renewal = log_in(self, &login).await?.map(|due| (login, due));
        }
        Ok(())
    }

    pub(super) fn renewing(self, renewal: Option<(Arc<Credentials>, Instant)>) -> Self {
        Self { renewal, ..self }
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
        let written = tokio::time::timeout(self.limits.timeout, write).await;
        Ok(written.map_err(|_| ClientError::TimedOut(self.limits.timeout))??)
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
        let timeout = self.limits.timeout;
        let frame = tokio::time::timeout(timeout, self.read_frame()).await;
        frame.map_err(|_| ClientError::TimedOut(timeout))?
    }

    async fn read_frame(&mut self) -> Result<Bytes, ClientError> {
        self.fill(PREFIX_BYTES).await?;
        let size_bytes = (&self.buffer[..]).get_i32();
        let frame_bytes = frame_bytes(size_bytes, self.limits.max_frame_bytes)?;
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

impl Carrier for Connection {
    async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError> {
        let expected = self.send(request, version).await?;
        correlate(expected, self.receive::<R>(version).await?)
    }
}
