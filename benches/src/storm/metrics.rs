//! What a broker says of itself at `/metrics`.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const DISK_BYTES: &str = r#"tailrace_fetch_source_bytes_total{source="disk"}"#;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGE_BYTES: u64 = 16 << 20;

/// The record bytes that Tailrace has fetched from a disk, or `None` if it does not say.
pub async fn fetched_disk_bytes(address: SocketAddr) -> Option<u64> {
    let page = page(address).await.ok()?;
    let value = page.lines().find_map(|line| line.strip_prefix(DISK_BYTES))?;
    value.trim().parse::<f64>().ok().map(|bytes| bytes as u64)
}

pub async fn page(address: SocketAddr) -> std::io::Result<String> {
    tokio::time::timeout(TIMEOUT, get(address)).await?
}

async fn get(address: SocketAddr) -> std::io::Result<String> {
    let (mut socket, mut page) = (TcpStream::connect(address).await?, String::new());
    // Version 1.0 is answered in one piece, and then the connection is closed.
    socket
        .write_all(format!("GET /metrics HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())
        .await?;
    socket.take(MAX_PAGE_BYTES).read_to_string(&mut page).await?;
    Ok(page)
}
