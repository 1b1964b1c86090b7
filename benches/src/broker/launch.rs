//! What it takes to start one kind of broker.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cpus::Cpus;
use crate::load::Identity;

/// Given to every broker. Fixed socket buffers would measure the setting and not the broker.
pub const COMMON_SETTINGS: [&str; 3] = [
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "group.initial.rebalance.delay.ms=0",
];

/// A broker's place in a cluster.
pub struct Member<'a> {
    /// From 1. The first few are the voters.
    pub id: usize,
    /// Their controller listeners.
    pub voters: &'a [SocketAddr],
    /// Where it is to serve its metrics, if it is a member in the cluster storm.
    pub http_address: Option<SocketAddr>,
}

/// Where a broker is to run.
pub struct Site<'a> {
    /// For files other than the data.
    pub work_dir: &'a Path,
    pub data_dir: &'a Path,
    pub address: SocketAddr,
    /// A second listener, named `SSL`.
    pub tls_address: Option<SocketAddr>,
    pub cpus: &'a Cpus,
    /// `None` for a lone broker.
    pub member: Option<&'a Member<'a>>,
}

impl Site<'_> {
    /// The clients' listeners, as the setting of that name lists them.
    pub fn listeners(&self) -> String {
        let tls = self.tls_address.map(|address| format!(",SSL://{address}"));
        format!("PLAINTEXT://{}{}", self.address, tls.unwrap_or_default())
    }

    /// What makes it a member of its cluster. These replace a lone broker's settings.
    pub fn member_settings(&self) -> Vec<String> {
        let Some(&Member { id, voters, .. }) = self.member else { return Vec::new() };
        let own = voters.get(id - 1).map(|address| format!(",CONTROLLER://{address}"));
        let voters: Vec<_> = (1..).zip(voters).map(|(id, at)| format!("{id}@{at}")).collect();
        vec![
            format!("node.id={id}"),
            format!("process.roles=broker{}", if own.is_some() { ",controller" } else { "" }),
            format!("controller.quorum.voters={}", voters.join(",")),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("listeners={}{}", self.listeners(), own.unwrap_or_default()),
        ]
    }

    /// Writes the key store, if one is needed, and returns the settings that name it.
    pub fn key_settings(&self) -> Result<Vec<String>> {
        match self.tls_address {
            Some(_) => Ok(Identity::get()?.settings(self.work_dir)?.into()),
            None => Ok(Vec::new()),
        }
    }
}

pub trait Launch {
    fn name(&self) -> &'static str;

    fn version(&self) -> Result<String>;

    /// Does what must come before a start, and returns the command that runs the broker.
    fn prepare(&self, site: &Site<'_>) -> Result<Command>;
}

pub fn free_address() -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    listener.and_then(|listener| listener.local_addr()).context("no free port on loopback")
}
