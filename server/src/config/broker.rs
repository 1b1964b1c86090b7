//! The honoured broker settings, in the types that the server uses.

use std::path::PathBuf;
use std::time::Duration;

use tailrace_engine::Backend;

use super::address::cpu_list;
use super::finding::{Origin, Report};
use super::inputs::Inputs;
use super::layers::Layers;
use super::listeners::{self, Listener};
use super::setting::items;

/// Ten years. Stands for "never", and can still be added to an `Instant`.
const NEVER_MS: u64 = 10 * 365 * 24 * 3_600_000;

/// The broker's own settings. `docs/settings.md` gives each key's meaning and range.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    /// `node.id`
    pub node_id: i32,
    /// `broker.rack`
    pub rack: Option<String>,
    /// `log.dirs`
    pub log_dir: PathBuf,
    /// The client listeners. Never empty.
    pub listeners: Vec<Listener>,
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
    /// `default.replication.factor`
    pub default_replication_factor: i16,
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
    /// `tailrace.socket.stall.timeout.ms`
    pub socket_stall_timeout: Duration,
    /// `max.incremental.fetch.session.cache.slots`
    pub fetch_session_slots: usize,
    /// `producer.id.expiration.ms`
    pub producer_id_expiration: Duration,
    /// `log.flush.offset.checkpoint.interval.ms`
    pub checkpoint_interval: Duration,
}

impl BrokerConfig {
    pub(super) fn resolve(layers: &Layers, inputs: &Inputs, report: &mut Report) -> BrokerConfig {
        // -1 does not parse as an unsigned number, and so becomes `None`.
        let duration = |name| {
            Duration::from_millis(layers.optional(name).map_or(NEVER_MS, |ms| NEVER_MS.min(ms)))
        };
        BrokerConfig {
            node_id: layers.value("node.id"),
            rack: layers.optional("broker.rack"),
            log_dir: log_dir(layers, inputs, report),
            listeners: listeners::resolve(layers, inputs.listen.as_deref(), report),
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
            default_replication_factor: layers.value("default.replication.factor"),
            socket_request_max_bytes: layers.value("socket.request.max.bytes"),
            fetch_max_bytes: layers.value("fetch.max.bytes"),
            socket_send_buffer_bytes: layers.optional("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: layers.optional("socket.receive.buffer.bytes"),
            socket_listen_backlog: layers.value("socket.listen.backlog.size"),
            connections_max_idle: duration("connections.max.idle.ms"),
            max_connections: layers.value("max.connections"),
            socket_stall_timeout: duration("tailrace.socket.stall.timeout.ms"),
            fetch_session_slots: layers.value("max.incremental.fetch.session.cache.slots"),
            producer_id_expiration: duration("producer.id.expiration.ms"),
            checkpoint_interval: duration("log.flush.offset.checkpoint.interval.ms"),
        }
    }
}

fn log_dir(layers: &Layers, inputs: &Inputs, report: &mut Report) -> PathBuf {
    if let Some(dir) = &inputs.data_dir {
        if dir.as_os_str().is_empty() {
            report.error(&Origin::Flag("--data-dir"), "the path is empty".to_owned());
        }
        return dir.clone();
    }
    if let Some(entry) = layers.find("log.dirs") {
        let count = items(&entry.value).count();
        if count != 1 {
            let message = format!("{} names {count} directories; this version uses one", entry.key);
            report.error(&entry.origin, message);
        }
    }
    layers.value("log.dirs")
}
