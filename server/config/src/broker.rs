//! The honoured broker settings, in the types that the server uses.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tailrace_engine::Backend;

use super::address::{cpu_list, host_and_port, is_name};
use super::finding::{Origin, Report};
use super::inputs::Inputs;
use super::layers::{Entry, Layers};
use super::listeners::{self, Listener};
use super::peers::{self, Route};
use super::quorum::{self, QuorumConfig};
use super::replication::ReplicationConfig;
use super::setting::items;
use super::{bootstrap, controller_listener};

/// Ten years. Stands for "never", and can still be added to an `Instant`.
const NEVER_MS: u64 = 10 * 365 * 24 * 3_600_000;

/// The broker's own settings. `docs/reference/settings.md` gives each key's meaning and range.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    /// `node.id`
    pub node_id: i32,
    /// `broker.rack`
    pub rack: Option<String>,
    /// `log.dirs`. Never empty.
    pub log_dirs: Vec<PathBuf>,
    /// The client listeners. Empty only on a node that is no broker.
    pub listeners: Vec<Listener>,
    /// The first of `controller.listener.names`, on a voter that is to bind it.
    pub controller_listener: Option<Listener>,
    /// Its roles, and the voters.
    pub quorum: QuorumConfig,
    /// From `inter.broker.listener.name` or `security.inter.broker.protocol`, and
    /// `sasl.mechanism.inter.broker.protocol`.
    pub inter_broker: Route,
    /// From the first of `controller.listener.names`, and `sasl.mechanism.controller.protocol`.
    pub controller: Option<Route>,
    /// `tailrace.cores`, sorted and not empty.
    pub cores: Option<Vec<usize>>,
    /// `tailrace.io.backend`
    pub io_backend: Backend,
    /// `tailrace.memory.bytes`. `None` leaves it to the engine.
    pub memory_bytes: Option<u64>,
    /// `auto.create.topics.enable`
    pub auto_create_topics: bool,
    /// `delete.topic.enable`
    pub delete_topic_enable: bool,
    /// `num.partitions`
    pub num_partitions: i32,
    /// `default.replication.factor`. `None` leaves it to the number of brokers.
    pub default_replication_factor: Option<i16>,
    /// `socket.request.max.bytes`
    pub socket_request_max_bytes: usize,
    /// `fetch.max.bytes`
    pub fetch_max_bytes: usize,
    /// `socket.send.buffer.bytes`. `None` leaves it to the kernel.
    pub socket_send_buffer_bytes: Option<usize>,
    /// `socket.receive.buffer.bytes`. `None` leaves it to the kernel.
    pub socket_receive_buffer_bytes: Option<usize>,
    /// `socket.listen.backlog.size`
    pub socket_listen_backlog: i32,
    /// `connections.max.idle.ms`. Like every duration here, above zero and at most ten years.
    pub connections_max_idle: Duration,
    /// `max.connections`
    pub max_connections: usize,
    /// `max.connections.per.ip`
    pub max_connections_per_ip: usize,
    /// `max.connections.per.ip.overrides`, as host and count. An IPv6 address has no brackets.
    pub max_connections_overrides: Vec<(String, usize)>,
    /// `tailrace.socket.stall.timeout.ms`
    pub socket_stall_timeout: Duration,
    /// `tailrace.handshake.timeout.ms`
    pub handshake_timeout: Duration,
    /// `tailrace.handshake.max.connections`
    pub max_strangers: usize,
    /// `max.incremental.fetch.session.cache.slots`
    pub fetch_session_slots: usize,
    /// `quota.window.size.seconds`
    pub quota_burst: Duration,
    /// `producer.id.expiration.ms`
    pub producer_id_expiration: Duration,
    /// `log.flush.offset.checkpoint.interval.ms`
    pub checkpoint_interval: Duration,
    /// `log.retention.check.interval.ms`
    pub retention_check_interval: Duration,
    /// `log.cleaner.backoff.ms`
    pub cleaner_backoff: Duration,
    /// `log.cleaner.dedupe.buffer.size`
    pub cleaner_map_bytes: usize,
    /// `tailrace.disk.reserve.bytes`. `None` leaves it to the engine.
    pub disk_reserve_bytes: Option<u64>,
    /// `max.request.partition.size.limit`
    pub described_partitions_max: usize,
    /// `tailrace.scrub.bytes.per.second`
    pub scrub_bytes_per_second: u64,
    /// `tailrace.scrub.interval.ms`
    pub scrub_interval: Duration,
    /// `tailrace.http.listener`, as host and port.
    pub http_listener: Option<(String, u16)>,
    /// Whether that was set, rather than left at its default.
    pub http_listener_is_set: bool,
    /// The group coordinator's.
    pub groups: GroupConfig,
    /// The transaction coordinator.
    pub transactions: TransactionConfig,
    /// Those of replication and leadership.
    pub replication: ReplicationConfig,
}

