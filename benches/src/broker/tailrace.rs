//! Tailrace, through `tailrace serve`.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::launch::{COMMON_SETTINGS, Launch, Site};
use super::process::output_of;
use crate::sys::deny_cachestat;

#[derive(Clone)]
pub struct Tailrace {
    binary: PathBuf,
    overrides: Vec<String>,
    /// Where it serves `/metrics`, if anywhere.
    pub http_address: Option<SocketAddr>,
    pub has_cachestat: bool,
}

impl Tailrace {
    /// Uses the given binary, or else the one beside this program.
    pub fn locate(binary: Option<PathBuf>, overrides: Vec<String>) -> Result<Self> {
        let beside = || env::current_exe().map(|this| this.with_file_name("tailrace"));
        let binary = binary.map_or_else(beside, std::path::absolute)?;
        ensure!(
            binary.is_file(),
            "there is no {}: run `cargo build --release`, or pass --tailrace-bin",
            binary.display()
        );
        Ok(Self { binary, overrides, http_address: None, has_cachestat: true })
    }

    /// Adds a setting that wins over those given so far.
    pub fn set(&mut self, setting: &str) {
        self.overrides.push(setting.to_owned());
    }
}

impl Launch for Tailrace {
    fn name(&self) -> &'static str {
        "tailrace"
    }

    fn version(&self) -> Result<String> {
        let version = output_of(Command::new(&self.binary).arg("--version"))?;
        Ok([&[version], &self.overrides[..]].concat().join(", "))
    }

    fn prepare(&self, site: &Site<'_>) -> Result<Command> {
        let mut serve = Command::new(&self.binary);
        serve.arg("serve").arg("--data-dir").arg(site.data_dir);
        let http = site.member.and_then(|member| member.http_address).or(self.http_address);
        let http = http.map(|address| address.to_string()).unwrap_or_default();
        let settings = COMMON_SETTINGS
            .map(String::from)
            .into_iter()
            .chain([
                format!("listeners={}", site.listeners()),
                format!("tailrace.cores={}", site.cpus),
                format!("tailrace.http.listener={http}"),
            ])
            .chain(site.member_settings())
            .chain(site.key_settings()?)
            .chain(self.overrides.iter().cloned());
        for setting in settings {
            serve.arg("--override").arg(setting);
        }
        // Tailrace would read these as settings, and Kafka started this way would not.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"KAFKA_") {
                serve.env_remove(name);
            }
        }
        if !self.has_cachestat {
            deny_cachestat(&mut serve)?;
        }
        Ok(serve)
    }
}
