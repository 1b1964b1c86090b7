//! The honoured broker settings, in the types that the server uses.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tailrace_engine::Backend;

use super::address::{cpu_list, host_and_port, is_name};
use super::finding::{Origin, Report};
use super::inputs::Inputs;
use super::keys::*;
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
    pub max_unauthenticated: usize,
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
    pub(super) fn resolve(layers: &Layers, inputs: &Inputs, report: &mut Report) -> BrokerConfig {
        let millis = |ms| Duration::from_millis(NEVER_MS.min(ms));
        let duration = |key| millis(layers.get(key));
        let (quorum, listen) = (quorum::resolve(layers, report), inputs.listen.as_deref());
        if quorum.can_run_alone {
            bootstrap::check_is_own(layers, report);
        }
        BrokerConfig {
            node_id: layers.get(NODE_ID),
            rack: layers.get(BROKER_RACK),
            log_dirs: log_dirs(layers, inputs, report),
            listeners: listeners::resolve(layers, listen, quorum.is_broker, report),
            controller_listener: controller_listener::resolve(layers, listen, &quorum, report),
            quorum,
            inter_broker: peers::inter_broker(layers, report),
            controller: peers::controller(layers),
            cores: cpu_list(&layers.get(CORES)),
            io_backend: match layers.get(IO_BACKEND).as_str() {
                "io_uring" => Backend::IoUring,
                "epoll" => Backend::Epoll,
                _ => Backend::Auto,
            },
            memory_bytes: layers.get(MEMORY_BYTES),
            auto_create_topics: layers.get(AUTO_CREATE_TOPICS_ENABLE),
            delete_topic_enable: layers.get(DELETE_TOPIC_ENABLE),
            num_partitions: layers.get(NUM_PARTITIONS),
            default_replication_factor: layers.get(DEFAULT_REPLICATION_FACTOR),
            socket_request_max_bytes: layers.get(SOCKET_REQUEST_MAX_BYTES),
            fetch_max_bytes: layers.get(FETCH_MAX_BYTES),
            socket_send_buffer_bytes: layers.get(SOCKET_SEND_BUFFER_BYTES),
            socket_receive_buffer_bytes: layers.get(SOCKET_RECEIVE_BUFFER_BYTES),
            socket_listen_backlog: layers.get(SOCKET_LISTEN_BACKLOG_SIZE),
            connections_max_idle: millis(layers.get(CONNECTIONS_MAX_IDLE_MS).unwrap_or(NEVER_MS)),
            max_connections: layers.get(MAX_CONNECTIONS),
            max_connections_per_ip: layers.get(MAX_CONNECTIONS_PER_IP),
            max_connections_overrides: connection_overrides(layers, report),
            socket_stall_timeout: duration(SOCKET_STALL_TIMEOUT_MS),
            handshake_timeout: duration(HANDSHAKE_TIMEOUT_MS),
            max_unauthenticated: layers.get(HANDSHAKE_MAX_CONNECTIONS),
            fetch_session_slots: layers.get(MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS),
            quota_burst: Duration::from_secs(layers.get(QUOTA_WINDOW_SIZE_SECONDS)),
            producer_id_expiration: duration(PRODUCER_ID_EXPIRATION_MS),
            checkpoint_interval: duration(LOG_FLUSH_OFFSET_CHECKPOINT_INTERVAL_MS),
            retention_check_interval: duration(LOG_RETENTION_CHECK_INTERVAL_MS),
            cleaner_backoff: duration(LOG_CLEANER_BACKOFF_MS).max(Duration::from_millis(1)),
            cleaner_map_bytes: layers.get(LOG_CLEANER_DEDUPE_BUFFER_SIZE),
            disk_reserve_bytes: layers.get(DISK_RESERVE_BYTES),
            described_partitions_max: layers.get(MAX_REQUEST_PARTITION_SIZE_LIMIT),
            scrub_bytes_per_second: layers.get(SCRUB_BYTES_PER_SECOND),
            scrub_interval: duration(SCRUB_INTERVAL_MS),
            http_listener: host_and_port(&layers.get(HTTP_LISTENER))
                .map(|(host, port)| (host.to_owned(), port)),
            http_listener_is_set: layers.find(HTTP_LISTENER).is_some(),
            replication: ReplicationConfig::resolve(layers, report),
            transactions: TransactionConfig {
                max_timeout_ms: layers.get(TRANSACTION_MAX_TIMEOUT_MS),
                id_expiration_ms: layers.get(TRANSACTIONAL_ID_EXPIRATION_MS),
                partitions: layers.get(TRANSACTION_STATE_LOG_NUM_PARTITIONS),
                replication_factor: layers.get(TRANSACTION_STATE_LOG_REPLICATION_FACTOR),
                min_isr: layers.get(TRANSACTION_STATE_LOG_MIN_ISR),
                segment_bytes: layers.get(TRANSACTION_STATE_LOG_SEGMENT_BYTES).max(1 << 20),
            },
            groups: GroupConfig {
                min_session_timeout: duration(GROUP_MIN_SESSION_TIMEOUT_MS),
                max_session_timeout: duration(GROUP_MAX_SESSION_TIMEOUT_MS),
                initial_rebalance_delay: duration(GROUP_INITIAL_REBALANCE_DELAY_MS),
                offsets_retention: millis(layers.get(OFFSETS_RETENTION_MINUTES) * 60_000),
                offsets_retention_check_interval: duration(OFFSETS_RETENTION_CHECK_INTERVAL_MS),
                commit_timeout: duration(OFFSETS_COMMIT_TIMEOUT_MS),
                max_size: layers.get(GROUP_MAX_SIZE),
                offset_metadata_max_bytes: layers.get(OFFSET_METADATA_MAX_BYTES),
                offsets_partitions: layers.get(OFFSETS_TOPIC_NUM_PARTITIONS),
                offsets_replication_factor: layers.get(OFFSETS_TOPIC_REPLICATION_FACTOR),
                offsets_segment_bytes: layers.get(OFFSETS_TOPIC_SEGMENT_BYTES),
            },
        }
    }
}

fn connection_overrides(layers: &Layers, report: &mut Report) -> Vec<(String, usize)> {
    let Some(Entry { key, value, origin }) = layers.find(MAX_CONNECTIONS_PER_IP_OVERRIDES) else {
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
    let dirs: Vec<PathBuf> = items(&layers.get(LOG_DIRS)).map(Into::into).collect();
    if let Some(Entry { key, origin, .. }) = layers.find(LOG_DIRS) {
        let mut seen = HashSet::new();
        if dirs.is_empty() {
            report.error(origin, format!("{key} names no directory"));
        } else if let Some(dir) = dirs.iter().find(|dir| !seen.insert(*dir)) {
            report.error(origin, format!("{key} names {} twice", dir.display()));
        }
    } else if let Some(Entry { key, origin, .. }) = layers.find(METADATA_LOG_DIR) {
        let why = "the metadata is kept in the first of log.dirs, so set that";
        report.error(origin, format!("{key} cannot be honoured: {why}"));
    }
    dirs
}
