//! Apache Kafka as a KRaft node, alone or in a cluster, with the JVM options of its own start script.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tailrace_kit::launch::free_address;
use tailrace_kit::process::output_of;

use super::site::{Member, Site};
use crate::workloads::java;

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

/// The directory of the jars of the release that this repository tests against.
pub fn fetch_kafka() -> Result<PathBuf> {
    eprintln!("Fetching Apache Kafka, unless it is cached");
    Ok(output_of(&mut Command::new(FETCH_SCRIPT))?.into())
}

pub fn version(jars: &Path) -> Result<String> {
    let release =
        release(jars).with_context(|| format!("{} holds no Kafka server jar", jars.display()))?;
    let java = output_of(Command::new("java").arg("--version"))?;
    Ok(format!("Apache Kafka {release} on {}", java.lines().next().unwrap_or("Java")))
}

pub fn prepare(
    jars: &Path,
    overrides: &[String],
    site: &Site,
    member: Option<Member<'_>>,
) -> Result<Command> {
    let write = |name, text: &str| {
        let file = site.work_dir.join(name);
        fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
        anyhow::Ok(file)
    };
    // Of two lines with one key, the later wins.
    let mut lines = Vec::from(SETTINGS.map(String::from));
    lines.extend(site.settings(member)?);
    if member.is_none() {
        // A lone node is its own quorum.
        let (listeners, controller) = (site.listeners(), free_address()?);
        lines.push(format!("listeners={listeners},CONTROLLER://{controller}"));
        lines.push(format!("advertised.listeners={listeners},CONTROLLER://{controller}"));
        lines.push(format!("controller.quorum.bootstrap.servers={controller}"));
    }
    lines.push(format!("log.dirs={}", site.data_dir.display()));
    lines.extend_from_slice(overrides);
    let file = write("server.properties", &lines.join("\n"))?;
    if !site.data_dir.join("meta.properties").exists() {
        let mut format = java(jars);
        format.args(["kafka.tools.StorageTool", "format", "--cluster-id", CLUSTER_ID]);
        format.args(member.is_none().then_some("--standalone"));
        output_of(format.arg("--config").arg(&file))?;
    }
    let mut serve = java(jars);
    serve.args(JVM_OPTIONS);
    if let Some(http_address) = site.http_address {
        let source = write("TimedKafka.java", TIMED_KAFKA)?;
        serve.args(MEMBER_HEAP).arg(source).arg(http_address.port().to_string());
    } else {
        serve.arg("kafka.Kafka");
    }
    serve.arg(file);
    Ok(serve)
}

fn release(jars: &Path) -> Option<String> {
    fs::read_dir(jars).ok()?.flatten().find_map(|jar| {
        let name = jar.file_name();
        let (_scala, release) = name.to_str()?.strip_prefix("kafka_")?.split_once('-')?;
        Some(release.strip_suffix(".jar")?.to_owned())
    })
}
