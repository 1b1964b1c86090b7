//! The honoured broker settings, in the types that the server uses.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use tailrace_engine::Backend;

use super::address::{cpu_list, host_and_port};
use super::controller_listener;
use super::finding::Report;
use super::group::ConsumerGroupConfig;
use super::inputs::Inputs;
use super::keys::*;
use super::layers::{Entry, Layers, Origin};
use super::listeners::{self, Listener};
use super::peers::{self, Route};
use super::quorum::{self, QuorumConfig};
use super::replication::ReplicationConfig;
use super::setting::items;
use super::share::{ShareGroupConfig, ShareStateConfig};

/// Ten years. Stands for "never", and can still be added to an `Instant`.
const NEVER_MS: u64 = 10 * 365 * 24 * 3_600_000;

/// The broker's own settings. `resolve` shows each field's key, and `docs/reference/settings.md` its
/// meaning and range. Every duration is above zero and at most ten years.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    pub node_id: i32,
    pub rack: Option<String>,
    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    /// The client listeners. Empty only on a node that is no broker.
    pub listeners: Vec<Listener>,
    /// The first of `controller.listener.names`, on a voter that is to bind it.
    pub controller_listener: Option<Listener>,
    pub quorum: QuorumConfig,
    /// From `inter.broker.listener.name` or `security.inter.broker.protocol`, and
    /// `sasl.mechanism.inter.broker.protocol`.
    pub inter_broker: Route,
    /// From the first of `controller.listener.names`, and `sasl.mechanism.controller.protocol`.
    pub controller: Option<Route>,
    /// `tailrace.cores`, sorted and not empty.
    pub cores: Option<Vec<usize>>,
    pub io_backend: Backend,
    /// `None` leaves it to the engine.
    pub memory_bytes: Option<u64>,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    /// `None` leaves it to the number of brokers.
    pub default_replication_factor: Option<i16>,
    pub socket_request_max_bytes: usize,
    pub fetch_max_bytes: usize,
    /// `None` leaves it to the kernel.
    pub socket_send_buffer_bytes: Option<usize>,
    /// `None` leaves it to the kernel.
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_listen_backlog: i32,
    pub connections_max_idle: Duration,
    pub socket_stall_timeout: Duration,
    pub handshake_timeout: Duration,
    pub max_unauthenticated: usize,
    pub fetch_session_slots: usize,
    pub quota_burst: Duration,
    pub producer_id_expiration: Duration,
    pub checkpoint_interval: Duration,
    pub retention_check_interval: Duration,
    /// `None` leaves it to the engine.
    pub disk_reserve_bytes: Option<u64>,
    /// For all the shards in one directory. `None` leaves it to their number and the volume's size.
    pub journal_bytes: Option<u64>,
    pub described_partitions_max: usize,
    pub scrub_bytes_per_second: u64,
    pub scrub_interval: Duration,
    pub disk_stall_timeout: Duration,
    /// `tailrace.http.listener`, as host and port.
    pub http_listener: Option<(String, u16)>,
    /// Whether that was set, rather than left at its default.
    pub http_listener_is_set: bool,
    pub groups: GroupConfig,
    pub max_share_sessions: usize,
    pub share_state: ShareStateConfig,
    pub transactions: TransactionConfig,
    pub replication: ReplicationConfig,
}

/// The settings of consumer groups and their offsets.
#[derive(Clone, Debug)]
pub struct GroupConfig {
    /// May be zero.
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// May be zero.
    pub initial_rebalance_delay: Duration,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub commit_timeout: Duration,
    pub max_size: usize,
    pub offset_metadata_max_bytes: usize,
    pub offsets_partitions: i32,
    /// `offsets.topic.replication.factor`, which may be more than there are brokers.
    pub offsets_replication_factor: i16,
    pub offsets_segment_bytes: u64,
    pub consumer: ConsumerGroupConfig,
    pub share: ShareGroupConfig,
}

/// The settings of transactions and of `__transaction_state`.
#[derive(Clone, Debug)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    pub partitions: i32,
    pub replication_factor: i16,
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
            controller_listener::check_bootstrap_servers(layers, report);
        }
        BrokerConfig {
            node_id: layers.get(NODE_ID),
            rack: layers.get(BROKER_RACK),
            log_dirs: log_dirs(layers, inputs, report),
            listeners: listeners::resolve(layers, listen, quorum.is_broker, report),
            controller_listener: controller_listener::resolve(layers, listen, &quorum, report),
            inter_broker: peers::inter_broker(layers, &quorum, report),
            quorum,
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
            socket_stall_timeout: duration(SOCKET_STALL_TIMEOUT_MS),
            handshake_timeout: duration(HANDSHAKE_TIMEOUT_MS),
            max_unauthenticated: layers.get(HANDSHAKE_MAX_CONNECTIONS),
            fetch_session_slots: layers.get(MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS),
            quota_burst: Duration::from_secs(layers.get(QUOTA_WINDOW_SIZE_SECONDS)),
            producer_id_expiration: duration(PRODUCER_ID_EXPIRATION_MS),
            checkpoint_interval: duration(LOG_FLUSH_OFFSET_CHECKPOINT_INTERVAL_MS),
            retention_check_interval: duration(LOG_RETENTION_CHECK_INTERVAL_MS),
            disk_reserve_bytes: layers.get(DISK_RESERVE_BYTES),
            journal_bytes: layers.get(JOURNAL_BYTES),
            described_partitions_max: layers.get(MAX_REQUEST_PARTITION_SIZE_LIMIT),
            scrub_bytes_per_second: layers.get(SCRUB_BYTES_PER_SECOND),
            disk_stall_timeout: duration(DISK_STALL_TIMEOUT_MS),
            scrub_interval: duration(SCRUB_INTERVAL_MS),
            http_listener: host_and_port(&layers.get(HTTP_LISTENER))
                .map(|(host, port)| (host.to_owned(), port)),
            http_listener_is_set: layers.find(HTTP_LISTENER).is_some(),
            replication: ReplicationConfig::resolve(layers, report),
            max_share_sessions: layers.get(GROUP_SHARE_MAX_SHARE_SESSIONS),
            share_state: ShareStateConfig::resolve(layers),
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
                consumer: ConsumerGroupConfig::resolve(layers, report),
                share: ShareGroupConfig::resolve(layers),
            },
        }
    }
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
    } else if let Some(entry) = layers.find(METADATA_LOG_DIR) {
        report.refuse(entry, "the metadata is kept in the first of log.dirs, so set that");
    }
    dirs
}
