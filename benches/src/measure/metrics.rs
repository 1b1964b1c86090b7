//! What a broker says of itself at `/metrics`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGE_BYTES: u64 = 16 << 20;

pub async fn metric(address: SocketAddr, name: &str, label: &str) -> Result<Option<f64>> {
    let page = metrics_page(address).await?;
    let series = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let values =
        series.filter(|(labels, _)| labels.contains(label)).map(|(_, value)| value.parse());
    Ok(values.collect::<Result<Vec<f64>, _>>()?.into_iter().reduce(|sum, value| sum + value))
}

pub async fn metrics_page(address: SocketAddr) -> Result<String> {
    // Version 1.0 is answered in one piece, and then the connection is closed.
    let request = format!("GET /metrics HTTP/1.0\r\nHost: {address}\r\n\r\n");
    let get = async {
        let (mut socket, mut page) = (TcpStream::connect(address).await?, String::new());
        socket.write_all(request.as_bytes()).await?;
        socket.take(MAX_PAGE_BYTES).read_to_string(&mut page).await.map(|_| page)
    };
    let page = async { tokio::time::timeout(TIMEOUT, get).await? };
    page.await.context("cannot read a broker's metrics")
}
