//! The one place where the load generator opens a connection to a broker.

use std::fmt;

use anyhow::{Context, Result};
use tailrace_protocol::client::{Connection, Limits};
use tokio::io::{AsyncBufRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;

use super::tls::Identity;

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
}

pub trait Duplex: AsyncBufRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncBufRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Bytes in both directions, for a client that never holds a whole response.
pub type Stream = Box<dyn Duplex>;

pub async fn connect(address: &Address, client_id: &str) -> Result<Connection> {
    Ok(match address.is_tls {
        true => Connection::over(secure(address).await?, client_id, Limits::default()).await?,
        false => Connection::connect(&address.host_and_port, client_id).await?,
    })
}

pub async fn stream(address: &Address) -> Result<Stream> {
    Ok(match address.is_tls {
        true => Box::new(secure(address).await?),
        false => Box::new(buffered(address).await?),
    })
}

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