/// The settings of consumer groups and their offsets.
#[derive(Clone, Debug)]
pub struct GroupConfig {
    /// `group.min.session.timeout.ms`. May be zero.
    pub min_session_timeout: Duration,
    /// `group.max.session.timeout.ms`
    pub max_session_timeout: Duration,
    /// `group.initial.rebalance.delay.ms`. May be zero.
    pub initial_rebalance_delay: Duration,
    /// `offsets.retention.minutes`
    pub offsets_retention: Duration,
    /// `offsets.retention.check.interval.ms`
    pub offsets_retention_check_interval: Duration,
    /// `offsets.commit.timeout.ms`
    pub commit_timeout: Duration,
    /// `group.max.size`
    pub max_size: usize,
    /// `offset.metadata.max.bytes`
    pub offset_metadata_max_bytes: usize,
    /// `offsets.topic.num.partitions`
    pub offsets_partitions: i32,
    /// `offsets.topic.replication.factor`, which may be more than there are brokers.
    pub offsets_replication_factor: i16,
    /// `offsets.topic.segment.bytes`
    pub offsets_segment_bytes: u64,
}

/// The settings of transactions and of `__transaction_state`.
#[derive(Clone, Debug)]
pub struct TransactionConfig {
    /// `transaction.max.timeout.ms`
    pub max_timeout_ms: i32,
    /// `transactional.id.expiration.ms`
    pub id_expiration_ms: i64,
    /// `transaction.state.log.num.partitions`
    pub partitions: i32,
    /// `transaction.state.log.replication.factor`
    pub replication_factor: i16,
    /// `transaction.state.log.min.isr`
    pub min_isr: usize,
    /// `transaction.state.log.segment.bytes`, or the least that a segment may have.
    pub segment_bytes: u64,
}

