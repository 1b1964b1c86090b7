//! The flags that all of these commands share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Options {
    /// Brokers to ask first [default: the file's bootstrap.servers, or 127.0.0.1:9092]
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOST:PORT,...",
        env = "TAILRACE_BOOTSTRAP_SERVER"
    )]
    pub bootstrap_server: Option<String>,
    /// A Kafka client's properties file, for TLS and SASL
    #[arg(long, global = true, value_name = "FILE", env = "TAILRACE_COMMAND_CONFIG")]
    pub command_config: Option<PathBuf>,
    /// The client id that quotas and metrics see [default: the file's client.id, or tailrace]
    #[arg(long, global = true, value_name = "ID")]
    pub client_id: Option<String>,
    /// How long to keep trying each step
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = timeout)]
    pub timeout: Duration,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(100)..=Duration::from_secs(86_400);
    Some(units::parse_time(text)?)
        .filter(|it| range.contains(it))
        .ok_or_else(|| "it must be from 100ms to 1d; a bare number is milliseconds".into())
}

/// `KEY=VALUE`, with the value's unit converted.
pub fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|it| !it.0.is_empty()).ok_or("it must be KEY=VALUE")?;
    Ok((key.to_owned(), units::setting_value(key, value)?))
}

/// Hosts, without an IPv6 address's brackets, and ports.
pub fn addresses(list: &str) -> anyhow::Result<Vec<(String, u16)>> {
    let address = |text: &str| {
        let (host, port) = text.rsplit_once("://").map_or(text, |it| it.1).rsplit_once(':')?;
        let host = host.trim_start_matches('[').trim_end_matches(']');
        Some((host.to_owned(), port.parse().ok()?)).filter(|_| !host.is_empty())
    };
    let items = list.split(',').map(str::trim).filter(|it| !it.is_empty());
    let addresses = items.map(|it| address(it).with_context(|| format!("`{it}` is not HOST:PORT")));
    let addresses = addresses.collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!addresses.is_empty(), "the list of bootstrap servers is empty");
    Ok(addresses)
}

pub fn address_text(host: &str, port: impl std::fmt::Display) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
