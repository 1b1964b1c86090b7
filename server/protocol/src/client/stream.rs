//! The bytes to and from one broker, in plaintext or through TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use kafka_protocol::protocol::{Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::client::TlsStream;

use super::codec::{correlate, decode_response, encode_request, frame_bytes};
use super::error::ClientError;
use super::sasl::Carrier;

/// The largest response to a client that has yet to log in.
const LOGIN_FRAME_BYTES: usize = 16 << 10;

/// A connection that is past TLS and SASL, with nothing read ahead. Flush it after writing.
#[derive(Debug)]
pub struct Stream {
    pub(super) transport: Transport,
    pub(super) renew_at: Option<Instant>,
}

#[derive(Debug)]
pub(super) enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    /// When to replace it, if the broker ends SASL sessions. A fifth of the session is left then.
    pub fn renew_at(&self) -> Option<Instant> {
        self.renew_at
    }
}

macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match &mut $stream.get_mut().transport {
            Transport::Plain(inner) => Pin::new(inner).$method($($argument),*),
            Transport::Tls(inner) => Pin::new(inner).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(context, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(context))
    }
}

/// Carries the first login, and reads no byte beyond it. The caller bounds its time.
pub(super) struct Newcomer<'a> {
    pub stream: &'a mut Stream,
    pub client_id: StrBytes,
    pub correlation_id: i32,
}

impl Carrier for Newcomer<'_> {
    async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError> {
        self.correlation_id += 1;
        let frame = encode_request(request, version, self.correlation_id, self.client_id.clone())?;
        self.stream.write_all(&frame).await?;
        self.stream.flush().await?;
        let mut frame = vec![0; frame_bytes(self.stream.read_i32().await?, LOGIN_FRAME_BYTES)?];
        self.stream.read_exact(&mut frame).await?;
        correlate(self.correlation_id, decode_response::<R>(frame.into(), version)?)
    }
}
