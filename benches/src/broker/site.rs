//! Where one broker runs: its directories, its ports, and the settings that say so.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tailrace_kit::launch::{Voters, free_addresses};
use tempfile::TempDir;

use crate::load::Identity;

/// Given to every broker. Fixed socket buffers would measure the setting and not the broker.
const COMMON_SETTINGS: [&str; 3] = [
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "group.initial.rebalance.delay.ms=0",
];

/// A broker's place in a cluster.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// From 1.
    pub id: usize,
    pub voters: &'a Voters,
}

pub struct Site {
    /// For files other than the data.
    pub work_dir: PathBuf,
    pub data_dir: PathBuf,
    pub address: SocketAddr,
    /// A second listener, named `SSL`.
    pub tls_address: Option<SocketAddr>,
    pub http_address: Option<SocketAddr>,
}

impl Site {
    pub fn choose(work_dir: &Path, has_tls: bool, has_metrics: bool) -> Result<Self> {
        let free = free_addresses(Ipv4Addr::LOCALHOST, 3).context("no free port on loopback")?;
        Ok(Self {
            work_dir: work_dir.to_owned(),
            data_dir: work_dir.join("data"),
            address: free[0],
            tls_address: has_tls.then_some(free[1]),
            http_address: has_metrics.then_some(free[2]),
        })
    }

    /// The clients' listeners, as the setting of that name lists them.
    pub fn listeners(&self) -> String {
        let tls = self.tls_address.map(|address| format!(",SSL://{address}"));
        format!("PLAINTEXT://{}{}", self.address, tls.unwrap_or_default())
    }

    /// Those that mean the same to every kind of broker. Writes the key store, if one is needed.
    pub fn settings(&self, member: Option<Member<'_>>) -> Result<Vec<String>> {
        let mut settings = Vec::from(COMMON_SETTINGS.map(String::from));
        let placement = match member {
            Some(Member { id, voters }) => voters.settings(id, &self.listeners()).into(),
            None => vec![("listeners", self.listeners())],
        };
        settings.extend(placement.iter().map(|(key, value)| format!("{key}={value}")));
        if self.tls_address.is_some() {
            settings.extend(Identity::get()?.settings(&self.work_dir)?);
        }
        Ok(settings)
    }
}

pub fn temporary_dir(parent_dir: &Path) -> Result<TempDir> {
    TempDir::with_prefix_in("tailrace-bench-", parent_dir)
        .with_context(|| format!("cannot make a directory in {}", parent_dir.display()))
}
