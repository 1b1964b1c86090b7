//! The one place where the load generator opens a connection to a broker.

use anyhow::{Context, Result};
use tailrace_server::internal::client::Connection;
use tokio::io::BufReader;
use tokio::net::TcpStream;

/// Small enough to stay in the CPU's cache between the copy and the check.
const STREAM_BUFFER_BYTES: usize = 256 * 1024;

/// Bytes in both directions, for a client that never holds a whole response.
pub type Stream = BufReader<TcpStream>;

pub async fn connect(address: &str, client_id: &str) -> Result<Connection> {
    Ok(Connection::connect(address, client_id).await?)
}

pub async fn stream(address: &str) -> Result<Stream> {
    let socket = TcpStream::connect(address).await;
    let socket = socket.with_context(|| format!("cannot connect to {address}"))?;
    socket.set_nodelay(true)?;
    Ok(BufReader::with_capacity(STREAM_BUFFER_BYTES, socket))
}
