//! Apache Kafka as a KRaft node, alone or in a cluster, with the JVM options of its own start script.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tailrace_kit::launch::free_address;
use tailrace_kit::process::output_of;

use super::launch::{BrokerKind, Launch, Site};

const FETCH_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kafka/fetch");
const CLUSTER_ID: &str = "dGFpbHJhY2UtYmVuY2gtMA";

const JVM_OPTIONS: [&str; 9] = [
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
];

/// The cluster storm's brokers share the machine's memory. These come last, and so win.
const MEMBER_HEAP: [&str; 2] = ["-Xms512M", "-Xmx512M"];
const TIMED_KAFKA: &str = include_str!("TimedKafka.java");

const SETTINGS: [&str; 9] = [
    "process.roles=broker,controller",
    "node.id=1",
    "controller.listener.names=CONTROLLER",
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
    "offsets.topic.replication.factor=1",
    "transaction.state.log.replication.factor=1",
    "transaction.state.log.min.isr=1",
    // By default a deleted topic stays on disk for a minute, and would go in the middle of a later run.
    "log.segment.delete.delay.ms=200",
    "log.initial.task.delay.ms=200",
];

pub struct Kafka {
    jars: PathBuf,
    overrides: Vec<String>,
}

impl Kafka {
    /// Uses the jars in a directory, or else fetches the release that this repository tests against.
    pub fn locate(jars: Option<PathBuf>, overrides: Vec<String>) -> Result<Self> {
        let fetch = || {
            eprintln!("Fetching Apache Kafka, unless it is cached");
            output_of(&mut Command::new(FETCH_SCRIPT)).map(PathBuf::from)
        };
        Ok(Self { jars: jars.map_or_else(fetch, Ok)?, overrides })
    }

    pub fn jars(&self) -> &Path {
        &self.jars
    }

    fn java(&self) -> Command {
        let mut java = Command::new("java");
        java.arg("-cp").arg(self.jars.join("*"));
        java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        java
    }
}

impl Launch for Kafka {
    fn kind(&self) -> BrokerKind {
        BrokerKind::Kafka
    }

    fn version(&self) -> Result<String> {
        let release = release(&self.jars)
            .with_context(|| format!("{} holds no Kafka server jar", self.jars.display()))?;
        let java = output_of(Command::new("java").arg("--version"))?;
        let version =
            format!("Apache Kafka {release} on {}", java.lines().next().unwrap_or("Java"));
        Ok([&[version], &self.overrides[..]].concat().join(", "))
    }

    fn prepare(&self, site: &Site<'_>) -> Result<Command> {
        let (listeners, controller) = (site.listeners(), free_address()?);
        // A lone node is its own quorum. Of two lines with one key, the later wins.
        let quorum = match site.member {
            Some(_) => Vec::new(),
            None => vec![
                format!("listeners={listeners},CONTROLLER://{controller}"),
                format!("advertised.listeners={listeners},CONTROLLER://{controller}"),
                format!("controller.quorum.bootstrap.servers={controller}"),
            ],
        };
        let file = site.work_dir.join("server.properties");
        let text = [
            SETTINGS.join("\n"),
            site.settings()?.join("\n"),
            quorum.join("\n"),
            format!("log.dirs={}", site.data_dir.display()),
            self.overrides.join("\n"),
        ];
        fs::write(&file, text.join("\n"))
            .with_context(|| format!("cannot write {}", file.display()))?;
        if !site.data_dir.join("meta.properties").exists() {
            let mut format = self.java();
            format.args(["kafka.tools.StorageTool", "format", "--cluster-id", CLUSTER_ID]);
            format.args(site.member.is_none().then_some("--standalone"));
            output_of(format.arg("--config").arg(&file))?;
        }
        let mut serve = self.java();
        serve.args(JVM_OPTIONS);
        if let Some(http_address) = site.http_address {
            let source = site.work_dir.join("TimedKafka.java");
            fs::write(&source, TIMED_KAFKA)
                .with_context(|| format!("cannot write {}", source.display()))?;
            serve.args(MEMBER_HEAP).arg(source).arg(http_address.port().to_string());
        } else {
            serve.arg("kafka.Kafka");
        }
        serve.arg(file);
        Ok(serve)
    }
}

fn release(jars: &Path) -> Option<String> {
    fs::read_dir(jars).ok()?.flatten().find_map(|jar| {
        let name = jar.file_name();
        let (_scala, release) = name.to_str()?.strip_prefix("kafka_")?.split_once('-')?;
        Some(release.strip_suffix(".jar")?.to_owned())
    })
}
