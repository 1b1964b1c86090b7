//! Tailrace, through `tailrace serve`. Any release's binary will do.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use anyhow::{Result, ensure};
use tailrace_kit::launch;
use tailrace_kit::process::output_of;

use super::launch::{BrokerKind, Launch, Site};

type Adjustment = Rc<dyn Fn(&mut Command)>;

#[derive(Clone)]
pub struct Tailrace {
    binary: PathBuf,
    overrides: Vec<String>,
    adjustment: Option<Adjustment>,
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
        Ok(Self { binary, overrides, adjustment: None })
    }

    /// The same with settings that win over those given so far.
    pub fn with(&self, settings: &[&str]) -> Self {
        let mut changed = self.clone();
        changed.overrides.extend(settings.iter().map(|&setting| setting.to_owned()));
        changed
    }

    /// The same with a last change to each command.
    pub fn adjusted(self, adjust: impl Fn(&mut Command) + 'static) -> Self {
        Self { adjustment: Some(Rc::new(adjust)), ..self }
    }
}

impl Launch for Tailrace {
    fn kind(&self) -> BrokerKind {
        BrokerKind::Tailrace
    }

    fn version(&self) -> Result<String> {
        let version = output_of(Command::new(&self.binary).arg("--version"))?;
        Ok([&[version], &self.overrides[..]].concat().join(", "))
    }

    fn prepare(&self, site: &Site<'_>) -> Result<Command> {
        let http = site.http_address.map(|address| address.to_string()).unwrap_or_default();
        let own =
            [format!("tailrace.cores={}", site.cpus), format!("tailrace.http.listener={http}")];
        let settings = [&site.settings()?[..], &own, &self.overrides].concat();
        let mut serve = launch::serve(&self.binary, site.data_dir, &settings);
        self.adjustment.iter().for_each(|adjust| adjust(&mut serve));
        Ok(serve)
    }
}
