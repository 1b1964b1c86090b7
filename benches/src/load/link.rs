//! The one place where the load generator opens a connection to a broker.

use std::fmt;

use anyhow::{Context, Result};
use tailrace_protocol::client::{Connection, Limits};
use tokio::io::{AsyncBufRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;

use super::tls::Identity;

pub const CLIENT_ID: &str = "tailrace-bench";
/// Small enough to stay in the CPU's cache between the copy and the check.
const STREAM_BUFFER_BYTES: usize = 256 * 1024;

/// A listener, and how to speak to it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host_and_port: String,
    /// Such a listener must show this process's [`Identity`].
    pub is_tls: bool,
}

impl Address {
    pub fn new(host_and_port: impl fmt::Display, is_tls: bool) -> Self {
        Self { host_and_port: host_and_port.to_string(), is_tls }
    }

    pub(super) async fn connect(&self) -> Result<Connection> {
        Ok(match self.is_tls {
            true => Connection::over(secure(self).await?, CLIENT_ID, Limits::default()).await?,
            false => Connection::connect(&self.host_and_port, CLIENT_ID).await?,
        })
    }

    pub(super) async fn stream(&self) -> Result<Stream> {
        Ok(match self.is_tls {
            true => Box::new(secure(self).await?),
            false => Box::new(buffered(self).await?),
        })
    }
}

pub trait Duplex: AsyncBufRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncBufRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Bytes in both directions, for a client that never holds a whole response.
pub type Stream = Box<dyn Duplex>;

/// The buffer is under the session, since rustls would take 4 KiB from the socket at a time.
async fn secure(address: &Address) -> Result<TlsStream<BufReader<TcpStream>>> {
    let handshake = Identity::get()?.connect(buffered(address).await?);
    let stream = timeout(Limits::default().timeout, handshake).await;
    let stream = stream.context("no answer in time").flatten();
    stream.with_context(|| format!("no TLS handshake with {}", address.host_and_port))
}

async fn buffered(Address { host_and_port, .. }: &Address) -> Result<BufReader<TcpStream>> {
    let socket = TcpStream::connect(host_and_port).await;
    let socket = socket.with_context(|| format!("cannot connect to {host_and_port}"))?;
    socket.set_nodelay(true)?;
    Ok(BufReader::with_capacity(STREAM_BUFFER_BYTES, socket))
}
