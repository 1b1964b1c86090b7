//! One connection to one broker: connects, learns the broker's API versions, and pairs requests
//! with responses.

use std::fmt::{Debug, Display};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{Request, StrBytes, VersionRange};
use tailrace_config::Login;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::error::ClientError;
use super::receiver::{Readable, Receiver, correlate, decode_response};
use super::sasl::{Carrier, log_in};
use super::sender::{Sender, Writable};
use super::versions::spoken_versions;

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

/// A connection to one broker.
#[derive(Debug)]
pub struct Connection {
    sender: Sender,
    receiver: Receiver,
    api_versions: Vec<ApiVersion>,
    renewal: Option<(Arc<Login>, Instant)>,
}

impl Connection {
    /// Connects to `HOST:PORT` with the default limits and asks for the broker's API versions.
    pub async fn connect(address: impl Display, client_id: &str) -> Result<Self, ClientError> {
        Self::connect_with(address, client_id, Limits::default()).await
    }

    /// As [`Self::connect`], with the given limits.
    pub async fn connect_with(
        address: impl Display,
        client_id: &str,
        limits: Limits,
    ) -> Result<Self, ClientError> {
        let address = address.to_string();
        let socket = tokio::time::timeout(limits.timeout, TcpStream::connect(&address))
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|source| ClientError::Connect { address, source })?;
        socket.set_nodelay(true)?;
        let (read_half, write_half) = socket.into_split();
        Self::start(Box::new(read_half), Box::new(write_half), client_id, limits).await
    }

    /// As [`Self::connect_with`], over a stream that is connected already, such as a TLS one.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Debug + Send + Sync + 'static,
        client_id: &str,
        limits: Limits,
    ) -> Result<Self, ClientError> {
        let (read_half, write_half) = tokio::io::split(stream);
        Self::start(Box::new(read_half), Box::new(write_half), client_id, limits).await
    }

    pub(super) async fn start(
        read_half: Box<dyn Readable>,
        write_half: Box<dyn Writable>,
        client_id: &str,
        limits: Limits,
    ) -> Result<Self, ClientError> {
        let mut connection = Self {
            sender: Sender::new(write_half, client_id, limits.timeout),
            receiver: Receiver::new(read_half, limits.max_frame_bytes, limits.timeout),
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

    /// The APIs that the broker advertised.
    pub fn api_versions(&self) -> &[ApiVersion] {
        &self.api_versions
    }

    /// The versions of `R` that both sides speak.
    pub fn versions<R: Request>(&self) -> Result<VersionRange, ClientError> {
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
        self.sender.timeout = timeout;
        self.receiver.timeout = timeout;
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
    /// Whoever uses [`Self::send`] must [`Self::renew`] by then, and after [`Self::split`] reconnect.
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

    pub(super) fn renewing(self, renewal: Option<(Arc<Login>, Instant)>) -> Self {
        Self { renewal, ..self }
    }

    /// See [`Sender::send`].
    pub async fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<i32, ClientError> {
        self.sender.send(request, version).await
    }

    /// See [`Sender::send_raw`].
    pub async fn send_raw(&mut self, bytes: &[u8]) -> Result<(), ClientError> {
        self.sender.send_raw(bytes).await
    }

    /// See [`Receiver::receive`].
    pub async fn receive<R: Request>(
        &mut self,
        version: i16,
    ) -> Result<(i32, R::Response), ClientError> {
        self.receiver.receive::<R>(version).await
    }

    /// See [`Receiver::receive_frame`].
    pub async fn receive_frame(&mut self) -> Result<Bytes, ClientError> {
        self.receiver.receive_frame().await
    }

    /// Splits into halves that can be used at the same time.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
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
