//! What it takes to start one kind of broker.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use tailrace_kit::launch::Voters;
use tempfile::TempDir;

use crate::cpus::Cpus;
use crate::load::Identity;

/// Given to every broker. Fixed socket buffers would measure the setting and not the broker.
const COMMON_SETTINGS: [&str; 3] = [
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "group.initial.rebalance.delay.ms=0",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BrokerKind {
    Tailrace,
    Kafka,
}

impl BrokerKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tailrace => "tailrace",
            Self::Kafka => "kafka",
        }
    }
}

/// What a broker serves besides plaintext.
#[derive(Debug, Clone, Copy, Default)]
pub struct Listeners {
    pub has_tls: bool,
    pub has_metrics: bool,
}

/// A broker's place in a cluster.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// From 1.
    pub id: usize,
    pub voters: &'a Voters,
}

/// Where a broker is to run.
pub struct Site<'a> {
    /// For files other than the data.
    pub work_dir: &'a Path,
    pub data_dir: &'a Path,
    pub address: SocketAddr,
    /// A second listener, named `SSL`.
    pub tls_address: Option<SocketAddr>,
    pub http_address: Option<SocketAddr>,
    pub cpus: &'a Cpus,
    /// `None` for a lone broker.
    pub member: Option<Member<'a>>,
}

impl Site<'_> {
    /// The clients' listeners, as the setting of that name lists them.
    pub fn listeners(&self) -> String {
        let tls = self.tls_address.map(|address| format!(",SSL://{address}"));
        format!("PLAINTEXT://{}{}", self.address, tls.unwrap_or_default())
    }

    /// Those that mean the same to every kind of broker. Writes the key store, if one is needed.
    pub fn settings(&self) -> Result<Vec<String>> {
        let mut settings = Vec::from(COMMON_SETTINGS.map(String::from));
        let placement = match self.member {
            Some(Member { id, voters }) => voters.settings(id, &self.listeners()).into(),
            None => vec![("listeners", self.listeners())],
        };
        settings.extend(placement.iter().map(|(key, value)| format!("{key}={value}")));
        if self.tls_address.is_some() {
            settings.extend(Identity::get()?.settings(self.work_dir)?);
        }
        Ok(settings)
    }
}

pub trait Launch {
    fn kind(&self) -> BrokerKind;

    /// With the settings that it was given.
    fn version(&self) -> Result<String>;

    /// Does what must come before a start, and returns the command that runs the broker.
    fn prepare(&self, site: &Site<'_>) -> Result<Command>;
}

pub fn temporary_dir(parent_dir: &Path) -> Result<TempDir> {
    TempDir::with_prefix_in("tailrace-bench-", parent_dir)
        .with_context(|| format!("cannot make a directory in {}", parent_dir.display()))
}
