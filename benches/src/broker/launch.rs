//! What it takes to start a broker: which, with what settings, and on which CPUs.

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use anyhow::Result;
use clap::ValueEnum;
use tailrace_kit::launch::serve;
use tailrace_kit::process::output_of;

use super::kafka;
use super::site::{Member, Site};
use crate::cpus::Cpus;
use crate::report::{KAFKA, TAILRACE};

type Adjustment = Rc<dyn Fn(&mut Command)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BrokerKind {
    Tailrace,
    Kafka,
}

impl BrokerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tailrace => TAILRACE,
            Self::Kafka => KAFKA,
        }
    }
}

#[derive(Clone)]
pub struct Launch {
    pub kind: BrokerKind,
    /// The binary of any release of Tailrace, or a directory of Kafka's jars.
    pub program: PathBuf,
    /// A later one wins.
    pub overrides: Vec<String>,
    pub cpus: Cpus,
    /// Where its temporary directory goes.
    pub parent_dir: PathBuf,
    pub has_tls: bool,
    pub has_metrics: bool,
    /// A last change to each command.
    pub adjustment: Option<Adjustment>,
}

impl Launch {
    /// The same with settings that win over those given so far.
    pub fn with(&self, settings: &[&str]) -> Self {
        let mut changed = self.clone();
        changed.overrides.extend(settings.iter().map(|&setting| setting.to_owned()));
        changed
    }

    pub fn adjusted(self, adjust: impl Fn(&mut Command) + 'static) -> Self {
        Self { adjustment: Some(Rc::new(adjust)), ..self }
    }

    /// With the settings that it was given.
    pub fn version(&self) -> Result<String> {
        let version = match self.kind {
            BrokerKind::Tailrace => output_of(Command::new(&self.program).arg("--version"))?,
            BrokerKind::Kafka => kafka::version(&self.program)?,
        };
        Ok([&[version], &self.overrides[..]].concat().join(", "))
    }

    /// Does what must come before a start, and returns the command that runs the broker.
    pub(super) fn prepare(&self, site: &Site, member: Option<Member<'_>>) -> Result<Command> {
        let Self { program, overrides, cpus, .. } = self;
        let mut command = match self.kind {
            BrokerKind::Tailrace => {
                let http = site.http_address.map(|address| address.to_string()).unwrap_or_default();
                let own =
                    [format!("tailrace.cores={cpus}"), format!("tailrace.http.listener={http}")];
                let settings = [&site.settings(member)?[..], &own, overrides].concat();
                serve(program, &site.data_dir, &settings)
            }
            BrokerKind::Kafka => kafka::prepare(program, overrides, site, member)?,
        };
        self.adjustment.iter().for_each(|adjust| adjust(&mut command));
        Ok(command)
    }
}