impl BrokerConfig {
    pub(super) fn resolve(
        layers: &Layers,
        overrides: &[Entry],
        inputs: &Inputs,
        report: &mut Report,
    ) -> BrokerConfig {
        // -1 does not parse as an unsigned number, and so becomes `None`.
        let duration = |name| {
            Duration::from_millis(layers.optional(name).map_or(NEVER_MS, |ms| NEVER_MS.min(ms)))
        };
        let (quorum, listen) = (quorum::resolve(layers, report), inputs.listen.as_deref());
        if quorum.can_run_alone {
            bootstrap::check_is_own(layers, report);
        }
        BrokerConfig {
            node_id: layers.value("node.id"),
            rack: layers.optional("broker.rack"),
            log_dirs: log_dirs(layers, inputs, report),
            listeners: listeners::resolve(layers, overrides, listen, quorum.is_broker, report),
            controller_listener: controller_listener::resolve(
                layers, overrides, listen, &quorum, report,
            ),
            quorum,
            inter_broker: peers::inter_broker(layers, overrides, report),
            controller: peers::controller(layers),
            cores: layers.optional::<String>("tailrace.cores").and_then(|list| cpu_list(&list)),
            io_backend: match layers.value::<String>("tailrace.io.backend").as_str() {
                "io_uring" => Backend::IoUring,
                "epoll" => Backend::Epoll,
                _ => Backend::Auto,
            },
            memory_bytes: layers.optional("tailrace.memory.bytes"),
            auto_create_topics: layers.value("auto.create.topics.enable"),
            delete_topic_enable: layers.value("delete.topic.enable"),
            num_partitions: layers.value("num.partitions"),
            default_replication_factor: layers.optional("default.replication.factor"),
            socket_request_max_bytes: layers.value("socket.request.max.bytes"),
            fetch_max_bytes: layers.value("fetch.max.bytes"),
            socket_send_buffer_bytes: layers.optional("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: layers.optional("socket.receive.buffer.bytes"),
            socket_listen_backlog: layers.value("socket.listen.backlog.size"),
            connections_max_idle: duration("connections.max.idle.ms"),
            max_connections: layers.value("max.connections"),
            max_connections_per_ip: layers.value("max.connections.per.ip"),
            max_connections_overrides: connection_overrides(layers, report),
            socket_stall_timeout: duration("tailrace.socket.stall.timeout.ms"),
            handshake_timeout: duration("tailrace.handshake.timeout.ms"),
            max_strangers: layers.value("tailrace.handshake.max.connections"),
            fetch_session_slots: layers.value("max.incremental.fetch.session.cache.slots"),
            quota_burst: Duration::from_secs(layers.value("quota.window.size.seconds")),
            producer_id_expiration: duration("producer.id.expiration.ms"),
            checkpoint_interval: duration("log.flush.offset.checkpoint.interval.ms"),
            retention_check_interval: duration("log.retention.check.interval.ms"),
            cleaner_backoff: duration("log.cleaner.backoff.ms").max(Duration::from_millis(1)),
            cleaner_map_bytes: layers.value("log.cleaner.dedupe.buffer.size"),
            disk_reserve_bytes: layers.optional("tailrace.disk.reserve.bytes"),
            described_partitions_max: layers.value("max.request.partition.size.limit"),
            scrub_bytes_per_second: layers.value("tailrace.scrub.bytes.per.second"),
            scrub_interval: duration("tailrace.scrub.interval.ms"),
            http_listener: host_and_port(&layers.value::<String>("tailrace.http.listener"))
                .map(|(host, port)| (host.to_owned(), port)),
            http_listener_is_set: layers.find("tailrace.http.listener").is_some(),
            replication: ReplicationConfig::resolve(layers, report),
            transactions: TransactionConfig {
                max_timeout_ms: layers.value("transaction.max.timeout.ms"),
                id_expiration_ms: layers.value("transactional.id.expiration.ms"),
                partitions: layers.value("transaction.state.log.num.partitions"),
                replication_factor: layers.value("transaction.state.log.replication.factor"),
                min_isr: layers.value("transaction.state.log.min.isr"),
                segment_bytes: layers
                    .value::<u64>("transaction.state.log.segment.bytes")
                    .max(1 << 20),
            },
            groups: GroupConfig {
                min_session_timeout: duration("group.min.session.timeout.ms"),
                max_session_timeout: duration("group.max.session.timeout.ms"),
                initial_rebalance_delay: duration("group.initial.rebalance.delay.ms"),
                offsets_retention: Duration::from_millis(
                    NEVER_MS.min(layers.value::<u64>("offsets.retention.minutes") * 60_000),
                ),
                offsets_retention_check_interval: duration("offsets.retention.check.interval.ms"),
                commit_timeout: duration("offsets.commit.timeout.ms"),
                max_size: layers.value("group.max.size"),
                offset_metadata_max_bytes: layers.value("offset.metadata.max.bytes"),
                offsets_partitions: layers.value("offsets.topic.num.partitions"),
                offsets_replication_factor: layers.value("offsets.topic.replication.factor"),
                offsets_segment_bytes: layers.value("offsets.topic.segment.bytes"),
            },
        }
    }
}

fn connection_overrides(layers: &Layers, report: &mut Report) -> Vec<(String, usize)> {
    let Some(Entry { key, value, origin }) = layers.find("max.connections.per.ip.overrides") else {
        return Vec::new();
    };
    let parse = |item: &str| {
        let (host, count) = item.rsplit_once(':')?;
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        let is_sound = host.parse::<IpAddr>().is_ok() || (!host.is_empty() && is_name(host));
        is_sound.then_some((host.to_owned(), count.trim().parse().ok()?))
    };
    items(value).map(parse).collect::<Option<_>>().unwrap_or_else(|| {
        report.error(origin, format!("{key} must be a list of HOST:COUNT"));
        Vec::new()
    })
}

fn log_dirs(layers: &Layers, inputs: &Inputs, report: &mut Report) -> Vec<PathBuf> {
    if let Some(dir) = &inputs.data_dir {
        if dir.as_os_str().is_empty() {
            report.error(&Origin::Flag("--data-dir"), "the path is empty".to_owned());
        }
        return vec![dir.clone()];
    }
    let dirs: Vec<PathBuf> = items(&layers.value::<String>("log.dirs")).map(Into::into).collect();
    if let Some(Entry { key, origin, .. }) = layers.find("log.dirs") {
        let mut seen = HashSet::new();
        if dirs.is_empty() {
            report.error(origin, format!("{key} names no directory"));
        } else if let Some(dir) = dirs.iter().find(|dir| !seen.insert(*dir)) {
            report.error(origin, format!("{key} names {} twice", dir.display()));
        }
    } else if let Some(Entry { key, origin, .. }) = layers.find("metadata.log.dir") {
        let why = "the metadata is kept in the first of log.dirs, so set that";
        report.error(origin, format!("{key} cannot be honoured: {why}"));
    }
    dirs
}
